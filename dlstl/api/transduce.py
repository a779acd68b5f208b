"""`transduce`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dlstl.data.class_names import ClassNames, read_class_names
from dlstl.data.order import by_content
from dlstl.data.read import DataSpec, read
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.graph.features import unit
from dlstl.inference.features import Features, config_of
from dlstl.inference.predictions import Labelling, identity_table, prediction_table
from dlstl.pipeline.audit import draw_audit
from dlstl.pipeline.classification import Classification, Classified
from dlstl.pipeline.given import only_given, read_given
from dlstl.pipeline.hand_over import hand_over
from dlstl.progress import log
from dlstl.pseudo_labels.calibration import estimate_of, warning_about
from dlstl.pseudo_labels.graph_labels import SOLVERS, GraphLabels
from dlstl.pseudo_labels.identities import discover
from dlstl.pseudo_labels.predicted import Decisions
from dlstl.pseudo_labels.questions import worth_asking
from dlstl.recipes import load
from dlstl.recipes.presets import ENCODER
from dlstl.recipes.settings import Clustering
from dlstl.tasks.few_shot import FewShot
from dlstl.tasks.registry import infer_task
from dlstl.tasks.scores import score_classes
from dlstl.tasks.splits import a_few, a_few_of_each


def transduce(
    run: DataSpec | None = None,
    *,
    target: DataSpec,
    source: DataSpec | None = None,
    classes: ClassNames | None = None,
    labels: DataSpec | None = None,
    closed: bool = False,
    task: str | None = None,
    solver: str | None = None,
    graph: bool = True,
    reject: bool = True,
    ask: int | None = None,
    audit: int | None = None,
    sort: DataSpec | None = None,
    link: bool = False,
    label_studio: DataSpec | None = None,
    backbone: str | None = None,
    recipe: str | Path | None = None,
    settings: load.Assignments = (),
    split: str | None = None,
    seed: int | None = None,
    smoke: bool = False,
    device: str = "auto",
    data_root: DataSpec | None = None,
) -> Labelling:
    """Label every target image, from a run, a `source`, `classes` or a few `labels`; or find identities.

    With `ask`, return only that many unlabelled rows: those whose labels would help most. With `audit`, a sample
    of that many, from whose labels `evaluate` measures the accuracy. `sort` is a folder to fill with copies of the
    images, or links if `link`. `label_studio` is a file to write tasks to.
    """
    _check_options(solver, graph, ask, audit)
    config = config_of(run)
    seed = config.get("seed", 0) if seed is None else seed
    rows = by_content(read(target, data_root, seed).split(split))
    rows = rows.with_column("camera", "") if config.get("ignore_cameras") else rows
    written = hand_over(rows, sort, link, label_studio, sample=bool(ask or audit))
    voters = None if source is None else _voters(by_content(read(source, data_root, seed)), smoke)
    known: Sequence[str] = voters.distinct("label") if voters else ()
    names = read_class_names(classes, known)
    if run is None and backbone is None and rows.features is None and (voters or names):
        backbone = ENCODER
    features = Features.choose(run, backbone, device, rows, *([] if voters is None else [voters]))
    of_run = features.predictor.model.spec.classes if features.predictor else ()
    known = sorted({*known, *names}) or of_run
    given = {} if labels is None else read_given(labels, rows, () if task == FewShot.name else known)
    if smoke:
        rows = rows.take(
            rows.table.index.isin(a_few(rows).table.index) | (only_given(rows, given).column("label") != "")
        )
    layer = load.merged(load.settings_file(recipe), load.assignments(settings))
    hints = {"labels": bool(given) or (ask is not None and not known and run is None), "class_names": bool(names)}
    kind = infer_task([voters] if voters else [], [rows], named=task, of_run=features.run_task, **hints)
    if not kind.has_classes:
        if given or ask or audit or solver or names or not graph:
            raise InputError(
                "Identities are discovered by clustering, "
                "without --labels, --classes, --ask, --audit, --solver or --no-graph."
            )
        clustering = load.validated(Clustering, Clustering.among(config.get("method", {})) | layer)
        embeddings = unit(features.of(rows))
        found, _ = discover(embeddings, rows.codes("camera"), clustering, features.device)
        table = identity_table(rows.column("path"), found, reject=reject)
        return written(Labelling(table, kind.name, "dbscan", found.search, features=embeddings).as_listed(rows))

    by_examples = kind.shares_classes and bool(voters or names)
    by_run = not by_examples and bool(of_run) and kind.name == features.run_task
    if audit:
        if not by_run or given:
            raise InputError("--audit measures a RUN as it is: give one, without --source, --classes or --labels.")
        return written(_audit(features, rows, audit, seed, kind.name))
    known = known if by_examples or by_run else ()
    known = [*known, *sorted(set(given.values()) - set(known))]
    codes = only_given(rows, given).codes("label", known)
    solver = (solver or "propagate") if graph else "vote"
    way = Classification(
        features, rows, known, codes, load.validated(GraphLabels, layer), solver, closed or config.get("closed", False)
    )
    if ask and len(known) < 2:
        return written(
            _questions(rows, known, unit(features.of(rows)), None, codes, ask, seed, kind.name, features.device)
        )
    result = way.from_examples(voters, names) if by_examples else way.from_run() if by_run else way.from_labels()
    if ask:
        return written(
            _questions(rows, known, result.predicted.features, result, codes, ask, seed, kind.name, features.device)
        )
    return written(_labelling(rows, known, result, codes, kind.name, solver, reject=reject).as_listed(rows))


def _check_options(solver: str | None, graph: bool, ask: int | None, audit: int | None) -> None:
    if solver is not None and (solver not in SOLVERS or (not graph and solver != "vote")):
        raise InputError(f"--solver is one of {', '.join(SOLVERS)}, and --no-graph means vote.")
    for name, count in ("ask", ask), ("audit", audit):
        if count is not None and count < 1:
            raise InputError(f"--{name} must be 1 or more, not {count}.")
    if ask and audit:
        raise InputError("Give --ask or --audit, not both: an audit's sample must be drawn at random.")


def _labelling(
    rows: Data, classes: Sequence[str], result: Classified, given: np.ndarray, task: str, solver: str, *, reject: bool
) -> Labelling:
    decisions, others, top = result.decisions.with_labels(given), given < 0, result.predicted.top
    assert top is not None
    own = decisions.take(others)
    scores = score_classes(rows.take(others), own.guess, classes, own.group >= 0)
    baseline = None if result.baseline is None else score_classes(rows.take(others), result.baseline[others], classes)
    estimates = result.calibrated and others.any()
    if estimates and (warning := warning_about(own)):
        log.warning("%s", warning)
    return Labelling(
        prediction_table(rows.column("path"), classes, decisions if reject else decisions.unrejected()),
        task,
        solver,
        result.search,
        scores.metrics,
        scores.details,
        baseline=baseline.metrics if baseline else None,
        estimate=estimate_of(own) if estimates else None,
        classes=classes,
        likeliest=top.classes[:, :3],
        features=result.predicted.features,
    )


def _questions(
    rows: Data,
    classes: Sequence[str],
    features: np.ndarray,
    result: Classified | None,
    given: np.ndarray,
    count: int,
    seed: int,
    task: str,
    device: str,
) -> Labelling:
    decisions = _undecided(len(rows)) if result is None else result.decisions
    chosen = worth_asking(
        features, 1 - decisions.confidence, given, count, 0 if result is None else len(classes), seed, device
    )
    asked = replace(decisions.take(chosen), reliable=np.zeros(len(chosen), bool))
    top = result and result.predicted.top
    table = prediction_table(rows.column("path")[chosen], classes, asked)
    return Labelling(
        table, task, classes=classes, likeliest=top.classes[chosen, :3] if top else None, features=features[chosen]
    )


def _audit(features: Features, rows: Data, count: int, seed: int, task: str) -> Labelling:
    """The guesses are left out, since a person who sees one tends to agree with it."""
    assert features.predictor is not None
    chosen = draw_audit(rows, features.predictor.decide(features.predictor(rows)), count, seed).rows
    classes = features.predictor.model.spec.classes
    return Labelling(
        prediction_table(rows.column("path")[chosen], classes, _undecided(len(chosen))), task, classes=classes
    )


def _undecided(count: int) -> Decisions:
    return Decisions(np.full(count, -1), np.zeros(count), np.zeros(count, bool), np.full(count, -1))


def _voters(source: Data, smoke: bool) -> Data:
    source = source.split("train" if "train" in source.distinct("split") else None).labelled()
    if len(source.distinct("label")) < 2:
        raise InputError(f"The source {source.name} needs two or more labels to choose between.")
    return a_few_of_each(source, source.distinct("label")) if smoke else source
