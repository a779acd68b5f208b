"""The one table that every reader returns."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from dlstl.data.names import known_spelling
from dlstl.data.scale import Scale, chosen_scale
from dlstl.errors import InputError
from dlstl.progress import log

COLUMNS = ("path", "label", "camera", "split")
SPLITS = ("train", "val", "test", "query", "gallery")

Row = tuple[str, str, str, str]
Skipped = dict[str, list[str]]
Box = tuple[int, int, int, int]  # left, top, width and height, in pixels of the upright image

_BOX = re.compile(r"(.+)#xywh=(\d{1,9}),(\d{1,9}),(\d{1,9}),(\d{1,9})", re.DOTALL)


def crop_path(file: str, box: Box) -> str:
    """A part of an image, named as a W3C media fragment."""
    return f"{file}#xywh={','.join(map(str, box))}"


def file_and_box(path: str) -> tuple[str, Box | None]:
    crop = _BOX.fullmatch(path) if "#xywh=" in path else None
    return (crop[1], (int(crop[2]), int(crop[3]), int(crop[4]), int(crop[5]))) if crop else (path, None)


def table_of(rows: Iterable[Row]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=COLUMNS, dtype=object)


@dataclass(frozen=True)
class Data:
    """A set of images or embeddings. Every cell of `table` is text, and an empty one means unknown.

    A path is absolute, or is an id such as `mnist#123`, which stands for `pixels["mnist"][123]`.
    `a.jpg#xywh=10,20,30,40` is a box in a file.
    Where there are `features`, the table's index gives each row's place in them.
    """

    name: str
    table: pd.DataFrame
    pixels: dict[str, np.ndarray] = field(default_factory=dict)
    features: np.ndarray | None = None
    task: str | None = None
    skipped: Skipped = field(default_factory=dict)
    origin: str = ""  # what ids stand for: a digest of `pixels`, or the place of an .npz file without paths
    embedded_by: str = ""  # the model that made `features`, if their file records it
    reading: str = ""  # how the layout or the columns were read, and why
    # The rest is filled in once the files have been checked.
    listed: tuple[str, ...] = ()  # every path, in the user's order
    unreadable: dict[str, str] = field(default_factory=dict)  # the paths that are left out, and their splits
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # height and width, by path
    scales: dict[str, Scale] = field(default_factory=dict)  # by path, for images of more than 8 bits
    ranges: dict[str, Scale] = field(default_factory=dict)  # what their set uses, until their scale is settled

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy(dtype=object)

    def distinct(self, column: str) -> list[str]:
        """The values that a column holds, in order, without the empty one."""
        return sorted(set(self.column(column)) - {""})

    def codes(self, column: str, names: Sequence[str] | None = None) -> np.ndarray:
        """Each row's place among `names` (by default, the column's own values), or -1."""
        names = self.distinct(column) if names is None else names
        return pd.Index(names, dtype=object).get_indexer(self.column(column)).astype(np.int64)

    def take(self, rows: np.ndarray) -> Self:
        """The rows at these positions, or under this mask."""
        return replace(self, table=self.table.iloc[rows])

    def with_column(self, name: str, values: np.ndarray | str) -> Self:
        return replace(self, table=self.table.assign(**{name: pd.Series(values, self.table.index, dtype=object)}))

    def relabelled(self, spellings: Mapping[str, str]) -> Self:
        return self.with_column("label", np.array([spellings[label] for label in self.column("label")], dtype=object))

    def spelled_as(self, classes: Collection[str]) -> Self:
        """The same rows, with each label that is one of `classes` spelled as it is there."""
        return self.relabelled(known_spelling(self.column("label"), classes))

    def on_scales(self, scales: Sequence[Scale], *, saved: bool) -> Self:
        """Settle the scale of images of more than 8 bits: one of another set's, or of those `saved` with a run."""
        chosen = {used: chosen_scale(used, scales, saved=saved) for used in set(self.ranges.values())}
        if saved and scales and not set(chosen.values()) <= set(scales):
            log.warning("%s: its pixel values are far from those of the run, so it has a scale of its own", self.name)
        return replace(self, scales=self.scales | {path: chosen[used] for path, used in self.ranges.items()}, ranges={})

    def labelled(self) -> Self:
        return self.take(self.column("label") != "")

    def split(self, name: str | None) -> Self:
        """The rows of one split. `all`, like None, is every row."""
        if name in (None, "all"):
            return self
        if name not in self.distinct("split"):
            choices = ", ".join([*self.distinct("split"), "all"])
            raise InputError(f"{self.name} has no rows in the split {name}. It has: {choices}.")
        return self.take(self.column("split") == name)

    def embeddings(self) -> np.ndarray:
        assert self.features is not None
        rows = self.table.index
        return self.features if rows.equals(pd.RangeIndex(len(self.features))) else self.features[rows.to_numpy()]


def merge(sets: Sequence[Data], *, shared_labels: bool) -> Data:
    """Several sets as one. Cameras, and labels unless they are shared, stay apart as `set/name`."""
    if len(sets) == 1:
        return sets[0]
    name = "+".join(data.name for data in sets)
    widths = {None if data.features is None else data.features.shape[1] for data in sets}
    if len(widths) > 1:
        raise InputError(f"{name}: sets that are used together must all be images, or embeddings of one width.")
    tables: list[pd.DataFrame] = []
    for data in with_distinct_ids(sets):
        if shared_labels and tables:
            data = data.spelled_as({label for table in tables for label in table["label"]} - {""})
        for column in ("camera",) if shared_labels else ("camera", "label"):
            values = data.column(column)
            data = data.with_column(column, np.where(values == "", "", f"{data.name}/" + values))
        tables.append(data.table)
    return Data(
        name,
        pd.concat(tables, ignore_index=True),
        pixels={key: array for data in sets for key, array in data.pixels.items()},
        origin="".join(data.origin for data in sets),
        features=None if widths == {None} else np.concatenate([data.embeddings() for data in sets]),
        listed=tuple(path for data in sets for path in data.listed),
        unreadable={path: split for data in sets for path, split in data.unreadable.items()},
        ranges={path: used for data in sets for path, used in data.ranges.items()},
        sizes={path: size for data in sets for path, size in data.sizes.items()},
        scales={path: scale for data in sets for path, scale in data.scales.items()},
    )


def with_distinct_ids(sets: Sequence[Data]) -> list[Data]:
    """Where files of embeddings use the same ids, such as `emb#0` or `0001.jpg`, each gets its file's name in front."""
    ids = [
        set() if data.features is None else {path for path in data.column("path") if not os.path.isabs(path)}  # noqa: PTH117
        for data in sets
    ]
    counts = Counter(path for own in ids for path in own)
    return [
        data.with_column("path", f"{data.name}:" + data.column("path")) if any(counts[p] > 1 for p in own) else data
        for data, own in zip(sets, ids, strict=True)
    ]


def check_same_width(one: Data, features: np.ndarray, other: Data, other_features: np.ndarray) -> None:
    if features.shape[1] != other_features.shape[1]:
        raise InputError(
            f"The embeddings in {one.name} are {features.shape[1]} wide, and those in {other.name} are "
            f"{other_features.shape[1]}. Both must come from the same model."
        )
