"""k-reciprocal re-ranking (Zhong et al. 2017) with no N × N matrix."""

import numpy as np

from dlstl.array_checks import checked_pair
from dlstl.blocks import for_blocks
from dlstl.errors import InputError
from dlstl.graph.encoding import encode, find_ranks
from dlstl.graph.features import unit
from dlstl.graph.jaccard import jaccard
from dlstl.graph.knn import nearest
from dlstl.metrics.retrieval import Similarities

SCOUTS = 256


def reranked(
    query: np.ndarray, gallery: np.ndarray, *, k1: int = 20, k2: int = 6, original: float = 0.3, device: str = "cpu"
) -> Similarities:
    """One minus Eq. 12's distance, for any slice of the queries. `original` is λ, the share of the plain distance."""
    if min(k1, k2) < 1 or not 0 <= original <= 1:
        raise InputError(f"k1 and k2 must be 1 or more and original from 0 to 1, got {k1}, {k2} and {original}.")
    features = unit(np.concatenate(checked_pair(query, gallery, ("query", "gallery"))))
    query, gallery = features[: len(query)], features[len(query) :]
    scale = _farthest(features, device)
    ranks = find_ranks(features, None, k1=k1 + 1, k2=k2, device=device)
    encoding = encode(features, ranks, k1=k1, k2=k2, columns=k1 + 1, scale=scale)
    overlapping = jaccard(encoding[: len(query)], encoding[len(query) :])

    def similarities(rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(len(query))
        if step != 1:
            raise InputError("Re-ranked similarities come in consecutive rows: the slice can have no step.")
        block = query[rows] @ gallery.T

        def mix(part: slice) -> None:
            queries, out = slice(start + part.start, start + part.stop), block[part]
            slope = 2 * original / scale[queries, None]
            out *= slope
            out += original - slope
            distances, members, ends = overlapping(queries)
            out[np.arange(len(out)).repeat(np.diff(ends)), members] += (1 - original) * (1 - distances)

        for_blocks(mix, stop - start, 64)
        return block

    return similarities


def _farthest(features: np.ndarray, device: str) -> np.ndarray:
    """Each row's squared distance to the row farthest from it, by which the authors' code divides its distances.

    Finding that exactly would double the search. Outlying rows are far from most others, so it is sought among the
    farthest from a sample of SCOUTS rows. Up to that many rows, this is exact.
    """
    scouts = np.random.default_rng(0).permutation(len(features))[:SCOUTS]
    outlying = np.unique(nearest(-features[scouts], features, k=1, device=device).indices)
    return np.maximum(2 + 2 * nearest(features, -features[outlying], k=1, device=device).similarities[:, 0], 1e-6)
