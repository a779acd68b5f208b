"""`evaluate`."""

from pathlib import Path

import numpy as np

from dlstl.data.order import by_content
from dlstl.data.read import DataSpec, read
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.inference.features import Features
from dlstl.pipeline.audit import audited
from dlstl.pipeline.given import row_marks
from dlstl.recipes import load
from dlstl.recipes.settings import Reranking
from dlstl.runs.folder import Run
from dlstl.runs.results import Result
from dlstl.tasks.registry import task_named
from dlstl.tasks.retrieval_split import RetrievalSplit, retrieval_split
from dlstl.tasks.retrieve import Retrieve
from dlstl.tasks.scores import Scores, report_class_mismatch, score_classes
from dlstl.tasks.splits import a_few, scoring_rows


def evaluate(
    run: DataSpec | None = None,
    *,
    target: DataSpec | None = None,
    query: DataSpec | None = None,
    gallery: DataSpec | None = None,
    audit: DataSpec | None = None,
    rerank: bool = False,
    task: str | None = None,
    backbone: str | None = None,
    recipe: str | Path | None = None,
    settings: load.Assignments = (),
    split: str | None = None,
    ignore_cameras: bool = False,
    seed: int | None = None,
    smoke: bool = False,
    device: str = "auto",
    data_root: DataSpec | None = None,
) -> Result:
    """Score a run, a backbone or ready embeddings on `target`, or on `query` against `gallery`.

    `audit` holds the labels of the sample that `transduce` drew, and stands in for those of the whole target.
    """
    if (query is None) != (gallery is None) or (target is None) == (query is None):
        raise InputError("Give --target, or both --query and --gallery.")
    reranking = load.validated(Reranking, load.merged(load.settings_file(recipe), load.assignments(settings)))
    description = {} if run is None else Run.finished(run).description()
    config = description.get("config", {})
    seed = config.get("seed", 0) if seed is None else seed
    task = task_named(task or (Retrieve.name if query is not None else config.get("task", Retrieve.name))).name
    sets = [read(spec, data_root, seed) for spec in (target, query, gallery) if spec is not None]
    sets = (
        sets if description.get("format") == 1 else [by_content(data) for data in sets]
    )  # as the run's split was drawn
    ignore_cameras = ignore_cameras or config.get("ignore_cameras", False)
    sets = [data.with_column("camera", "") if ignore_cameras else data for data in sets]
    for data in sets:
        if audit is None and not data.distinct("label"):
            raise InputError(f"{data.name} has no labels to score against.")
    classifies, estimate = task_named(task).has_classes, None
    if (classifies or audit) and (
        run is None or not task_named(config["task"]).has_classes or query is not None or rerank
    ):
        raise InputError(
            "Accuracy is scored with a RUN that has a classifier, on --target, without --rerank. To score embeddings "
            "by their source's labels, use transduce --source SOURCE --target TARGET --no-reject --json."
        )
    if audit is not None:
        rows, predictor = sets[0].split(split), Features.choose(run, backbone, device, sets[0]).predictor
        assert predictor is not None
        decisions, split = predictor.decide(predictor(rows)), split or "all"
        scores, estimate = (
            Scores(audited(audit, rows, decisions, predictor.model.spec.classes, seed)),
            predictor.estimate(decisions),
        )
    elif not classifies:
        search, split = _search(sets, split or (config.get("split") if query is None else None), seed)
        search = search.smaller() if smoke else search
        features = Features.choose(run, backbone, device, search.query, search.gallery)
        embeddings = features.of_both(search.query, search.gallery)
        scores = search.score(*embeddings, rerank=reranking if rerank else None, device=features.device)
    else:
        rows, split = scoring_rows(sets[0], split or config.get("split"))
        rows = a_few(rows) if smoke else rows
        predictor = Features.choose(run, backbone, device, rows).predictor
        assert predictor is not None
        if given := description["data"]["target"]["given"]:
            rows = rows.take(
                ~np.isin(row_marks(rows, predictor.model.spec.net.size, description["format"]), list(given))
            )
        classes = predictor.model.spec.classes
        rows = rows.spelled_as(classes)
        if not set(classes) & set(rows.distinct("label")):
            raise InputError(f"{rows.name} has no image of any class that {run} knows, apart from any it was given.")
        report_class_mismatch(rows, classes)
        decisions = predictor.decide(predictor(rows))
        scores = score_classes(rows, decisions.guess, classes, decisions.group >= 0)
        estimate = predictor.estimate(decisions)
    return Result(
        run=None if run is None else str(run),
        task=task,
        method=config.get("method_name"),
        metrics=scores.metrics,
        target=" against ".join(data.name for data in sets),
        split=split,
        estimate=estimate,
        details=scores.details,
    )


def _search(sets: list[Data], split: str | None, seed: int) -> tuple[RetrievalSplit, str]:
    if len(sets) == 2:
        search = RetrievalSplit(*(data.split(split) for data in sets))
        search.check()
        return search, split or "all"
    rows, split = scoring_rows(sets[0], split)
    within = retrieval_split(rows, seed)
    if within is None:
        raise InputError(f"{rows.name} needs two or more labels, and two images of one, to have matches to score.")
    return within, split
