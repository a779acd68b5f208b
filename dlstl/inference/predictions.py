"""The table of what is said of each image, which `transduce`, `predictions.csv` and `dlstl.load` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from dlstl.data.order import as_listed, listed_rows
from dlstl.data.table import Data
from dlstl.graph.cluster import Identities
from dlstl.pseudo_labels.predicted import Decisions
from dlstl.runs.spreadsheet import as_csv


def prediction_table(paths: Sequence[str] | np.ndarray, classes: Sequence[str], decisions: Decisions) -> pd.DataFrame:
    names = np.array([*classes, ""], dtype=object)
    groups = np.array([*(f"new-{number + 1}" for number in range(decisions.group.max(initial=-1) + 1)), ""], object)
    text = {
        "path": paths,
        "label": names[np.where(decisions.reliable, decisions.guess, -1)],
        "guess": names[decisions.guess],
        "group": groups[decisions.group],
    }
    table = pd.DataFrame(text, dtype=object)
    table.insert(2, "confidence", decisions.confidence.astype(float).round(4))
    return table


def identity_table(paths: np.ndarray, found: Identities, *, reject: bool = True) -> pd.DataFrame:
    """Identities are numbered. An outlier's `guess` is a number of its own."""
    labels, outliers = found.labels.copy(), found.labels < 0
    labels[outliers] = labels.max() + 1 + np.arange(outliers.sum())
    decisions = Decisions(labels, found.confidence, ~outliers | (not reject), np.full(len(labels), -1))
    return prediction_table(paths, [str(number) for number in range(labels.max() + 1)], decisions)


def table_csv(table: pd.DataFrame) -> str:
    return as_csv(list(table.columns), zip(*(table[name].tolist() for name in table), strict=True))


@dataclass(frozen=True)
class Labelling:
    """What `transduce` returns. `table` has the columns of `predictions.csv`."""

    table: pd.DataFrame
    task: str = "classify"
    solver: str | None = None
    search: str | None = None
    metrics: dict[str, float] | None = None  # against the target's own labels
    details: dict[str, Any] = field(default_factory=dict)
    baseline: dict[str, float] | None = None
    estimate: dict[str, float] | None = None
    classes: Sequence[str] = ()
    likeliest: np.ndarray | None = None  # (N, up to 3) places in `classes`
    features: np.ndarray | None = None  # (N, D), unit rows

    def as_listed(self, data: Data) -> Self:
        """In the order of the user's files. An image that could not be read gets an empty row, and zeros."""
        rows = listed_rows(self.table["path"], data)[0]
        if np.array_equal(rows, np.arange(len(self.table))):
            return self
        likeliest, features = (
            None if array is None else np.where(rows[:, None] < 0, 0, array[rows])
            for array in (self.likeliest, self.features)
        )
        return replace(self, table=as_listed(self.table, data), likeliest=likeliest, features=features)

    def to_csv(self) -> str:
        return table_csv(self.table)

    def to_dict(self) -> dict[str, Any]:
        summary = {
            name: getattr(self, name) for name in ("task", "solver", "search", "metrics", "baseline", "estimate")
        }
        return {**summary, "rejected": int((self.table["label"] == "").sum()), "rows": self.table.to_dict("records")}
