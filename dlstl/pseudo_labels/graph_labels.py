"""Labelling a whole target at once, from votes or from a few given labels. Needs no torch."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat

from dlstl.errors import InputError
from dlstl.graph.knn import Neighbours, nearest
from dlstl.graph.mutual import mutual
from dlstl.graph.propagate import poisson
from dlstl.graph.swap import transduce
from dlstl.graph.vote import vote
from dlstl.pseudo_labels.alignment import Examples
from dlstl.pseudo_labels.predicted import RELIABLE, Decisions, Predicted
from dlstl.pseudo_labels.prototypes import Spreader
from dlstl.pseudo_labels.top_classes import TopClasses
from dlstl.recipes.settings import Alignments, Share, Transduction

SOLVERS = ("swap", "propagate", "vote")
MOST_CELLS = 200_000_000  # rows × classes, for the solvers that hold a number for each

Solved = tuple[Predicted, Decisions, str | None]  # the last names the k-NN search


class GraphLabels(Transduction):
    smoothing: Share = 0.8
    """In propagation, how far the graph outweighs an image's own votes."""
    reliable: Share = RELIABLE
    """The confidence from which `guess` is given as the `label`."""
    reject_cost: NonNegativeFloat = 1.0
    """Sener et al.'s γ, for the solver `swap`. If it is set, `reliable` is 1 / (1 + γ) for the others."""
    mutual: bool = True
    """In propagation, keep only edges between mutual neighbours, so that the rest cannot swallow a rare class."""
    centre: bool = False
    """Subtract each domain's mean embedding first, for the solvers `swap` and `vote`, and for `--labels` alone."""
    align: Alignments = Alignments()
    """For `--source` and `--classes`."""

    def model_post_init(self, _context: object) -> None:
        if "reject_cost" in self.model_fields_set and "reliable" not in self.model_fields_set:
            vars(self)["reliable"] = 1 / (1 + self.reject_cost)


def votes_of(source: Examples, target: np.ndarray, n_classes: int, voters: int, device: str) -> TopClasses:
    """The k-NN vote, among no more voters than a typical class has images: more would have to be of other classes."""
    k = min(voters, int(np.median(np.unique(source.labels, return_counts=True)[1])))
    near = nearest(target, source.features, k=k, device=device)

    def logits(rows: slice) -> np.ndarray:
        return np.log(vote(replace(near, indices=near.indices[rows]), source.labels, n_classes) + 1e-30)

    return TopClasses.of_blocks(logits, len(target), n_classes)


def on_graph(predicted: Predicted, labels: np.ndarray, settings: GraphLabels, solver: str, device: str) -> Solved:
    """Label the rows together. `labels` holds a class for those that the user labelled, or else -1."""
    top, features = predicted.top, predicted.features
    assert top is not None
    if solver == "vote":
        return predicted, predicted.decide(settings.reliable), None
    graph = class_graph(features, settings.neighbours, top.n_classes, device)
    spreader = Spreader(graph, settings.smoothing, labels, one_way=0 if settings.mutual else 1)
    smoothed = replace(predicted, top=spreader(top))
    if solver == "propagate":
        return smoothed, smoothed.decide(settings.reliable), graph.search
    assert smoothed.top is not None
    votes = smoothed.top if (labels >= 0).any() else top
    return smoothed, _by_swap(smoothed, votes, mutual(graph) if settings.mutual else graph, settings), graph.search


def from_labels_alone(
    features: np.ndarray, labels: np.ndarray, n_classes: int, settings: GraphLabels, solver: str, device: str
) -> Solved:
    """By Poisson learning; or with very many classes, by spreading each row's nearest label."""
    given = Examples(features[labels >= 0], labels[labels >= 0])
    closest = Predicted(features, votes_of(given, features, n_classes, 1, device))
    if solver == "vote" or len(features) * n_classes > MOST_CELLS / 4:
        return on_graph(closest, labels, settings, solver, device)
    graph = class_graph(features, settings.neighbours, n_classes, device)
    probabilities = poisson(graph, labels, n_classes)
    unreached = probabilities.max(1) == probabilities.min(1)  # in a part of the graph that holds no label
    probabilities[unreached, closest.decide().guess[unreached]] *= 1.001
    top = TopClasses.of_probabilities(probabilities)
    predicted = Predicted(features, top)
    # Poisson learning's probabilities are soft, so a majority is enough.
    reliable = settings.reliable if {"reliable", "reject_cost"} & settings.model_fields_set else 0.5
    decisions = predicted.decide(reliable) if solver == "propagate" else _by_swap(predicted, top, graph, settings)
    return predicted, replace(decisions, reliable=decisions.reliable & ~unreached), graph.search


def _by_swap(predicted: Predicted, votes: TopClasses, graph: Neighbours, settings: GraphLabels) -> Decisions:
    if len(votes.guess) * votes.n_classes > MOST_CELLS:
        raise InputError(f"--solver swap takes at most {MOST_CELLS:,} images × classes. Use the default solver.")
    assert predicted.top is not None
    labels = transduce(
        votes.matrix().toarray(), graph, smoothness=settings.smoothness, reject_cost=settings.reject_cost
    )
    decisions = predicted.decide()
    guess = np.where(labels >= 0, labels, decisions.guess)
    return Decisions(guess, predicted.top.probability_of(guess), (labels >= 0) & (decisions.group < 0), decisions.group)


def class_graph(features: np.ndarray, neighbours: int, n_classes: int, device: str) -> Neighbours:
    """The k-NN graph, with no more neighbours than half of an average class: more would have to be of other classes."""
    return nearest(features, k=min(neighbours, max(1, len(features) // (2 * n_classes))), device=device)
