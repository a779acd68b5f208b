"""The training loop: rounds of steps, with a checkpoint after each."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dlstl.engine.checkpoint import restore_checkpoint, save_checkpoint
from dlstl.errors import RunError
from dlstl.methods.method import Method
from dlstl.models.memory import when_out_of_memory
from dlstl.progress import bar, log
from dlstl.recipes.settings import Schedule
from dlstl.runs.folder import Record

_CHECK_EVERY = 25  # steps between looks at the losses, each of which waits for the device
_OPTIMISERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "adagrad": torch.optim.Adagrad}


def train(method: Method, checkpoint: Path, on_round: Callable[[list[Record]], None]) -> list[Record]:
    """Run the method's stage from wherever `checkpoint` left it, and return its log."""
    schedule, steps = method.schedule, method.steps
    optimiser = _optimiser(method)
    rounds = restore_checkpoint(checkpoint, method, optimiser)
    if rounds:
        log.info("Resuming %s after round %d of %d", method.stage, len(rounds), schedule.rounds)
    with bar(method.stage.capitalize(), schedule.rounds * steps, len(rounds) * steps) as advance:
        for index in range(len(rounds), schedule.rounds):
            started = time.perf_counter()
            # Each round has a seed of its own, so no generator's state needs saving.
            rng = np.random.default_rng([method.seed, method.stage == "adapt", index])
            torch.manual_seed(int(rng.integers(2**63)))
            with when_out_of_memory(f"Try --set {method.stage}.batch={max(2, schedule.batch // 2)}."):
                signs = method.start_round(index, rng)
                losses = _run_steps(method, optimiser, index, advance)
            entry = {"stage": method.stage, "round": index + 1, "signs": signs, "losses": losses}
            rounds.append({**entry, "seconds": round(time.perf_counter() - started, 2)})
            save_checkpoint(checkpoint, method, optimiser, rounds)
            on_round(rounds)
            log.info("%s %d/%d: %s", method.stage, index + 1, schedule.rounds, _summary({**signs, **losses}))
    method.finish(np.random.default_rng(method.seed))
    return rounds


def _run_steps(
    method: Method, optimiser: torch.optim.Optimizer, index: int, advance: Callable[[int], None]
) -> dict[str, float]:
    """One round's steps. Returns the mean of each term of the loss."""
    schedule, steps = method.schedule, method.steps
    scaler = torch.amp.GradScaler(method.device.type, 1024, enabled=method.model.precision == torch.float16)
    method.trained.train()
    history: list[Tensor] = []
    for step in range(steps):
        progress = (index * steps + step + 0.5) / (schedule.rounds * steps)
        for group in optimiser.param_groups:
            group["lr"] = learning_rate(schedule, progress)
        terms = method.loss(progress)
        values = torch.stack(list(terms.values()))
        optimiser.zero_grad()
        scaler.scale(values.sum()).backward()
        scaler.step(optimiser)
        scaler.update()
        history.append(values.detach())
        if len(history) % _CHECK_EVERY == 0 or step == steps - 1:
            _check_finite(torch.stack(history), list(terms), method.stage, index)
        advance(1)
    if not all(tensor.isfinite().all() for tensor in method.trained.state_dict().values()):
        raise RunError(_diverged(f"the weights are not finite after step {steps}", method.stage, index))
    return {name: round(mean, 4) for name, mean in zip(terms, torch.stack(history).mean(0).tolist(), strict=True)}


def learning_rate(schedule: Schedule, progress: float) -> float:
    """A straight rise, a plateau, and half a cosine down to zero. `progress` runs from 0 to 1."""
    rise = min(1.0, progress / schedule.warmup) if schedule.warmup else 1.0
    left = min(1.0, (1 - progress) / schedule.decay) if schedule.decay else 1.0
    return schedule.lr * rise * (1 - math.cos(math.pi * left)) / 2


def _optimiser(method: Method) -> torch.optim.Optimizer:
    schedule = method.schedule
    parameters = [parameter for parameter in method.trained.parameters() if parameter.requires_grad]
    fused = schedule.optimiser != "adagrad" or method.device.type == "cpu"  # AdaGrad has no fused kernel for CUDA
    return _OPTIMISERS[schedule.optimiser](parameters, schedule.lr, weight_decay=schedule.weight_decay, fused=fused)


def _check_finite(history: Tensor, names: list[str], stage: str, index: int) -> None:
    if faults := (~history.isfinite()).nonzero().tolist():
        step, term = faults[0]
        raise RunError(_diverged(f"the {names[term]} loss is not finite at step {step + 1}", stage, index))


def _diverged(what: str, stage: str, index: int) -> str:
    kept = f" The checkpoint of round {index} is intact." if index else ""
    return f"In round {index + 1} of {stage}, {what}.{kept} Try a lower rate with --set {stage}.lr=RATE."


def _summary(figures: Record) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {value:.3g}" if isinstance(value, float) else f"{name.replace('_', ' ')} {value}"
        for name, value in figures.items()
        if not isinstance(value, str)
    )
