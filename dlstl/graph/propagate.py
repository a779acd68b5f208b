"""Spread labels over the k-NN graph."""

import numpy as np
from scipy import sparse

from dlstl.errors import InputError
from dlstl.graph.knn import Neighbours
from dlstl.metrics.checks import checked_matrix


def smooth(probabilities: np.ndarray, neighbours: Neighbours, *, strength: float = 0.8, steps: int = 10) -> np.ndarray:
    """Label spreading: each step mixes a row's own probabilities with the mean of its neighbours'."""
    own = checked_matrix(probabilities, "probabilities")
    if not 0 <= strength <= 1:
        raise InputError(f"strength must be between 0 and 1, got {strength}.")
    n, k = neighbours.indices.shape
    weights = np.maximum(neighbours.similarities, 0) ** 3
    graph = sparse.csr_array((weights.ravel(), neighbours.indices.ravel(), np.arange(n + 1) * k), shape=(n, n))
    graph = graph + graph.T
    degree = np.maximum(graph.sum(axis=1), 1e-12)[:, None]
    spread = own
    for _ in range(steps):
        spread = strength * (graph @ spread) / degree + (1 - strength) * own
    return spread / np.maximum(spread.sum(axis=1, keepdims=True), 1e-30)
