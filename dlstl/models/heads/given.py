"""Images that the user labelled, whose labels outrank whatever a head makes of them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dlstl.models.small_nets import SMALL_NETS
from dlstl.models.spec import Spec

_IN_FP32, _IN_REDUCED_PRECISION = 1e-5, 2e-3  # how far below 1 rounding can put an image's cosine with itself
_RULED_OUT = -70.0  # a logit


class GivenLabels(nn.Module):
    """An image is known again by its embedding, so its name and place do not matter."""

    features: Tensor  # (G, D), unit rows
    labels: Tensor

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        exact = spec.width or spec.net.backbone in SMALL_NETS
        self.same = 1 - (_IN_FP32 if exact else _IN_REDUCED_PRECISION)
        self.register_buffer("features", torch.zeros(spec.given, width))
        self.register_buffer("labels", torch.zeros(spec.given, dtype=torch.int64))

    def labels_of(self, embedding: Tensor) -> Tensor:
        """-1 for an image that is none of these."""
        cosines, rows = (F.normalize(embedding) @ self.features.T).max(1)
        return torch.where(cosines >= self.same, self.labels[rows], -1)

    def forward(self, embedding: Tensor, logits: Tensor) -> Tensor:
        labels = self.labels_of(embedding)[:, None]
        others = torch.arange(logits.shape[1], device=logits.device) != labels
        return torch.where(labels >= 0, _RULED_OUT * others.to(logits.dtype), logits)
