"""`dlstl data`: what a set holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from dlstl.data.copies import copies_in, differing_in, grouped
from dlstl.data.named import KNOWN
from dlstl.data.read import DataSpec, read_unchecked
from dlstl.data.read import data_root as resolve_root
from dlstl.data.scale import scale_for
from dlstl.data.survey import Facts, ranges_by_depth, survey
from dlstl.data.table import Data

_ODD_SIDE = 4  # times larger or smaller than the median
_ODD_SHAPE = 2.5  # times wider or taller than the median's shape


@dataclass(frozen=True)
class Contents:
    """Counts for the whole set and for each split, and what decoding every file showed."""

    name: str
    images: int
    unlabelled: int
    labels: dict[str, int]
    cameras: dict[str, int]
    splits: dict[str, dict[str, int]]
    width: int | None  # of embeddings
    skipped: dict[str, list[str]]  # by reason
    reading: str  # how the layout or the columns were read, and why
    unreadable: dict[str, str]  # each file, and why
    size: tuple[int, int] | None  # the median height and width
    odd_sizes: dict[str, tuple[int, int]]
    depths: dict[str, int]
    scales: dict[str, tuple[float, float]]  # the values shown as black and white, for each depth past 8 bits
    copies: list[list[str]]  # the paths of each image that is there more than once
    copies_across_labels: list[list[str]]
    copies_across_splits: list[list[str]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Comparison:
    """Several sets, and the paths of each image that is in more than one."""

    sets: list[Contents]
    copies_across_sets: list[list[str]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def describe(data: DataSpec, *, data_root: DataSpec | None = None) -> Contents:
    """Read a set as every other command would, decode every file, and count what is there."""
    rows = read_unchecked(data, data_root)
    return _contents(rows, survey(rows))


def compare(sets: Sequence[DataSpec], *, data_root: DataSpec | None = None) -> Comparison:
    """Describe each set, and find the images that they share."""
    read = [read_unchecked(data, data_root) for data in sets]
    facts = [survey(rows) for rows in read]
    return Comparison(list(map(_contents, read, facts)), differing_in(copies_in(read, facts), "set"))


def _contents(rows: Data, facts: dict[str, Facts]) -> Contents:
    parts = {split: rows.split(split) for split in rows.distinct("split")}
    whole = {path: each for path, each in facts.items() if not each.fault}
    size = _median_size(whole)
    copies = copies_in([rows], [facts])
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
        reading=rows.reading,
        unreadable={path: each.fault for path, each in facts.items() if each.fault},
        size=size,
        odd_sizes={path: (each.height, each.width) for path, each in whole.items() if size and _is_odd(each, *size)},
        depths=dict(Counter(each.depth for each in whole.values()).most_common()),
        scales={depth: scale_for(used) for depth, used in ranges_by_depth(whole.values()).items()},
        copies=grouped(copies),
        copies_across_labels=differing_in(copies, "label"),
        copies_across_splits=differing_in(copies, "split"),
    )


def _median_size(facts: dict[str, Facts]) -> tuple[int, int] | None:
    if not facts:
        return None
    return int(median(each.height for each in facts.values())), int(median(each.width for each in facts.values()))


def _is_odd(image: Facts, height: int, width: int) -> bool:
    taller, wider = image.height / height, image.width / width
    return max(taller, wider, 1 / taller, 1 / wider) > _ODD_SIDE or max(taller / wider, wider / taller) > _ODD_SHAPE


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
