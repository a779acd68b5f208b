"""Several processes under torchrun. All run the same steps on the same batches, and share out the backbone's work.

Only the first, the leader, writes files. Outside `together`, every process is alone and leads.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from dlstl.errors import InputError

_PATIENCE = timedelta(days=1)  # the leader may be decoding a large set, or waiting for another command's pretraining
_joined = False


def launched() -> tuple[int, int]:
    """This process's rank among those that torchrun started, and their number."""
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if under_torchrun else (0, 1)


def rank() -> int:
    return launched()[0] if _joined else 0


def count() -> int:
    return launched()[1] if _joined else 1


def leads() -> bool:
    return rank() == 0


@contextmanager
def together() -> Iterator[None]:
    """Under torchrun, share the `adapt`, `pretrain` and `embed` calls in this block among its processes.

    Every process must make the same calls, and gets the same results. Without torchrun, it does nothing.
    """
    global _joined
    before, _joined = _joined, launched()[1] > 1
    try:
        if _joined:
            _messages()
        yield
    finally:
        _joined = before


@cache
def _messages() -> Any:
    """Join the others, once. Returns a group for small messages, which travel on the CPU whatever the device."""
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo" + ",cuda:nccl" * torch.cuda.is_available(), timeout=_PATIENCE)
        atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    return distributed.new_group(backend="gloo", timeout=_PATIENCE)


def agree(number: int = 0) -> bool:
    """Wait for every process, and say whether all gave the same number."""
    return least(number) == -least(-number)


def least(number: int) -> int:
    """Wait for every process, and return the smallest number that any gave."""
    if count() == 1:
        return number
    import torch
    from torch import distributed

    smallest = torch.tensor(number)
    distributed.all_reduce(smallest, distributed.ReduceOp.MIN, _messages())
    return int(smallest)


def by_leader(work: Callable[[], object]) -> None:
    """The others wait while the leader does the work, and all raise its error if it has one."""
    if count() == 1:
        work()
        return
    from torch import distributed

    errors: list[Exception | None] = [None]
    try:
        if leads():
            work()
    except (InputError, OSError) as error:
        errors[0] = error
    distributed.broadcast_object_list(errors, 0, _messages())
    if errors[0] is not None:
        raise errors[0]


@contextmanager
def locked(file: Path, *, wait: bool = True) -> Iterator[None]:
    """Keep other commands out. The leader holds the lock for all, and what it wrote inside is there for all after."""
    lock = FileLock(file, timeout=-1 if wait else 0)
    try:
        by_leader(lock.acquire)
        if not (leads() or file.exists()):
            raise InputError(f"Process {rank()} cannot see {file}. All must share the run's folder and DLSTL_CACHE.")
        yield
        agree()
    finally:
        lock.release()
