"""The k nearest neighbours by inner product."""

from dataclasses import dataclass

import numpy as np

from dlstl.errors import InputError
from dlstl.metrics.blocks import blocks
from dlstl.metrics.checks import checked_matrix, checked_pair


@dataclass(frozen=True)
class Neighbours:
    """`indices` and `similarities` are (queries, k), most similar first. `search` names the search that was used."""

    indices: np.ndarray
    similarities: np.ndarray
    search: str


def nearest(queries: np.ndarray, base: np.ndarray | None = None, *, k: int, device: str = "cpu") -> Neighbours:
    """The `k` rows of `base` with the largest inner product. With no `base`, the other queries."""
    if k < 0:
        raise InputError(f"k must be 0 or more, got {k}.")
    own = base is None
    if base is None:
        queries = base = checked_matrix(queries, "features")
    else:
        queries, base = checked_pair(queries, base, ("queries", "base"))
    k = min(k, len(base) - own)
    indices, similarities = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
    for rows in blocks(len(queries) if k else 0, 2**24 // len(base)):
        block = -(queries[rows] @ base.T)
        if own:
            np.fill_diagonal(block[:, rows], np.inf)
        best = np.argpartition(block, k - 1, axis=1)[:, :k]
        values = np.take_along_axis(block, best, 1)
        order = np.lexsort((best, values))
        indices[rows], similarities[rows] = np.take_along_axis(best, order, 1), -np.take_along_axis(values, order, 1)
    return Neighbours(indices, similarities, "exact")
