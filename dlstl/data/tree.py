"""Listing a folder and all below it, once."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dlstl.data.decode import is_image
from dlstl.data.names import split_named
from dlstl.data.table import Skipped
from dlstl.errors import InputError

MAX_DEPTH = 64


@dataclass
class Tree:
    """A folder. `folders` are those that hold an image at any depth. Every list is in order of name."""

    path: Path
    images: list[str] = field(default_factory=list)
    folders: list["Tree"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.name

    def all_images(self) -> Iterator[str]:
        yield from self.images
        for folder in self.folders:
            yield from folder.all_images()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def list_tree(folder: Path, skipped: Skipped) -> Tree:
    """Whatever is not an image or a folder to read goes into `skipped`."""
    return _listed(folder, frozenset([folder.resolve()]), skipped, MAX_DEPTH)


def _listed(folder: Path, roots: frozenset[Path], skipped: Skipped, depth: int) -> Tree:
    """`roots` are the real folders that are being read: the first, and those that links have led to."""
    if not depth:
        raise InputError(f"{folder} is over {MAX_DEPTH} folders deep. Move the images nearer the top.")
    tree, subfolders, linked = Tree(folder), [], set()
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None
    for entry in entries:
        reason = ""
        is_link = entry.is_symlink()
        if is_hidden(entry.name):
            reason = "hidden"
        elif is_link and not os.path.exists(entry):  # noqa: PTH110  (unlike Path's, it never raises)
            reason = "" if is_image(entry.name) else "a link that leads nowhere"
            tree.images += [entry.path] * (not reason)  # an image that is missing counts as unreadable
        elif entry.is_dir():
            if not (is_link and (reason := _why_not_followed(Path(entry), roots))):
                subfolders.append(Path(entry))
                linked |= {Path(entry).resolve()} if is_link else set()
        elif is_image(entry.name) and entry.is_file():
            tree.images.append(entry.path)
        else:
            reason = "not an image"
        if reason:
            skipped.setdefault(reason, []).append(entry.path)
    roots = roots | linked if linked else roots
    below = (_listed(subfolder, roots, skipped, depth - 1) for subfolder in subfolders)
    tree.folders = [each for each in below if each.images or each.folders]
    return tree


def _why_not_followed(link: Path, roots: frozenset[Path]) -> str:
    target = link.resolve()
    if any(place.resolve().is_relative_to(target) for place in link.parents):
        return "a link to a folder above"
    makes_a_split = link.parent == link.parent.resolve() and (split_named(link.name) or split_named(link.parent.name))
    if not makes_a_split and not roots.isdisjoint([target, *target.parents]):
        return "a link to a folder that is read anyway"
    return ""
