"""Kill a run with SIGKILL at random moments, and check that it ends with the weights of an unbroken one.

usage: python benchmarks/kills.py [KILLS]

Each trial starts from an empty cache and is killed until it finishes, so the kills fall in cache building,
pretraining, labelling, training and saving. It needs fork, which spares each attempt the import of torch.
"""

import logging
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch._dynamo  # noqa: F401  (the first optimiser would import it, in every attempt)

import dlstl
from dlstl.api.adapt import adapt

SETTINGS = {"pretrain.rounds": 3, "pretrain.steps": 6, "adapt.rounds": 3, "adapt.steps": 4}


def attempt(folder: Path, limit: float | None) -> bool:
    """Whether the run finished within `limit` seconds."""

    def work() -> None:
        os.environ["DLSTL_CACHE"] = str(folder / "cache")
        logging.basicConfig(filename=folder / "notices", filemode="w", level=logging.INFO, format="%(message)s")
        adapt("printed:0-2", "handwritten:0-2", out=folder / "run", settings=SETTINGS, device="cpu")

    folder.mkdir(exist_ok=True)
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join(limit)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        raise dlstl.RunError(f"An attempt failed by itself, with exit code {process.exitcode}.")
    return process.exitcode == 0


def main(root: Path, kills: int) -> int:
    import sklearn.datasets  # noqa: F401

    attempt(root / "warm-up", None)
    started = time.perf_counter()
    attempt(root / "unbroken", None)
    whole, expected = time.perf_counter() - started, (root / "unbroken/run/model.safetensors").read_bytes()
    rng, moments, trials, same = random.Random(0), Counter[str](), 0, 0
    while moments.total() < kills:
        trials += 1
        folder = root / str(trials)
        while not attempt(folder, rng.uniform(0.05, 0.8) * whole if moments.total() < kills else None):
            notices = (folder / "notices").read_text().splitlines()
            moments[notices[-1].split()[0] if notices else "start"] += 1
        same += (folder / "run/model.safetensors").read_bytes() == expected
    print(f"{moments.total()} kills in {trials} runs, of which {same} ended with the same weights")
    print("Kills by the first word of the last notice:", dict(moments))
    return same != trials


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50))
