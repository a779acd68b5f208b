"""A target's accuracy from a small labelled sample: stratified by confidence, with Neyman allocation."""

from dataclasses import dataclass

import numpy as np

_PER_STRATUM = 20  # draws, on average
_LEAST_DOUBT = 0.01  # no image is taken to be surer than this, so that confident mistakes are sampled too
_PRIOR = 0.1  # answers of each kind that are added to a stratum, so that a unanimous one still has a variance
_Z = 1.959964


@dataclass(frozen=True)
class Audit:
    strata: np.ndarray  # of every row
    rows: np.ndarray  # those drawn

    @classmethod
    def draw(cls, confidence: np.ndarray, lots: np.ndarray, count: int) -> "Audit":
        """`lots` is a random number for each row. In each stratum, the rows with the lowest are drawn."""
        count, order = min(count, len(lots)), np.lexsort((lots, confidence))
        kept = np.clip(confidence[order], _LEAST_DOUBT, 1 - _LEAST_DOUBT)
        spread = np.sqrt(kept * (1 - kept))
        # Each stratum holds an equal part of the standard deviation, so each is due an equal part of the sample.
        number = max(1, count // _PER_STRATUM)
        strata = np.empty(len(order), int)
        strata[order] = np.unique(
            ((spread.cumsum() - spread / 2) / spread.sum() * number).astype(int), return_inverse=True
        )[1]
        turn = np.empty(len(order), int)
        for stratum in range(strata.max() + 1):
            members = np.flatnonzero(strata == stratum)
            turn[members[np.argsort(lots[members], kind="stable")]] = np.arange(len(members))
        drawn = np.lexsort((strata, turn))[:count]
        return cls(strata, drawn[np.argsort(lots[drawn] * 1e6 % 1)])  # in an order that tells nothing of the guess

    def accuracy(self, rows: np.ndarray, right: np.ndarray) -> tuple[float, float, float]:
        """The estimate and its 95% interval, in percent, from whether the guess at each of `rows` is right.

        The interval is Wilson's, at the size of a simple random sample that would have the same variance.
        """
        sizes = np.bincount(self.strata)
        drawn, hits = (np.bincount(self.strata[rows], weights, len(sizes)) for weights in (None, right))
        weights = sizes / sizes.sum()
        mean = float(weights @ (hits / drawn))
        steady = (hits + _PRIOR) / (drawn + 2 * _PRIOR)
        variance = weights**2 @ (steady * (1 - steady) / np.maximum(1, drawn - 1) * (1 - drawn / sizes))
        overall = weights @ steady
        z2 = _Z**2 * variance / (overall * (1 - overall))  # z² over the effective sample size
        half = np.sqrt(z2 * mean * (1 - mean) + z2**2 / 4)
        low, high = ((mean + z2 / 2 + sign * half) / (1 + z2) for sign in (-1, 1))
        return 100 * mean, 100 * float(max(0, low)), 100 * float(min(1, high))
