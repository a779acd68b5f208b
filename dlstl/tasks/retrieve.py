"""`retrieve`: the target shows identities that the source lacks, to be matched with one another."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from dlstl.data.samplers import by_identity
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.recipes.settings import Schedule
from dlstl.tasks.retrieval_split import RetrievalSplit, retrieval_split
from dlstl.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor


class Retrieve(Task):
    name = "retrieve"
    meaning = "new identities, to be matched with one another"
    has_classes = False

    def classes(self, source: Collection[str], labelled: Collection[str]) -> tuple[str, ...]:
        return ()

    def check_target_labels(self, labelled: Collection[str]) -> None:
        if labelled:
            raise InputError("retrieve discovers identities by itself, and takes neither --labels nor --shots.")

    def retrieval_split(self, rows: Data, seed: int) -> RetrievalSplit | None:
        return retrieval_split(rows, seed)

    def source_batches(
        self, labels: np.ndarray, cameras: np.ndarray, schedule: Schedule, rng: Generator
    ) -> Iterator[np.ndarray]:
        return by_identity(labels, cameras, schedule.batch, schedule.instances, rng)

    def source_loss(
        self, logits: "Tensor", features: "Tensor", labels: "Tensor", smoothing: float
    ) -> dict[str, "Tensor"]:
        return {**super().source_loss(logits, features, labels, smoothing), "triplet": hard_triplet(features, labels)}


def hard_triplet(features: "Tensor", labels: "Tensor", margin: float = 0.3) -> "Tensor":
    """Each image's farthest match should be nearer than its nearest non-match. `features` is (batch, D)."""
    squares = features.square().sum(1)
    distances = (squares[:, None] + squares - 2 * features @ features.T).clamp(min=1e-12).sqrt()
    same = labels[:, None] == labels
    farthest = distances.masked_fill(~same, 0).amax(1)
    nearest = distances.masked_fill(same, np.inf).amin(1)
    return (farthest - nearest + margin).relu().mean()
