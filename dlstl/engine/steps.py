"""The optimiser's steps within a round."""

import math
import time
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dlstl import processes
from dlstl.engine.checkpoint import PartOfRound
from dlstl.errors import RunError
from dlstl.methods.method import Method
from dlstl.recipes.settings import Schedule

SAVE_SECONDS = 30.0  # between checkpoints within a round
_CHECK_EVERY = 25  # steps between looks at the losses, each of which waits for the device
_OPTIMISERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "adagrad": torch.optim.Adagrad}


class Stepper:
    def __init__(self, method: Method) -> None:
        self.method, schedule = method, method.schedule
        parameters = [parameter for parameter in method.trained.parameters() if parameter.requires_grad]
        fused = _has_fused_kernel(schedule.optimiser, method.device)
        self.optimiser: torch.optim.Optimizer = _OPTIMISERS[schedule.optimiser](
            parameters, schedule.lr, weight_decay=schedule.weight_decay, fused=fused
        )
        self.loss: nn.Module = _Loss(method)
        # BatchNorm's buffers are the same everywhere already, and a stage leaves the same layers unused in every step.
        if processes.count() > 1:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch 2.11 lacks the new name
                self.loss = DistributedDataParallel(self.loss, broadcast_buffers=False, static_graph=True)

    def run(
        self,
        index: int,
        span: tuple[float, float],
        advance: Callable[[int], None],
        earlier: PartOfRound,
        save: Callable[[PartOfRound], None],
    ) -> dict[str, float]:
        """What is left of round `index`, which covers `span` of the schedule. Returns each term's mean loss."""
        method, optimiser, steps = self.method, self.optimiser, self.method.steps
        first = min(steps - 1, round(earlier.done * steps))
        for _ in range(first):
            method.next_rows()
        advance(first)
        scaler = torch.amp.GradScaler(method.device.type, 1024, enabled=method.model.precision == torch.float16)
        method.trained.train()
        history = torch.empty(0)
        started = saved = time.perf_counter()
        for step in range(first, steps):
            progress = span[0] + (span[1] - span[0]) * (step + 0.5) / steps
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(method.schedule, progress)
            terms = self.loss(progress)
            values = torch.stack(list(terms.values()))
            optimiser.zero_grad()
            scaler.scale(values.sum()).backward()
            scaler.step(optimiser)
            scaler.update()
            if step == first:  # one block, as a scrap kept from each step would split the heap's large free blocks
                history = values.new_zeros(steps, len(values))
            history[step] = values.detach()
            advance(1)
            last = step == steps - 1
            if last or time.perf_counter() - saved >= SAVE_SECONDS:
                _check_losses(history, list(terms), method.stage, index)
                _check_weights(method, step, index)
                losses, saved = torch.cat([earlier.losses, history[first : step + 1].cpu()]), time.perf_counter()
                if not last:
                    save(PartOfRound((step + 1) / steps, losses, earlier.seconds + saved - started))
            elif (step + 1) % _CHECK_EVERY == 0:
                _check_losses(history, list(terms), method.stage, index)
        return {name: round(mean, 4) for name, mean in zip(terms, losses.mean(0).tolist(), strict=True)}


def _has_fused_kernel(optimiser: str, device: torch.device) -> bool:
    """It depends on torch's version. Without one, fp16 waits for the device in each step to look for overflow."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::_fused_{optimiser}_", device.type.upper())


class _Loss(nn.Module):
    """A step's several passes through the model as one, which is what DistributedDataParallel expects."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.trained, self.method = method.trained, method

    def forward(self, progress: float) -> dict[str, Tensor]:
        return self.method.loss(progress)


def learning_rate(schedule: Schedule, progress: float) -> float:
    """A straight rise, a plateau, and half a cosine down to zero. `progress` runs from 0 to 1."""
    rise = min(1.0, progress / schedule.warmup) if schedule.warmup else 1.0
    left = min(1.0, (1 - progress) / schedule.decay) if schedule.decay else 1.0
    return schedule.lr * rise * (1 - math.cos(math.pi * left)) / 2


def _check_losses(history: Tensor, names: list[str], stage: str, index: int) -> None:
    if faults := (~history.isfinite()).nonzero().tolist():
        step, term = faults[0]
        raise RunError(_diverged(f"the {names[term]} loss is not finite at step {step + 1}", stage, index))


def _check_weights(method: Method, step: int, index: int) -> None:
    if not torch.stack([tensor.isfinite().all() for tensor in method.trained.state_dict().values()]).all():
        raise RunError(_diverged(f"the weights are not finite after step {step + 1}", method.stage, index))


def _diverged(what: str, stage: str, index: int) -> str:
    kept = f" The checkpoint of round {index} is intact." if index else ""
    return f"In round {index + 1} of {stage}, {what}.{kept} Try a lower rate with --set {stage}.lr=RATE."
