"""What any model or method makes of some images, and what is then said of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlstl.pseudo_labels.top_classes import TopClasses

RELIABLE = 0.75  # the confidence from which a guess is given as the label


@dataclass(frozen=True)
class Decisions:
    """An entry for each image."""

    guess: np.ndarray  # the likeliest known class, or -1 if there is none
    confidence: np.ndarray  # the probability that it is right
    reliable: np.ndarray  # whether it is given as the label
    group: np.ndarray  # from 0 for an image of no known class, or else -1

    def with_labels(self, labels: np.ndarray) -> Self:
        """With the rows that the user labelled as they said. The others have -1."""
        known = labels >= 0
        guess, confidence = np.where(known, labels, self.guess), np.where(known, 1, self.confidence)
        return type(self)(guess, confidence, self.reliable | known, np.where(known, -1, self.group))

    def without(self, rows: Sequence[int] | np.ndarray) -> Self:
        """With nothing said of these rows."""
        kept = ~np.isin(np.arange(len(self.guess)), rows)
        guess, group = np.where(kept, self.guess, -1), np.where(kept, self.group, -1)
        return type(self)(guess, self.confidence * kept, self.reliable & kept, group)

    def unrejected(self) -> Self:
        return replace(self, reliable=self.guess >= 0)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.guess[rows], self.confidence[rows], self.reliable[rows], self.group[rows])


@dataclass(frozen=True)
class Predicted:
    features: np.ndarray  # (N, D), unit rows
    top: TopClasses | None  # for a model that has classes. What its probabilities leave of 1 is that of a new class.
    group: np.ndarray | None = None  # from 0 for an image of no known class, or else -1

    def decide(self, reliable: float = RELIABLE) -> Decisions:
        """The one place that turns probabilities into labels."""
        assert self.top is not None
        confidence = self.top.probabilities[:, 0]
        group = np.full(len(confidence), -1) if self.group is None else self.group
        return Decisions(self.top.guess, confidence, (confidence >= reliable) & (group < 0), group)

    def closed(self) -> Self:
        """Given that every image is of a known class."""
        if self.top is None or self.group is None:
            return self
        top = self.top.with_logits(self.top.logits)
        logits = np.where(self.group[:, None] >= 0, top.logits, self.top.logits)
        return type(self)(self.features, replace(top, logits=logits))
