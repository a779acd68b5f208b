"""`load`."""

from dlstl.data.read import DataSpec
from dlstl.inference.loaded import LoadedModel
from dlstl.inference.predictor import Predictor


def load(run: DataSpec, *, device: str = "auto") -> LoadedModel:
    """A finished run's model, with `predict` and `embed` for images in memory or on disk."""
    return LoadedModel(Predictor.of_run(run, device))
