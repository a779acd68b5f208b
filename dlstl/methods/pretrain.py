"""Training on the source alone: the start of every method, and the whole of `source-only`."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from torch import Tensor

from dlstl.methods.method import Method, Signs
from dlstl.recipes.presets import DEEPER_NET, Preset, Situation, shorter_net
from dlstl.recipes.settings import Config


class Pretrain(Method):
    """The source is also passed as its target, and so sets the number of steps and BatchNorm's final statistics."""

    name, stage = "source-only", "pretrain"
    closed_form = True

    @classmethod
    def presets(cls, situation: Situation) -> Iterator[Preset]:
        """The nets that selftrain has, so that it can reuse this pretraining."""
        if situation.kind == "small" and situation.shares_classes and situation.large_source:
            yield DEEPER_NET
        yield from shorter_net(situation)

    @classmethod
    def passes(cls, config: Config) -> float:
        return 1

    def start_round(self, index: int, rng: Generator) -> Signs:
        self.batches = self.source_batches(rng)
        return {}

    def next_rows(self) -> tuple[np.ndarray, ...]:
        return (next(self.batches),)

    def loss(self, progress: float) -> dict[str, Tensor]:
        (rows,) = self.next_rows()
        return self.source_loss(self.forward_augmented(self.source, rows), rows)
