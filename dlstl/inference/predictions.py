"""A label and a confidence for each image: what `transduce` returns and `predictions.csv` holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dlstl.data.table import Data
from dlstl.graph.cluster import Identities
from dlstl.runs.spreadsheet import as_csv


@dataclass(frozen=True)
class Labelling:
    """`table` has the columns path, label and confidence. The label is empty where the image was rejected."""

    table: pd.DataFrame
    task: str = "classify"
    solver: str | None = None
    search: str | None = None
    metrics: dict[str, float] | None = None  # against the target's own labels, with rejects counted as wrong
    details: dict[str, Any] = field(default_factory=dict)

    def to_csv(self) -> str:
        return as_csv(list(self.table.columns), zip(*(self.table[name].tolist() for name in self.table), strict=True))

    def to_dict(self) -> dict[str, Any]:
        summary = {"task": self.task, "solver": self.solver, "search": self.search, "metrics": self.metrics}
        return {**summary, "rejected": int((self.table["label"] == "").sum()), "rows": self.table.to_dict("records")}


def labelling(rows: Data, names: Sequence[str], labels: np.ndarray, confidence: np.ndarray, **notes: Any) -> Labelling:
    """`labels` holds places in `names`, or -1."""
    text = {"path": rows.column("path"), "label": np.array([*names, ""], dtype=object)[labels]}
    table = pd.DataFrame(text, dtype=object).assign(confidence=confidence.astype(float).round(4))
    return Labelling(table, **notes)


def identity_labelling(rows: Data, found: Identities, *, reject: bool = True) -> Labelling:
    """Without `reject`, each outlier is an identity of its own."""
    labels = found.labels.copy()
    if not reject:
        labels[labels < 0] = labels.max() + 1 + np.arange((labels < 0).sum())
    names = [str(number) for number in range(labels.max() + 1)]
    return labelling(rows, names, labels, found.confidence, task="retrieve", solver="dbscan", search=found.search)
