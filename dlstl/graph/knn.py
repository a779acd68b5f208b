"""The k nearest neighbours by inner product."""

import logging
from dataclasses import dataclass

import numpy as np

from dlstl.array_checks import checked_matrix, checked_pair
from dlstl.errors import InputError
from dlstl.graph import gpu
from dlstl.graph.approximate import search_inverted_file
from dlstl.graph.copies import identical, with_copies
from dlstl.graph.exact import Found, bfloat16_pays, search_bfloat16, search_float32

log = logging.getLogger("dlstl")

EXACT_PAIRS = 150_000**2
CROWD = 10_000  # rows; among fewer, identical ones cost little
_SAMPLE = 2000
GPU_WORK = 1e9  # fewer multiplications take a CPU milliseconds, too little to set a card up for


@dataclass(frozen=True)
class Neighbours:
    """`indices` and `similarities` are (queries, k), most similar first. `search` names the search that was used."""

    indices: np.ndarray
    similarities: np.ndarray
    search: str


def nearest(
    queries: np.ndarray,
    base: np.ndarray | None = None,
    *,
    k: int,
    device: str = "cpu",
    exact_pairs: float = EXACT_PAIRS,
) -> Neighbours:
    """The `k` rows of `base` with the largest inner product, for unit rows. With no `base`, the other queries.

    `k` is clamped to the rows there are. On a CPU, more than `exact_pairs` queries × base rows get an approximate
    search.
    """
    if k < 0:
        raise InputError(f"k must be 0 or more, got {k}.")
    own = base is None
    if base is None:
        queries = base = checked_matrix(queries, "features")
    else:
        queries, base = checked_pair(queries, base, ("queries", "base"))
    k = min(k, len(base) - own)
    if k == 0:
        return Neighbours(np.empty((len(queries), 0), np.int32), np.empty((len(queries), 0), np.float32), "exact")
    (indices, similarities), search = _search_distinct(queries, base, k + own, device, exact_pairs)
    if not np.isfinite(similarities).all():
        raise InputError("The inner products overflow float32. Scale the rows to length one first.")
    if own:
        # Among duplicates a row need not come first in its own list, or be in it at all.
        others = indices != np.arange(len(indices))[:, None]
        others[others.all(axis=1), -1] = False
        indices, similarities = indices[others].reshape(-1, k), similarities[others].reshape(-1, k)
    return Neighbours(indices, similarities, search)


def check_graph(neighbours: Neighbours, rows: int) -> None:
    """Refuse neighbours that are not those of `rows` rows among themselves."""
    indices = neighbours.indices
    if len(indices) != rows or indices.min(initial=0) < 0 or indices.max(initial=0) >= rows:
        raise InputError(f"Expected the neighbours of these {rows} rows among themselves: nearest(features, k=...).")


def _search_distinct(queries: np.ndarray, base: np.ndarray, k: int, device: str, pairs: float) -> tuple[Found, str]:
    """Identical rows would crowd one cell or one shortlist, so where a sample shows many, each is searched once."""
    sample = base[:: max(1, len(base) // _SAMPLE)]
    if len(base) < CROWD or len(sample) - len(identical(sample)[0]) <= _SAMPLE / 100:
        return _search(queries, base, k, device, pairs)
    first, places = identical(base)
    distinct = base[first]
    found, search = _search(distinct if queries is base else queries, distinct, min(k, len(first)), device, pairs)
    indices, similarities = with_copies(found, places, k)
    return ((indices[places], similarities[places]) if queries is base else (indices, similarities)), search


def _search(queries: np.ndarray, base: np.ndarray, k: int, device: str, exact_pairs: float) -> tuple[Found, str]:
    on_card = str(device) != "cpu" and queries.size * len(base) >= GPU_WORK
    if on_card and (found := gpu.search(queries, base, k, str(device))):
        return found
    if len(queries) * len(base) > exact_pairs and gpu.faiss_loads():
        return search_inverted_file(queries, base, k)
    if bfloat16_pays(queries, base, k):
        return search_bfloat16(queries, base, k), "exact (bfloat16 shortlist)"
    return search_float32(queries, base, k), "exact"
