"""Notices and progress bars. Both go to stderr, and bars only to a terminal."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from dlstl.processes import leads

log = logging.getLogger("dlstl")


@cache
def _bars() -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,  # long enough to span a round's labelling as well as its steps
        disable=not (console.is_terminal and leads()),
    )


@contextmanager
def bar(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar, below any that are open, and yield the function that advances it."""
    bars = _bars()
    with ExitStack() as stack:
        if not bars.tasks and not bars.disable:
            stack.enter_context(bars)
        task = bars.add_task(description, total=total, completed=done)
        stack.callback(bars.remove_task, task)
        yield lambda amount: bars.advance(task, amount)


def round_done(stage: str, number: int, total: int, figures: str) -> None:
    """On a terminal the stage's bar counts the rounds. Elsewhere each gets a line, for a log to keep."""
    bars = _bars()
    on_bar = bool(bars.tasks) and not bars.disable
    if on_bar:
        bars.update(bars.task_ids[0], description=f"{stage.capitalize()}, {number} of {total} rounds")
    log.log(logging.DEBUG if on_bar else logging.INFO, "%s %d/%d: %s", stage, number, total, figures)


@contextmanager
def quietly() -> Iterator[None]:
    """Drop notices, for work that repeats what has been said."""
    silenced, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = silenced
