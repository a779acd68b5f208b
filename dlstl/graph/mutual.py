"""Mutual, or k-reciprocal, neighbours: pairs of rows that each list the other."""

from dataclasses import replace

import numpy as np
from numba import njit

from dlstl.blocks import for_blocks
from dlstl.graph.knn import Neighbours

_BLOCK_ROWS = 4096


def mutual(graph: Neighbours) -> Neighbours:
    """The same graph, with a similarity of 0 on each edge that is not returned."""
    return replace(graph, similarities=graph.similarities * (reciprocal(graph.indices) >= 0))


def reciprocal(ranks: np.ndarray) -> np.ndarray:
    """`ranks`, (rows, k), with -1 in place of each neighbour that does not list the row in turn."""
    ranks = np.ascontiguousarray(ranks)
    kept = np.full_like(ranks, -1)
    for_blocks(lambda rows: _keep_mutual(ranks, rows.start, rows.stop, kept), len(ranks), _BLOCK_ROWS)
    return kept


@njit(cache=True, nogil=True)
def _keep_mutual(ranks: np.ndarray, start: int, stop: int, kept: np.ndarray) -> None:
    for i in range(start, stop):
        for column, j in enumerate(ranks[i]):
            if j >= 0:
                listed = False
                for back in range(ranks.shape[1]):
                    listed |= ranks[j, back] == i
                if listed:
                    kept[i, column] = j
