"""What the rest of dlstl asks of a task. The defaults are those of labelling images with classes."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.random import Generator

from dlstl.data.samplers import shuffled
from dlstl.data.table import Data
from dlstl.recipes.settings import Schedule
from dlstl.tasks.retrieval_split import RetrievalSplit

if TYPE_CHECKING:
    from torch import Tensor


class Task:
    name: ClassVar[str]
    meaning: ClassVar[str]  # what the target's labels would be
    has_classes: ClassVar[bool] = True  # the model names a class for each image, and a name means the same in any set
    shares_classes: ClassVar[bool] = False  # the source's classes are among the target's

    def classes(self, source: Collection[str], labelled: Collection[str]) -> tuple[str, ...]:
        """What the model predicts, from the source's classes and those of the labelled target images."""
        raise NotImplementedError

    def new_classes(self, source: Collection[str], labelled: Collection[str]) -> tuple[str, ...]:
        """Those of `classes` that the source's classifier does not give."""
        return self.classes(source, labelled)[len(source) * self.shares_classes :] if labelled else ()

    def check_target_labels(self, labelled: Collection[str]) -> None:
        """Refuse these classes of labelled target images if the task cannot learn from them."""

    def retrieval_split(self, rows: Data, seed: int) -> RetrievalSplit | None:
        """The queries and gallery that score these rows, if they are scored by ranking."""
        return None

    def source_batches(
        self, labels: np.ndarray, cameras: np.ndarray, schedule: Schedule, rng: Generator
    ) -> Iterator[np.ndarray]:
        return shuffled(np.arange(len(labels)), schedule.batch, rng)

    def source_loss(
        self, logits: "Tensor", features: "Tensor", labels: "Tensor", smoothing: float
    ) -> dict[str, "Tensor"]:
        from torch.nn.functional import cross_entropy  # here, since ready embeddings are labelled without torch

        return {"source": cross_entropy(logits, labels, label_smoothing=smoothing)}
