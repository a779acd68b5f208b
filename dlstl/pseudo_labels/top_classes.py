"""Each row's likeliest few classes, so that memory does not grow as rows × classes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

KEPT = 32
_CELLS = 2**22  # in a block of logits


@dataclass(frozen=True)
class TopClasses:
    """Both arrays are (N, k), likeliest first. The logits are normalised over all `n_classes`: log-probabilities."""

    classes: np.ndarray
    logits: np.ndarray
    n_classes: int

    @classmethod
    def of_logits(cls, logits: np.ndarray, n_classes: int | None = None) -> Self:
        """From (N, columns), of which the first `n_classes` are classes. Of equal logits, the first comes first."""
        logits = logits - logits.max(1, keepdims=True)
        logits = (logits - np.log(np.exp(logits).sum(1, keepdims=True)))[:, :n_classes]
        classes = np.broadcast_to(np.arange(logits.shape[1]), logits.shape)
        if logits.shape[1] > KEPT:
            classes = np.sort(np.argpartition(logits, -KEPT, axis=1)[:, -KEPT:])
        classes = np.take_along_axis(classes, np.argsort(-np.take_along_axis(logits, classes, 1), kind="stable"), 1)
        return cls(classes.astype(np.int32), np.take_along_axis(logits, classes, 1).astype(np.float32), logits.shape[1])

    @classmethod
    def of_probabilities(cls, probabilities: np.ndarray) -> Self:
        return cls.of_logits(np.log(np.maximum(probabilities, 1e-30)))

    @classmethod
    def of_blocks(cls, logits: Callable[[slice], np.ndarray], rows: int, n_classes: int) -> Self:
        """From a function that gives the logits of some rows."""
        size = max(1, _CELLS // n_classes)
        return cls.joined(cls.of_logits(logits(slice(start, start + size))) for start in range(0, rows, size))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        return cls(np.vstack([p.classes for p in parts]), np.vstack([p.logits for p in parts]), parts[0].n_classes)

    @property
    def guess(self) -> np.ndarray:
        return self.classes[:, 0]

    @property
    def probabilities(self) -> np.ndarray:
        return np.exp(self.logits)

    def probability_of(self, labels: np.ndarray) -> np.ndarray:
        return (self.probabilities * (self.classes == labels[:, None])).sum(1)

    def with_logits(self, logits: np.ndarray) -> Self:
        """New logits for the same classes, which now share all the probability."""
        among = self.of_logits(logits)
        return type(self)(np.take_along_axis(self.classes, among.classes, 1), among.logits, self.n_classes)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.classes[rows], self.logits[rows], self.n_classes)

    def with_labels(self, labels: np.ndarray) -> Self:
        """The same, but sure of the rows that have a label. The others have -1."""
        rows, classes, logits = np.flatnonzero(labels >= 0), self.classes.copy(), self.logits.copy()
        classes[rows] = np.where(classes[rows] == labels[rows, None], classes[rows, :1], classes[rows])
        classes[rows, 0], logits[rows], logits[rows, 0] = labels[rows], -np.inf, 0
        return type(self)(classes, logits, self.n_classes)

    def matrix(self) -> sparse.csr_array:
        """The probabilities as (N, classes)."""
        rows, k = self.classes.shape
        content = self.probabilities.ravel(), self.classes.ravel().copy(), np.arange(rows + 1) * k
        return sparse.csr_array(content, shape=(rows, self.n_classes))
