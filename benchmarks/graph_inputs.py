"""The inputs of the graph benchmark: Market-1501's embeddings, and synthetic ones at sizes that Market lacks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dlstl.graph.features import centre, unit
from dlstl.graph.knn import nearest
from dlstl.graph.swap import transduction_terms
from dlstl.graph.vote import vote


class Split(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    cameras: np.ndarray


def load(folder: Path, name: str) -> Split:
    """Unit features, with labels and cameras as codes that the queries and the gallery share."""

    def codes(field: str) -> np.ndarray:
        splits = ("query", "gallery") if name in ("query", "gallery") else (name,)
        columns = {split: np.load(folder / f"{split}.npz")[field] for split in splits}
        return np.searchsorted(np.unique(np.concatenate(list(columns.values()))), columns[name])

    return Split(unit(np.load(folder / f"{name}.npz")["features"]), codes("labels"), codes("cameras"))


def centred(folder: Path, name: str) -> np.ndarray:
    split = load(folder, name)
    return centre(split.features, split.cameras)


def write_swap_problems(folder: Path, scratch: Path, label_counts: tuple[int, ...]) -> None:
    """Eq. 2 with the gallery as source and the training images as target, as terms and as a source file.

    A source row's class is the nearest of some randomly drawn rows, which gives coherent classes in any number.
    """
    source, target = centred(folder, "gallery"), centred(folder, "train")
    across, within = nearest(target, source, k=10), nearest(target, k=4)
    for count in label_counts:
        seeds = source[np.random.default_rng(0).permutation(len(source))[:count]]
        classes = nearest(source, seeds, k=1).indices[:, 0]
        costs, edges, weights = transduction_terms(
            vote(across, classes, count), within, smoothness=0.2, reject_cost=None
        )
        np.savez(scratch / f"terms{count}.npz", costs=costs, edges=edges, weights=weights)
        np.savez(scratch / f"source{count}.npz", features=source, labels=classes)


def write_synthetic(scratch: Path, sizes: dict[str, int], width: int, identities: int) -> None:
    """Gaussian identities, shared by the named files. Variance falls off along the axes as it does in embeddings."""
    rng = np.random.default_rng(0)
    spread = np.arange(1, width + 1, dtype=np.float32) ** -0.5
    centres = rng.standard_normal((identities, width), np.float32)
    for name, rows in sizes.items():
        labels = rng.integers(identities, size=rows)
        features = spread * (centres[labels] + 0.5 * rng.standard_normal((rows, width), np.float32))
        np.savez(scratch / f"{name}.npz", features=features, labels=labels, cameras=rng.integers(6, size=rows))
