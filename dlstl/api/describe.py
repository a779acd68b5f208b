"""`dlstl data`: what a set holds."""

from dataclasses import asdict, dataclass
from typing import Any

from dlstl.data.named import KNOWN
from dlstl.data.read import DataSpec, read
from dlstl.data.read import data_root as resolve_root
from dlstl.data.table import Data


@dataclass(frozen=True)
class Contents:
    """Counts for the whole set and for each split, and the files that were skipped, by reason."""

    name: str
    images: int
    unlabelled: int
    labels: dict[str, int]
    cameras: dict[str, int]
    splits: dict[str, dict[str, int]]
    width: int | None  # of embeddings
    skipped: dict[str, list[str]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def describe(data: DataSpec, *, data_root: DataSpec | None = None) -> Contents:
    """Read a set as every other command would, and count what is in it."""
    rows = read(data, data_root)
    parts = {split: rows.split(split) for split in rows.distinct("split")}
    return Contents(
        name=rows.name,
        images=len(rows),
        unlabelled=len(rows) - len(rows.labelled()),
        labels=_counts(rows, "label"),
        cameras=_counts(rows, "camera"),
        splits={
            split: {"images": len(part), "labels": len(part.distinct("label")), "cameras": len(part.distinct("camera"))}
            for split, part in parts.items()
        },
        width=None if rows.features is None else rows.features.shape[1],
        skipped=rows.skipped,
    )


def known_sets(*, data_root: DataSpec | None = None) -> dict[str, dict[str, Any]]:
    """Each known name, with its task, whether it is present, and where and how it should lie."""
    root = resolve_root(data_root)
    return {
        name: {
            "task": known.task,
            "present": known.find(root) is not None,
            "downloads": known.downloads,
            "folder": str(known.find(root) or root / known.folders[0]) if known.folders else None,
            "layout": known.layout,
        }
        for name, known in KNOWN.items()
    }


def _counts(rows: Data, column: str) -> dict[str, int]:
    counts = rows.table[column].value_counts()
    return {name: int(counts[name]) for name in rows.distinct(column)}
