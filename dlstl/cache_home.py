"""Where caches go by default, even for a user with no home folder, as under `docker --user`."""

import os
import tempfile
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path


def is_writable(folder: Path) -> bool:
    """Whether it is, or could be made, a folder to write in."""
    nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)
    return folder.is_absolute() and os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)  # noqa: PTH112


@cache
def cache_home() -> Path:
    """The user's cache folder, or else a private temporary one, which libraries that cache are then given too."""
    if (usual := _usual()) and is_writable(usual):
        return usual
    folder = _private_folder()
    os.environ.setdefault("NUMBA_CACHE_DIR", str(folder / "numba"))
    os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))
    if not (usual and os.path.isdir(usual.with_name("huggingface"))):  # noqa: PTH112  (an image may come with weights)
        os.environ.setdefault("HF_HOME", str(folder / "huggingface"))
    return folder


def _usual() -> Path | None:
    try:
        return user_cache_path("dlstl")
    except (RuntimeError, KeyError):  # there is no HOME, and the user has no name
        return None


def _private_folder() -> Path:
    """The same one each time, unless somebody else has taken its name: what it holds is loaded as code."""
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"dlstl-{os.getuid()}")
        if not os.path.lexists(folder):
            folder.mkdir(0o700, exist_ok=True)
        if (folder.lstat().st_uid, folder.lstat().st_mode) == (os.getuid(), 0o40700):
            return folder
    return Path(tempfile.mkdtemp(prefix="dlstl-"))
