"""Label-free evidence of whether each image is of a known class, and whether its guess is right.

No column depends on the encoder's scale. Two logistic regressions turn them into probabilities: their weights are in
`evidence.json`, which `benchmarks/fit_evidence.py` writes.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from dlstl.blocks import blocks
from dlstl.data.samplers import rank_in_group
from dlstl.graph.features import unit
from dlstl.pseudo_labels.alignment import Examples, sums_by, thinned
from dlstl.pseudo_labels.self_training import Transduced

Evidence = dict[str, np.ndarray | float]
WEIGHTS_FILE = Path(__file__).with_name("evidence.json")


def gather_evidence(
    sources: Sequence[Examples], labelled: Sequence[Examples], target: np.ndarray, found: Transduced
) -> Evidence:
    """Novelty is judged on the encoder's own cosines, since whitening and self-training both hide it."""
    guess, n_classes = found.top.guess, found.top.n_classes
    own, other, agrees = found.spreader.values(_raw_cosines([*sources, *labelled], target, guess, n_classes)).T
    best_of_class = np.full(n_classes, -1.0)
    np.maximum.at(best_of_class, guess, own)
    # A class's core is its best matches, which are of that class however many of the others are not.
    turn = rank_in_group(guess, -own)
    core = turn <= np.minimum(np.bincount(guess)[guess] / 4, len(guess) / n_classes / 3)
    typical = np.quantile(own[core], 0.6)
    # An image's second-best class shows what it would score if its own were missing: the null distribution.
    low, high = np.quantile(own, (0.25, 0.75))
    unit_gap = max(typical - np.median(other[core]), high - low, 1e-6)
    cores, raw_cores = (unit(sums_by(guess[core], each[core], n_classes)) for each in (found.features, target))
    cosines = np.hstack([_along(found.features, guess, cores, unit(found.weights)), _along(target, guess, raw_cores)])
    to_core, to_class, to_raw_core = found.spreader.values(cosines).T
    spacing = max(1 - float(thinned(raw_cores[guess[core]]).mean(0) @ target.mean(0)), 1e-3)
    in_source = _typical_cosine(sources[0])
    first = found.spreader(found.first).probability_of(guess)
    neighbours = guess[found.neighbours.indices] == guess[:, None]
    alike = neighbours.mean(1) if neighbours.size else np.ones(len(guess))
    return {
        "distance": np.log((1.001 - own) / (1.001 - typical)).clip(-0.3, 1.5),
        "outlying": np.log1p(np.maximum(0, low - own) / max(high - low, 0.02 * (1 - typical), 1e-6)).clip(0, 2.5),
        "below the typical match": ((typical - own) / unit_gap).clip(-0.3, 2),
        "below the class's best match": ((best_of_class[guess] - own) / unit_gap).clip(0, 2),
        "lead over the next class": ((own - other) / unit_gap).clip(-0.5, 0.7),
        "likeness to the class's core": (to_core / max(np.median(to_core[core]), 1e-3)).clip(0, 1),
        "likeness to the class": (to_class / max(np.median(to_class[core]), 1e-3)).clip(0, 1.1),
        "distance from the class's core": ((1 - to_raw_core) / spacing).clip(0, 1.2),
        "cosine with the class's core": to_core.clip(0, 1),
        "distance, beside the source's": 0
        if in_source is None
        else np.log((1.001 - own) / (1.001 - in_source)).clip(-0.5, 2.5),
        "distance, beside the next class's": ((1.001 - own) / (1.001 - other)).clip(0, 1.2),
        "probability before self-training": log_odds(first),
        "probability": log_odds(found.top.probabilities[:, 0]),
        "untrained agreement": agrees,
        "neighbours' agreement": alike,
        "mean untrained agreement": float(agrees.mean()),
        "mean probability before self-training": float(first.mean()),
        "overlap of the source's classes": found.overlap,
        "shift": float(np.sqrt(min(found.alignment.shift, 1))),
        "mean cosine with the core": float(np.median(to_core[core])),
        "mean distance from the core": min(1, float(np.median(1 - to_raw_core[core])) / spacing),
        "one example of each class": float(in_source is None),
        "few images": 1 / np.sqrt(len(guess)),
        "chance": 1 / n_classes,
    }


def probabilities(evidence: Evidence) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """That each image is of no known class; that its guess is right if it is of a known one; and that it is right."""
    weights = _weights()
    evidence = with_unknown_share(evidence, weights["unknown, alone"])
    unknown, right_if_known, right = (
        _regression(evidence, weights[name]) for name in ("unknown", "right, if known", "right")
    )
    return unknown, right_if_known, right


def with_unknown_share(evidence: Evidence, weights: dict[str, float]) -> Evidence:
    """Where many images look unknown under these weights, each of them is likelier to be."""
    alone = _regression(evidence, weights)
    return evidence | {
        "unknown, alone": log_odds(alone, 1e-4),
        "unknown share": float(log_odds(np.square(alone).mean(), 1e-3)),
    }


def log_odds(probability: np.ndarray, least: float = 0.02) -> np.ndarray:
    return logit(np.clip(probability, least, 1 - least))


def _regression(evidence: Evidence, weights: dict[str, float]) -> np.ndarray:
    return expit(sum(weight * (1 if name == "bias" else evidence[name]) for name, weight in weights.items()))


@cache
def _weights() -> dict[str, dict[str, float]]:
    return json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))


def _raw_cosines(sources: Sequence[Examples], target: np.ndarray, guess: np.ndarray, n_classes: int) -> np.ndarray:
    """(N, 3): the cosine with the guessed class's mean, the best with any other's, and whether the first is larger.

    A class takes its mean from the first source that has it. Later sources' cosines are moved to the first's level.
    """
    means, offsets, centre = (
        np.zeros((n_classes, target.shape[1]), np.float32),
        np.zeros(n_classes, np.float32),
        target.mean(0),
    )
    level = (unit(sources[0].means()) @ centre).mean()
    for source in reversed(sources):
        means[source.classes] = unit(source.means())
        offsets[source.classes] = level - (means[source.classes] @ centre).mean()
    result = np.empty((len(target), 3), np.float32)
    for rows in blocks(len(target), 2**22 // n_classes):
        cosines, places = (
            np.minimum(target[rows] @ means.T + offsets, 1),
            (np.arange(rows.stop - rows.start), guess[rows]),
        )
        own, cosines[places] = cosines[places], -1
        result[rows] = np.column_stack([own, other := cosines.max(1), own >= other])
    return result


def _typical_cosine(source: Examples) -> float | None:
    """Of an example with the mean of the others of its class, if there are any."""
    sums, rows = sums_by(source.labels, source.features), np.flatnonzero(np.bincount(source.labels)[source.labels] > 1)
    features = source.features[thinned(rows)]
    return (
        float(np.median((features * unit(sums[source.labels[thinned(rows)]] - features)).sum(1))) if len(rows) else None
    )


def _along(features: np.ndarray, guess: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    """Each row's product with its own class's row of each of `directions`."""
    parts = blocks(len(guess), 8192)
    return np.vstack([np.column_stack([(features[p] * each[guess[p]]).sum(1) for each in directions]) for p in parts])
