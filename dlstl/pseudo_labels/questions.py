"""Which images are worth a person's time to label. Needs no torch."""

import numpy as np

from dlstl.graph.features import unit
from dlstl.graph.knn import nearest

_POOL = 20_000  # the most rows that the questions are chosen among
_REGIONS, _MOST_REGIONS = 2, 500  # for each class, and in all
_DIFFUSION = 6, 2  # steps of averaging over the graph, which draws each cluster tight: before any classes, and after


def worth_asking(
    features: np.ndarray, doubt: np.ndarray, given: np.ndarray, count: int, n_classes: int, seed: int, device: str
) -> np.ndarray:
    """Rows at the heart of the `count` regions of the graph that hold the most doubt; most first.

    `doubt` is the chance that a row's guess is wrong, which is near 1 in a new group. One answer can mend only one
    region, so there are several for each of the `n_classes` that are known.
    """
    from sklearn.cluster import KMeans

    rng = np.random.default_rng(seed)
    pool = np.union1d(rng.permutation(len(features))[:_POOL], np.flatnonzero(given >= 0))
    features, doubt, given = features[pool], doubt[pool], given[pool]
    open_rows = np.flatnonzero(given < 0)
    if len(open_rows) <= count:
        return pool[open_rows]
    graph = nearest(features, k=10, device=device)
    for _ in range(_DIFFUSION[n_classes > 0]):
        features = unit(sum(features[column] for column in graph.indices.T) + features)
    weights = doubt[open_rows] ** 2 + 1e-6
    # A little noise keeps duplicates apart, so that every region has a row of its own.
    points = features[open_rows] + rng.normal(0, 1e-4, features[open_rows].shape).astype(np.float32)
    regions = KMeans(
        min(len(open_rows), max(count, min(_MOST_REGIONS, _REGIONS * n_classes))),
        n_init=1 if n_classes else 3,
        random_state=seed,
    ).fit(points, sample_weight=weights)
    distances = np.linalg.norm(points - regions.cluster_centers_[regions.labels_], axis=1)
    order = np.lexsort((distances, regions.labels_))
    hearts = order[np.unique(regions.labels_[order], return_index=True)[1]]
    mass = np.bincount(regions.labels_, weights)[regions.labels_[hearts]]
    return pool[open_rows[hearts[np.argsort(-mass, kind="stable")[:count]]]]
