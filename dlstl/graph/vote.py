"""The k-NN vote."""

import numpy as np

from dlstl.array_checks import checked_codes
from dlstl.errors import InputError
from dlstl.graph.knn import Neighbours


def vote(neighbours: Neighbours, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """(queries, classes): the share of each query's neighbours that have each label. A label of -1 abstains."""
    labels = checked_codes(labels, "labels", below=n_classes)
    queries, k = neighbours.indices.shape
    if neighbours.indices.max(initial=-1) >= len(labels):
        raise InputError(f"The neighbours reach row {neighbours.indices.max()}, but only {len(labels)} have a label.")
    counts = np.zeros((queries, n_classes), np.float32)
    for column in labels[neighbours.indices.T]:
        voting = np.flatnonzero(column >= 0)
        counts[voting, column[voting]] += 1
    counts /= max(k, 1)
    return counts
