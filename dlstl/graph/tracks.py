"""Identities in two cameras that see them very differently: cluster within each camera, then link the two.

A track is one identity's images in one camera.
"""

import numpy as np
from scipy import sparse

from dlstl.graph.cluster import Identities, find_identities
from dlstl.graph.features import rows_by_group, unit
from dlstl.graph.knn import Neighbours, nearest

TRACK_K1 = 6
_NEAR, _FAR = 8, 16  # ranks of neighbours
_LEAST_DROP = 4.0
_CANDIDATES = 10
_WEAKEST = 0.5  # the similarity of a link, beside that of the best tenth


def link_tracks(features: np.ndarray, cameras: np.ndarray, device: str = "cpu") -> Identities | None:
    """Cluster unit rows that are centred by camera. None unless there are two cameras, and the larger shows tracks.

    If the other shows none, each of its images is a track, which has a confidence of 0 and is an outlier unless linked.
    """
    sides = sorted(rows_by_group(cameras), key=len, reverse=True)
    if len(sides) != 2 or cameras.min() < 0 or not _has_tracks(features[sides[0]], device):
        return None
    labels, confidence, centres = np.full(len(cameras), -1), np.zeros(len(cameras), np.float32), []
    for rows in sides:
        own = np.arange(len(rows))
        if rows is sides[0] or _has_tracks(features[rows], device):
            found = find_identities(features[rows], k1=TRACK_K1, k2=2, eps=0.55, min_samples=2, device=device)
            own, confidence[rows] = found.labels, found.confidence
        if own.max() < 0:
            return None
        rows, own = rows[own >= 0], own[own >= 0]
        labels[rows] = own + labels.max() + 1
        members = sparse.csr_array((np.ones(len(rows), np.float32), (own, rows)), (own.max() + 1, len(features)))
        centres.append(unit(members @ features))
    first, second = mutual_matches(*centres, device=device)
    merged = np.arange(labels.max() + 1)
    merged[len(centres[0]) + second] = first
    inside = labels >= 0
    labels[inside] = merged[labels[inside]]
    inside[inside] = np.bincount(labels[inside])[labels[inside]] > 1
    labels[inside], labels[~inside] = np.unique(labels[inside], return_inverse=True)[1], -1
    return Identities(labels, confidence, found.search)


def _has_tracks(features: np.ndarray, device: str) -> bool:
    """Whether most rows' first few neighbours are nearer than strangers would be.

    Among strangers, similarity falls with the logarithm of the rank, or slower: from the 1st neighbour to the 8th, by
    up to 3.6 times as much as from there to the 16th.
    """
    if len(features) < 4 * _FAR:
        return False
    first, near, far = nearest(features, k=_FAR, device=device).similarities[:, [0, _NEAR - 1, _FAR - 1]].T
    return bool(np.mean(first - near > _LEAST_DROP * (near - far)) > 0.5)


def mutual_matches(one: np.ndarray, other: np.ndarray, *, device: str = "cpu") -> tuple[np.ndarray, np.ndarray]:
    """The rows of each that are each other's best match, unless far less alike than the best such pairs.

    Matches are ranked by CSLS (Conneau et al. 2018), so that a row that is like many does not draw them all.
    """
    there, back = (nearest(*pair, k=_CANDIDATES, device=device) for pair in ((one, other), (other, one)))
    forward, backward = _best(there, back), _best(back, there)
    rows = np.flatnonzero(backward[forward] == np.arange(len(one)))
    similarities = np.einsum("ij,ij->i", one[rows], other[forward[rows]])
    rows = rows[similarities >= _WEAKEST * np.quantile(np.append(similarities, 0), 0.9)]
    return rows, forward[rows]


def _best(own: Neighbours, theirs: Neighbours) -> np.ndarray:
    scores = 2 * own.similarities - theirs.similarities.mean(1)[own.indices]
    return own.indices[np.arange(len(scores)), scores.argmax(1)]
