"""The training loop: rounds of steps, with a checkpoint after each, until they run out, settle or collapse."""

import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from dlstl import processes
from dlstl.engine.checkpoint import restore_checkpoint, save_checkpoint
from dlstl.engine.steps import Stepper
from dlstl.errors import RunError
from dlstl.methods.method import Method, Signs
from dlstl.models.memory import when_out_of_memory
from dlstl.progress import bar, log
from dlstl.runs.folder import Record


def train(method: Method, checkpoint: Path, on_round: Callable[[list[Record]], None]) -> list[Record]:
    """Run the method's stage from wherever `checkpoint` left it, and return its log.

    If the last round's signs hold `collapsed`, the model is not fit to use.
    """
    total, stepper = method.schedule.rounds, Stepper(method)
    rounds = restore_checkpoint(checkpoint, method, stepper.optimiser)
    if rounds:
        log.info("Resuming %s after round %d of %d", method.stage, len(rounds), total)
    with bar(method.stage.capitalize(), total * method.steps, len(rounds) * method.steps) as advance:
        while len(rounds) < total and not _last_signs(rounds).keys() & {"settled", "collapsed"}:
            index, started = len(rounds), time.perf_counter()
            with when_out_of_memory(f"Try --set {method.stage}.batch={max(2, method.schedule.batch // 2)}."):
                signs = _start_round(method, rounds)
                # A round that finds the labels settled is the last, so it takes the rate all the way down.
                span = index / total, 1 if "settled" in signs else (index + 1) / total
                losses = {} if "collapsed" in signs else stepper.run(index, span, advance)
            entry = {"stage": method.stage, "round": index + 1, "signs": signs, "losses": losses}
            rounds.append({**entry, "seconds": round(time.perf_counter() - started, 2)})
            save_checkpoint(checkpoint, method, stepper.optimiser, rounds)
            on_round(rounds)
            log.info("%s %d/%d: %s", method.stage, index + 1, total, _summary({**signs, **losses}))
    if cause := collapse_of(rounds):
        log.warning("Adaptation collapsed: %s", cause)
    method.finish(np.random.default_rng(method.seed))
    return rounds


def collapse_of(rounds: list[Record]) -> str | None:
    return _last_signs(rounds).get("collapsed")


def _last_signs(rounds: list[Record]) -> Signs:
    return rounds[-1]["signs"] if rounds else {}


def _start_round(method: Method, rounds: list[Record]) -> Signs:
    # Each round has a seed of its own, so no generator's state needs saving.
    rng = np.random.default_rng([method.seed, method.stage == "adapt", len(rounds)])
    torch.manual_seed(int(rng.integers(2**63)))
    signs = method.start_round(len(rounds), rng)
    if not processes.agree(zlib.crc32(_summary(signs).encode())):
        raise RunError("The processes labelled the target differently. Give all the same kind of device and versions.")
    return signs | method.stop_reason([*(entry["signs"] for entry in rounds), signs])


def _summary(figures: Record) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {value:.3g}" if isinstance(value, float) else f"{name.replace('_', ' ')} {value}"
        for name, value in figures.items()
        if not isinstance(value, str)
    )
