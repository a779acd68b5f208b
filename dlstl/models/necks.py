"""What lies between the backbone and the head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dlstl.pseudo_labels.alignment import WIDTH


class AlignedNeck(nn.Module):
    """An `Alignment`, which is fitted and not trained."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("matrix", torch.zeros(width, min(width, WIDTH)))

    def forward(self, embedding: Tensor) -> Tensor:
        return F.normalize((F.normalize(embedding) - self.mean) @ self.matrix)


class CameraBlind(nn.Module):
    """Projects out the directions in which cameras differ, so that a query need not say which took it."""

    axes: Tensor  # (count, D): orthonormal rows, and then zeros

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(count, width))

    def forward(self, embedding: Tensor) -> Tensor:
        return embedding - embedding @ self.axes.T @ self.axes


class Adapter(nn.Module):
    """A learned change to frozen embeddings, which starts as none."""

    def __init__(self, width: int, rank: int = 256) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, rank), nn.Linear(rank, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, embedding: Tensor) -> Tensor:
        return embedding + self.up(F.gelu(self.down(embedding)))
