"""Writing a file so that a reader, or a crash, finds either the old one or the new one."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dlstl.errors import InputError


@contextmanager
def atomic(file: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `file` once the block ends without an error."""
    file.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in file.parent.glob(f".{glob.escape(file.name)}.*.draft"):  # by a killed process
        abandoned.unlink(missing_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}.draft")
    try:
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write(file: Path, content: str | bytes) -> None:
    with atomic(file) as draft:
        draft.write_bytes(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


def checked_output(file: Path, *suffixes: str) -> Path:
    """Refuse a place that cannot be written to before the work, not after."""
    file = file.expanduser()
    if suffixes and file.suffix.lower() not in suffixes:
        raise InputError(f"--out {file}: the name must end in {' or '.join(suffixes)}.")
    nearest = next(folder for folder in file.absolute().parents if folder.exists())
    if file.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out {file}: a file cannot be written there.")
    return file
