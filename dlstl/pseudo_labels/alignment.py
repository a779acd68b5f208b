"""One space for a frozen encoder's embeddings of both domains: the shift removed, and nuisance variance damped."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dlstl.blocks import blocks
from dlstl.graph.features import unit

WIDTH = 512  # of the space, at most
_SAMPLE = 4096  # rows of each domain that covariances are taken from
_PRIOR_STRENGTH = 10.0  # of the pull towards equal class shares
_COUNTED = 0.6  # the weight of counted class shares. With all of it, the shift would be corrected too far.


@dataclass(frozen=True)
class Examples:
    """Labelled embeddings from one domain: images, or class names. Labels count from 0, and may skip some."""

    features: np.ndarray
    labels: np.ndarray
    are_names: bool = False

    @property
    def classes(self) -> np.ndarray:
        return np.unique(self.labels)

    def means(self) -> np.ndarray:
        """Of each of `classes`."""
        places = np.searchsorted(self.classes, self.labels)
        return sums_by(places, self.features) / np.bincount(places)[:, None].astype(np.float32)

    def residuals(self) -> np.ndarray:
        return self.features - self.means()[np.searchsorted(self.classes, self.labels)]

    def overlap(self) -> float:
        """From 0, if the nearest class mean is each example's own (taken without it), to 1 if that is mere chance."""
        labels = np.searchsorted(self.classes, self.labels)
        counts, sums = np.bincount(labels), sums_by(labels, self.features)
        rows = thinned(np.flatnonzero(counts[labels] > 2), 2048)
        if not len(rows) or len(counts) < 2:
            return 0.0
        features, labels = self.features[rows], labels[rows]
        scores = features @ unit(sums).T
        scores[np.arange(len(rows)), labels] = (features * unit(sums[labels] - features)).sum(1)
        error = np.average(scores.argmax(1) != labels, weights=1 / counts[labels])
        return float(min(1, error / (1 - 1 / len(counts))))


@dataclass(frozen=True)
class Alignment:
    mean: np.ndarray  # (D,): where the target's mean would lie if its classes were equally common
    matrix: np.ndarray  # (D, up to WIDTH)
    shift: float  # the squared distance between the domains, as a share of the variance

    def __call__(self, features: np.ndarray, mean: np.ndarray | None = None) -> np.ndarray:
        aligned = np.empty((len(features), self.matrix.shape[1]), np.float32)
        for rows in blocks(len(features), 8192):
            aligned[rows] = unit((features[rows] - (self.mean if mean is None else mean)) @ self.matrix)
        return aligned

    def of_examples(self, examples: Examples) -> Examples:
        return Examples(self(examples.features, examples.means().mean(0)), examples.labels)


def align(source: Examples, target: np.ndarray, whitening: float, counted: np.ndarray | None = None) -> Alignment:
    """Directions in which images vary a lot say little about their class, so they are partly whitened.

    A small target's covariance is noisy, and counts for less. `counted` is another estimate of its class prior.
    """
    means, sample, residuals = source.means(), thinned(target), thinned(source.residuals())
    basis = principal_axes(np.vstack([thinned(means), sample, residuals]))
    of_target, of_source = covariance((sample - sample.mean(0)) @ basis), covariance(residuals @ basis)
    centred = (means - means.mean(0)) @ basis
    total = of_target + of_source + covariance(centred)
    nuisance = of_target * len(target) / (len(target) + 100) + of_source
    matrix = basis @ damping(nuisance, whitening, 1 + 768 / len(target))

    offset, sphering = target.mean(0) - means.mean(0), damping(total, 0.5, 1 + 1000 / len(target))
    prior = class_prior(centred @ sphering, offset @ basis @ sphering)
    prior = prior if counted is None else prior + _COUNTED * (counted - prior)
    shift = offset - prior @ (means - means.mean(0))
    # Even between two samples of one domain there is some distance, by chance.
    chance = np.trace(of_target) / len(target) + np.trace(of_source) / len(source.labels)
    real = max(0.0, float(shift @ shift - chance))
    mean = means.mean(0) + shift * real / (shift @ shift + 1e-12)
    return Alignment(mean.astype(np.float32), matrix, 2 * real / (float(np.trace(total)) + 1e-12))


def class_prior(means: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The class shares that best explain `offset`, the target's mean, as a mixture of the centred class `means`.

    What no mixture explains is domain shift. The more there is, the less the rest can be trusted, and the nearer
    the shares stay to equal. This is ridge regression on the simplex, by dropping classes that come out negative.
    """
    count, width = means.shape
    unexplained = offset - np.linalg.lstsq(means.T, offset, rcond=1e-4)[0] @ means
    penalty = (_PRIOR_STRENGTH * count) ** 2 * (unexplained @ unexplained) / width + 1e-6
    present = np.arange(count)
    while True:
        mean = means[present].mean(0)
        centred = (means[present] - mean).astype(np.float64)
        shares = centred @ np.linalg.solve(centred.T @ centred + penalty * np.eye(width), offset - mean)
        shares += 1 / len(present)
        if shares.min() >= 0:
            return np.bincount(present, shares, count).astype(np.float32)
        present = present[shares > 0]


def principal_axes(rows: np.ndarray) -> np.ndarray:
    """(D, up to WIDTH): the directions that hold most of the rows' length. Any that the rows lack are zero."""
    if rows.shape[1] <= WIDTH:
        return np.eye(rows.shape[1], dtype=np.float32)
    if rows.shape[1] <= len(rows) and rows.shape[1] <= _SAMPLE:
        return np.linalg.eigh(rows.T @ rows)[1][:, -WIDTH:]
    rows = thinned(rows)
    values, vectors = (part[..., -WIDTH:] for part in np.linalg.eigh(rows @ rows.T))
    axes = rows.T @ (vectors / np.sqrt(np.where(values > 1e-6 * values[-1], values, np.inf)))
    return np.pad(axes, ((0, 0), (WIDTH - axes.shape[1], 0)))


def damping(covariances: np.ndarray, power: float, floor: float) -> np.ndarray:
    """Scales each principal direction by its variance to the −`power`, after adding `floor` typical variances."""
    values, vectors = np.linalg.eigh(covariances)
    values = np.maximum(values, 0) / (np.trace(covariances) / 768 + 1e-20)
    return (vectors * (values + floor) ** -power).astype(np.float32)


def covariance(centred: np.ndarray) -> np.ndarray:
    return centred.T @ centred / len(centred)


def sums_by(groups: np.ndarray, rows: np.ndarray, count: int | None = None) -> np.ndarray:
    """The sum of each group's rows. Groups count from 0."""
    shape = groups.max() + 1 if count is None else count, len(groups)
    return sparse.csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))), shape) @ rows


def thinned(rows: np.ndarray, most: int = _SAMPLE) -> np.ndarray:
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]
