"""The k-reciprocal encoding (Zhong et al. 2017): each row as a sparse distribution over the rows around it."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

from dlstl.blocks import map_blocks
from dlstl.graph.knn import nearest
from dlstl.graph.mutual import reciprocal

BLOCK_ROWS = 1024


class Ranks(NamedTuple):
    """Each row's nearest, padded with -1. Those that were found for one k1 and k2 serve any smaller ones too."""

    inside: np.ndarray  # the row itself, and then others: of its own camera, if there is an `outside`
    outside: np.ndarray | None
    search: str


def find_ranks(features: np.ndarray, cameras: np.ndarray | None, *, k1: int, k2: int, device: str) -> Ranks:
    """With several `cameras`, neighbours inside and outside a row's own are sought apart."""
    if cameras is None or cameras.min() == cameras.max():
        found = nearest(features, k=max(k1, k2, round(k1 / 2) + 1) - 1, device=device)
        return Ranks(_with_self(found.indices), None, found.search)
    k1_inside, k1_outside, k2_inside, k2_outside = _by_camera(k1, k2)
    inside = np.full((len(features), max(k1_inside, k2_inside - 1)), -1, np.int32)
    outside = np.full((len(features), max(k1_outside, k2_outside)), -1, np.int32)
    searches = set()
    for camera in np.unique(cameras):
        own, others = np.flatnonzero(cameras == camera), np.flatnonzero(cameras != camera)
        near = nearest(features[own], k=inside.shape[1], device=device)
        far = nearest(features[own], features[others], k=outside.shape[1], device=device)
        inside[own, : near.indices.shape[1]] = own[near.indices]
        outside[own, : far.indices.shape[1]] = others[far.indices]
        searches |= {near.search, far.search}
    return Ranks(_with_self(inside), outside, "; ".join(sorted(searches)))


def encode(
    features: np.ndarray, ranks: Ranks, *, k1: int, k2: int, columns: int, scale: np.ndarray | None = None
) -> sparse.csr_array:
    """The (N, N) encoding of unit rows; for ranks by camera, that of CA-Jaccard (Chen et al. 2024).

    Otherwise reciprocal neighbours are sought among a row's first `columns`, itself included: k1 + 1 in the paper and
    in re-ranking, k1 in the clustering recipes. `scale` divides each row's squared distances.
    """
    inside, outside, _ = ranks
    if outside is None:
        wide, narrow = reciprocal(inside[:, :columns]), reciprocal(inside[:, : round(k1 / 2) + 1])
        return _average(_weigh(features, wide, narrow, scale), inside[:, :k2])
    k1_inside, k1_outside, k2_inside, k2_outside = _by_camera(k1, k2)
    members = np.hstack([reciprocal(inside[:, : k1_inside + 1]), reciprocal(outside[:, :k1_outside])])
    weights = _weigh(features, members, np.empty((len(features), 0), np.int32), scale)
    return _average(weights, np.hstack([inside[:, :k2_inside], outside[:, :k2_outside]]))


def _by_camera(k1: int, k2: int) -> tuple[int, int, int, int]:
    """CA-Jaccard's 5 and 20 reciprocal neighbours, and 2 and 4 for expansion, are k1 = 30 and k2 = 6 in proportion."""
    k2_inside = max(1, round(k2 / 3))
    return round(k1 / 6), max(1, round(2 * k1 / 3)), k2_inside, k2 - k2_inside


def _with_self(indices: np.ndarray) -> np.ndarray:
    return np.hstack([np.arange(len(indices), dtype=np.int32)[:, None], indices])


def _weigh(features: np.ndarray, wide: np.ndarray, narrow: np.ndarray, scale: np.ndarray | None) -> sparse.csr_array:
    """Eq. 4 and 7: grow each reciprocal set, and weigh its members by exp(-squared distance)."""
    scales = np.ones(len(features), np.float32) if scale is None else scale

    def block(rows: slice) -> sparse.csr_array:
        parts = _weigh_rows(features, wide, narrow, scales, rows.start, rows.stop)
        return sparse.csr_array(parts, shape=(rows.stop - rows.start, len(features)))

    return sparse.vstack(list(map_blocks(block, len(features), BLOCK_ROWS)), format="csr")


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _weigh_rows(
    features: np.ndarray, wide: np.ndarray, narrow: np.ndarray, scales: np.ndarray, start: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    room = (stop - start) * min(len(features), wide.shape[1] * (1 + narrow.shape[1]))
    members, weights = np.empty(room, np.int32), np.empty(room, np.float32)
    ends = np.zeros(stop - start + 1, np.int32)
    absent, member, added = 0, 1, 2
    state = np.zeros(len(features), np.uint8)
    end = 0
    for i in range(start, stop):
        first = end
        for j in wide[i]:
            if j >= 0:
                state[j], members[end] = member, j
                end += 1
        for at in range(first, end):
            theirs = narrow[members[at]]
            size = shared = 0
            for j in theirs:
                if j >= 0:
                    size += 1
                    shared += state[j] == member
            if 3 * shared > 2 * size:
                for j in theirs:
                    if j >= 0 and state[j] == absent:
                        state[j], members[end] = added, j
                        end += 1
        total = 0.0
        for at in range(first, end):
            state[members[at]] = absent
            a, b, distance = features[i], features[members[at]], np.float32(0)
            for d in range(len(a)):
                distance += (a[d] - b[d]) * (a[d] - b[d])
            weights[at] = np.exp(-distance / scales[i])
            total += weights[at]
        for at in range(first, end):
            weights[at] /= total
        ends[i - start + 1] = end
    return weights[:end].copy(), members[:end].copy(), ends


def _average(weights: sparse.csr_array, ranks: np.ndarray) -> sparse.csr_array:
    """Eq. 11, local query expansion: each row becomes the mean of the rows in `ranks` (-1 is none)."""
    listed = ranks >= 0
    counts = listed.sum(axis=1)
    ends = np.concatenate([[0], counts.cumsum()]).astype(np.int32)
    averaging = np.repeat(1 / counts, counts).astype(np.float32)
    return sparse.csr_array((averaging, ranks[listed], ends), shape=weights.shape) @ weights
