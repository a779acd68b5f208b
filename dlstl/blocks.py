"""Work on blocks of rows, on every core.

The kernels release the GIL and run on plain threads. Numba's own thread pool would load one more OpenMP runtime
beside those of torch and FAISS, and is not safe across a fork.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def cores() -> int:
    """How many threads to use: the cores this process may run on, or OMP_NUM_THREADS if that is fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(allowed, int(asked))) if asked.isdigit() else allowed


def blocks(rows: int, size: int) -> list[slice]:
    """Slices of at most `size` rows that cover `rows`."""
    size = max(1, size)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def map_blocks(work: Callable[[slice], Result], rows: int, size: int) -> Iterator[Result]:
    """`work` on each block, in order. Only a few results are held at once."""
    parts = blocks(rows, size)
    threads = min(cores(), len(parts))
    if threads <= 1:
        yield from map(work, parts)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for part in parts:
            pending.append(pool.submit(work, part))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def for_blocks(work: Callable[[slice], object], rows: int, size: int) -> None:
    """`work` on each block, for work that writes its own rows of a shared array."""
    for _ in map_blocks(work, rows, size):
        pass
