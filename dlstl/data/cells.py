"""A label file's cells as text, whatever its format. The index holds each row's number."""

import codecs
import io
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from dlstl.data.columns import PATH_NAMES, heading
from dlstl.data.decode import image_suffixes
from dlstl.data.label_studio import exported_labels
from dlstl.errors import InputError
from dlstl.runs.spreadsheet import unguarded

TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    ".lst",
    ".list",
    ".xlsx",
    ".parquet",
    ".jsonl",
    ".ndjson",
    ".json",
    "",
)
MAX_COLUMNS = 25_000

_SEPARATORS = ",;\t|"


def read_cells(file: str, name: str) -> pd.DataFrame:
    """The header, if there is one, is a row like any other. Blank rows and columns are left out."""
    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    suffix = Path(file).suffix.lower()
    try:
        with warnings.catch_warnings(action="ignore"):  # of a workbook's styles
            if suffix == ".xlsx":
                sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False)
                filled = [sheet for sheet in sheets.values() if sheet.size] or [pd.DataFrame()]
                cells = next((sheet for sheet in filled if _names_a_path(sheet)), filled[0])
            elif suffix == ".parquet":
                cells = _with_header(pd.read_parquet(io.BytesIO(content)))
            elif suffix in (".jsonl", ".ndjson", ".json"):
                text = as_text(content, name)
                table = exported_labels(text, name) if suffix == ".json" else None
                if table is None:
                    table = pd.read_json(
                        io.StringIO(text, newline=None), lines=suffix != ".json", dtype=False, convert_dates=False
                    )
                cells = _with_header(table)
            else:
                cells = _delimited(as_text(content, name), name)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each format's library fails in ways of its own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{name} cannot be read as a table ({cause}). Save it again, as CSV UTF-8.") from None
    texts = np.array([_text(cell) for cell in cells.to_numpy(dtype=object).ravel()], dtype=object)
    cells = pd.DataFrame(texts.reshape(cells.shape), index=range(1, len(cells) + 1), dtype=object)
    used = cells.to_numpy() != ""
    return cells.loc[used.any(axis=1), used.any(axis=0)]


def as_text(content: bytes, name: str) -> str:
    advice = "Save the file as UTF-8: in Excel, Save As > CSV UTF-8, or .xlsx."
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content[:2]:
        raise InputError(f"{name}: not UTF-8 text, but UTF-16. {advice}")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, row {line}: not UTF-8 text, but perhaps Windows-1252 (cp1252). {advice}") from None


def _names_a_path(sheet: pd.DataFrame) -> bool:
    return any(heading(str(cell)) in PATH_NAMES for cell in sheet.head(20).to_numpy().ravel())


def _with_header(table: pd.DataFrame) -> pd.DataFrame:
    table = table.reset_index(drop=not any(table.index.names))
    return pd.DataFrame([list(table.columns), *table.to_numpy(dtype=object).tolist()], dtype=object)


def _delimited(text: str, name: str) -> pd.DataFrame:
    if "\0" in text:
        raise InputError(f"{name} is not text. A manifest is CSV, .xlsx, Parquet or JSON Lines.")
    lines = [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
    if not any(lines):
        return pd.DataFrame()
    separator = _separator([line for line in lines[:200] if line.strip()])
    if separator is None:
        return _spaced(lines)
    width = 1 + max(line.count(separator) for line in lines)
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    try:
        return pd.read_csv(
            io.StringIO("\n".join([separator * 2 * width, *lines])),  # a quoted line break hides half a row's width
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )[1:]
    except pd.errors.ParserError as error:
        if opened := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            raise InputError(f"{name}, row {opened[1]}: there is a quote left open.") from None
        raise


def _separator(lines: list[str]) -> str | None:
    """The header's; or else the one that most lines hold. None stands for spaces."""
    for line in lines:
        if any(heading(cell) in PATH_NAMES for cell in re.split(f"[{_SEPARATORS}]", line)):
            return max(_SEPARATORS, key=line.count)
    counts = {mark: sum(mark in line for line in lines) for mark in "\t;|,"}
    commonest = max(counts, key=lambda mark: counts[mark])
    return commonest if counts[commonest] >= max(1, 0.9 * (len(lines) - 2)) else None


def _spaced(lines: list[str]) -> pd.DataFrame:
    """Lines such as `a b.jpg 3`. What follows the path is one label, or several numbers."""
    suffixes = "|".join(map(re.escape, image_suffixes()))
    cells = pd.Series(lines, dtype=object).str.extract(rf"(?i)^\s*(.+?(?:{suffixes})|\S+)(?:\s+(.*))?$").fillna("")
    if cells[1][1:].str.fullmatch(r"[-\d.\s]*").all():
        return pd.concat([cells[0], cells[1].str.split(expand=True)], axis=1)
    return cells


def _text(cell: object) -> str:
    if isinstance(cell, str):
        return unguarded(cell.strip())
    if isinstance(cell, list | np.ndarray) and len(cell) < 2:
        return _text(cell[0]) if len(cell) else ""
    if cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    if isinstance(cell, bytes):
        return cell[:4096].decode(errors="backslashreplace")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
