"""What labelled examples say of aligned embeddings: class means, ridge regression and the nearest example, averaged."""

from dataclasses import dataclass

import numpy as np

from dlstl.data.samplers import rank_in_group
from dlstl.graph.features import unit
from dlstl.pseudo_labels.alignment import Examples, sums_by, thinned

_RIDGE_SHARE = 0.3
_NEAREST_SHARE = 0.3
_MOST_EXAMPLES = 4096  # that an image is compared with, or one of each class


@dataclass(frozen=True)
class SourceClassifier:
    """Scores are on the scale of cosines, with a column for each of `classes`."""

    classes: np.ndarray
    weights: np.ndarray  # (classes, D): the linear part
    examples: Examples  # in the order of their labels
    overlap: float  # of their classes

    @classmethod
    def fit(cls, source: Examples, target: np.ndarray, shift: float) -> "SourceClassifier":
        """The larger the `shift` between the domains, the less of the source's detail holds, and the more ridge."""
        classes, labels = np.unique(source.labels, return_inverse=True)
        features, counts = source.features, np.bincount(labels)
        sums = sums_by(labels, features)
        balanced = features * np.sqrt(len(labels) / len(classes) / counts, dtype=np.float32)[labels, None]
        penalty = 0.3 + shift * len(labels) / 77
        means = sums / counts[:, None].astype(np.float32)
        system = balanced.T @ balanced + np.float32(penalty) * np.eye(features.shape[1], dtype=np.float32)
        prototypes, ridge = unit(sums), np.linalg.solve(system, (means - means.mean(0)).T).T
        sample = thinned(target, 512)
        ridge *= spread_of(sample @ prototypes.T) / spread_of(sample @ ridge.T)
        weights = (1 - _RIDGE_SHARE - _NEAREST_SHARE) * prototypes + _RIDGE_SHARE * ridge
        turn = rank_in_group(labels, np.random.default_rng(0).random(len(labels)))
        kept = np.argsort(turn, kind="stable")[: max(_MOST_EXAMPLES, len(classes))]
        kept = kept[np.argsort(labels[kept], kind="stable")]
        return cls(classes, weights, Examples(features[kept], labels[kept]), source.overlap())

    @property
    def linear(self) -> np.ndarray:
        """Weights that stand for the whole, where no examples are kept."""
        return self.weights + _NEAREST_SHARE * unit(self.examples.means())

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights.T + _NEAREST_SHARE * nearest_of_each_class(features, self.examples)


def nearest_of_each_class(features: np.ndarray, examples: Examples) -> np.ndarray:
    """(N, classes): the largest cosine with any example of the class. Examples come in the order of their labels."""
    cosines, starts = features @ examples.features.T, np.unique(examples.labels, return_index=True)[1]
    return cosines if len(starts) == len(examples.labels) else np.maximum.reduceat(cosines, starts, axis=1)


def spread_of(scores: np.ndarray) -> np.float32:
    """How far a row's scores lie from their mean."""
    return np.float32((scores - scores.mean(1, keepdims=True)).std() + 1e-12)
