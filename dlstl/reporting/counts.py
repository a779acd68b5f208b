"""How many of a run's target images got each label, are new, or are in doubt."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from dlstl.errors import InputError
from dlstl.reporting.galleries import galleries
from dlstl.runs.folder import Run
from dlstl.runs.spreadsheet import unguarded


@dataclass(frozen=True)
class Counts:
    labels: dict[str, int]  # largest first
    groups: dict[str, int]
    doubtful: int
    unreadable: int

    @property
    def labelled(self) -> int:
        return sum(self.labels.values())

    @property
    def new(self) -> int:
        return sum(self.groups.values())

    @property
    def total(self) -> int:
        return self.labelled + self.new + self.doubtful + self.unreadable

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        found = galleries(table)
        labels, groups, doubtful, unreadable = (
            {gallery.name: len(gallery.rows) for gallery in found if gallery.kind == kind}
            for kind in ("label", "group", "doubtful", "unreadable")
        )
        return cls(labels, groups, sum(doubtful.values()), sum(unreadable.values()))


def counts_of(run: Run) -> Counts | None:
    """From `predictions.csv`, if the run has one."""
    if not run.predictions_file.exists():
        return None
    try:
        table = pd.read_csv(run.predictions_file, dtype=object, na_filter=False, encoding_errors="backslashreplace")
        table = table.assign(label=table["label"].map(unguarded), confidence=0)
    except (ValueError, KeyError) as error:
        raise InputError(f"{run.predictions_file} is damaged ({str(error).strip()}).") from None
    if not {"guess", "group"} <= set(table):  # a run of 0.2.0, where an empty label meant doubt
        table = table.assign(guess="?", group="")
    return Counts.of(table)
