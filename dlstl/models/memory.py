"""Turning a failed allocation into advice."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dlstl.errors import RunError


@contextmanager
def when_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Only CUDA's allocator has an exception of its own.
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise RunError(f"The device ran out of memory. {advice}") from None
        raise
