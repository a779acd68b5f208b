"""Labelling a whole target at once, from votes or from a few given labels. Needs no torch."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat

from dlstl.graph.knn import Neighbours, nearest
from dlstl.graph.mutual import mutual
from dlstl.graph.propagate import poisson, smooth
from dlstl.graph.swap import transduce
from dlstl.recipes.settings import Share, Transduction

SOLVERS = ("swap", "propagate", "vote")
_GIVEN_WEIGHT = 20  # a given label counts as this many rows' votes when it is spread


class GraphLabels(Transduction):
    smoothing: Share = 0.8
    """In propagation, how far the graph outweighs an image's own votes."""
    reject_cost: NonNegativeFloat = 1.0
    """Sener et al.'s γ. An image alone is rejected when its best label has less than 1 / (1 + γ) of the votes."""
    mutual: bool = True
    """Keep only edges between mutual neighbours, so that the rest cannot swallow a rare class."""
    centre: bool = False
    """Subtract each domain's mean embedding first. It helps only if both hold the same mix of classes."""


@dataclass(frozen=True)
class Labels:
    labels: np.ndarray  # -1 for reject
    confidence: np.ndarray
    search: str | None
    likeliest: np.ndarray


def label_graph(
    features: np.ndarray,
    votes: np.ndarray | None,
    given: np.ndarray,
    n_classes: int,
    settings: GraphLabels,
    solver: str,
    *,
    reject: bool,
    device: str,
) -> Labels:
    """`features` are unit rows, `votes` is (N, classes) if there are any, and `given` holds a label or -1."""
    known, unreached = np.flatnonzero(given >= 0), np.zeros(len(given), dtype=bool)
    graph = None if solver == "vote" else class_graph(features, settings.neighbours, n_classes, device)
    if graph is None:
        smoothed = votes = _nearest_given(features, given, n_classes, device) if votes is None else votes
    elif votes is None:
        smoothed = votes = poisson(graph, given, n_classes)
        unreached = smoothed.max(1) == smoothed.min(1)  # in a part of the graph that holds no given label
    else:
        graph = mutual(graph) if settings.mutual else graph
        weighed = votes.copy()
        weighed[known] = _GIVEN_WEIGHT * _one_hot(given[known], n_classes)
        smoothed = smooth(weighed, graph, strength=settings.smoothing)
        votes = smoothed if len(known) else votes
    if graph is not None and solver == "swap":
        reject_cost = settings.reject_cost if reject else None
        labels = transduce(votes, graph, smoothness=settings.smoothness, reject_cost=reject_cost)
    else:
        labels = np.where(reject & (smoothed.max(1) < 1 / (1 + settings.reject_cost)), -1, smoothed.argmax(1))
    if unreached.any():
        labels[unreached] = -1 if reject else _nearest_given(features, given, n_classes, device)[unreached].argmax(1)
    confidence = np.where(labels >= 0, smoothed[np.arange(len(labels)), labels], smoothed.max(1))
    labels[known], confidence[known] = given[known], 1
    return Labels(labels, confidence, graph.search if graph else None, np.argsort(-smoothed, kind="stable")[:, :3])


def class_graph(features: np.ndarray, neighbours: int, n_classes: int, device: str) -> Neighbours:
    """The k-NN graph, with no more neighbours than half of an average class: more would have to be of other classes."""
    return nearest(features, k=min(neighbours, max(1, len(features) // (2 * n_classes))), device=device)


def _one_hot(labels: np.ndarray, n_classes: int) -> np.ndarray:
    return (labels[:, None] == np.arange(n_classes)).astype(np.float32)


def _nearest_given(features: np.ndarray, given: np.ndarray, n_classes: int, device: str) -> np.ndarray:
    known = np.flatnonzero(given >= 0)
    return _one_hot(given[known][nearest(features, features[known], k=1, device=device).indices[:, 0]], n_classes)
