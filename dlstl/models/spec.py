"""What a model is, and what it makes of a batch."""

from typing import NamedTuple

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from dlstl.recipes.settings import Net, Settings, Transduction
from dlstl.tasks.registry import task_named


class Spec(Settings):
    """Enough to build the model again. It is saved with the weights."""

    task: str
    net: Net
    head: str = "linear"
    width: PositiveInt | None = None  # of the embeddings read, where there is no backbone
    source_classes: tuple[str, ...] = ()
    target_classes: tuple[str, ...] = ()  # those that the source lacks
    scales: tuple[tuple[float, float], ...] = ()  # black and white past 8 bits: the target's, then the source's
    references: NonNegativeInt = 0  # how many embeddings the head keeps, to compare an image with
    groups: NonNegativeInt = 0  # logits after the classes', for images of none of them
    camera_axes: NonNegativeInt = 0  # the most directions that are taken out of the embedding
    given: NonNegativeInt = 0  # how many of the user's labels the model keeps, beside its head
    temperature: PositiveFloat = 1  # of a linear head, set to calibrate it
    transduction: Transduction = Transduction()  # how they vote

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of what the model predicts; none for retrieval."""
        return task_named(self.task).classes(self.source_classes, self.target_classes)


class Outputs(NamedTuple):
    pooled: Tensor  # the backbone's output, (B, D)
    embedding: Tensor  # after the neck, (B, D)
    factor_logits: Tensor  # what the classifiers read: CFSM's z, or else the embedding
