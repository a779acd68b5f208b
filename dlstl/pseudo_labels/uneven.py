"""Label-free evidence that a target's classes are uneven."""

import numpy as np

from dlstl.graph.knn import Neighbours


def edges_cut(guess: np.ndarray, graph: Neighbours, rows: np.ndarray) -> float:
    """Of the edges from the mask `rows`, those between two labels, over what shuffled labels would give.

    A class of n images must send all but n - 1 of each image's edges elsewhere, so only those nearest count.
    """
    by_chance = 1 - np.square(np.bincount(guess[rows]) / rows.sum()).sum()
    could_stay = np.arange(graph.indices.shape[1]) < np.bincount(guess)[guess[rows], None] - 1
    cut = (guess[graph.indices[rows]] != guess[rows, None])[could_stay]
    return float(cut.mean() / by_chance) if cut.size and by_chance else 0.0


def evenness(guess: np.ndarray, n_classes: int) -> float:
    """The classes in use, as a share of those that so many images would show if all were equally common."""
    even = np.random.default_rng(0).integers(n_classes, size=len(guess))
    return classes_in_use(guess) / classes_in_use(even)


def classes_in_use(labels: np.ndarray) -> float:
    """The exponential of the labels' entropy."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(np.prod(shares**-shares))
