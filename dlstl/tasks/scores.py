"""Scoring predicted classes against the target's own labels. No method imports this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dlstl.data.table import Data
from dlstl.errors import some
from dlstl.metrics.classification import open_set_scores, score_classification
from dlstl.progress import log

_LARGEST_CONFUSION = 200  # classes; a larger matrix is too large to read or to keep


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float] | None = None
    details: dict[str, Any] = field(default_factory=dict)


def report_class_mismatch(rows: Data, classes: Sequence[str]) -> None:
    present = set(rows.spelled_as(classes).distinct("label"))
    if absent := [name for name in classes if present and name not in present]:
        log.info("%s has no labelled image of: %s", rows.name, some(absent))
    if unknown := sorted(present - set(classes)):
        log.info("The model has no class for these labels of %s, which count as wrong: %s", rows.name, some(unknown))


def score_classes(rows: Data, predicted: np.ndarray, classes: Sequence[str], new: np.ndarray | None = None) -> Scores:
    """Classes are matched by name. `predicted` holds places in `classes`, and `new` marks rows taken for none."""
    rows = rows.spelled_as(classes)
    present = rows.distinct("label")
    unknown = sorted(set(present) - set(classes))
    if len(unknown) == len(present):
        return Scores()
    names = [*classes, *unknown]
    scores = score_classification(rows.codes("label", names), predicted, len(names))
    details: dict[str, Any] = {
        "images": scores.rows,
        "only_in_source": sorted(set(classes) - set(present)),
        "only_in_target": unknown,
    }
    if len(names) <= _LARGEST_CONFUSION:
        details |= {"classes": names, "confusion": scores.confusion.tolist()}
    metrics = {"accuracy": scores.accuracy, "mean_class_accuracy": scores.mean_class_accuracy}
    if unknown:
        truth, new = rows.codes("label", names), np.zeros(len(rows), bool) if new is None else new
        metrics |= open_set_scores(truth, predicted, new, len(classes))
    return Scores(metrics, details)
