"""Copies of the target's images, or links to them, in a folder for each label."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pandas as pd

from dlstl.data.names import folded, normal
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.progress import bar, log
from dlstl.reporting.galleries import galleries
from dlstl.reporting.thumbnails import picture_of

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$')  # by Windows or POSIX; or it would hide the file
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # on Windows
_LONGEST = 200  # bytes of a name, which leaves room for a number and a suffix


@dataclass(frozen=True)
class Sorter:
    """Made before the work, so that an unfit folder is refused at once. It only ever creates files."""

    folder: Path
    target: Data
    link: bool = False

    def __post_init__(self) -> None:
        place = Path(os.path.realpath(self.folder))
        if os.path.lexists(self.folder) and not (place.is_dir() and not any(place.iterdir())):
            raise InputError(
                f"--sort {self.folder} is not an empty folder. Choose a new one, so that nothing is mixed."
            )
        nearest = next(folder for folder in (place, *place.parents) if os.path.lexists(folder))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"--sort {self.folder}: a folder cannot be made there.")
        if Path(self.target.name).is_dir() and place.is_relative_to(Path(self.target.name).resolve()):
            raise InputError(
                f"--sort {self.folder} is inside the target, which would read it next time. Choose another."
            )
        if self.target.features is not None and (
            missing := [path for path in self.target.column("path") if not _is_file(path)]
        ):
            raise InputError(f"--sort needs the images, and {self.target.name} names {missing[0]}, which is no file.")

    def sort(self, table: pd.DataFrame) -> None:
        """`table` holds the predictions. A label that is spelled like one of our own folders gets a number."""
        paths, folders = table["path"].to_numpy(dtype=object), _Names()
        ordered = sorted(galleries(table), key=lambda each: (each.kind == "label", _safe(each.name) != each.name))
        with bar("Sorting", len(table)) as advance:
            for gallery in ordered:
                folder, names = self.folder / folders.free(gallery.name), _Names()
                folder.mkdir(parents=True)
                if folder.name != gallery.name:
                    log.info("The label %s is in the folder %s", gallery.name, folder.name)
                for path in dict.fromkeys(paths[sorted(gallery.rows)]):
                    self._put(path, folder, names)
                    advance(1)
        log.info("%s: %s the images into %d folders", self.folder, "linked" if self.link else "copied", len(ordered))

    def _put(self, path: str, folder: Path, names: "_Names") -> None:
        name = Path(path)
        if _is_file(path):
            file = folder / names.free(name.stem, name.suffix)
            if self.link:
                file.symlink_to(path)
            else:
                with name.open("rb") as original, file.open("xb") as copy:
                    shutil.copyfileobj(original, copy)
                status = name.stat()
                os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        elif path not in self.target.unreadable:  # a box in an image, or a row of a built-in set
            with (folder / names.free(name.name, ".png")).open("xb") as stream:
                picture_of(self.target, path).save(stream, "png")


class _Names:
    """Names for one folder, which differ even where case and Unicode form do not count."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = {}

    def free(self, stem: str, suffix: str = "") -> str:
        stem, suffix = _safe(stem), suffix and f".{_safe(suffix[1:])[:20]}"
        name = stem + suffix
        numbers = self._numbers.setdefault(folded(name), count(2))
        while folded(name) in self._taken:
            name = f"{stem} ({next(numbers)}){suffix}"
        self._taken.add(folded(name))
        return name


def _safe(name: str) -> str:
    name = _FORBIDDEN.sub("_", normal(name).encode()[:_LONGEST].decode(errors="ignore"))
    return f"_{name}" if not name or _DEVICE.match(name) else name


def _is_file(path: str) -> bool:
    return os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113, PTH117
