"""What `--method cfsm` adds to the paper. The papers' recipes switch all of it off."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from dlstl.data.domain import Domain, to_device
from dlstl.data.samplers import shuffled
from dlstl.graph.features import centre
from dlstl.graph.knn import nearest


class NeighbourGroups:
    """Target batches made of groups of neighbours. A random batch holds too few for its graph to be worth smoothing.

    `points` are what the graph is built on, for the sorted rows `pool`, measured without augmentation.
    """

    def __init__(self, target: Domain, pool: np.ndarray, points: np.ndarray, reach: int, across_cameras: bool) -> None:
        cameras = target.cameras[pool]
        points = centre(points, cameras)
        self.pool, self.points = pool, to_device(points, target.device)
        self.near = _nearest(points, cameras if across_cameras else np.zeros_like(cameras), reach, str(target.device))

    def batches(self, batch: int, size: int, rng: Generator) -> Iterator[np.ndarray]:
        """Random anchors, each with `size` - 1 of its nearest neighbours."""
        for anchors in shuffled(np.arange(len(self.pool)), max(2, batch // size), rng):
            groups = np.column_stack([anchors, rng.permuted(self.near[anchors], axis=1)[:, : size - 1]])
            yield self.pool[groups.ravel()]

    def with_clean_target(self, points: Tensor, target_rows: np.ndarray) -> Tensor:
        """Replace the last rows of a batch's `points`, the target's. A graph on augmented ones only confirms F."""
        clean = self.points[to_device(np.searchsorted(self.pool, target_rows), self.points.device)]
        return torch.cat([points[: len(points) - len(clean)], clean])


def _nearest(points: np.ndarray, cameras: np.ndarray, k: int, device: str) -> np.ndarray:
    """Each row's nearest in other cameras, or in its own if there is only one."""
    names, counts = np.unique(cameras, return_counts=True)
    if len(names) == 1:
        return nearest(points, k=k, device=device).indices
    near = np.empty((len(points), min(k, len(points) - counts.max())), dtype=int)
    for here in (cameras == name for name in names):
        near[here] = np.flatnonzero(~here)[nearest(points[here], points[~here], k=near.shape[1], device=device).indices]
    return near


def same_camera(source_count: int, target_cameras: np.ndarray) -> np.ndarray:
    """A (batch, batch) mask of the pairs of target images that one camera took. The source's images come first."""
    cameras = np.concatenate([np.full(source_count, -1), target_cameras])
    return (cameras[:, None] == cameras) & (cameras >= 0)


def centred_unit(values: Tensor) -> Tensor:
    """One domain's rows less their mean, at unit length. Otherwise the graph loss is cheapest met by shrinking F."""
    return F.normalize(values - values.mean(0))
