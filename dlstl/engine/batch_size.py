"""Fitting a stage's batch to the accelerator's free memory."""

import math

import numpy as np
import torch
from torch import Tensor

from dlstl import processes
from dlstl.accelerator import free_memory
from dlstl.methods.method import Method
from dlstl.progress import log

_USABLE = 0.7  # of the free memory. The rest is for gradients in flight, workspaces and fragmentation.
_FEWEST = 8


def fit_batch(method: Method) -> None:
    """Halve the method's batch until a step fits, and lengthen its rounds to see as many images."""
    if method.device.type == "cpu" or method.target.inputs.ndim != 4:
        return
    schedule = method.schedule
    weights = sum(each.nbytes for each in method.trained.parameters() if each.requires_grad)
    room = _USABLE * free_memory(method.device) - 3 * weights  # a gradient and two moments for each
    most = processes.least(int(room * processes.count() / (method.passes(method.config) * _saved_bytes(method))))
    batch = schedule.batch
    while batch > most and batch // 2 >= max(_FEWEST, 2 * schedule.instances):
        batch //= 2
    if batch < schedule.batch:
        log.info("A batch of %d would not fit in the free memory, so %s takes %d", schedule.batch, method.stage, batch)
        longer = {key: math.ceil(getattr(schedule, key) * schedule.batch / batch) for key in ("steps", "fewest_steps")}
        method.schedule = schedule.model_copy(update={"batch": batch, **longer})


def _saved_bytes(method: Method) -> int:
    """What the backbone keeps of one image for the backward pass: how much more it keeps of two than of one."""
    backbone, precision = method.model.backbone, method.model.precision

    def saved(count: int) -> int:
        tensors: list[Tensor] = []
        with (
            torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensors.append(tensor.detach()), lambda _: None),  # type: ignore[arg-type, return-value]
            torch.autocast(method.device.type, precision, enabled=precision != torch.float32),
        ):
            backbone(method.target.batch(np.zeros(count, int)))
        return sum({each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}.values())

    backbone.eval()  # so that BatchNorm's statistics stay as they are
    return max(1, saved(2) - saved(1))
