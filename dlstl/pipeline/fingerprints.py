"""Telling one run from another by the content of what it was given."""

import os
import re
from pathlib import Path

import numpy as np

from dlstl.data.cache import digest_of, load_inputs
from dlstl.data.table import Data
from dlstl.models.files import weights_digest
from dlstl.models.model import Model
from dlstl.pipeline.given import row_marks
from dlstl.pipeline.job import Job
from dlstl.runs.folder import Record


def fingerprint(data: Data, job: Job) -> str:
    """Of the pixels and what is known of them, wherever the files lie."""
    return digest_of(load_inputs(data, job.config.model.size).digest, data.column("label"), data.codes("camera"))


def given_weights(job: Job) -> str:
    """A fingerprint of the file that `model.weights` names, or nothing if there is none."""
    file = Path(job.config.model.weights)
    return digest_of(np.fromfile(file, np.uint8)) if file.is_file() else ""


def describe_data(job: Job, start: Model | None) -> Record:
    """Decodes every image that the run will need, so that a broken one is named before training."""
    scored = [job.search.query, job.search.gallery] if job.search else [job.scored]
    roles = {"source": [job.source], "target": [job.target, job.predicted], "scored": scored}
    data: Record = {
        role: {
            "name": sets[0].name,
            "rows": len(sets[0]),
            "fingerprint": digest_of(*(fingerprint(rows, job) for rows in sets if len(rows))),
        }
        for role, sets in roles.items()
    }
    size, given = job.config.model.size, job.target.labelled()
    data["target"] |= {
        "content": digest_of(load_inputs(job.target, size).digest, job.target_table),  # the same for every seed
        "given": dict(zip(row_marks(given, size), given.column("label"), strict=True)) if len(given) else {},
    }
    if start is not None:
        data["starting run's"] = {"fingerprint": weights_digest(start)}
    elif weights := given_weights(job):
        data["backbone's"] = {"fingerprint": weights}
    return data


def default_folder(job: Job, config: Record, data: Record) -> Path:
    """The same command gets the same folder, and any other gets its own."""
    names = [os.path.basename(os.path.abspath(rows.name)) for rows in (job.source, job.target)]  # noqa: PTH100, PTH119
    words = [re.sub(r"\W+", "-", name)[:30] for name in dict.fromkeys(names)]
    digest = digest_of(config, [role["fingerprint"] for role in data.values()])
    return Path("runs", "-".join([*words, job.config.method_name, digest[:6]]))
