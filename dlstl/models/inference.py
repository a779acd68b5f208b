"""Running a model over a whole domain."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor
from torch.optim.swa_utils import update_bn

from dlstl import processes
from dlstl.data.domain import Domain
from dlstl.errors import RunError
from dlstl.models.memory import when_out_of_memory
from dlstl.models.model import Model
from dlstl.progress import bar


@dataclass(frozen=True)
class Embedded:
    features: np.ndarray  # (N, D), unit rows
    probabilities: np.ndarray  # (N, C) over the model's classes; C is 0 for retrieval


def predict(model: Model, batch: Tensor, *, source: bool = False) -> tuple[Tensor, Tensor]:
    """Unit embeddings and class probabilities: all that a finished model says of an image."""
    outputs = model(batch, source=source)
    features = F.normalize(outputs.embedding)
    return features, model.probabilities(outputs) if model.spec.classes else features[:, :0]


def embed(model: Model, domain: Domain, rows: np.ndarray | None = None, *, source: bool = False) -> Embedded:
    joined = gather(model, domain, lambda batch: torch.cat(predict(model, batch, source=source), dim=1), rows)
    split = joined.shape[1] - len(model.spec.classes)
    return Embedded(np.ascontiguousarray(joined[:, :split]), joined[:, split:].copy())


def gather(
    model: Model, domain: Domain, function: Callable[[Tensor], Tensor], rows: np.ndarray | None = None
) -> np.ndarray:
    rows = np.arange(len(domain)) if rows is None else rows
    whole, done = np.empty(0), 0
    for part in over_batches(model, domain, function, rows):
        if not done:
            whole = np.empty((len(rows), *part.shape[1:]), part.dtype)
        whole[done : done + len(part)] = part
        done += len(part)
    return whole


def over_batches(
    model: Model, domain: Domain, function: Callable[[Tensor], Tensor], rows: np.ndarray
) -> Iterator[np.ndarray]:
    """`function` of each batch in turn, with the model in evaluation mode."""
    model.eval()
    size = _batch_size(domain) * processes.count()
    with bar("Embedding", len(rows)) as advance:
        for start in range(0, len(rows), size):
            with torch.inference_mode(), when_out_of_memory("Use --device cpu, or a smaller model.size."):
                result = function(domain.batch(rows[start : start + size])).cpu().numpy()
            if not np.isfinite(result).all():
                raise RunError("The model gives values that are not finite. Train it again with a lower lr.")
            yield result
            advance(len(result))


def _batch_size(domain: Domain) -> int:
    """Large enough to repay going through the weights; and on a CPU, small enough to stay near its cache."""
    values, most = (25_000_000, 4096) if domain.device.type == "cuda" else (1_200_000, 256)
    return int(np.clip(values // domain.inputs[0].size, 1, most if domain.inputs.ndim == 4 else 4096))


@contextmanager
def full_precision(model: Model) -> Iterator[None]:
    """What is scored or handed to the user is computed in fp32, so that it depends on neither batch nor chip."""
    reduced, model.precision = model.precision, torch.float32
    tf32, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        model.precision, torch.backends.cudnn.allow_tf32 = reduced, tf32


def update_bn_stats(model: Model, domain: Domain, rng: Generator) -> None:
    """Set BatchNorm's statistics to those of this domain's images, without augmentation."""
    # Embeddings do not pass through the backbone, whose own statistics `update_bn` would wipe.
    layers, most, group = (model.neck, 16_384, 16_384) if domain.inputs.ndim == 2 else (model, 1024, 128)
    rows = rng.permutation(len(domain))[:most]
    update_bn(map(domain.batch, np.array_split(rows, max(1, len(rows) // group))), layers)
