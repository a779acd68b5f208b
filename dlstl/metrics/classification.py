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
    confusion = np.bincount(truth[both] * n_classes + predicted[both], minlength=n_classes**2).reshape(n_classes, -1)
    right, present = confusion.diagonal(), sizes > 0
    return ClassificationScores(
        accuracy=float(100 * right.sum() / sizes.sum()),
        mean_class_accuracy=float(100 * np.mean(right[present] / sizes[present])),
        confusion=confusion,
        rows=int(sizes.sum()),
    )
