"""Telling one run from another by the content of what it was given."""

import os
import re
from pathlib import Path

import numpy as np

from dlstl.data.cache import content_keys, digest_of
from dlstl.data.table import Data
from dlstl.models.files import weights_digest
from dlstl.models.model import Model
from dlstl.pipeline import format_1
from dlstl.pipeline.given import row_marks
from dlstl.pipeline.job import Job
from dlstl.runs.folder import FORMAT, Record


def fingerprint(data: Data, job: Job, run_format: int = FORMAT) -> str:
    """Of the images and what is known of them, wherever the files lie."""
    return digest_of(_content(data, job, run_format), data.column("label"), data.codes("camera"))


def _content(data: Data, job: Job, run_format: int) -> str:
    if data.features is not None:
        return digest_of(data.embeddings())
    return format_1.pixel_digest(data, job.config.model.size) if run_format == 1 else digest_of(content_keys(data))


def given_weights(job: Job) -> str:
    """A fingerprint of the file that `model.weights` names, or nothing if there is none."""
    file = Path(job.config.model.weights)
    return digest_of(np.fromfile(file, np.uint8)) if file.is_file() else ""


def describe_data(job: Job, start: Model | None, run_format: int = FORMAT) -> Record:
    scored = [job.search.query, job.search.gallery] if job.search else [job.scored]
    roles = {"source": [job.source], "target": [job.target, job.predicted], "scored": scored}
    data: Record = {
        role: {
            "name": sets[0].name,
            "rows": len(sets[0]),
            "fingerprint": digest_of(*(fingerprint(rows, job, run_format) for rows in sets if len(rows))),
        }
        for role, sets in roles.items()
    }
    size, given = job.config.model.size, job.target.labelled()
    data["target"] |= {
        "content": digest_of(_content(job.target, job, run_format), job.target_table),  # the same for every seed
        "given": dict(zip(row_marks(given, size, run_format), given.column("label"), strict=True))
        if len(given)
        else {},
    }
    if start is not None:
        data["starting run's"] = {"fingerprint": weights_digest(start)}
    elif weights := given_weights(job):
        data["backbone's"] = {"fingerprint": weights}
    return data


def default_folder(job: Job, config: Record, data: Record) -> Path:
    """The same command gets the same folder, and any other gets its own."""
    names = [os.path.basename(os.path.abspath(rows.name)) for rows in (job.source, job.target) if rows.name]  # noqa: PTH100, PTH119
    words = [re.sub(r"\W+", "-", name)[:30] for name in dict.fromkeys(names)]
    digest = digest_of(config, [role["fingerprint"] for role in data.values()])
    return Path("runs", "-".join([*words, job.config.method_name, digest[:6]]))
