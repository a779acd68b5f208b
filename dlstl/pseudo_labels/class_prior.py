"""Telling a classifier's bias from a target whose classes really are uneven, without labels.

A shifted classifier favours some classes, and balancing its predictions corrects that. But if the target is truly
uneven, even shares can only be had by cutting through clusters. The k-NN graph shows which of the two it is.
"""

import numpy as np

from dlstl.graph.features import centre
from dlstl.graph.knn import Neighbours
from dlstl.graph.propagate import smooth
from dlstl.pseudo_labels.graph_labels import class_graph

# Edges cut with balancing, over those cut without. Balancing is full below the first, and off above the second.
_CUT_GROWTH = (1.25, 1.6)


def sinkhorn_balance(probabilities: np.ndarray, evenness: float = 1.0) -> np.ndarray:
    """Reweight the classes (Sinkhorn's iteration), so that their shares move by `evenness` towards equal."""
    sharp = probabilities.astype(np.float64) ** 4 + 1e-30  # sharpened, so that column sums are close to counts
    sharp /= sharp.sum(1, keepdims=True)
    goal = sharp.sum(0) ** (1 - evenness)
    weights = np.ones(sharp.shape[1])
    for _ in range(100):
        weights = goal / ((1 / (sharp @ weights)) @ sharp)
        weights /= weights.max()
    sharp *= weights
    return (sharp / sharp.sum(1, keepdims=True)).astype(np.float32)


def cut_share(labels: np.ndarray, graph: Neighbours) -> float:
    """The share of the graph's edges that join different labels."""
    return float((labels[graph.indices] != labels[:, None]).mean())


def evenness_of(probabilities: np.ndarray, graph: Neighbours) -> float:
    """From 1, if equal shares fit the graph about as well as the predictions do, to 0 if they fit far worse."""
    free, even = (cut_share(each.argmax(1), graph) + 0.005 for each in (probabilities, sinkhorn_balance(probabilities)))
    return float(np.interp(even / free, _CUT_GROWTH, (1, 0)))


def estimate_class_prior(features: np.ndarray, probabilities: np.ndarray, device: str) -> np.ndarray:
    """Each class's share of the target's predictions, drawn towards equal as far as the graph allows."""
    graph = class_graph(centre(features), 10, probabilities.shape[1], device)
    smoothed = smooth(probabilities, graph, strength=0.9, steps=25)
    return sinkhorn_balance(smoothed, evenness_of(smoothed, graph)).mean(0)
