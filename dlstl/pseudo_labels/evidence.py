"""The probability that a guess is right, from evidence that needs no target label.

It is a logistic regression. Its weights are in `evidence.json`, which `benchmarks/fit_evidence.py` writes.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from dlstl.blocks import blocks
from dlstl.graph.features import unit
from dlstl.pseudo_labels.alignment import Examples
from dlstl.pseudo_labels.self_training import Transduced
from dlstl.pseudo_labels.uneven import edges_cut, evenness
from dlstl.pseudo_labels.unknown import Novelty

Evidence = dict[str, np.ndarray | float]
WEIGHTS_FILE = Path(__file__).with_name("evidence.json")


def gather_evidence(
    source: Examples, target: np.ndarray, found: Transduced, novelty: Novelty, unknown: np.ndarray
) -> Evidence:
    """Some is of each image, and some of the whole target. None depends on the encoder's scale."""
    guess, known, n_classes = found.top.guess, ~unknown | unknown.all(), found.top.n_classes
    first = found.spreader(found.first).probability_of(guess)
    agrees = (_centred_guesses(source, target) == guess) | ~np.isin(guess, source.classes)
    return {
        "probability": logit(found.top.probabilities[:, 0].clip(0.02, 0.98)),
        "probability before self-training": logit(first.clip(0.02, 0.98)),
        "novelty before alignment": novelty.raw_score,
        "agreement with a plain classifier": agrees.astype(np.float32),
        "mean agreement, beyond chance": float(agrees[known].mean() - 1 / n_classes) / (1 - 1 / n_classes),
        "edges cut before self-training": min(1, edges_cut(found.first.guess, found.neighbours, known)),
        "evenness of the classes": min(1, evenness(guess[known], n_classes)),
        "images of each class": len(guess) / (len(guess) + 3 * n_classes),
        "share near the null level": float((novelty.score[known] > 0.8).mean()),
    }


def _centred_guesses(source: Examples, target: np.ndarray) -> np.ndarray:
    """The nearest class mean, with each domain centred."""
    means, mean = source.means(), target.mean(0)
    means = unit(means - means.mean(0))
    places = [((target[rows] - mean) @ means.T).argmax(1) for rows in blocks(len(target), 2**22 // len(means))]
    return source.classes[np.concatenate(places)]


def probability_right(evidence: Evidence) -> np.ndarray:
    weights = _weights()
    return expit(weights["bias"] + sum(weights[name] * value for name, value in evidence.items()))


@cache
def _weights() -> dict[str, float]:
    return json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
