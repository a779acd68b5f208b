"""CSV manifests: `path`, and optionally `label`, `camera` and `split`."""

import csv
import io
import os
import re
import sys
from collections.abc import Container, Iterator
from difflib import get_close_matches
from pathlib import Path

from dlstl.data.table import COLUMNS, SPLITS, Data, Row, table_of
from dlstl.errors import InputError, suggestion
from dlstl.progress import log
from dlstl.runs.spreadsheet import unguarded

_SEPARATORS = ",;\t|"


def read_manifest(file: str, known: Container[str] = ()) -> Data:
    """Read a manifest, or stdin for `-`. A path in `known` is taken as it stands, and needs no file."""
    name, folder = ("stdin", Path.cwd()) if file == "-" else (file, Path(file).resolve().parent)
    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, row {line}: not UTF-8 text. Save the file as CSV UTF-8.") from None
    rows: list[Row] = []
    labels: dict[str, tuple[str, int]] = {}
    for line, cells in _records(name, text):
        where = f"{name}, row {line}"
        path, label, camera, split = (cells.get(column, "") for column in COLUMNS)
        if path not in known:
            path = _existing_file(path, folder, known, where)
        if split and split.lower() not in SPLITS:
            raise InputError(f"{where}: the split {split} is none of {', '.join(SPLITS)}.{suggestion(split, SPLITS)}")
        earlier, earlier_line = labels.setdefault(path, (label, line)) if label else (label, line)
        if label != earlier:
            raise InputError(f"{where}: {cells['path']} is labelled {label}, but {earlier} in row {earlier_line}.")
        if number := re.fullmatch(r"0*(\d+)(\.0+)?", camera):  # 1, 01 and a spreadsheet's 1.0 are one camera
            camera = number[1]
        rows.append((path, label, camera, split.lower()))
    return Data(name, table_of(rows))


def _existing_file(typed: str, folder: Path, known: Container[str], where: str) -> str:
    if not typed:
        raise InputError(f"{where}: the path is empty.")
    for spelling in (typed, typed.replace("\\", "/")):
        path = os.path.normpath(folder / spelling)
        if path in known or os.path.isfile(path):  # noqa: PTH113  (unlike Path's, it never raises)
            return path
    raise InputError(f"{where}: {typed} does not exist (paths are relative to the manifest).")


def _records(name: str, text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header that is not blank, with its line number."""
    lines = io.StringIO(text, newline=None).readlines()
    start, separator = _find_header(name, lines)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        header = [cell.strip().lower() for cell in next(reader)]
        _check_header(name, header)
        for row in reader:
            cells = [unguarded(cell.strip()) for cell in row]
            line = start + reader.line_num
            if any(cells[len(header) :]):
                raise InputError(f"{name}, row {line}: more cells than the header. Quote any that holds {separator!r}.")
            if any("\n" in cell for column, cell in zip(header, cells, strict=False) if column in COLUMNS):
                raise InputError(f"{name}, row {line}: a cell spans several lines. Is a quote left open above?")
            if any(cells):
                yield line, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{name}, row {start + reader.line_num}: {error}.") from None


def _find_header(name: str, lines: list[str]) -> tuple[int, str]:
    """The first line with a `path` cell, and the separator that it uses."""
    for number, line in enumerate(lines):
        if "path" in (cell.strip().strip('"').strip().lower() for cell in re.split(f"[{_SEPARATORS}]", line)):
            return number, max(_SEPARATORS, key=line.count)
    raise InputError(f"{name}: no header with a path column. A manifest starts with: {','.join(COLUMNS)}")


def _check_header(name: str, header: list[str]) -> None:
    """Other columns are welcome, but one that is nearly ours would be dropped in silence."""
    for column in COLUMNS:
        if header.count(column) > 1:
            raise InputError(f"{name}: the header has two columns called {column}.")
        if column not in header:
            for other in header:
                if other not in COLUMNS and (
                    other.startswith(column[:3]) or get_close_matches(other, [column], cutoff=0.75)
                ):
                    raise InputError(f"{name}: the header has {other} but no {column}. Rename or remove that column.")
    if unread := [other for other in header if other and other not in (*COLUMNS, "confidence", "guess", "group")]:
        log.info("%s: these columns are not read: %s", name, ", ".join(unread))
