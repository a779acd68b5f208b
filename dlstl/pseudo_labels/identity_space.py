"""`retrieve` on a frozen encoder: a linear map under which images of one identity lie close together."""

import numpy as np

from dlstl.graph.features import SMALLEST_GROUP, unit
from dlstl.graph.knn import nearest
from dlstl.pseudo_labels.alignment import Alignment, Examples, covariance, damping, principal_axes, thinned
from dlstl.pseudo_labels.identities import discover
from dlstl.pseudo_labels.prototypes import Spreader
from dlstl.recipes.settings import Clustering

_MOST_ROWS = 20_000
_CAMERA_WEIGHT = 10  # of the differences between cameras, among the nuisances
_PRIOR = 0.2  # what the ridge regression is drawn towards: this much of no change


def identity_space(
    source: Examples | None, target: np.ndarray, cameras: np.ndarray, rounds: int, device: str
) -> Alignment:
    """Whiten what varies within an identity. Then, `rounds` times, regress each image on its neighbourhood's mean."""
    target, cameras, mean = thinned(target, _MOST_ROWS), thinned(cameras, _MOST_ROWS) + 1, target.mean(0)
    within = [] if source is None else [thinned(source.residuals())]
    basis = principal_axes(np.vstack([thinned(target), *within]))
    centred = (target - mean) @ basis
    levelled = np.where(
        np.bincount(cameras)[cameras, None] >= SMALLEST_GROUP, Examples(centred, cameras).residuals(), centred
    )
    closest = nearest(unit(levelled), k=1, device=device).indices[:, 0]
    nuisance = covariance(levelled - levelled[closest]) / 2 + _CAMERA_WEIGHT * covariance(centred - levelled)
    whitening = damping(nuisance + sum(covariance(rows @ basis) for rows in within), 0.4, 1 + 768 / len(target))
    inputs, features = unit(centred @ whitening), unit(levelled @ whitening)
    mapping = identity = np.eye(inputs.shape[1], dtype=np.float32)
    # Clustering finds how many images an identity has, and so how many neighbours can be trusted.
    neighbours = int(discover(features, cameras - 1, Clustering(tracks=False), device)[1].k1) // 3 if rounds else 0
    for _ in range(rounds):
        spreader = Spreader(nearest(features, k=neighbours, device=device), 0.9, np.full(len(features), -1))
        goal = unit(spreader.values(features, steps=20))
        mapping = np.linalg.solve(inputs.T @ inputs + identity, inputs.T @ goal + _PRIOR * identity)
        features = unit(inputs @ mapping)
    return Alignment(mean, basis @ whitening @ mapping, 0)
