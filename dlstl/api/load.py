"""`load`."""

from dlstl.data.read import DataSpec
from dlstl.inference.cameras import CameraOffsets
from dlstl.inference.loaded import LoadedModel
from dlstl.inference.predictor import Predictor
from dlstl.runs.folder import Run


def load(run: DataSpec, *, device: str = "auto") -> LoadedModel:
    """A finished run's model, with `predict` and `embed` for images in memory or on disk."""
    return LoadedModel(Predictor.of_run(run, device), CameraOffsets.read(Run(run).cameras_file))
