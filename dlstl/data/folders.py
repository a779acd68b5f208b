"""Folders of images: one subfolder for each label, flat, or in a re-identification layout."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dlstl.data.table import SPLITS, Data, Row, Skipped, table_of

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
MARKET_LAYOUT = {"bounding_box_train": "train", "query": "query", "bounding_box_test": "gallery"}
VERI_LAYOUT = {"image_train": "train", "image_query": "query", "image_test": "gallery"}

_SPLIT_FOLDERS = {split: split for split in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
_REID_NAME = re.compile(r"(-1|\d+)_c(\d+)", re.IGNORECASE)


def read_folder(folder: Path) -> Data:
    skipped: Skipped = {}
    return Data(str(folder), table_of(_rows(folder.resolve(), "", skipped)), skipped=skipped)


def listing(folder: Path, skipped: Skipped) -> tuple[list[str], list[Path]]:
    """The images and the subfolders directly inside a folder, in order. Anything else goes into `skipped`."""
    images, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                skipped.setdefault("hidden", []).append(entry.path)
            elif entry.is_symlink() and folder.resolve().is_relative_to(Path(entry).resolve()):
                skipped.setdefault("a link to a folder above", []).append(entry.path)
            elif entry.is_dir():
                subfolders.append(Path(entry))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                images.append(entry.path)
            else:
                skipped.setdefault("not an image", []).append(entry.path)
    return images, subfolders


def images_under(folder: Path, skipped: Skipped) -> Iterator[str]:
    images, subfolders = listing(folder, skipped)
    yield from images
    for subfolder in subfolders:
        yield from images_under(subfolder, skipped)


def _rows(folder: Path, split: str, skipped: Skipped) -> Iterator[Row]:
    images, subfolders = listing(folder, skipped)
    by_name = {subfolder.name.lower(): subfolder for subfolder in subfolders}
    for layout in (MARKET_LAYOUT, VERI_LAYOUT):
        if by_name.keys() & layout.keys() - {"query"}:
            for name, part in layout.items():
                if name in by_name:
                    yield from _reid_rows(by_name[name], part, skipped)
            return
    yield from ((image, "", "", split) for image in images)
    named_as_splits = by_name.keys() & _SPLIT_FOLDERS.keys()
    if not split and by_name and len(named_as_splits) >= min(2, len(by_name)):  # a lone `train` may be a class
        for name, subfolder in by_name.items():
            if name in named_as_splits:
                yield from _rows(subfolder, _SPLIT_FOLDERS[name], skipped)
            else:
                skipped.setdefault("a folder beside the splits", []).append(str(subfolder))
    elif not images and len(subfolders) == 1 and _only_holds_folders(subfolders[0]):
        yield from _rows(subfolders[0], split, skipped)
    else:
        for subfolder in subfolders:
            yield from ((image, subfolder.name, "", split) for image in images_under(subfolder, skipped))


def _only_holds_folders(folder: Path) -> bool:
    """Whether this is a wrapper, like Office-31's `images`, and not a label."""
    images, subfolders = listing(folder, {})
    return bool(subfolders) and not images


def _reid_rows(folder: Path, split: str, skipped: Skipped) -> Iterator[Row]:
    for image in images_under(folder, skipped):
        match = _REID_NAME.match(image.rpartition(os.sep)[2])
        if match is None:
            skipped.setdefault("not named IDENTITY_cCAMERA..., like 0002_c1_f01.jpg", []).append(image)
        elif match[1] == "-1":
            skipped.setdefault("marked as junk (identity -1)", []).append(image)
        else:
            yield image, match[1], str(int(match[2])), split
