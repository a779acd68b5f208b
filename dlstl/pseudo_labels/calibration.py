"""Probabilities that can be believed, and the accuracy that they imply."""

import numpy as np

from dlstl.pseudo_labels.predicted import Decisions
from dlstl.pseudo_labels.top_classes import TopClasses

_DOUBT = 0.3  # how far the estimate may be off, in units of sqrt(p (1 - p))
_FAILED = 60  # percent of the images of known classes, below which a warning is given


def with_confidence(top: TopClasses, confidence: np.ndarray, known: np.ndarray) -> TopClasses:
    """The same ranking, in which the guess has this probability, and all classes together that of `known`."""
    others = top.classes.shape[1] - 1
    confidence = np.clip(confidence, 1.02 * known / (others + 1), known)[:, None]
    rest = known[:, None] - confidence
    shares = np.exp(top.logits[:, 1:].clip(-60) - top.logits[:, 1:2].clip(-60))
    uneven = rest * (shares / shares.sum(1, keepdims=True) - 1 / others)
    # The rest is shared as before, but more evenly where the runner-up would overtake the guess.
    kept = np.clip((0.99 * confidence - rest / others) / np.maximum(uneven[:, :1], 1e-12), 0, 1)
    probabilities = np.hstack([confidence, rest / others + kept * uneven])
    return TopClasses(top.classes, np.log(np.maximum(probabilities, 1e-30)).astype(np.float32), top.n_classes)


def temperature_for(logits: np.ndarray, confidence: float) -> float:
    """The temperature at which the guesses have this mean probability (temperature scaling, Guo et al. 2017)."""
    gaps, low, high = logits - logits.max(1, keepdims=True), np.log(0.1), np.log(10)
    for _ in range(20):
        middle = (low + high) / 2
        too_sure = (1 / np.exp(gaps / np.exp(middle)).sum(1)).mean() > confidence
        low, high = (middle, high) if too_sure else (low, middle)
    return float(np.exp(low))


def estimate_of(decisions: Decisions) -> dict[str, float]:
    """In percent: the accuracy of the guesses, a range for it, and the share of images of no known class.

    The range allows for a fault in the calibration that all images share, and for chance.
    """
    mean = float(decisions.confidence.mean())
    reach = np.sqrt(mean * (1 - mean) * (_DOUBT**2 + 2.7 / len(decisions.confidence)))
    figures = {"accuracy": mean, "low": max(0, mean - reach), "high": min(1, mean + reach)}
    return {
        key: round(100 * float(value), 1)
        for key, value in (figures | {"unknown_share": (decisions.group >= 0).mean()}).items()
    }


def warning_about(decisions: Decisions) -> str | None:
    known = decisions.group < 0
    advice = "Label a few images (--ask), or measure the accuracy (--audit)."
    if known.mean() < 0.2:
        return f"{1 - known.mean():.0%} of the images seem to be of no known class. If that is wrong, pass --closed."
    if (accuracy := 100 * decisions.confidence[known].mean()) < _FAILED + 10 * (len(np.unique(decisions.guess)) <= 2):
        return f"Adaptation has probably failed: only about {accuracy:.0f}% of the guesses seem right. {advice}"
    return None
