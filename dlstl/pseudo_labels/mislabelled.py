"""Labels that their neighbours contradict (Wilson's edited nearest neighbours). Needs no torch."""

import numpy as np

from dlstl.graph.knn import nearest

_VOTERS, _FEWEST_VOTERS = 10, 3
_AGREEMENT = 0.8


def mislabelled(features: np.ndarray, labels: np.ndarray, device: str = "cpu") -> tuple[np.ndarray, np.ndarray]:
    """The rows whose neighbours nearly all share one other label, surest first; and for each, the nearest of those.

    `features` are unit rows. A row has no more voters than its class has other rows, so a small class is not outvoted.
    """
    voters = np.minimum(_VOTERS, np.bincount(labels)[labels] - 1)
    near = nearest(features, k=_VOTERS, device=device)
    votes = np.where(np.arange(near.indices.shape[1]) < voters[:, None], labels[near.indices], -1)
    support = ((votes[:, :, None] == votes[:, None, :]) & (votes[:, None, :] >= 0)).sum(2)
    rows = np.flatnonzero(voters >= _FEWEST_VOTERS)
    if not len(rows):
        return rows, rows
    first = support[rows].argmax(1)
    share = support[rows, first] / voters[rows]
    suspect = np.flatnonzero((share >= _AGREEMENT) & (votes[rows, first] != labels[rows]))
    suspect = suspect[np.lexsort((-near.similarities[rows, first][suspect], -share[suspect]))]
    return rows[suspect], near.indices[rows, first][suspect]
