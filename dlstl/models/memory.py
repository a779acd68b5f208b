"""Turning a failed allocation into advice."""

from collections.abc import Iterator
from contextlib import contextmanager

from dlstl.accelerator import is_out_of_memory
from dlstl.errors import RunError


@contextmanager
def when_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise RunError(f"The device ran out of memory. {advice}") from None
        raise
