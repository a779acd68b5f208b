"""DBSCAN in one pass over blocks of neighbourhoods, which are never all held at once."""

from collections.abc import Iterable

import numpy as np
from numba import njit


def dbscan(neighbourhoods: Iterable[tuple[np.ndarray, np.ndarray]], rows: int, min_samples: int) -> np.ndarray:
    """Cluster labels, -1 for outliers, numbered as scikit-learn numbers them.

    Each block is (members, ends) in CSR form, for the next rows in order. A row's neighbourhood includes itself.
    """
    parent, core = np.arange(rows), np.zeros(rows, np.bool_)
    # A row that is not a core has fewer than min_samples neighbours, so those few can be kept until the end.
    borders, reached = [], []
    start = 0
    for members, ends in neighbourhoods:
        sizes = np.diff(ends)
        core[start : start + len(sizes)] = sizes >= min_samples
        _join_cores(members, ends, start, core, parent)
        owners = np.repeat(np.arange(start, start + len(sizes)), sizes)
        borders.append(owners[~core[owners]])
        reached.append(members[~core[owners]])
        start += len(sizes)

    while not np.array_equal(parent[parent], parent):
        parent = parent[parent]
    labels = np.full(rows, rows)
    labels[core] = np.unique(parent[core], return_inverse=True)[1]
    np.minimum.at(labels, np.concatenate(borders), labels[np.concatenate(reached)])
    labels[labels == rows] = -1
    return labels


@njit(cache=True, nogil=True)
def _root(parent: np.ndarray, row: np.int64) -> np.int64:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@njit(cache=True, nogil=True)
def _join_cores(members: np.ndarray, ends: np.ndarray, start: int, core: np.ndarray, parent: np.ndarray) -> None:
    """Union-find. A core in a later block is not known yet, and makes the same join from its side."""
    for offset in range(len(ends) - 1):
        if core[start + offset]:
            for j in members[ends[offset] : ends[offset + 1]]:
                if core[j]:
                    a, b = _root(parent, np.int64(start + offset)), _root(parent, np.int64(j))
                    parent[max(a, b)] = min(a, b)
