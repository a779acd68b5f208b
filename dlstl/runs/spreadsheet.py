"""CSV that is safe to open in a spreadsheet, and still reads back as it was."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# What a spreadsheet would run as a formula, under any number of guards. A plain number is left alone.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]")


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_guarded, header))
    writer.writerows(map(_guarded, row) for row in rows)
    return text.getvalue()


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
