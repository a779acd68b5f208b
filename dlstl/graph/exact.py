"""Exact search on the CPU: matrix products a tile at a time, in float32 or by way of a bfloat16 shortlist."""

import sys
from collections.abc import Callable

import numpy as np
from numba import njit

from dlstl.blocks import blocks, for_blocks
from dlstl.graph.heaps import Heaps, pack, unpack

TILE = 2048
BFLOAT16_ROUNDING = 2.0**-8  # the largest relative error of rounding to 8 significant bits

Found = tuple[np.ndarray, np.ndarray]
"""Indices and similarities, (queries, k), best first."""


def search_float32(queries: np.ndarray, base: np.ndarray, k: int) -> Found:
    """The `k` best rows of `base` for each query. If the two are one array, each pair is computed once."""
    return _scan(lambda rows, columns: queries[rows] @ base[columns].T, len(queries), len(base), k, queries is base)


def bfloat16_pays(queries: np.ndarray, base: np.ndarray, k: int) -> bool:
    """Whether this chip multiplies bfloat16, and the time saved repays rescoring and the import of torch."""
    work = queries.size * len(base) / (2 if queries is base else 1)
    if base.shape[1] < 384 or len(base) < 100 * k or work < (2e10 if "torch" in sys.modules else 1e12):
        return False
    import torch

    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def search_bfloat16(queries: np.ndarray, base: np.ndarray, k: int) -> Found:
    """The same neighbours as `search_float32`.

    Products in bfloat16 give a shortlist, which is rescored in float32. A query whose shortlist cannot be shown,
    by a bound on the rounding, to hold its k best is searched again in float32.
    """
    import torch

    # Embeddings often share a large mean, which would use up the few bits there are. With q' = q − m and b' = b − m,
    # q·b = q'·b' + m·b' + q·m, and only the first term needs a matrix product.
    mean = base.mean(axis=0)

    def rounded(features: np.ndarray) -> tuple[torch.Tensor, np.ndarray, np.ndarray, np.ndarray]:
        """The centred rows in bfloat16, and their lengths, rounding errors and products with the mean."""
        short, facts = torch.empty(features.shape, dtype=torch.bfloat16), torch.empty(3, len(features))
        for rows in blocks(len(features), 128):
            centred = torch.from_numpy(features[rows] - mean)
            short[rows] = centred
            facts[0, rows], facts[2, rows] = centred.norm(dim=1), centred @ torch.from_numpy(mean)
            facts[1, rows] = centred.sub_(short[rows]).norm(dim=1)
        lengths, errors, along = facts.numpy()
        return short, lengths, errors, along

    with torch.autocast("cpu", enabled=False):
        b, b_lengths, b_errors, b_along = of_base = rounded(base)
        q, q_lengths, q_errors, q_along = of_base if queries is base else rounded(queries)
        q_offsets = q_along + mean @ mean
        buffer = np.empty(TILE * TILE, np.float32)

        def product(rows: slice, columns: slice) -> np.ndarray:
            short = (q[rows] @ b[columns].T).view(torch.uint16).numpy()
            tile, offsets = buffer[: short.size].reshape(short.shape), q_offsets[rows]
            for_blocks(lambda part: _widen(short[part], offsets[part], b_along[columns], tile[part]), len(tile), 512)
            return tile

        shortlist, estimates = _scan(product, len(queries), len(base), min(len(base), k + k // 2 + 16), queries is base)

    # Cauchy-Schwarz bounds the rounding of each factor. The product is rounded too, and summed in float32.
    reach = (q_lengths + q_errors) * (b_lengths + b_errors).max()
    summing = (base.shape[1] + 8) * np.finfo(np.float32).eps * (q_lengths + 1) * (b_lengths.max() + 1) / 2
    slack = q_errors * b_lengths.max() + (q_lengths + q_errors) * b_errors.max() + BFLOAT16_ROUNDING * reach + summing
    slack, scores = slack.astype(np.float32), np.full_like(estimates, -np.inf)
    for_blocks(
        lambda rows: _rescore(queries[rows], base, shortlist[rows], estimates[rows], slack[rows], k, scores[rows]),
        len(queries),
        256,
    )
    indices, similarities = (np.ascontiguousarray(found[:, :k]) for found in unpack(pack(shortlist, scores)))
    unproven = np.flatnonzero(similarities[:, -1] <= estimates[:, -1] + slack)
    if len(unproven):
        indices[unproven], similarities[unproven] = search_float32(queries[unproven], base, k)
    return indices, similarities


def _scan(product: Callable[[slice, slice], np.ndarray], queries: int, base: int, k: int, symmetric: bool) -> Found:
    heaps = Heaps(queries, k)
    for rows in blocks(queries, TILE):
        for columns in blocks(base, TILE):
            if not symmetric or columns.start >= rows.start:
                heaps.offer(product(rows, columns), rows, columns, mirror=symmetric and columns != rows)
    return heaps.ranked()


@njit(cache=True, nogil=True)
def _widen(short: np.ndarray, row_offsets: np.ndarray, column_offsets: np.ndarray, out: np.ndarray) -> None:
    """A bfloat16 is the high half of a float32."""
    for i in range(short.shape[0]):
        for j in range(short.shape[1]):
            out[i, j] = np.uint32(short[i, j] << 16).view(np.float32) + row_offsets[i] + column_offsets[j]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _rescore(
    queries: np.ndarray,
    base: np.ndarray,
    shortlist: np.ndarray,
    estimates: np.ndarray,
    slack: np.ndarray,
    k: int,
    out: np.ndarray,
) -> None:
    """Score each shortlist in float32, as far down as a row could still beat the worst of the first k."""
    for i in range(len(queries)):
        worst = np.inf
        for place in range(shortlist.shape[1]):
            if place >= k and estimates[i, place] + slack[i] < worst:
                break
            a, b, score = queries[i], base[shortlist[i, place]], np.float32(0)
            for d in range(len(a)):
                score += a[d] * b[d]
            out[i, place] = score
            if place < k:
                worst = min(worst, float(score))
