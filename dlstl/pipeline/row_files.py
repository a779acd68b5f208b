"""A run's files that name images: `predictions.csv` and `split.csv`. They follow images that are renamed or moved."""

import pandas as pd

from dlstl.data.cache import digest_of
from dlstl.data.order import listed_rows
from dlstl.data.table import COLUMNS
from dlstl.inference.predictions import table_csv
from dlstl.pipeline.job import Job
from dlstl.runs.atomic import write
from dlstl.runs.folder import Run
from dlstl.runs.spreadsheet import as_csv


def write_row_files(run: Run, job: Job, predictions: pd.DataFrame | None) -> None:
    if predictions is not None:
        write(run.predictions_file, table_csv(predictions))
    if job.search is not None and job.split != "query/gallery":
        rows = [row for side in (job.search.query, job.search.gallery) for row in side.table.to_numpy().tolist()]
        write(run.split_file, as_csv(COLUMNS, sorted(rows, key=lambda row: (row[3] != "query", row[0]))))
    write(run.folder / ".names", _names(job))


def names_have_changed(run: Run, job: Job) -> bool:
    """Whether any image of a finished run has another path today. A run of format 1 kept its rows in order."""
    if (run.folder / ".names").exists():
        return (run.folder / ".names").read_text() != _names(job)
    if not run.predictions_file.exists():
        return run.split_file.exists()
    lines = run.predictions_file.read_text(encoding="utf-8", errors="surrogateescape").splitlines()[1:]
    today = as_csv([], [[path, ""] for path in listed_rows(job.predicted.column("path"), job.predicted)[1]])
    return len(lines) != today.count("\n") - 1 or not all(map(str.startswith, lines, today.splitlines()[1:]))


def _names(job: Job) -> str:
    return digest_of(job.predicted.column("path"), job.predicted.listed, job.scored.column("path"))
