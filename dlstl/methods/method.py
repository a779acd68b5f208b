"""What the training loop asks of a method."""

from collections.abc import Iterator
from typing import Any, ClassVar, get_args

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from dlstl.data.augment import augment, for_target
from dlstl.data.domain import Domain, to_device
from dlstl.models.inference import update_bn_stats
from dlstl.models.model import Model
from dlstl.models.spec import Outputs, Spec
from dlstl.recipes.presets import Preset, Situation
from dlstl.recipes.settings import Config, Settings
from dlstl.tasks.registry import task_named
from dlstl.tasks.task import Task

Signs = dict[str, Any]


class Method:
    """One stage of training. `target` carries no labels but those of `--labels` or `--shots`.

    Domains go through the model in separate batches, so each is normalised by its own statistics.
    """

    name: ClassVar[str]
    stage: ClassVar[str] = "adapt"
    closed_form: ClassVar[bool] = False  # on a frozen backbone, `pipeline.closed_form` does its work
    Options: ClassVar[type[Settings]] = Settings

    def __init__(self, model: Model, source: Domain, target: Domain, config: Config) -> None:
        self.model, self.source, self.target, self.config = model, source, target, config
        self.options: Any = self.Options(**config.method if self.stage == "adapt" else {})
        self.schedule = config.adapt if self.stage == "adapt" else config.pretrain
        self.seed = config.seed if self.stage == "adapt" else config.pretrain_seed
        self.task, self.device = task_named(config.task), target.device
        self.target_augmentation = for_target(config.augment)
        self.trained: nn.Module = model  # with any layers that only training needs
        self.memory: dict[str, np.ndarray] = {}  # all else that outlives a round

    @classmethod
    def serves(cls, task: Task) -> bool:
        return True

    @classmethod
    def presets(cls, situation: Situation) -> Iterator[Preset]:
        """This method's defaults, which are laid over those for the data."""
        return iter(())

    @classmethod
    def variants(cls) -> tuple[str, ...]:
        field = cls.Options.model_fields.get("variant")
        return get_args(field.annotation) if field else ()

    @classmethod
    def fault(cls, config: Config) -> str | None:
        """Why these settings cannot work together, if they cannot."""
        return None

    @classmethod
    def needs_pretraining(cls, config: Config) -> bool:
        return True

    @classmethod
    def passes(cls, config: Config) -> float:
        """The images that a step trains on, as a multiple of `batch`."""
        return 2

    @classmethod
    def rows_embedded(cls, config: Config, rows: int) -> int:
        """How many of a target's `rows` go through the net in `start_round`."""
        return 0

    @classmethod
    def spec_for(cls, spec: Spec, source: Domain, config: Config) -> Spec:
        """The model that this method trains, given the pretrained one's."""
        return spec

    @property
    def steps(self) -> int:
        """Steps in a round."""
        return self.schedule.steps_for(len(self.target))

    def start_round(self, index: int, rng: Generator) -> Signs:
        """Pseudo-label the target and set up the round's batches. Returns label-free signs of progress."""
        return {}

    def stop_reason(self, history: list[Signs]) -> Signs:
        """From every round's signs so far: nothing, or why to stop, under the key `settled` or `collapsed`."""
        return {}

    def next_rows(self) -> tuple[np.ndarray, ...]:
        """The rows of the next step's batches. `loss` draws them only here, so that a resumed round can skip steps."""
        raise NotImplementedError

    def round_state(self) -> dict[str, Tensor]:
        """Any tensors, other than weights, that `start_round` made and the steps change in place."""
        return {}

    def loss(self, progress: float) -> dict[str, Tensor]:
        """The weighted terms of the next batch's loss. `progress` runs from 0 to 1 over the stage."""
        raise NotImplementedError

    def finish(self, rng: Generator) -> None:
        update_bn_stats(self.model, self.target, rng)

    def forward_augmented(self, domain: Domain, rows: np.ndarray, *, strong: bool = True) -> Outputs:
        return self.model(self.augmented(domain, rows, strong=strong), source=domain is self.source)

    def augmented(self, domain: Domain, rows: np.ndarray, *, strong: bool = True) -> Tensor:
        settings = self.config.augment if domain is self.source else self.target_augmentation
        return augment(domain.batch(rows), settings, strong=strong)

    def tensor(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)

    def source_batches(self, rng: Generator) -> Iterator[np.ndarray]:
        return self.task.source_batches(self.source.labels, self.source.cameras, self.schedule, rng)

    def source_loss(self, outputs: Outputs, rows: np.ndarray) -> dict[str, Tensor]:
        logits, labels = self.model.source_classifier(outputs.factor_logits), self.tensor(self.source.labels[rows])
        return self.task.source_loss(logits, outputs.pooled, labels, smoothing=self.schedule.label_smoothing)
