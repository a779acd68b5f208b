"""What a tree's shape says: which folders are splits, which are labels, and which only wrap others."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dlstl.data import reid_names
from dlstl.data.names import split_named, split_within, words
from dlstl.data.table import Row, Skipped
from dlstl.data.tree import Tree
from dlstl.errors import InputError, some

MARKET_LAYOUT = {"bounding_box_train": "train", "query": "query", "bounding_box_test": "gallery"}
VERI_LAYOUT = {"image_train": "train", "image_query": "query", "image_test": "gallery"}

_IMAGES = {"images", "image", "imgs", "img", "jpegimages", "jpg", "png", "data", "photos", "pictures", "frames"}
_UNLABELLED = {"unlabelled", "unlabeled", "nolabel"}
_EXTRAS = {"annotations", "annotation", "masks", "mask", "labels", "groundtruth", "gt", "depth"}
_EXTRAS |= {"segmentations", "segmentationclass", "segmentationobject", "thumbnails", "thumbs", "previews"}
_CAMERA = re.compile(r"(?:cam|camera)[ _-]?(\d+|[a-z])|c(\d+)", re.IGNORECASE)


def holds_images(name: str) -> bool:
    """Whether a folder's name says only that it holds images."""
    return _plain(name) in _IMAGES


def _plain(name: str) -> str:
    return "".join(words(name))


@dataclass
class Layout:
    """Reads a tree, and keeps the reasons. `name` is `root` as the user typed it."""

    name: str
    root: Path
    skipped: Skipped
    reasons: dict[str, None] = field(default_factory=dict)  # in order, each once

    def rows(self, tree: Tree, split: str = "") -> Iterator[Row]:
        by_name = {folder.name.lower(): folder for folder in tree.folders}
        for layout in (MARKET_LAYOUT, VERI_LAYOUT):
            if by_name.keys() & layout.keys() - {"query"} and (layout is MARKET_LAYOUT or _has_reid_names(tree)):
                self._say("the folders are those of Market-1501 or VeRi, so names give identities and cameras")
                for name, part in layout.items():
                    yield from self._reid_rows(by_name[name], part) if name in by_name else ()
                return
        yield from ((image, "", "", split) for image in tree.images)
        folders = self._without_extras(tree.folders)
        if not folders:
            return
        if not split and (splits := self._splits(folders)):
            self._say(f"{_names([f for f in folders if f.name in splits])}: splits, by their names")
            for folder in folders:
                if folder.name in splits:
                    yield from self.rows(folder, splits[folder.name])
                else:
                    self._skip("a folder beside the splits", folder)
        elif len(folders) == 1 and _is_wrapper(folders[0], tree):
            self._say(f"{folders[0].name} only wraps its content")
            yield from self.rows(folders[0], split)
        else:
            yield from self._labelled(folders, split)

    def at_levels(self, tree: Tree, levels: str) -> Iterator[Row]:
        """The user's own choice: labels are the folders at a depth such as `2` or `1+2`, or there are none."""
        if not re.fullmatch(r"none|[1-9](\+[1-9])*", levels):
            raise InputError(f"{self.name}: label={levels} should be a folder's depth, such as 1, 2 or 1+2, or none.")
        depths = [] if levels == "none" else [int(level) for level in levels.split("+")]
        self._say(f"labels are the folders at depth {levels}, as chosen" if depths else "no labels, as chosen")
        for image in tree.all_images():
            parts = Path(image).parts[len(tree.path.parts) : -1]
            label = "/".join(parts[depth - 1] for depth in depths) if len(parts) >= max(depths, default=0) else ""
            others = (split_named(part) for depth, part in enumerate(parts, 1) if depth not in depths)
            yield image, label, "", next(filter(None, others), "")

    def _without_extras(self, folders: list[Tree]) -> list[Tree]:
        """`masks` may be a class, but not beside `images` or a split."""
        rest = [folder for folder in folders if _plain(folder.name) not in _EXTRAS]
        if not rest or not all(holds_images(folder.name) or split_named(folder.name) for folder in rest):
            return folders
        for folder in folders:
            if _plain(folder.name) in _EXTRAS:
                self._skip("annotations, masks or thumbnails", folder)
        return rest

    def _splits(self, folders: list[Tree]) -> dict[str, str]:
        """The split of each folder that is one. `train` may also be a class, beside `bus`."""
        within = {folder.name: split_within(folder.name) for folder in folders}
        kin = Counter(rest for split, rest in set(within.values()) if split)  # `cars_train` with `cars_test`
        splits = {name: split_named(name) or (split if kin[rest] > 1 else "") for name, (split, rest) in within.items()}
        if sum(map(bool, splits.values())) < 2 and _repeat(folders):  # the shape bears out a name like `my_test`
            splits = {name: split or within[name][0] for name, split in splits.items()}
        named = [folder for folder in folders if splits[folder.name]]
        others = [folder for folder in folders if not splits[folder.name]]
        nested = any(len(folder.folders) > 1 and not folder.images for folder in named)
        if len(named) == 1 and others and nested:
            if any(folder.folders for folder in others) and not _repeat(folders):
                return {}
            if any(folder.folders for folder in others) or len(others) > 2:
                raise self._ambiguous(f"{named[0].name} looks like a split, but {_names(others)} does not", folders)
        is_split = nested or not others or (len(named) > 1 and len(others) <= len(named))
        return {folder.name: splits[folder.name] for folder in named} if is_split else {}

    def _labelled(self, folders: list[Tree], split: str) -> Iterator[Row]:
        inner = sorted({each.name for folder in folders for each in _unwrapped(folder).folders})
        by_split = not split and len({split_named(name) for name in inner} - {""}) > 1 and all(map(split_named, inner))
        by_camera = len(inner) > 1 and _repeat(folders) and all(map(_CAMERA.fullmatch, inner))
        only_wrap = all(holds_images(name) or _plain(name) in _EXTRAS for name in inner)
        for folder in () if by_split else folders:
            if len({split_named(each.name) for each in folder.folders} - {""}) > 1:
                raise self._ambiguous(f"{folder.name} holds splits, and so looks like a set of its own", folders)
        if _repeat(folders) and not (by_split or by_camera or only_wrap):
            numbered = all(name[-1].isdecimal() for name in inner)
            by_outer_camera = all(_CAMERA.fullmatch(folder.name) for folder in folders)
            if not by_outer_camera and (numbered or len(folders) > len(inner)):
                raise self._ambiguous(f"the labels could be {_names(folders)}, or {some(inner, 3)}", folders)
            self._say(f"{_names(folders)} repeat the same subfolders, so those are the labels")
            for folder in folders:
                for image, label, _, _ in self.rows(folder, split):
                    yield image, label, folder.name * by_outer_camera, split
            return
        self._say("subfolders are labels" + ", each with its splits" * by_split + ", each with its cameras" * by_camera)
        for folder in folders:
            label = "" if _plain(folder.name) in _UNLABELLED else folder.name
            yield from ((image, label, "", split) for image in folder.images)
            for each in self._without_extras(_unwrapped(folder).folders):
                camera, part = each.name * by_camera, split_named(each.name) if by_split else split
                yield from ((image, label, camera, part) for image in each.all_images())

    def _reid_rows(self, folder: Tree, split: str) -> list[Row]:
        rows = []
        for image in folder.all_images():
            if reid_names.identity_and_camera(image):
                rows.append((image, "", "", split))
            else:
                self.skipped.setdefault(f"not named IDENTITY_cCAMERA..., like {reid_names.EXAMPLE}", []).append(image)
        return reid_names.from_names(rows, self.skipped)

    def _ambiguous(self, doubt: str, folders: list[Tree]) -> InputError:
        depth = len(folders[0].path.parts) - len(self.root.parts)
        inner = len(_unwrapped(folders[0]).path.parts) - len(self.root.parts) + 1
        return InputError(
            f"{self.name} can be read in several ways: {doubt}. Give one of its folders, or choose the labels:\n"
            f"  {self.name}:label={depth}     the outer folders\n"
            f"  {self.name}:label={inner}     the inner folders\n"
            f"  {self.name}:label={depth}+{inner}   each pair of them\n"
            f"  {self.name}:label=none  no labels"
        )

    def _say(self, reason: str) -> None:
        self.reasons[reason] = None

    def _skip(self, reason: str, folder: Tree) -> None:
        self.skipped.setdefault(reason, []).append(str(folder.path))


def _names(folders: list[Tree]) -> str:
    return some((folder.name for folder in folders), 3)


def _has_reid_names(tree: Tree) -> bool:
    return any(map(reid_names.identity_and_camera, tree.all_images()))


def _unwrapped(folder: Tree) -> Tree:
    while not folder.images and len(folder.folders) == 1 and len(folder.folders[0].folders) > 1:
        folder = folder.folders[0]
    return folder


def _repeat(folders: list[Tree]) -> bool:
    """Whether most of these folders hold subfolders and little else, and mostly the same ones."""
    nested = [folder for folder in folders if len(folder.images) < len(list(folder.all_images())) / 2]
    counts = Counter(_plain(each.name) for folder in nested for each in _unwrapped(folder).folders)
    shared = sum(count for count in counts.values() if count > 1)
    return 2 * len(nested) > len(folders) and len(counts) > 1 and 2 * shared > counts.total()


def _is_wrapper(folder: Tree, parent: Tree) -> bool:
    """Whether a lone folder, like Office-31's `images`, is no label."""
    if holds_images(folder.name) or split_named(folder.name) or folder.name == parent.name:
        return True
    return len(folder.folders) > 1 or (bool(folder.folders) and not folder.images and not parent.images)
