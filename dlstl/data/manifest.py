"""Manifests and other label files: a row for each image, with its path and perhaps a label, a camera and a split."""

import os
import re
from collections.abc import Callable, Collection
from functools import cache
from itertools import takewhile
from pathlib import Path

import pandas as pd

from dlstl.data import reid_names
from dlstl.data.cells import read_cells
from dlstl.data.choices import without_choices
from dlstl.data.columns import PATH_NAMES, Columns, heading
from dlstl.data.decode import is_image
from dlstl.data.locate import Locator
from dlstl.data.names import normal, one_spelling, split_named, whole_number
from dlstl.data.table import COLUMNS, SPLITS, Data, Row, Skipped, table_of
from dlstl.errors import InputError, some, suggestion

_MOST_TITLE_ROWS = 50


def read_manifest(file: str, known: Collection[str] = ()) -> Data:
    """Read a label file, or stdin for `-`. A path in `known` is taken as it stands, and needs no file."""
    file, choices = without_choices(file)
    name, folder = ("stdin", Path.cwd()) if file == "-" else (file, Path(file).resolve().parent)
    locator = Locator(Path(os.path.normpath(folder / choices.get("folder", ""))), file, known)

    @cache
    def names_files(cell: str) -> bool:
        return bool(cell and (is_image(cell) or locator.at(cell) or locator.nearby(cell)))

    cells = read_cells(file, name)
    header = _header_row(cells, choices.get("path", "path"), names_files)
    columns = Columns(name, _below(cells, header, name), choices, has_header=header is not None)
    columns.find(names_files)
    rows = _rows(columns, locator)
    reading = columns.reading()
    skipped: Skipped = {}
    needs_cameras = "label" in columns.found and (header is None or any(split == "query" for *_, split in rows))
    if needs_cameras and "camera" not in {*columns.found, *choices} and reid_names.names_agree(rows):
        rows = reid_names.from_names(rows, skipped)
        reading += f"; names like {reid_names.EXAMPLE} give the cameras"
    return Data(name, table_of(rows), skipped=skipped, reading=reading)


def _header_row(cells: pd.DataFrame, path: str, names_files: Callable[[str], bool]) -> int | None:
    """The first row with a usual name for the path; or else the one above the first that names an image."""
    top = cells.head(_MOST_TITLE_ROWS)
    rows = dict(zip(top.index, top.to_numpy().tolist(), strict=True))
    for number, row in takewhile(lambda item: not any(map(is_image, item[1])), rows.items()):
        if any(heading(cell) in PATH_NAMES | {heading(path)} for cell in row if not cell.isdecimal()):
            return number
    above = None
    for number, row in rows.items():
        if places := [place for place, cell in enumerate(row) if names_files(cell)]:
            # A row whose file is missing is no header, and an id has digits.
            return None if above is None or re.search(r"\d", rows[above][places[0]]) else above
        above = number
    return next(iter(rows), 0)


def _below(cells: pd.DataFrame, header: int | None, name: str) -> pd.DataFrame:
    """The rows below the header, under its names."""
    if header is None or cells.empty:
        return cells.set_axis([str(place + 1) for place in range(cells.shape[1])], axis=1)
    names, table = cells.loc[header].tolist(), cells.loc[header + 1 :]
    width = max(place + 1 for place, cell in enumerate(names) if cell)
    if len(overlong := table.index[(table.iloc[:, width:] != "").any(axis=1)]):
        raise InputError(f"{name}, row {overlong[0]}: more cells than the header. Quote any that holds the separator.")
    for column in COLUMNS:
        if list(map(heading, names)).count(column) > 1:
            raise InputError(f"{name}: the header has two columns called {column}.")
    table = table.set_axis(names, axis=1)
    repeated = (table.to_numpy() == names).all(axis=1)  # where files were joined
    return table.loc[~repeated, (table.columns != "") & ~table.columns.duplicated()]


def _rows(columns: Columns, locator: Locator) -> list[Row]:
    typed, labels, cameras, splits = (columns.cells(column) for column in COLUMNS)
    spellings = one_spelling(labels)
    split_of = {split: split_named(split) for split in set(splits)}
    hints = [(label, split_of[split]) for label, split in zip(labels, splits, strict=True)]
    rows: list[Row] = []
    first: dict[str, tuple[str, int]] = {}
    files = locator.all(typed, hints)
    for line, paths, *cells in zip(columns.table.index, files, typed, labels, cameras, splits, strict=True):
        where, (name, label, camera, split) = f"{columns.name}, row {line}", cells
        if any("\n" in cell for cell in cells):
            raise InputError(f"{where}: a cell spans several lines. Is a quote left open?")
        if not name:
            raise InputError(f"{where}: the path is empty.")
        if not paths:
            raise InputError(f"{where}: {name} does not exist (paths are relative to the manifest).")
        if len(paths) > 1:
            raise InputError(
                f"{where}: {name} could be any of {some(paths, 3)}. Write more of the path, or choose the folder, "
                f"as in {columns.name}:folder={Path(paths[0]).parent}"
            )
        if split and not split_of[split]:
            raise InputError(f"{where}: the split {split} is none of {', '.join(SPLITS)}.{suggestion(split, SPLITS)}")
        label = spellings[label]
        earlier, earlier_line = first.setdefault(paths[0], (label, line)) if label else (label, line)
        if label != earlier:
            raise InputError(f"{where}: {name} is labelled {label}, but {earlier} in row {earlier_line}.")
        if (number := whole_number(camera)) is not None:
            camera = str(number)
        rows.append((paths[0], label, normal(camera), split_of[split]))
    return rows
