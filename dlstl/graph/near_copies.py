"""Near copies, such as the frames of a burst. They would fill each other's neighbourhoods, so a graph takes one."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dlstl.graph.copies import identical
from dlstl.graph.features import unit
from dlstl.graph.knn import nearest

_LONGEST_BURST = 64
_GAP = 0.4  # a copy is at most this far away, as a share of the distance to the next image
_LEAST_COSINE = 0.9
_FEWEST = 0.1  # of the rows; fewer copies than this do a graph no harm
_SAMPLE, _MOST_COMPARED = 200, 1000


def distinct_shots(features: np.ndarray, device: str = "cpu", *, near: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The first of each group of copies, and each row's place among those. Only exact ones, unless `near`."""
    first, places = identical(np.asarray(features, np.float32))
    if len(first) > (1 - _FEWEST) * len(places):
        first = places = np.arange(len(places))
    if len(first) < 4:
        return np.arange(len(places)), np.arange(len(places))
    if not near:
        return first, places
    rows = unit(features[first] if len(first) < len(places) else features)
    sample = nearest(rows[:: max(1, len(rows) // _SAMPLE)], rows, k=_LONGEST_BURST + 1, device=device)
    if np.mean(_copies(sample.similarities[:, 1:]) > 0) < _FEWEST:
        return first, places
    graph = nearest(rows, k=_LONGEST_BURST, device=device)
    row, column = np.nonzero(np.arange(graph.indices.shape[1]) < _copies(graph.similarities)[:, None])
    links = coo_array((np.ones(len(row)), (row, graph.indices[row, column])), shape=(len(rows), len(rows)))
    _, kept, group = np.unique(connected_components(links, directed=False)[1], return_index=True, return_inverse=True)
    return (first[kept], group[places]) if _have_kin(rows[kept], np.bincount(group) > 1) else (first, places)


def _copies(similarities: np.ndarray) -> np.ndarray:
    """How many of each row's neighbours come before the first wide gap, or 0 if there is none."""
    distances = np.sqrt(np.maximum(2 - 2 * similarities, 1e-6))
    gaps = (distances[:, :-1] < _GAP * distances[:, 1:]) & (similarities[:, :-1] > _LEAST_COSINE)
    return np.where(gaps.any(axis=1), gaps.argmax(axis=1) + 1, 0)


def _have_kin(shots: np.ndarray, bursts: np.ndarray) -> bool:
    """Whether the `bursts` lie nearer to other shots than by chance. If not, each group is an identity, and no burst.

    Chance is the same rows with each column shuffled, both as they are and along their principal axes. In the second,
    rows are a little nearer than in any sample, when they are few.
    """
    if not (bursts.any() and 4 <= len(shots) <= _MOST_COMPARED):
        return len(shots) > _MOST_COMPARED
    rng, centred = np.random.default_rng(0), shots - shots.mean(axis=0)
    axes, lengths, _ = np.linalg.svd(centred, full_matrices=False)

    def spacing(rows: np.ndarray) -> float:
        return float(np.median(np.sqrt(2.001 - 2 * nearest(unit(rows), k=1).similarities[bursts])))

    by_chance = (spacing(rng.permuted(rows, axis=0)) for rows in (centred, axes * lengths))
    return all(spacing(centred) < margin * chance for margin, chance in zip((0.98, 1.04), by_chance, strict=True))
