"""The default method on a frozen encoder's embeddings. `adapt` and `transduce` share it, and it trains no net."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlstl.graph.features import unit
from dlstl.graph.knn import Neighbours, nearest
from dlstl.pseudo_labels.alignment import Alignment, Examples, align, thinned
from dlstl.pseudo_labels.ensemble import Ensemble, with_new_classes
from dlstl.pseudo_labels.prototypes import Prototypes, Spreader, weights_of
from dlstl.pseudo_labels.top_classes import TopClasses
from dlstl.pseudo_labels.uneven import classes_in_use, edges_cut, evenness
from dlstl.recipes.settings import Alignments

_FULL_SHIFT = 0.05  # from this shift on, the target's own structure counts in full
_TARGET_SHARE = 0.5  # of the logits, that the classes' means in the target give
_SPARSE = 3  # images of each class, at which the graph has half its strength
# The weight of the log class prior. Where classes are missing, it keeps them from taking others' images. Where all
# seem present it is negative, and gives a class that has been crowded out its images back.
_EVENNESS, _PRIOR_WEIGHT = (0.6, 0.9), (0.7, -0.5)
_CLEAN, _UNEVEN = 0.055, 0.8  # of `edges_cut`, and of `evenness`
_FEW_CLASSES = 10  # the mean of more lies near that of all, whatever their shares
MOST_OVERLAP = 0.25  # of the source's classes. Beyond it they are not clusters.


@dataclass(frozen=True)
class Transduced:
    alignment: Alignment
    features: np.ndarray  # the target, aligned
    weights: np.ndarray  # (classes, width): a linear classifier on such features, which gives logits
    directions: np.ndarray  # the same, from the examples alone
    first: TopClasses  # from the examples alone
    top: TopClasses  # in the end
    neighbours: Neighbours
    spreader: Spreader
    prototypes: Prototypes
    overlap: float  # of the source's classes


def self_train(
    sources: Sequence[Examples],
    target: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    settings: Alignments,
    known: np.ndarray,
    device: str = "cpu",
) -> Transduced:
    """All rows have length one. `labels` holds a class or -1, and only the `known` rows are learned from."""
    rows = target if known.all() else target[known]
    alignment = align(sources[0], rows, settings.whitening)
    found = _self_trained(sources, alignment, target, labels, n_classes, settings, known, device)
    # Taking uneven classes for a shift splits the large ones. The encoder's own guesses then give the class prior.
    # They are biased where a class has few examples, so there it takes more to doubt the first fit.
    count = len(sources[0].classes)
    clean = _CLEAN * (1 + np.sqrt(count / len(sources[0].labels)))
    if found.overlap < MOST_OVERLAP and edges_cut(found.top.guess, found.neighbours, known) > clean:
        guess = (thinned(rows) @ unit(sources[0].means()).T).argmax(1)
        if evenness(guess, count) < _UNEVEN and classes_in_use(guess) < _FEW_CLASSES:
            del found
            alignment = align(sources[0], rows, settings.whitening, np.bincount(guess, minlength=count) / len(guess))
            return _self_trained(sources, alignment, target, labels, n_classes, settings, known, device)
    return found


def _self_trained(
    sources: Sequence[Examples],
    alignment: Alignment,
    target: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    settings: Alignments,
    known: np.ndarray,
    device: str,
) -> Transduced:
    features = alignment(target)
    density = len(features) / (len(features) + _SPARSE * n_classes)
    ensemble = Ensemble(sources, alignment, target, features, labels, n_classes, density)
    neighbours, weights = nearest(features, k=settings.edges, device=device), ensemble.weights
    scores = with_new_classes(
        lambda rows: ensemble(target[rows], features[rows]),
        features,
        np.where(ensemble.unnamed[labels] < 0, labels, -1),
    )
    first = TopClasses.of_blocks(lambda rows: settings.scale * scores(rows), len(features), n_classes)

    # The target's own structure is trusted if the domains differ, and the source's classes are clusters.
    need = min(1.0, alignment.shift / _FULL_SHIFT) if (labels < 0).all() else 1.0
    trust = max(0.0, 1 - 2 * ensemble.overlap)
    spreader = Spreader(neighbours, settings.spreading * need * density * (1 + trust) / 2, labels)
    mix, counted = _TARGET_SHARE * need * trust * density, weights_of(labels, known)
    top = spreader(first)
    prototypes = Prototypes(features, top, weights, counted)
    pull = np.interp(evenness(top.guess[known], n_classes), _EVENNESS, np.multiply(_PRIOR_WEIGHT, (trust, density)))
    for _ in range(settings.iterations):
        prior = np.log(prototypes.sizes + 1, dtype=np.float32)[first.classes]
        logits = (1 - mix) * first.logits + mix * settings.scale * prototypes.cosines(first.classes)
        top = spreader(first.with_logits(logits + np.float32(pull) * prior))
        prototypes = Prototypes(features, top, weights, counted)
    own = np.where(weights.any(1, keepdims=True), mix, 1)
    final = settings.scale * ((1 - own) * weights + own * unit(prototypes.sums))
    directions = np.where(weights.any(1, keepdims=True), weights, final)
    return Transduced(
        alignment, features, final, directions, first, top, neighbours, spreader, prototypes, ensemble.overlap
    )
