"""Accuracy, mean class accuracy and the confusion matrix."""

from dataclasses import dataclass

import numpy as np

from dlstl.array_checks import checked_codes
from dlstl.errors import InputError


@dataclass(frozen=True)
class ClassificationScores:
    """Accuracies are percentages. `confusion[t, p]` counts rows of class t predicted as p; rejects are in no column."""

    accuracy: float
    mean_class_accuracy: float
    confusion: np.ndarray
    rows: int


def score_classification(truth: np.ndarray, predicted: np.ndarray, n_classes: int) -> ClassificationScores:
    """Score the rows that have a true label. A prediction of -1 is wrong."""
    truth = checked_codes(truth, "true labels", below=n_classes)
    predicted = checked_codes(predicted, "predicted labels", len(truth), below=n_classes)
    sizes = np.bincount(truth[truth >= 0], minlength=n_classes)
    if not sizes.any():
        raise InputError("No row has a true label, so there is nothing to score.")
    both = (truth >= 0) & (predicted >= 0)
    confusion = np.zeros((n_classes, n_classes), np.int64)  # whose untouched pages take no memory
    np.add.at(confusion, (truth[both], predicted[both]), 1)
    right, present = confusion.diagonal(), sizes > 0
    return ClassificationScores(
        accuracy=float(100 * right.sum() / sizes.sum()),
        mean_class_accuracy=float(100 * np.mean(right[present] / sizes[present])),
        confusion=confusion,
        rows=int(sizes.sum()),
    )


def open_set_scores(truth: np.ndarray, predicted: np.ndarray, new: np.ndarray, n_known: int) -> dict[str, float]:
    """In percent: the known classes' mean accuracy, the share of other images that are `new`, and their harmonic mean.

    Classes from `n_known` on are unknown. An image of a known class that is marked `new` is wrong.
    """
    known = (truth >= 0) & (truth < n_known)
    right = (predicted == truth)[known] & ~new[known]
    sizes = np.bincount(truth[known])
    of_known = float(100 * np.mean(np.bincount(truth[known], right)[sizes > 0] / sizes[sizes > 0]))
    of_unknown = float(100 * new[truth >= n_known].mean())
    h_score = 2 * of_known * of_unknown / (of_known + of_unknown) if of_unknown else 0.0
    return {"known_accuracy": of_known, "unknown_accuracy": of_unknown, "h_score": h_score}
