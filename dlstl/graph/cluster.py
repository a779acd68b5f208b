"""Discover identities: DBSCAN on the k-reciprocal Jaccard distance."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dlstl.array_checks import checked_codes
from dlstl.blocks import map_blocks
from dlstl.errors import InputError
from dlstl.graph.dbscan import dbscan
from dlstl.graph.encoding import BLOCK_ROWS, encode, find_ranks
from dlstl.graph.features import unit
from dlstl.graph.jaccard import jaccard
from dlstl.recipes.settings import Clustering

_DEFAULT = Clustering()


@dataclass(frozen=True)
class Identities:
    """`labels` count from 0, with -1 for outliers.

    `confidence` is a row's mean Jaccard similarity to the other rows within eps, and 0 for an outlier.
    """

    labels: np.ndarray
    confidence: np.ndarray
    search: str


def find_identities(
    features: np.ndarray,
    cameras: np.ndarray | None = None,
    *,
    k1: int = _DEFAULT.k1,
    k2: int = _DEFAULT.k2,
    eps: float = _DEFAULT.eps,
    min_samples: int = _DEFAULT.min_samples,
    camera_aware: bool = False,
    device: str = "cpu",
) -> Identities:
    """Cluster the rows of `features` by cosine. `k1`, `k2` and `min_samples` all count the row itself."""
    if min(k1, k2, min_samples) < 1:
        raise InputError(f"k1, k2 and min_samples must be 1 or more, got {k1}, {k2} and {min_samples}.")
    if not 0 < eps < 1:
        raise InputError(f"eps must be above 0 and below 1, the largest Jaccard distance; got {eps}.")
    features = unit(features)
    rows = len(features)
    cameras = np.full(rows, -1) if cameras is None else checked_codes(cameras, "cameras", rows)
    ranks = find_ranks(features, cameras if camera_aware else None, k1=k1, k2=k2, device=device)
    encoding = encode(features, ranks, k1=k1, k2=k2, columns=k1)
    del features
    return identities_in(encoding, eps, min_samples, ranks.search)


def identities_in(encoding: sparse.csr_array, eps: float, min_samples: int, search: str) -> Identities:
    """Cluster rows that are already encoded. `search` names the search that found their neighbours."""
    rows = encoding.shape[0]
    close = jaccard(encoding, encoding, within=eps)
    confidence = np.zeros(rows, np.float32)

    def neighbourhood(block: slice) -> tuple[np.ndarray, np.ndarray]:
        distances, members, ends = close(block)
        sizes = np.diff(ends)
        total = np.bincount(np.repeat(np.arange(len(sizes)), sizes), distances, len(sizes))
        confidence[block] = np.where(sizes > 1, 1 - total / np.maximum(sizes - 1, 1), 0)
        return members, ends

    labels = dbscan(map_blocks(neighbourhood, rows, BLOCK_ROWS), rows, min_samples)
    confidence[labels < 0] = 0
    return Identities(labels, confidence, search)
