"""Running a model over a whole domain."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor
from torch.optim.swa_utils import update_bn

from dlstl import processes
from dlstl.accelerator import exact_float32
from dlstl.blocks import blocks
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
    """Unit embeddings and logits: all that a finished model says of an image."""
    outputs = model(batch, source=source)
    features = F.normalize(outputs.embedding)
    return features, model.classify(outputs) if model.spec.classes else features[:, :0]


def embed(model: Model, domain: Domain, rows: np.ndarray | None = None, *, source: bool = False) -> Embedded:
    def both(batch: Tensor) -> Tensor:
        features, logits = predict(model, batch, source=source)
        return torch.cat([features, logits.softmax(1)[:, : len(model.spec.classes)]], dim=1)

    joined = gather(model, domain, both, rows)
    split = joined.shape[1] - len(model.spec.classes)
    return Embedded(np.ascontiguousarray(joined[:, :split]), joined[:, split:].copy())


def gather(
    model: Model, domain: Domain, function: Callable[[Tensor], Tensor], rows: np.ndarray | None = None
) -> np.ndarray:
    """`function` of each batch in turn, with the model in evaluation mode."""
    rows = np.arange(len(domain)) if rows is None else rows
    model.eval()
    whole = np.empty(0)
    with bar("Embedding", len(rows)) as advance:
        for part in blocks(len(rows), batch_size(domain.shape, domain.device) * processes.count()):
            result = checked_pass(lambda part=part: function(domain.batch(rows[part])))  # type: ignore[misc]
            whole = whole if part.start else np.empty((len(rows), *result.shape[1:]), result.dtype)
            whole[part] = result
            advance(len(result))
    return whole


def checked_pass(work: Callable[[], Tensor | tuple[Tensor, ...]]) -> Any:
    """Run a model without gradients, and return its tensor or tensors as arrays."""
    with torch.inference_mode(), when_out_of_memory("Use --device cpu, or a smaller model.size."):
        result = work()
        arrays = [tensor.cpu().numpy() for tensor in (result if isinstance(result, tuple) else [result])]
    if not all(np.isfinite(array).all() for array in arrays):
        raise RunError("The model gives values that are not finite. Train it again with a lower lr.")
    return arrays if isinstance(result, tuple) else arrays[0]


def batch_size(shape: tuple[int, ...], device: torch.device) -> int:
    """Large enough to repay going through the weights; and on a CPU, small enough to stay near its cache."""
    values, most = (1_200_000, 256) if device.type == "cpu" else (25_000_000, 4096)
    return int(np.clip(values // np.prod(shape), 1, most if len(shape) == 3 else 4096))


@contextmanager
def full_precision(model: Model) -> Iterator[None]:
    """What is scored or handed to the user is computed in fp32, so that it depends on neither batch nor chip."""
    reduced, model.precision = model.precision, torch.float32
    try:
        with exact_float32():
            yield
    finally:
        model.precision = reduced


def update_bn_stats(model: Model, domain: Domain, rng: Generator) -> None:
    """Set BatchNorm's statistics to those of this domain's images, without augmentation."""
    # Embeddings do not pass through the backbone, whose own statistics `update_bn` would wipe.
    layers, most, group = (model.neck, 16_384, 16_384) if domain.inputs.ndim == 2 else (model, 1024, 128)
    rows = rng.permutation(len(domain))[:most]
    update_bn(map(domain.batch, np.array_split(rows, max(1, len(rows) // group))), layers)
