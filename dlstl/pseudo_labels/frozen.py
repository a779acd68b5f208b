"""The default method on a frozen encoder's embeddings, from end to end. `adapt` and `transduce` share it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlstl.graph.features import centre, unit
from dlstl.graph.knn import nearest
from dlstl.pseudo_labels.alignment import Examples
from dlstl.pseudo_labels.calibration import with_confidence
from dlstl.pseudo_labels.evidence import Evidence, gather_evidence, probability_right
from dlstl.pseudo_labels.groups import find_groups, group_likeness
from dlstl.pseudo_labels.predicted import Predicted
from dlstl.pseudo_labels.self_training import Transduced, self_train
from dlstl.pseudo_labels.unknown import measure_novelty, unknown_rows
from dlstl.recipes.settings import Alignments

_KNOWN_AFTER_ALL = 0.15  # the probability that an image taken for unknown is of a known class
_WORTH_A_REFIT = 0.1  # the share of unknown images from which they distort the alignment
_ALIKE, _ALIKE_UNCENTRED = 0.5, 0.7  # how alike a group is, as a share of how alike a known class is


@dataclass(frozen=True)
class Fitted:
    found: Transduced
    predicted: Predicted  # calibrated
    likeness: float  # at which later unknown images are grouped
    evidence: Evidence


def fit_frozen(
    sources: Sequence[Examples],
    target: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    settings: Alignments,
    *,
    closed: bool,
    device: str = "cpu",
) -> Fitted:
    """All rows have length one, and `labels` holds a class or -1. With no `sources`, the labelled rows stand in."""
    given, known = labels >= 0, np.ones(len(target), bool)
    labelled = [Examples(target[given], labels[given])] if given.any() else []
    sources, labelled = (sources, labelled) if sources else (labelled, [])
    found = self_train(sources, target, labels, n_classes, settings, known, device)
    novelty = measure_novelty([*sources, *labelled], target, found)
    known = given | closed | ~unknown_rows(novelty, found.overlap, n_classes)
    if _WORTH_A_REFIT <= 1 - known.mean() < 1 - 2 / len(known):
        del found
        found = self_train(sources, target, labels, n_classes, settings, known, device)
        novelty = measure_novelty([*sources, *labelled], target, found)
    evidence = gather_evidence(sources[0], target, found, novelty, ~known)
    right = np.where(given, 1, probability_right(evidence))
    # A known image's doubt is partly that it may be of no class at all, but never by half, which would make it unknown.
    share = np.where(known, 1 if closed else 1 - 0.4 * (1 - right), _KNOWN_AFTER_ALL)
    top = with_confidence(found.top, np.where(known, right, share * right), share)
    likeness = group_likeness(found.features[known], top.guess[known], _ALIKE_UNCENTRED)
    return Fitted(found, Predicted(found.features, top, _groups(found, known)), likeness, evidence)


def _groups(found: Transduced, known: np.ndarray) -> np.ndarray:
    """-1 for a known image. Seen from the known classes' mean all unknown ones lie one way, so the centre is moved."""
    group = np.full(len(known), -1)
    if not known.all():
        features = unit(found.spreader.values(centre(found.features), steps=2))
        group[~known] = find_groups(features[~known], group_likeness(features[known], found.top.guess[known], _ALIKE))
    return group


def nearest_example(source: Examples, target: np.ndarray, device: str = "cpu") -> np.ndarray:
    """The plain baseline: each image takes the label of the nearest labelled image, or class name."""
    return source.labels[nearest(target, source.features, k=1, device=device).indices[:, 0]]
