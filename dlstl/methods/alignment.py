"""What DANN and MMD share: learn the source's labels, and make the two domains' embeddings alike."""

import math
from collections.abc import Iterator

import numpy as np
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat
from torch import Tensor

from dlstl.data.samplers import shuffled
from dlstl.methods.method import Method, Signs
from dlstl.recipes.presets import Preset, Situation
from dlstl.recipes.settings import Augment, Schedule, Settings
from dlstl.tasks.task import Task


class Alignment(Method):
    class Options(Settings):
        weight: NonNegativeFloat = 1.0
        """The final weight of the alignment, which rises from 0. With 0, the run is the control."""

    @classmethod
    def serves(cls, task: Task) -> bool:
        return task.shares_classes  # domains with different classes should not look alike

    @classmethod
    def presets(cls, situation: Situation) -> Iterator[Preset]:
        if situation.kind == "small":
            why = "A baseline gets the augmentation and schedule of CFSM, which it is compared with."
            yield Preset(f"{cls.name}-small", why, augment=Augment(texture=0), adapt=Schedule(rounds=5, steps=100))

    def start_round(self, index: int, rng: Generator) -> Signs:
        labelled = np.flatnonzero(self.target.labels >= 0)
        self.sources = self.source_batches(rng)
        self.targets = shuffled(np.arange(len(self.target)), self.schedule.batch, rng)
        self.labelled = shuffled(labelled, self.schedule.batch // 4 + 2, rng) if len(labelled) else None
        return {}

    def next_rows(self) -> tuple[np.ndarray, ...]:
        return (
            next(self.sources),
            next(self.targets),
            np.empty(0, int) if self.labelled is None else next(self.labelled),
        )

    def loss(self, progress: float) -> dict[str, Tensor]:
        source_rows, rows, labelled = self.next_rows()
        source = self.forward_augmented(self.source, source_rows)
        target = self.forward_augmented(self.target, np.concatenate([rows, labelled]))
        terms = self.source_loss(source, source_rows)
        if len(labelled):
            logits = self.model.classify(target)[len(rows) :]
            terms["given"] = F.cross_entropy(logits, self.tensor(self.target.labels[labelled]))
        weight = self.options.weight * math.tanh(5 * progress)  # Ganin and Lempitsky's 2 / (1 + exp(−10 p)) − 1
        return terms | self.alignment(source.embedding, target.embedding[: len(rows)], weight)

    def alignment(self, source: Tensor, target: Tensor, weight: float) -> dict[str, Tensor]:
        """The term that draws two batches of embeddings, (batch, D), together."""
        raise NotImplementedError
