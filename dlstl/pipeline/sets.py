"""Reading a job's sources and targets so that they agree with one another."""

import os
from collections.abc import Sequence

from dlstl.data.copies import copies_in, differing_in
from dlstl.data.order import by_content
from dlstl.data.read import DataSpec, read
from dlstl.data.scale import Scale
from dlstl.data.table import Data, with_distinct_ids
from dlstl.errors import InputError, some
from dlstl.progress import log
from dlstl.recipes.settings import Config

Sets = DataSpec | Sequence[DataSpec]


def read_sets(
    specs: Sets, root: DataSpec | None, config: Config, earlier: Sequence[Data] = (), *, as_listed: bool = False
) -> list[Data]:
    """Each set takes the spelling of classes and the pixel scale from those before it, and from the `earlier` ones.

    Rows are in order of content, unless `as_listed`, as runs of format 1 had them.
    """
    sets: list[Data] = []
    for spec in [specs] if isinstance(specs, str | os.PathLike) else specs:
        data = read(spec, root, config.seed).on_scales(scales_of([*earlier, *sets]), saved=False)
        data = data.spelled_as(labels_of(earlier)) if earlier else data
        data = data.with_column("camera", "") if config.ignore_cameras else data
        sets.append(data if as_listed else by_content(data))
    if not sets:
        raise InputError("The list of sets is empty.")
    return with_distinct_ids(sets)


def labels_of(sets: Sequence[Data]) -> set[str]:
    return {label for data in sets for label in data.distinct("label")}


def scales_of(sets: Sequence[Data]) -> tuple[Scale, ...]:
    return tuple(dict.fromkeys(scale for data in sets for scale in sorted(set(data.scales.values()))))


def report_copies(source: Data, scored: Data) -> dict[str, int]:
    """Count and name the copies that flatter a score, or that contradict each other."""
    copies = copies_in([source, scored])
    kinds = {
        "in_source": (differing_in(copies, "set"), "that are scored are also in the source"),
        "under_two_labels": (
            [paths for _, own in copies.groupby("set") for paths in differing_in(own, "label")],
            "have two labels",
        ),
    }
    for groups, fault in kinds.values():
        if groups:
            named = some((" = ".join(dict.fromkeys(paths[:1] + paths[-1:])) for paths in groups), 2)
            log.warning("Copies: %d images %s: %s", len(groups), fault, named)
    return {kind: len(groups) for kind, (groups, _) in kinds.items() if groups}
