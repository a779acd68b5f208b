"""One batch through a backbone, with the same result however many processes share it."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, distributed, nn
from torch.overrides import TorchFunctionMode

from dlstl import processes


def shared_pass(backbone: nn.Module, images: Tensor, norm_group: int) -> Tensor:
    """Each process takes a part of `images`, and all get the whole fp32 result.

    In training, BatchNorm spans about `norm_group` images in a row, or all of them if that is 0.
    """
    groups = max(1, len(images) // norm_group) if norm_group and backbone.training else 1
    if processes.count() == 1 and groups == 1:
        return backbone(images).float()
    each = -(-len(images) // processes.count())
    # The last part is filled up with copies, which are dropped wherever the parts are joined.
    own = (torch.arange(each, device=images.device) + each * processes.rank()).clamp(max=len(images) - 1)
    with _GroupedBatchNorm(own, len(images), groups) if backbone.training else nullcontext():
        pooled = backbone(images[own].contiguous(memory_format=torch.channels_last))
    return _joined(pooled.float(), len(images))


def _joined(part: Tensor, rows: int) -> Tensor:
    return (_AllGather.apply(part) if processes.count() > 1 else part)[:rows]


class _AllGather(torch.autograd.Function):
    """Every process computes the whole loss, so this gradient is too large by their number, which DDP divides by."""

    @staticmethod
    def forward(_context: Any, part: Tensor) -> Tensor:
        whole = part.new_empty(processes.count(), *part.shape)
        distributed.all_gather(list(whole), part.contiguous())
        return whole.flatten(0, 1)

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total.chunk(processes.count())[processes.rank()]


class _GroupedBatchNorm(TorchFunctionMode):
    """Stands in for `batch_norm` in any layer that calls it. torch's SyncBatchNorm has neither groups nor a CPU."""

    def __init__(self, own: Tensor, rows: int, groups: int) -> None:
        super().__init__()
        self.rows = rows
        self.group_of = torch.arange(rows, device=own.device) * groups // rows
        self.own_groups = self.group_of[own]
        members = (torch.arange(groups, device=own.device)[:, None] == self.group_of).float()
        self.averaging = members / members.sum(1, keepdim=True)

    def __torch_function__(self, function: Callable, _types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function is not F.batch_norm or not (kwargs and kwargs["training"]):
            return function(*args, **kwargs or {})
        if args[1] is None and len(args[0]) == 1:  # a convolution that standardises its own weights
            return function(*args, **kwargs)
        with torch.autocast(args[0].device.type, enabled=False):
            return self._normalised(*args, **kwargs)

    def _normalised(
        self,
        maps: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        by_image = maps.unflatten(0, (len(self.own_groups), -1))  # some nets fold their tokens into the batch
        values = by_image.float().transpose(1, 2).flatten(2)
        means = values.mean(2)
        variances = (values - means[..., None]).square().mean(2)
        means, variances = _joined(torch.stack([means, variances], 1), self.rows).unbind(1)
        mean = self.averaging @ means
        variance = self.averaging @ (variances + (means - mean[self.group_of]).square())
        if running_mean is not None and running_var is not None:
            samples = values.shape[2] * self.rows / len(mean)
            # Through `data`, as torch does: a pass of its own earlier in the step would take this for a fault.
            running_mean.data.lerp_(mean.detach().mean(0), momentum)
            running_var.data.lerp_(variance.detach().mean(0) * samples / max(1, samples - 1), momentum)
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) - mean * scale
        shape = (-1, 1, maps.shape[1], *[1] * (maps.ndim - 2))
        normalised = by_image * scale[self.own_groups].view(shape) + shift[self.own_groups].view(shape)
        return normalised.flatten(0, 1).to(maps.dtype)
