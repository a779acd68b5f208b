"""Candidate classes among the images of no known class."""

import numpy as np

from dlstl.graph.features import unit
from dlstl.pseudo_labels.alignment import sums_by, thinned

_MOST_CLUSTERED = 4000
MOST_GROUPS = 200


def group_likeness(features: np.ndarray, labels: np.ndarray, share: float) -> float:
    """How alike two groups must be to count as one: a `share` of how alike the images of a known class are."""
    sizes = np.bincount(labels)
    pairs = sizes * (sizes - 1)
    within = (np.square(sums_by(labels, features)).sum(1) - sizes)[pairs > 0] / pairs[pairs > 0]
    return share * max(0.1, float(np.median(within)) if len(within) else 0.5)


def find_groups(features: np.ndarray, likeness: float) -> np.ndarray:
    """Average-linkage clustering of unit rows, down to this mean cosine. Groups count from 0, largest first."""
    if len(features) < 2:
        return np.zeros(len(features), int)
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import, and seldom needed
    from scipy.spatial.distance import squareform

    sample = thinned(features, _MOST_CLUSTERED)
    tree = linkage(squareform(np.maximum(0, 1 - sample @ sample.T), checks=False), "average")
    groups = fcluster(tree, 1 - likeness, "distance") - 1
    if groups.max() >= MOST_GROUPS:
        groups = fcluster(tree, MOST_GROUPS, "maxclust") - 1
    if len(sample) < len(features):
        groups = (features @ unit(sums_by(groups, sample)).T).argmax(1)
    return np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]
