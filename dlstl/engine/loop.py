"""The training loop: rounds of steps, with a checkpoint after each, until they run out, settle or collapse."""

import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dlstl import processes
from dlstl.engine.batch_size import fit_batch
from dlstl.engine.checkpoint import Checkpoint
from dlstl.engine.early_rounds import keep_size, size_images
from dlstl.engine.steps import Stepper
from dlstl.errors import RunError
from dlstl.methods.method import Method, Signs
from dlstl.methods.stopping import looks_healthy
from dlstl.models.memory import when_out_of_memory
from dlstl.progress import bar, log, round_done
from dlstl.runs.folder import Record


def train(method: Method, file: Path, on_round: Callable[[list[Record]], None]) -> list[Record]:
    """Run the method's stage from wherever the checkpoint in `file` left it, and return its log.

    Check `collapse_of` the log before using the model.
    """
    fit_batch(method)
    total, stepper = method.schedule.rounds, Stepper(method)
    checkpoint = Checkpoint(file, method, stepper.optimiser)
    rounds = checkpoint.restore_rounds()
    if rounds:
        log.info("Resuming %s after round %d of %d", method.stage, len(rounds), total)
    smaller = f"--set {method.stage}.batch={max(2, method.schedule.batch // 2)}"
    with bar(method.stage.capitalize(), total * method.steps, len(rounds) * method.steps) as advance:
        while len(rounds) < total and not _last_signs(rounds).keys() & {"settled", "collapsed"}:
            with when_out_of_memory(f"Add {smaller}. With this run's folder as --out, it goes on from where it was."):
                rounds.append(entry := _round(method, stepper, checkpoint, rounds, advance))
            checkpoint.save_round(rounds)
            on_round(rounds)
            round_done(method.stage, len(rounds), total, _summary(entry["signs"] | entry["losses"]))
    if cause := _last_signs(rounds).get("collapsed"):
        log.warning("Adaptation collapsed: %s", cause)
    keep_size(method, _last_signs(rounds).get("kept_round", total))
    method.finish(np.random.default_rng(method.seed))
    return rounds


def collapse_of(rounds: list[Record]) -> str | None:
    """Why the model is not fit to use: it collapsed, and there was no good round to return to."""
    signs = _last_signs(rounds)
    return None if "kept_round" in signs else signs.get("collapsed")


def _round(
    method: Method, stepper: Stepper, checkpoint: Checkpoint, rounds: list[Record], advance: Callable[[int], None]
) -> Record:
    index, total, started = len(rounds), method.schedule.rounds, time.perf_counter()
    size_images(method, index)  # pseudo-labels come from the size that the net last trained at
    signs = _start_round(method, rounds)
    history = [*(entry["signs"] for entry in rounds), signs]  # each describes the model that its round began with
    losses: dict[str, float] = {}
    if "collapsed" not in signs:
        if looks_healthy(history):
            checkpoint.keep_as_good()
        part = checkpoint.restore_steps(index, signs)
        started -= part.seconds
        # A round that finds the pseudo-labels settled is the last, so it takes the rate all the way down.
        span = index / total, 1 if "settled" in signs else (index + 1) / total
        size_images(method, total if "settled" in signs else index + 1)
        losses = stepper.run(index, span, advance, part, partial(checkpoint.save_steps, index, signs))
    elif checkpoint.good:
        checkpoint.return_to_good()
        signs["kept_round"] = max(at for at in range(index) if looks_healthy(history[: at + 1]))
    entry = {
        "stage": method.stage,
        "round": index + 1,
        "batch": method.schedule.batch,
        "signs": signs,
        "losses": losses,
    }
    return {**entry, "seconds": round(time.perf_counter() - started, 2)}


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
