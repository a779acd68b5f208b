"""Finding the file that a label file names."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from dlstl.data.decode import is_image
from dlstl.data.layout import holds_images
from dlstl.data.names import folded, normal, split_named, split_within
from dlstl.data.table import crop_path, file_and_box
from dlstl.data.tree import is_hidden

_MOST_FOLDERS = 5000  # to search, for a file that was saved in a home folder


class Locator:
    """Looks in `folder` for what `file` names. A path in `known` is taken as it stands, and needs no file."""

    def __init__(self, folder: Path, file: str = "", known: Collection[str] = ()) -> None:
        self.folder, self.file, self.known = folder, file, known
        self._listings: dict[str, dict[str, list[str]]] = {}

    def at(self, typed: str) -> str | None:
        """The file at this path, which may differ in its slashes, Unicode form or case, or lack its suffix."""
        if typed in self.known:
            return typed
        if not typed or "\0" in typed:
            return None
        file, box = file_and_box(typed)
        if box is not None:
            return (found := self.at(file)) and crop_path(found, box)
        for spelling in (typed, typed.replace("\\", "/")):
            path = os.path.normpath(os.path.join(self.folder, spelling))  # noqa: PTH118  (much faster than Path)
            if path in self.known or os.path.isfile(path):  # noqa: PTH113  (unlike Path's, it never raises)
                return path
        respelled = self.respelled(path)
        return respelled if respelled and os.path.isfile(respelled) else None  # noqa: PTH113

    def respelled(self, path: str) -> str | None:
        """An absolute path as the disk spells it."""
        if os.path.lexists(path):
            return path
        parent, name = os.path.split(path)
        if not name or path.count(os.sep) > 200 or (folder := self.respelled(parent)) is None:
            return None
        if folder not in self._listings:
            self._listings[folder] = _by_name(entry.path for entry in _entries(folder))
        alike = self._listings[folder].get(folded(name), [])
        alike = [each for each in alike if normal(os.path.split(each)[1]) == normal(name)] or alike
        return alike[0] if len(alike) == 1 else None

    def nearby(self, typed: str) -> list[str]:
        """The images, in folders near the file, whose paths end in this way."""
        *folders, name = folded(typed.replace("\\", "/")).removeprefix("./").split("/")
        ending = "/" + "/".join(folders)
        found = self._nearby.get(name, [])
        return [p for p in found if not folders or folded(os.path.split(p)[0].replace(os.sep, "/")).endswith(ending)]

    def all(self, column: Sequence[str], hints: Sequence[Collection[str]] | None = None) -> list[list[str]]:
        """What each row may mean. Other folders are searched only if no path leads anywhere, so a stale row is caught.

        Of several images, those are kept that lie in a folder named as one of the row's `hints`, or as the file.
        """
        direct = {typed: self.at(typed) for typed in set(column)}
        if any(direct.values()):
            return [[path] if (path := direct[typed]) else [] for typed in column]
        hints = hints or [()] * len(column)
        stem = Path(self.file).stem
        own = {folded(stem), split_within(stem)[0]}

        def narrowed(paths: list[str], names: Collection[str]) -> list[str]:
            if len(paths) < 2:
                return paths
            wanted = set(map(folded, names)) - {""}
            return [path for path in paths if wanted & self._folder_names(path)] or paths

        found = [narrowed(narrowed(self.nearby(typed), hint), own) for typed, hint in zip(column, hints, strict=True)]
        certain = {os.path.split(paths[0])[0] for paths in found if len(paths) == 1}
        if len(certain) == 1:  # only one folder holds them all
            return [[path for path in paths if os.path.split(path)[0] in certain] or paths for paths in found]
        return found

    def _folder_names(self, path: str) -> set[str]:
        parts = set(Path(os.path.relpath(path, self.folder)).parts[:-1])
        return {name for part in parts for name in (folded(part), split_within(part)[0])}

    @cached_property
    def _nearby(self) -> dict[str, list[str]]:
        return _by_name(self.known or self._images_nearby())

    def _images_nearby(self) -> Iterator[str]:
        """Those below the folder; and beside it, in a folder such as `images` or `train`."""
        beside = [
            entry.path
            for entry in _entries(str(self.folder.parent))
            if (holds_images(entry.name) or split_named(entry.name)) and entry.name != self.folder.name
        ]
        waiting, seen = deque([str(self.folder), *beside]), set[str]()
        while waiting and len(seen) < _MOST_FOLDERS:
            folder = waiting.popleft()
            if (real := os.path.realpath(folder)) not in seen:
                seen.add(real)
                for entry in _entries(folder):
                    if is_image(entry.name):
                        yield entry.path
                    elif os.path.isdir(entry):  # noqa: PTH112
                        waiting.append(entry.path)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return sorted((entry for entry in listing if not is_hidden(entry.name)), key=lambda entry: entry.name)
    except OSError:
        return []


def _by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    """Each path under its name, and an image also under its name without the suffix."""
    index: dict[str, list[str]] = {}
    for path in sorted(paths):
        name = folded(os.path.split(path)[1])
        for key in (name, name.rpartition(".")[0]) if is_image(name) else (name,):
            index.setdefault(key, []).append(path)
    return index
