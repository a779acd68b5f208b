"""A model with its preprocessing inside, in operations that ONNX has."""

import torch
from torch import Tensor, nn

from dlstl.data.decode import MOST_STRETCH, may_fold
from dlstl.data.domain import as_images
from dlstl.models.inference import predict
from dlstl.models.model import Model

_FIXED_POINT = 2.0**22  # Pillow rounds its filter's weights to this many parts


class Portable(nn.Module):
    """From (B, H, W, 3) uint8 RGB images of any size, or (B, D) embeddings, to what `predict` gives."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        if batch.ndim == 4:
            batch = as_images(resized(batch, self.model.spec.net.size))
        features, logits = predict(self.model, batch)
        return (
            (features, logits.softmax(1)[:, : len(self.model.spec.classes)]) if self.model.spec.classes else (features,)
        )


def resized(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """The resize that reading does, to the last bit: bilinear, across and then down, rounding after each.

    The graph cannot branch on an image's shape, so it always adds two halves. Unless it folds, the second is nothing.
    """
    values = pixels.double()
    places = [torch.arange(values.shape[axis]).double() for axis in (1, 2)]
    lengths = [each[-1] + 1 for each in places]
    long = [(length > MOST_STRETCH * other).double() for length, other in (lengths, lengths[::-1])]
    half = ((lengths[0] + lengths[1]) / 2).floor()
    halves = []
    for second in (0, 1) if may_fold(size) else (0,):
        part = values
        for axis in (1, 0):
            cut, shared = (long[axis], long[1 - axis]) if may_fold(size) else (0 * half, 0 * half)
            length = lengths[axis] + cut * (half - lengths[axis])
            start = second * shared * (size[axis] // 2)
            room = size[axis] - start - (1 - second) * shared * (size[axis] - size[axis] // 2)
            sources = places[axis] - second * (lengths[axis] - length)
            weights = _triangle(sources, length, torch.arange(size[axis]).double() - start, room)
            filtered = part.movedim(axis + 1, -1) @ weights
            part = (filtered / _FIXED_POINT + 0.5).floor().clamp(0, 255).movedim(-1, axis + 1)
        halves.append(part * (long[0] + long[1]) if second else part)
    return sum(halves[1:], halves[0])


def _triangle(sources: Tensor, before: Tensor, targets: Tensor, after: Tensor) -> Tensor:
    """The (sources, targets) weights of a triangular filter, which widens when it shrinks an image.

    It takes the places from 0 to `before` to those from 0 to `after`. Any others have no weight.
    """
    sources, scale = sources[:, None], before / after
    inside = (sources >= 0) & (sources < before) & (targets >= 0) & (targets < after)
    weights = (1 - (sources + 0.5 - (targets + 0.5) * scale).abs() / scale.clamp(min=1)).clamp(min=0) * inside
    return (weights / weights.sum(0).clamp(min=1e-9) * _FIXED_POINT + 0.5).floor()
