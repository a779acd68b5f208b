"""A model with its preprocessing inside, in operations that ONNX has."""

import torch
from torch import Tensor, nn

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
    """The resize that reading does, to the last bit: bilinear, across and then down, rounding after each."""
    values = pixels.double()
    for axis, length in ((2, size[1]), (1, size[0])):
        filtered = values.movedim(axis, -1) @ _triangle(values.shape[axis], length)
        values = (filtered / _FIXED_POINT + 0.5).floor().clamp(0, 255).movedim(-1, axis)
    return values


def _triangle(before: int, after: int) -> Tensor:
    """The (before, after) weights of a triangular filter, which widens when it shrinks an image."""
    places = torch.arange(before).double()[:, None] + 0.5
    scale = (places[-1] + 0.5) / after
    centres = (torch.arange(after).double() + 0.5) * scale
    weights = (1 - (places - centres).abs() / scale.clamp(min=1)).clamp(min=0)
    return (weights / weights.sum(0) * _FIXED_POINT + 0.5).floor()
