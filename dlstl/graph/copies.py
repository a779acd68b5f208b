"""Rows that are copies of one another. Searches and graphs take each once, so a crowd of them costs nothing."""

import numpy as np
import pandas as pd

from dlstl.blocks import blocks
from dlstl.graph.exact import Found

_ROWS = 4096


def identical(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row of float32, and each row's place among those."""
    bits = np.ascontiguousarray(features).view(np.uint32)
    mixers = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    places = pd.factorize(np.concatenate([bits[rows] @ mixers for rows in blocks(len(bits), _ROWS)]))[0]
    first = np.unique(places, return_index=True)[1]
    repeats = np.flatnonzero(first[places] != np.arange(len(bits)))
    if all(np.array_equal(bits[repeats[r]], bits[first[places[repeats[r]]]]) for r in blocks(len(repeats), _ROWS)):
        return first, places
    return np.arange(len(bits)), np.arange(len(bits))  # two different rows hashed alike


def with_copies(found: Found, places: np.ndarray, k: int) -> Found:
    """From the nearest distinct rows to the nearest `k` of all, where `places` is from `identical`."""
    sizes, members = np.bincount(places), np.argsort(places, kind="stable")
    starts = sizes.cumsum() - sizes
    indices, similarities = np.empty((len(found[0]), k), np.int32), np.empty((len(found[0]), k), np.float32)
    for rows in blocks(len(indices), _ROWS):
        distinct = found[0][rows]
        taken = np.diff(np.minimum(sizes[distinct].cumsum(axis=1), k), axis=1, prepend=0).ravel()
        within = np.arange(taken.sum()) - np.repeat(taken.cumsum() - taken, taken)
        indices[rows] = members[np.repeat(starts[distinct].ravel(), taken) + within].reshape(-1, k)
        similarities[rows] = np.repeat(found[1][rows].ravel(), taken).reshape(-1, k)
    return indices, similarities
