"""Results go to stdout and notices to stderr. Users' text is never read as markup."""

import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from dlstl.processes import leads

if TYPE_CHECKING:
    from dlstl.runs.results import Result


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(self.format(record))


def print_notice(text: str) -> None:
    """The work goes on if nobody is listening, as after `2>&1 | head`."""
    if sys.stderr is None:  # closed, as by `2>&-`; print would take that to mean stdout
        return
    try:
        # Looked up each time, because a progress bar swaps stderr in order to print above itself.
        print(text, file=sys.stderr, flush=True)
    except BrokenPipeError:
        _silence(sys.stderr)


def _silence(stream: TextIO) -> None:
    """Or Python would flush into the closed pipe again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show_notices() -> None:
    logger = logging.getLogger("dlstl")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO if leads() else logging.ERROR)


def print_text(text: str) -> None:
    """Always UTF-8, so that redirected output reads back. A closed pipe, as from `| head`, is no failure."""
    if not leads():
        return
    try:
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        _silence(sys.stdout)
        sys.exit(0)


def print_json(record: object) -> None:
    """A file name's bytes that are not UTF-8 are escaped, so that this is still JSON."""
    print_text(json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n")


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], title: str = "", notes: Sequence[str] = ()
) -> None:
    from dlstl.reporting.formats import terminal_table

    print_text(terminal_table(header, rows, title, notes, styled=sys.stdout.isatty()))


def print_result(result: "Result", as_json: bool, *, trained: bool = False) -> None:
    """A run that was just `trained` also says what it made of the target, and what to run next."""
    from dlstl.reporting.summary import result_table, run_table

    if as_json:
        print_json(result.to_dict())
    else:
        print_table(*(run_table if trained else result_table)(result))
