"""The k best candidates of each query, kept while tiles of similarities stream past.

A candidate is one int64 key: its similarity in the high half, and its row, inverted, in the low half. So one comparison
orders candidates, and equal similarities go to the lower row whatever the order of arrival.
"""

import numpy as np
from numba import njit

from dlstl.blocks import for_blocks

LOW = 0xFFFFFFFF
MAGNITUDE = 0x7FFFFFFF
EMPTY = np.iinfo(np.int64).min
CHUNK = 64  # most chunks of a row hold no candidate, which one vectorised comparison shows


class Heaps:
    """A min-heap of k keys for each query, and the similarity that a candidate must reach to enter it."""

    def __init__(self, queries: int, k: int) -> None:
        self.keys = np.full((queries, k), EMPTY)
        self.floors = np.full(queries, -np.inf, np.float32)

    def offer(self, tile: np.ndarray, rows: slice, columns: slice, *, mirror: bool = False) -> None:
        """Offer each query in `rows` its similarities to `columns`, and with `mirror` the other way round too."""
        queries = np.arange(rows.start, rows.stop)
        for_blocks(lambda part: self.offer_to(queries[part], tile[part], columns.start), len(tile), 256)
        if mirror:
            keys, floors = self.keys[columns], self.floors[columns]
            for_blocks(
                lambda part: _offer_columns(tile, part.start, rows.start, keys[part], floors[part]), len(keys), 512
            )

    def offer_to(self, queries: np.ndarray, tile: np.ndarray, first_index: int) -> None:
        """Offer any `queries` their rows of `tile`, on this thread."""
        _offer_rows(tile, queries, first_index, self.keys, self.floors)

    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """Indices and similarities, (queries, k), best first. The index is -1 where too few were offered."""
        return unpack(self.keys)


def pack(indices: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    """Keys for candidates found by other means."""
    bits = (similarities + np.float32(0)).view(np.int32)
    return (bits ^ (bits >> 31 & MAGNITUDE)).astype(np.int64) << 32 | LOW - indices.astype(np.int64)


def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices and similarities, each row best first."""
    keys = np.sort(keys, axis=1)[:, ::-1]
    bits = (keys >> 32).astype(np.int32)
    return (~keys).astype(np.int32), (bits ^ (bits >> 31 & MAGNITUDE)).view(np.float32)


@njit(cache=True, nogil=True, inline="always")
def _push(keys: np.ndarray, floors: np.ndarray, query: int, similarity: np.float32, index: int) -> None:
    # Negative floats sort backwards as integers, so their magnitude is inverted. Adding 0 turns -0 into 0.
    bits = np.int64(np.float32(similarity + np.float32(0)).view(np.int32))
    key = (bits ^ (bits >> 31 & MAGNITUDE)) << 32 | LOW - index
    if key > keys[query, 0]:
        at, child, k = 0, 1, keys.shape[1]
        while child < k:
            child += keys[query, min(child + 1, k - 1)] < keys[query, child]
            if keys[query, child] >= key:
                break
            keys[query, at] = keys[query, child]
            at, child = child, 2 * child + 1
        keys[query, at] = key
        if keys[query, 0] != EMPTY:
            bits = keys[query, 0] >> 32
            floors[query] = np.int32(bits ^ (bits >> 31 & MAGNITUDE)).view(np.float32)


@njit(cache=True, nogil=True)
def _offer_rows(tile: np.ndarray, queries: np.ndarray, first_index: int, keys: np.ndarray, floors: np.ndarray) -> None:
    width = tile.shape[1]
    for row, query in enumerate(queries):
        for start in range(0, width, CHUNK):
            marks, floor = np.uint64(0), floors[query]
            for step in range(min(CHUNK, width - start)):
                marks |= np.uint64(tile[row, np.uint64(start + step)] >= floor) << np.uint64(step)
            while marks:
                column = start + int(_lowest(marks))
                marks &= marks - np.uint64(1)
                _push(keys, floors, query, tile[row, column], first_index + column)


@njit(cache=True, nogil=True)
def _offer_columns(tile: np.ndarray, first_column: int, first_index: int, keys: np.ndarray, floors: np.ndarray) -> None:
    for row in range(len(tile)):
        for start in range(0, len(floors), CHUNK):
            marks = np.uint64(0)
            for step in range(min(CHUNK, len(floors) - start)):
                at = np.uint64(start + step)
                marks |= np.uint64(tile[row, np.uint64(first_column) + at] >= floors[at]) << np.uint64(step)
            while marks:
                query = start + int(_lowest(marks))
                marks &= marks - np.uint64(1)
                _push(keys, floors, query, tile[row, first_column + query], first_index + row)


@njit(cache=True, nogil=True, inline="always")
def _lowest(marks: np.uint64) -> np.int64:
    """The place of the lowest set bit, read from the exponent of that bit as a float."""
    return (np.float64(marks & (~marks + np.uint64(1))).view(np.int64) >> 52) - 1023
