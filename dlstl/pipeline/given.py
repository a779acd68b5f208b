"""Target labels that the user gives on purpose, to learn from: `--labels` and `--shots`."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from dlstl.data.cache import content_keys
from dlstl.data.decode import Size
from dlstl.data.manifest import read_manifest
from dlstl.data.names import given_spelling
from dlstl.data.read import DataSpec
from dlstl.data.table import Data
from dlstl.errors import InputError, some
from dlstl.pipeline import format_1
from dlstl.runs.folder import FORMAT

Given = dict[str, str]  # path → label


def read_given(file: DataSpec, target: Data, classes: Collection[str] = ()) -> Given:
    """A label that is one of `classes` is spelled as it is there, and one that nearly is gets refused."""
    paths = {*target.column("path"), *target.unreadable}
    rows = read_manifest(os.fspath(file), known=paths)
    rows = rows.relabelled(given_spelling(rows.column("label"), classes, rows.name)).labelled()
    if not len(rows):
        raise InputError(f"{rows.name} gives no labels. Fill in its label column.")
    given = dict(zip(rows.column("path"), rows.column("label"), strict=True))
    if given.keys() - paths:  # perhaps the same files, reached through a link
        by_real_path = {os.path.realpath(path): path for path in paths}
        given = {
            path if path in paths else by_real_path.get(os.path.realpath(path), path): given[path] for path in given
        }
    if strangers := sorted(given.keys() - paths):
        raise InputError(f"{rows.name} labels images that are not in {target.name}: {some(strangers, 3)}.")
    return {path: label for path, label in given.items() if path not in target.unreadable}


def draw_shots(rows: Data, shots: int, seed: int) -> Given:
    """`shots` images of each class, at random. This is the one place where the target's own labels are learned from."""
    rng, labels, paths = np.random.default_rng(seed), rows.column("label"), rows.column("path")
    if not rows.distinct("label"):
        raise InputError(f"--shots draws from the target's labels, and {rows.name} has none. Use --labels FILE.csv.")
    given: Given = {}
    for label in rows.distinct("label"):
        members = paths[labels == label]
        if len(members) < shots:
            raise InputError(f"--shots {shots}: {rows.name} has only {len(members)} training images of {label}.")
        given |= dict.fromkeys(rng.permutation(members)[:shots], label)
    return given


def only_given(data: Data, given: Given) -> Data:
    """The same rows, with no label but the given ones."""
    return data.with_column("label", np.array([given.get(path, "") for path in data.column("path")], dtype=object))


def row_marks(data: Data, size: Size, run_format: int = FORMAT) -> list[str]:
    """Each row's file name and content, by which a given image is known again after its folder has moved."""
    contents = format_1.row_digests(data, size) if run_format == 1 else content_keys(data)
    return [f"{Path(path).name} {content}" for path, content in zip(data.column("path"), contents, strict=True)]


def without_given(data: Data, given: Given) -> Data:
    return data.take(only_given(data, given).column("label") == "") if given else data
