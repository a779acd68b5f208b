"""Maximum mean discrepancy, as in Long et al., Learning Transferable Features with Deep Adaptation Networks, 2015."""

import torch
from torch import Tensor

from dlstl.methods.alignment import Alignment

_BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)  # as multiples of the batch's mean squared distance


class MMD(Alignment):
    name = "mmd"

    def alignment(self, source: Tensor, target: Tensor, weight: float) -> dict[str, Tensor]:
        return {"mmd": weight * squared_mmd(source, target)}


def squared_mmd(source: Tensor, target: Tensor) -> Tensor:
    """The squared distance between two batches' means, under a sum of Gaussian kernels. Each is (batch, D)."""
    both, count = torch.cat([source, target]), len(source)
    squares = both.square().sum(1)
    distances = (squares[:, None] + squares - 2 * both @ both.T).clamp(min=0)
    distances = distances / distances.detach().mean().clamp(min=1e-12)
    kernel = torch.stack([(-distances / bandwidth).exp() for bandwidth in _BANDWIDTHS]).sum(0)
    return kernel[:count, :count].mean() + kernel[count:, count:].mean() - 2 * kernel[:count, count:].mean()
