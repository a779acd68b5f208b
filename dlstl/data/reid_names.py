"""File names that hold an identity and a camera, as Market-1501's do."""

import os
import re

from dlstl.data.table import Row, Skipped

EXAMPLE = "0002_c1_f01.jpg"

_PATTERNS = (
    re.compile(r"(-1|\d+)_c(\d+)", re.IGNORECASE),  # Market, Duke, CUHK03 and VeRi
    re.compile(r"(\d+)_\d+_(\d+)_\d{4}(?:morning|noon|afternoon)"),  # MSMT17
    re.compile(r"(\d{4})C(\d)T\d+F\d+"),  # MARS
)


def identity_and_camera(path: str) -> tuple[str, str] | None:
    name = path.rpartition(os.sep)[2]
    for pattern in _PATTERNS:
        if match := pattern.match(name):
            return match[1], str(int(match[2]))
    return None


def names_agree(rows: list[Row]) -> bool:
    """Whether most files are named so, and no label covers two of the names' identities."""
    named = [(label, found[0]) for path, label, *_ in rows if (found := identity_and_camera(path))]
    by_label = {(label, identity) for label, identity in named if label and identity not in ("-1", "0000")}
    return 2 * len(named) > len(rows) and len(by_label) == len(dict(by_label))


def from_names(rows: list[Row], skipped: Skipped) -> list[Row]:
    """The rows with their names' cameras, and their identities if they have no label. Junk is dropped."""
    kept = []
    for path, label, camera, split in rows:
        identity, named_camera = identity_and_camera(path) or ("", "")
        if identity == "-1":
            skipped.setdefault("marked as junk (identity -1)", []).append(path)
        else:
            kept.append((path, label or identity, camera or named_camera, split))
    return kept
