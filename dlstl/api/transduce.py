"""`transduce`."""

from pathlib import Path

import numpy as np

from dlstl.data.order import by_content
from dlstl.data.read import DataSpec, read
from dlstl.data.table import Data
from dlstl.errors import InputError, some
from dlstl.graph.features import centre, unit
from dlstl.graph.knn import nearest
from dlstl.graph.vote import vote
from dlstl.inference.features import Features, config_of
from dlstl.inference.predictions import Decisions, Labelling, identity_table, prediction_table
from dlstl.pipeline.given import Given, new_classes, only_given, read_given
from dlstl.progress import log
from dlstl.pseudo_labels.graph_labels import SOLVERS, GraphLabels, label_graph
from dlstl.pseudo_labels.identities import discover
from dlstl.pseudo_labels.questions import worth_asking
from dlstl.recipes import load
from dlstl.recipes.settings import Clustering
from dlstl.tasks.registry import infer_task, task_named
from dlstl.tasks.scores import score_classes
from dlstl.tasks.splits import a_few, a_few_of_each


def transduce(
    run: DataSpec | None = None,
    *,
    target: DataSpec,
    source: DataSpec | None = None,
    labels: DataSpec | None = None,
    task: str | None = None,
    solver: str | None = None,
    graph: bool = True,
    reject: bool = True,
    ask: int | None = None,
    backbone: str | None = None,
    recipe: str | Path | None = None,
    settings: load.Assignments = (),
    split: str | None = None,
    seed: int | None = None,
    smoke: bool = False,
    device: str = "auto",
    data_root: DataSpec | None = None,
) -> Labelling:
    """Label every target image, from a run's classifier, from `source` or from a few `labels`; or find identities.

    With `ask`, return only that many unlabelled rows: those whose labels would help most.
    """
    if solver is not None and (solver not in SOLVERS or (not graph and solver != "vote")):
        raise InputError(f"--solver is one of {', '.join(SOLVERS)}, and --no-graph means vote.")
    if ask is not None and ask < 1:
        raise InputError(f"--ask must be 1 or more, not {ask}.")
    config = config_of(run)
    seed = config.get("seed", 0) if seed is None else seed
    rows = by_content(read(target, data_root, seed).split(split))
    rows = rows.with_column("camera", "") if config.get("ignore_cameras") else rows
    voters = None if source is None else _voters(by_content(read(source, data_root, seed)), smoke)
    features = Features.choose(run, backbone, device, rows, *([] if voters is None else [voters]))
    names = voters.distinct("label") if voters else features.predictor.model.spec.classes if features.predictor else ()
    given = {} if labels is None else read_given(labels, rows, () if task == "few-shot" else names)
    if smoke:
        rows = rows.take(
            rows.table.index.isin(a_few(rows).table.index) | (only_given(rows, given).column("label") != "")
        )
    layer = load.merged(load.settings_file(recipe), load.assignments(settings))
    kind = _task(task, features, voters, rows, given, asks=ask is not None)
    if kind == "retrieve":
        if given or ask or solver or not graph:
            raise InputError(
                "Identities are discovered by clustering, without --labels, --ask, --solver or --no-graph."
            )
        clustering = load.validated(Clustering, Clustering.among(config.get("method", {})) | layer)
        embeddings = unit(features.of(rows))
        found, _ = discover(embeddings, rows.codes("camera"), clustering, features.device)
        table = identity_table(rows.column("path"), found, reject=reject)
        return Labelling(table, kind, "dbscan", found.search, features=embeddings).as_listed(rows)

    options = load.validated(GraphLabels, layer)
    embeddings, votes, classes = _votes(features, voters, rows, given, kind, options)
    known = only_given(rows, given).codes("label", classes)
    if ask is not None:
        chosen = worth_asking(embeddings, votes, known, ask, seed, features.device)
        sureness = np.zeros(len(chosen)) if votes is None else votes[chosen].max(1)
        likeliest = None if votes is None else np.argsort(-votes[chosen])[:, :3]
        nothing = np.full(len(chosen), -1)
        asked = Decisions(nothing if likeliest is None else likeliest[:, 0], sureness, nothing >= 0, nothing)
        table = prediction_table(rows.column("path")[chosen], classes, asked)
        return Labelling(table, kind, classes=classes, likeliest=likeliest, features=embeddings[chosen])
    if votes is None and len(classes) < 2:
        raise InputError(
            "There is nothing to label from. Give --source, a classifier's RUN, or --labels of two classes."
        )
    solver = (solver or "propagate") if graph else "vote"
    result = label_graph(embeddings, votes, known, len(classes), options, solver, reject=reject, device=features.device)
    scores = score_classes(rows.take(known < 0), result.labels[known < 0], classes)
    guess = np.where(result.labels >= 0, result.labels, result.likeliest[:, 0])
    decisions = Decisions(guess, result.confidence, result.labels >= 0, np.full(len(rows), -1))
    table = prediction_table(rows.column("path"), classes, decisions)
    notes = {"classes": classes, "likeliest": result.likeliest, "features": embeddings}
    return Labelling(table, kind, solver, result.search, scores.metrics, scores.details, **notes).as_listed(rows)  # type: ignore[arg-type]


def _voters(source: Data, smoke: bool) -> Data:
    source = source.split("train" if "train" in source.distinct("split") else None).labelled()
    if len(source.distinct("label")) < 2:
        raise InputError(f"The source {source.name} needs two or more labels to choose between.")
    return a_few_of_each(source, source.distinct("label")) if smoke else source


def _task(named: str | None, features: Features, source: Data | None, rows: Data, given: Given, *, asks: bool) -> str:
    if named:
        return task_named(named).name
    spec = features.predictor.model.spec if features.predictor else None
    known = source.distinct("label") if source is not None else spec.classes if spec else ()
    if new := new_classes(given, known):
        if known:
            log.info("Labelling from --labels alone, because its classes are new: %s", some(new))
        return "few-shot"
    if given and source is not None:
        return "classify"
    if features.run_task:
        return features.run_task
    if asks and source is None:
        return "few-shot"
    return infer_task([] if source is None else [source], [rows]).name


def _votes(
    features: Features, source: Data | None, rows: Data, given: Given, task: str, options: GraphLabels
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """The target's unit embeddings, what is believed of each row before the graph, and the classes' names."""
    named = set(given.values())
    prepare = centre if options.centre else unit
    if source is not None and task == "classify":
        classes = sorted({*source.distinct("label"), *named})
        voters, embeddings = map(prepare, features.of_both(source, rows, source=True))
        near = nearest(embeddings, voters, k=options.voters, device=features.device)
        return embeddings, vote(near, source.codes("label", classes), len(classes)), classes
    predicted = features.predictor.model.spec.classes if features.predictor else ()
    if features.predictor and predicted and named <= set(predicted) and task == features.predictor.model.spec.task:
        embedded = features.predictor(rows)
        assert embedded.top is not None
        return prepare(embedded.features), embedded.top.matrix().toarray(), list(predicted)
    return prepare(features.of(rows)), None, sorted(named)
