"""Time a function or a command in a process of its own, so that its peak memory is its own too."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

REPEATS = 3
PATIENCE = 5.0  # seconds after which no further repeat starts

Prepare = Callable[..., Callable[[], Any]]
"""Loads modules and data, and returns the work to be timed."""


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    result: Any = None


@contextmanager
def bytecode_cache() -> Iterator[None]:
    """Let child processes keep bytecode, as after `pip install`. Without it, they compile every import anew."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, PYTHONPYCACHEPREFIX=folder):
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        yield


def apart(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` in a new process. A child's peak memory starts at its parent's, so the parent must stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def measure_function(prepare: Prepare, *args: Any) -> Measured:
    """The fastest of up to REPEATS calls, and the process's peak memory after the first."""
    return apart(_timed, prepare, args)


def measure_command(*args: str | Path) -> Measured:
    """`dlstl ARGS` from start to exit: the fastest of up to REPEATS runs, and its peak memory."""
    command = [Path(sys.executable).with_name("dlstl"), *args]

    def run() -> float:
        with tempfile.TemporaryFile("w+") as errors:
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode:
                errors.seek(0)
                raise RuntimeError(f"dlstl {' '.join(map(str, args))} failed:\n{errors.read()}")
        return _gigabytes(usage.ru_maxrss)

    timed = _repeated(run)
    return Measured(timed.seconds, timed.result)


def _timed(prepare: Prepare, args: tuple[Any, ...]) -> Measured:
    return _repeated(prepare(*args))


def _repeated(work: Callable[[], Any]) -> Measured:
    runs: list[Measured] = []
    while len(runs) < REPEATS and sum(run.seconds for run in runs) < PATIENCE:
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        runs.append(Measured(seconds, _gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss), result))
    return Measured(min(run.seconds for run in runs), runs[0].gigabytes, runs[0].result)


def _gigabytes(max_rss: int) -> float:
    return max_rss * (1 if sys.platform == "darwin" else 1024) / 1e9
