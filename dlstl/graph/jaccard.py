"""The Jaccard distance between k-reciprocal encodings (Zhong et al. 2017, Eq. 10).

Two rows that share no neighbour are at distance 1, so only the pairs met through an inverted index are computed.
"""

from collections.abc import Callable

import numpy as np
from numba import njit
from scipy import sparse

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def jaccard(queries: sparse.csr_array, base: sparse.csr_array, *, within: float = 1.0) -> Callable[[slice], Arrays]:
    """A function from a slice of queries to the base rows that overlap them and are at most `within` away.

    It returns CSR arrays: distances, base rows, and where each query's entries end.
    """
    inverted = base.tocsc()
    forward = (queries.data, queries.indices, queries.indptr)
    backward = (inverted.data, inverted.indices, inverted.indptr)
    return lambda rows: _distances(forward, backward, base.shape[0], rows.start, rows.stop, np.float32(within))


@njit(cache=True, nogil=True)
def _distances(forward: Arrays, backward: Arrays, width: int, start: int, stop: int, within: np.float32) -> Arrays:
    weights, columns, row_ends = forward
    their_weights, holders, column_ends = backward
    overlap, met = np.zeros(width, np.float32), np.empty(width + 1, np.int32)
    distances, rows = np.empty(0, np.float32), np.empty(0, np.int32)
    ends, end = np.zeros(stop - start + 1, np.int64), 0
    for i in range(start, stop):
        count = 0
        for at in range(row_ends[i], row_ends[i + 1]):
            weight, column = weights[at], columns[at]
            for entry in range(np.uint64(column_ends[column]), np.uint64(column_ends[column + 1])):
                j = np.uint32(holders[entry])
                # Whether j is new cannot be predicted, so it is written either way and kept only if so.
                met[np.uint64(count)] = j
                count += int(overlap[j] == 0)
                overlap[j] += min(weight, their_weights[entry])
        if end + count > len(rows):
            distances = np.concatenate((distances, np.empty(end + count, np.float32)))
            rows = np.concatenate((rows, np.empty(end + count, np.int32)))
        for j in met[:count]:
            # Both encodings sum to 1, so the sum of maxima is 2 less the sum of minima.
            distance = max(np.float32(1) - overlap[j] / (np.float32(2) - overlap[j]), np.float32(0))
            overlap[j] = 0
            if distance <= within:
                distances[end], rows[end] = distance, j
                end += 1
        ends[i - start + 1] = end
    return distances[:end], rows[:end], ends
