"""Results go to stdout and notices to stderr. Users' text is never read as markup."""

import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dlstl.processes import leads

if TYPE_CHECKING:
    from dlstl.runs.results import Result


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar swaps stderr in order to print above itself.
        print(self.format(record), file=sys.stderr, flush=True)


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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would flush into it again at exit
        sys.exit(0)


def print_json(record: object) -> None:
    print_text(json.dumps(record, ensure_ascii=False) + "\n")


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], title: str = "", notes: Sequence[str] = ()
) -> None:
    from dlstl.reporting.formats import terminal_table

    print_text(terminal_table(header, rows, title, notes, styled=sys.stdout.isatty()))


def print_result(result: "Result", as_json: bool) -> None:
    from dlstl.reporting.summary import result_table

    if as_json:
        print_json(result.to_dict())
    else:
        print_table(*result_table(result))
