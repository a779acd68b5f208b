"""Training on the source alone: the start of every method, and the whole of `source-only`."""

from numpy.random import Generator
from torch import Tensor

from dlstl.methods.method import Method, Signs


class Pretrain(Method):
    """Its target is the source, which so sets the number of steps and BatchNorm's final statistics."""

    stage = "pretrain"

    def start_round(self, index: int, rng: Generator) -> Signs:
        self.batches = self.source_batches(rng)
        return {}

    def loss(self, progress: float) -> dict[str, Tensor]:
        rows = next(self.batches)
        return self.source_loss(self.forward_augmented(self.source, rows), rows)
