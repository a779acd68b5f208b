"""Endless streams of batches of row numbers. A batch shrinks to what the data can fill."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from dlstl.graph.features import rows_by_group


def shuffled(rows: np.ndarray, batch: int, rng: Generator) -> Iterator[np.ndarray]:
    """Each row once, in a new order, before any comes again. Never fewer than two, which BatchNorm needs."""
    rows = rows if len(rows) > 1 else rows.repeat(2)
    batch = min(batch, len(rows))
    while True:
        order = rng.permutation(rows)
        yield from order[: len(order) // batch * batch].reshape(-1, batch)


def weighted(rows: np.ndarray, weights: np.ndarray, batch: int, rng: Generator) -> Iterator[np.ndarray]:
    """Rows drawn with replacement, in proportion to their weights."""
    bounds = np.cumsum(weights, dtype=np.float64)
    while True:
        yield rows[np.searchsorted(bounds, rng.random(batch) * bounds[-1], side="right")]


def by_identity(
    labels: np.ndarray, cameras: np.ndarray, batch: int, instances: int, rng: Generator
) -> Iterator[np.ndarray]:
    """`instances` images of each of several identities, from as many of its cameras as possible."""
    rows = np.flatnonzero(labels >= 0)
    members = [rows[part] for part in rows_by_group(labels[rows])]
    for identities in shuffled(np.arange(len(members)), max(2, batch // instances), rng):
        yield np.concatenate([_across_cameras(members[i], cameras, instances, rng) for i in identities])


def _across_cameras(rows: np.ndarray, cameras: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    rows = rng.permutation(rows)
    return np.resize(rows[np.argsort(rank_in_group(cameras[rows]), kind="stable")], count)


def rank_in_group(groups: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
    """Each row's place among those of its group, from 0: by rising `keys`, or else in the order of the rows."""
    order = np.lexsort((groups,) if keys is None else (keys, groups))
    ordered = groups[order]
    ranks = np.empty(len(groups), dtype=int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return ranks
