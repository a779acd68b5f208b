"""`report`."""

import os
from collections.abc import Sequence
from pathlib import Path

from dlstl.errors import InputError
from dlstl.progress import log
from dlstl.reporting.groups import grouped
from dlstl.reporting.report import FORMATS, Report, checked_format
from dlstl.runs.atomic import checked_output, write
from dlstl.runs.folder import Run

Place = str | os.PathLike[str]


def report(
    runs: Place | Sequence[Place], *, format: str | None = None, out: Place | None = None, figures: Place | None = None
) -> Report:
    """Group runs of equal config into mean ± standard error. A folder of runs stands for all that it holds.

    With `out`, write the report there, in `format` or as the name ends. With `figures`, save those in that folder.
    """
    file = None if out is None else checked_output(Path(out))
    format = checked_format(format or FORMATS.get(Path(out).suffix.lower() if out else "", "table"))
    found = [
        run for place in ([runs] if isinstance(runs, str | os.PathLike) else runs) for run in _runs_in(Path(place))
    ]
    if not found:
        raise InputError("There is no finished run to report on.")
    made = Report(grouped(found))
    if file is not None:
        write(file, made.render(format))
    if figures is not None:
        from dlstl.reporting.page import save_figures

        save_figures(made.groups, Path(figures))
    return made


def _runs_in(folder: Path) -> list[Run]:
    inside = (
        [] if Run(folder).description_file.exists() else [Run(file.parent) for file in sorted(folder.rglob("run.json"))]
    )
    for run in inside:
        if not run.results_file.exists():
            log.info("%s has not finished, and is left out", run.folder)
    return [run for run in inside if run.results_file.exists()] if inside else [Run.finished(folder)]
