"""The probability that a guess is right, from evidence that needs no target label.

It is a logistic regression. Its weights are in `evidence.json`, which `benchmarks/fit_evidence.py` writes.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from dlstl.pseudo_labels.self_training import Transduced
from dlstl.pseudo_labels.unknown import Novelty

Evidence = dict[str, np.ndarray | float]
WEIGHTS_FILE = Path(__file__).with_name("evidence.json")


def gather_evidence(found: Transduced, novelty: Novelty, unknown: np.ndarray) -> Evidence:
    """Some is of each image, and some of the whole target. None depends on the encoder's scale."""
    guess, known = found.top.guess, ~unknown | unknown.all()
    alike, first = guess[found.neighbours.indices] == guess[:, None], found.spreader(found.first).probability_of(guess)
    return {
        "probability": logit(found.top.probabilities[:, 0].clip(0.02, 0.98)),
        "probability before self-training": logit(first.clip(0.02, 0.98)),
        "distance from the class's core": novelty.from_core,
        "mean novelty": float(novelty.score[known].mean()),
        "mean neighbours' agreement": float(alike[known].mean()) if alike.size else 1,
        "overlap of the source's classes": found.overlap,
        "chance": 1 / found.top.n_classes,
    }


def probability_right(evidence: Evidence) -> np.ndarray:
    weights = _weights()
    return expit(weights["bias"] + sum(weights[name] * value for name, value in evidence.items()))


@cache
def _weights() -> dict[str, float]:
    return json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
