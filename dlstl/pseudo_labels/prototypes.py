"""Self-training without a net: each class's mean in the target, and label spreading, in turn."""

import numpy as np
from scipy import sparse

from dlstl.blocks import blocks
from dlstl.graph.features import unit
from dlstl.graph.knn import Neighbours
from dlstl.pseudo_labels.spreading import spread
from dlstl.pseudo_labels.top_classes import TopClasses

_ONE_WAY = 0.1  # the weight of an edge that is not returned, so that a rare class is not swallowed
_GIVEN_WEIGHT = 2  # a labelled image counts as this many others
_SOURCE_WEIGHT = 2  # and the source's class mean as this many


class Spreader:
    """Label spreading on one graph. An image with weak edges keeps more of its own, and a labelled one all."""

    def __init__(self, neighbours: Neighbours, strength: float, labels: np.ndarray, one_way: float = _ONE_WAY) -> None:
        rows, k = neighbours.indices.shape
        edges = (
            np.maximum(neighbours.similarities, 0).ravel() ** 3,
            neighbours.indices.flatten(),
            np.arange(rows + 1) * k,
        )
        directed = sparse.csr_array(edges, shape=(rows, rows))
        graph = (1 - one_way) * directed.minimum(directed.T) + one_way * directed.maximum(directed.T)
        self.labels = labels
        self.graph = sparse.csr_array(graph.multiply(np.where(labels >= 0, _GIVEN_WEIGHT, 1)), dtype=np.float32)
        self.degree = self.graph.sum(1)
        self.strength = (
            strength * self.degree / (strength * self.degree + (1 - strength) * np.median(self.degree) + 1e-12)
        )

    def __call__(self, top: TopClasses) -> TopClasses:
        return spread(top.with_labels(self.labels), self.graph, self.strength * (self.labels < 0))

    def values(self, own: np.ndarray, steps: int = 10) -> np.ndarray:
        """The same for a few numbers of each row, (N, columns)."""
        gain, kept, values = (self.strength / (self.degree + 1e-12))[:, None], (1 - self.strength)[:, None] * own, own
        for _ in range(steps):
            values = gain * (self.graph @ values) + kept
        return values.astype(np.float32)


class Prototypes:
    """The classes' means in the target under these pseudo-labels, drawn towards the `source`'s if they are small."""

    def __init__(self, features: np.ndarray, top: TopClasses, source: np.ndarray, weights: np.ndarray) -> None:
        self.features, self.members = (
            features,
            sparse.csr_array(top.matrix().multiply(weights[:, None]), dtype=np.float32),
        )
        self.sums = self.members.T @ features + _SOURCE_WEIGHT * unit(source)
        self.sizes = self.members.sum(0)

    def cosines(self, classes: np.ndarray) -> np.ndarray:
        """Of each row with each of its `classes`, (N, k). The row is left out, or it would confirm itself."""
        cosines, lengths = np.empty(classes.shape, np.float32), np.square(self.sums).sum(1)
        for rows in blocks(len(classes), 2**22 // len(self.sums)):
            features, chosen = self.features[rows], classes[rows]
            own = np.take_along_axis(self.members[rows].toarray(), chosen, 1)
            if len(self.sums) > 30 * classes.shape[1]:
                dots = np.matmul(self.sums[chosen], features[:, :, None])[:, :, 0]
            else:
                dots = np.take_along_axis(features @ self.sums.T, chosen, 1)
            cosines[rows] = (dots - own) / np.sqrt(np.maximum(lengths[chosen] - 2 * own * dots + own**2, 1e-6))
        return cosines


def weights_of(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How much each row counts in a class's mean."""
    return np.where(labels >= 0, _GIVEN_WEIGHT, known).astype(np.float32)
