"""Embeddings for commands that may have a RUN, a backbone or neither. Torch loads only if there is a model."""

import shutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dlstl.data.read import DataSpec
from dlstl.data.table import Data, check_same_width
from dlstl.errors import InputError
from dlstl.runs.folder import Record, Run

if TYPE_CHECKING:
    from dlstl.inference.predictor import Predictor

_WORTH_A_GPU = 20_000  # rows; fewer are searched on the CPU before torch could even load


def config_of(run: DataSpec | None) -> Record:
    return {} if run is None else Run.finished(run).description()["config"]


@dataclass(frozen=True)
class Features:
    predictor: "Predictor | None"
    device: str  # for k-NN searches
    run_task: str | None = None
    adapted: bool = False  # the model then holds the target's statistics

    @classmethod
    def choose(cls, run: DataSpec | None, backbone: str | None, device: str, *sets: Data) -> "Features":
        if run is not None and backbone is not None:
            raise InputError("Give a RUN or --backbone, not both: a run has its own backbone.")
        if run is None and backbone is None:
            if images := [data.name for data in sets if data.features is None]:
                raise InputError(
                    f"{images[0]} holds images. Give a RUN, or --backbone with a timm name, to embed them."
                )
            worth_looking = sum(map(len, sets)) >= _WORTH_A_GPU and shutil.which("nvidia-smi")
            if device == "cpu" or (device == "auto" and not worth_looking):
                return cls(None, "cpu")
            from dlstl.engine.device import choose_device

            return cls(None, str(choose_device(device)))
        from dlstl.inference.predictor import Predictor

        predictor = (
            Predictor.of_backbone(str(backbone), sets[0], device) if run is None else Predictor.of_run(run, device)
        )
        adapted = config_of(run).get("method_name", "source-only") != "source-only"
        return cls(predictor, str(predictor.device), None if run is None else predictor.model.spec.task, adapted)

    def of(self, data: Data, *, source: bool = False) -> np.ndarray:
        if self.predictor is None:
            return data.embeddings()
        predictor = self.predictor.with_statistics_of(data) if source and self.adapted else self.predictor
        return predictor(data, source=source).features

    def of_both(self, one: Data, other: Data, *, source: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """With `source`, the first set is the source."""
        first, second = self.of(one, source=source), self.of(other)
        check_same_width(one, first, other, second)
        return first, second
