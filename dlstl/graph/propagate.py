"""Spread class probabilities, or a handful of given labels, over the k-NN graph."""

import numpy as np
from scipy import sparse

from dlstl.array_checks import checked_codes, checked_matrix
from dlstl.blocks import for_blocks
from dlstl.errors import InputError
from dlstl.graph.knn import Neighbours, check_graph

RESIDUAL = 1e-4  # conjugate gradients stop at this share of the first residual
MOST_ITERATIONS = 1000


def smooth(probabilities: np.ndarray, neighbours: Neighbours, *, strength: float = 0.8, steps: int = 10) -> np.ndarray:
    """Label spreading. Each step gives a row `strength` of its neighbours' mean, and the rest from its own input."""
    own = checked_matrix(probabilities, "probabilities")
    check_graph(neighbours, len(own))
    if not 0 <= strength <= 1 or steps < 0:
        raise InputError(f"strength must be from 0 to 1 and steps 0 or more, got {strength} and {steps}.")
    if own.min() < 0:
        raise InputError(f"probabilities, row {own.min(axis=1).argmin()}: holds a negative value.")
    # Cubing lets the closest neighbours speak loudest.
    graph = _undirected(neighbours, np.maximum(neighbours.similarities, 0) ** 3)
    degree = graph.sum(axis=1)[:, None]
    linked = degree > np.finfo(np.float32).tiny
    gain, kept = strength / np.where(linked, degree, np.inf), np.where(linked, (1 - strength) * own, own)
    spread = own
    for _ in range(steps):
        spread = graph @ spread
        spread *= gain
        spread += kept
    return _normalised(spread)


def poisson(neighbours: Neighbours, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Poisson learning (Calder et al. 2020): class probabilities (N, C) from `labels` that are mostly -1.

    Each connected component is solved alone, among the classes given in it. One with none gets uniform rows.
    """
    from scipy.sparse.csgraph import connected_components  # slow to import, and only needed here

    labels = checked_codes(labels, "labels", len(neighbours.indices), below=n_classes)
    check_graph(neighbours, len(labels))
    given = np.flatnonzero(labels >= 0)
    if not len(given):
        raise InputError("No row has a label, so there is nothing to spread.")
    # The paper's weights: a Gaussian whose width is half the distance to the row's last neighbour.
    squared = np.maximum(2 - 2 * neighbours.similarities.astype(np.float64), 1e-6)
    graph = _undirected(neighbours, np.exp(-4 * squared / squared[:, -1:]))
    degree = graph.sum(axis=1)
    parts, part = connected_components(graph, directed=False)

    counts = np.zeros((parts, n_classes), np.int32)
    np.add.at(counts, (part[given], labels[given]), 1)
    present = counts > 0
    # Each class puts in the same total however many labels it has, and each component's sources sum to zero.
    sources = np.eye(n_classes)[labels[given]] - present[part[given]] / present.sum(axis=1)[part[given], None]
    sources /= counts[part[given], labels[given], None]
    volume = np.maximum(np.bincount(part, degree), np.finfo(float).tiny)
    part_mean = sparse.csr_array((degree / volume[part], (part, np.arange(len(part)))), shape=(parts, len(part)))
    potential = np.empty((len(labels), n_classes), np.float32)

    def solve(classes: slice) -> None:
        right = np.zeros(potential[:, classes].shape)
        right[given] = sources[:, classes]
        solution = _solve_laplacian(graph, degree, right)
        potential[:, classes] = solution - (part_mean @ solution)[part]

    for_blocks(solve, n_classes, 16)
    # The paper only takes the largest potential. Its size depends on the graph's, so scale it before the softmax.
    typical = part_mean @ potential.max(axis=1)
    potential *= (4 / np.where(typical > 0, typical, np.inf))[part, None]
    potential[(~present & present.any(axis=1, keepdims=True))[part]] = -np.inf
    potential[given] = -np.inf
    potential[given, labels[given]] = 0
    return _normalised(np.exp(potential - potential.max(axis=1, keepdims=True)))


def _undirected(neighbours: Neighbours, weights: np.ndarray) -> sparse.csr_array:
    rows, k = neighbours.indices.shape
    graph = sparse.csr_array((weights.ravel(), neighbours.indices.ravel(), np.arange(rows + 1) * k), shape=(rows, rows))
    return graph + graph.T


def _solve_laplacian(graph: sparse.csr_array, degree: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(D − W) u = `right` by conjugate gradients with D as the preconditioner, all columns in step."""

    def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", a, b)

    diagonal = np.where(degree > 0, degree, 1)[:, None]
    solution, residual = np.zeros_like(right), right.copy()
    direction = residual / diagonal
    size = dots(residual, direction)
    goal = RESIDUAL**2 * size
    for _ in range(MOST_ITERATIONS):
        open_ = size > goal
        if not open_.any():
            break
        image = diagonal * direction - graph @ direction
        step = size / np.where(open_, dots(direction, image), np.inf)
        solution += step * direction
        residual -= step * image
        scaled = residual / diagonal
        size, previous = dots(residual, scaled), size
        direction = scaled + size / np.where(open_, previous, np.inf) * direction
    return solution


def _normalised(scores: np.ndarray) -> np.ndarray:
    """Rows that sum to 1. A row of zeros becomes uniform."""
    scores = np.where(scores.any(axis=1, keepdims=True), scores, np.float32(1))
    scores /= scores.sum(axis=1, keepdims=True)
    return scores
