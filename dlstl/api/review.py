"""`review`."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from dlstl.api.transduce import transduce
from dlstl.data.read import DataSpec, read
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.inference.features import Features, config_of
from dlstl.pipeline.given import Given, read_given, row_marks
from dlstl.progress import quietly
from dlstl.reporting import next_steps
from dlstl.reporting.review import Mode, Review, review_page
from dlstl.reporting.summary import warnings_of
from dlstl.runs.atomic import checked_output, write
from dlstl.runs.folder import Run
from dlstl.runs.results import Result
from dlstl.runs.sample import read_sample


def review(
    run: DataSpec,
    *,
    target: DataSpec,
    out: DataSpec | None = None,
    labels: DataSpec | None = None,
    ask: int | None = None,
    audit: int | None = None,
    closed: bool = False,
    split: str | None = None,
    seed: int | None = None,
    device: str = "auto",
    data_root: DataSpec | None = None,
) -> Review:
    """A page in which to correct what `transduce` says of `target`: all of it, or the sample of `ask` or `audit`.

    The page saves a manifest for `labels` or for `evaluate`'s `audit`. Earlier `labels`, and those that the run
    learned from, are saved again with the new.
    """
    if ask is not None and audit is not None:
        raise InputError("Give --ask or --audit, not both: an audit's sample must be drawn at random.")
    if os.fspath(target) == "-" or (labels is not None and os.fspath(labels) == "-"):
        raise InputError("review cannot read from stdin. Save the manifest, and give its name.")
    file = None if out is None else checked_output(Path(out), ".html", ".htm", inputs=[target, labels])
    stored = Run.finished(run)
    result, sample = Result.from_dict(stored.results(), os.fspath(run)), read_sample(stored.sample_file)
    labelling = transduce(
        run,
        target=target,
        labels=labels,
        ask=ask,
        audit=audit,
        closed=closed,
        split=split,
        seed=seed,
        device=device,
        data_root=data_root,
    )
    if labelling.table.empty:
        raise InputError(f"Every image of {target} has a label already, so there is none to ask about.")
    mode: Mode = "audit" if audit else "ask" if ask else "all"
    with quietly():  # `transduce` has said how the target was read
        rows = read(target, data_root, config_of(run).get("seed", 0) if seed is None else seed).split(split)
        given = _learned(stored, rows) | ({} if labels is None else read_given(labels, rows, labelling.classes))
        features = None
        if mode != "audit" and labelling.task != "retrieve" and "source_after" in sample:
            wanted = rows.take(rows.table["path"].isin(labelling.table["path"]) & ~rows.table["path"].duplicated())
            places = pd.Index(wanted.column("path")).get_indexer(labelling.table["path"])
            features = Features.choose(run, None, device, wanted).of(wanted)[np.maximum(places, 0)]
    saves = "audit.csv" if audit else "answers.csv"
    page = review_page(
        labelling,
        rows,
        mode=mode,
        sample=sample,
        features=features,
        given=given,
        run=str(stored.folder.resolve()),
        saves=saves,
        then=next_steps.after_review(result, os.fspath(target), saves, audit=mode == "audit", split=split),
        warnings=warnings_of(result),
    )
    if file is not None:
        write(file, page.html)
    return page


def _learned(run: Run, rows: Data) -> Given:
    """The labels that the run was given for these images. Without them, the next run would forget their classes."""
    description = run.description()
    if not (labels := description["data"]["target"]["given"]):
        return {}
    marks = row_marks(rows, tuple(description["config"]["model"]["size"]), description["format"])
    return {path: labels[mark] for path, mark in zip(rows.column("path"), marks, strict=True) if mark in labels}
