"""Everything that can be read, checked and decided before training starts."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from dlstl.data.cache import digest_of
from dlstl.data.class_names import ClassNames, read_class_names
from dlstl.data.read import DataSpec
from dlstl.data.table import Data, check_same_width, merge
from dlstl.errors import InputError, some
from dlstl.models.model import Model
from dlstl.models.spec import Spec
from dlstl.pipeline.configure import Overrides, configure
from dlstl.pipeline.given import draw_shots, only_given, read_given, without_given
from dlstl.pipeline.sets import Sets, labels_of, read_sets, report_copies, scales_of
from dlstl.progress import log
from dlstl.recipes.load import validated
from dlstl.recipes.settings import Config
from dlstl.tasks.few_shot import FewShot
from dlstl.tasks.registry import infer_task, task_named
from dlstl.tasks.retrieval_split import RetrievalSplit
from dlstl.tasks.scores import report_class_mismatch
from dlstl.tasks.splits import a_few, a_few_of_each, scoring_rows, training_rows, with_identities_held_out
from dlstl.tasks.task import Task

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class Job:
    config: Config
    device: torch.device
    spec: Spec
    source: Data  # its labelled training rows
    target: Data  # the rows to adapt to, with no label but the given ones
    target_table: str  # a digest of its labels, cameras and splits, to tell runs apart by
    predicted: Data  # the rows that get a line in predictions.csv, likewise without labels
    scored: Data  # the rows to score, with their labels
    split: str
    search: RetrievalSplit | None  # for retrieval, how they are scored
    presets: dict[str, str]  # why each one applied, by name
    copies: dict[str, int]  # how many scored images are also in the source, and how many have two labels

    @property
    def task(self) -> Task:
        return task_named(self.config.task)


def plan(
    sources: Sets | None,
    targets: Sets | None,
    overrides: Overrides,
    *,
    labels: DataSpec | None,
    classes: ClassNames | None = None,
    start: Model | None,
    root: DataSpec | None,
    device: torch.device,
    as_listed: bool = False,
) -> Job:
    """With no `targets`, the source stands in for them."""
    early = validated(
        Config, {"task": "classify", **{key: overrides.get(key, 0) for key in ("seed", "shots", "ignore_cameras")}}
    )
    source_sets = [] if sources is None else read_sets(sources, root, early, as_listed=as_listed)
    target_sets = [] if targets is None else read_sets(targets, root, early, source_sets, as_listed=as_listed)
    if labels is not None and early.shots:
        raise InputError("Give --shots or --labels, not both.")
    names = read_class_names(classes or overrides.get("classes") or None, labels_of(source_sets))
    known = () if overrides.get("task") == FewShot.name else {*labels_of(source_sets), *names}
    given = {} if labels is None else read_given(labels, merge(target_sets, shared_labels=True), known)
    if not (source_sets or names or given or overrides.get("task") or early.shots):
        raise InputError(
            "Give --source, or --classes with their names. To match identities with neither, --task retrieve."
        )
    hints = {"shots": bool(early.shots), "labels": bool(given), "class_names": bool(names)}
    task = infer_task(
        source_sets, target_sets, named=overrides.get("task"), of_run=start.spec.task if start else None, **hints
    )
    if not (task.has_classes or target_sets or overrides.get("split") or as_listed):
        source_sets = [with_identities_held_out(data, early.seed) for data in source_sets]
    target = merge(target_sets or source_sets, shared_labels=task.has_classes)
    source = _labelled_source(merge(source_sets, shared_labels=task.has_classes)) if source_sets else _no_source(target)
    _check_widths(source, target)
    overrides = replace(overrides, options={**overrides.options, "classes": names})
    config, presets = configure(overrides, task.name, source, target, device.type)

    if config.shots:
        given = draw_shots(training_rows(target), config.shots, config.seed)
    if target_sets:
        task.check_target_labels(list(given.values()))
    scored, split = _scored(target_sets or source_sets, config)
    scored = without_given(scored, given)
    search = task.retrieval_split(scored, config.seed)
    hidden = only_given(target, given)
    adapted = training_rows(
        hidden.with_column("split", np.where(hidden.column("label"), "train", hidden.column("split")))
    )
    if len(adapted) < 2:
        raise InputError(f"{target.name} has one image to adapt to. To label it, use pretrain and then transduce.")
    if config.smoke:
        source = a_few_of_each(source, source.distinct("label")[: None if task.has_classes else 8], 4)
        kept = a_few(adapted).table.index.union(adapted.labelled().table.index)
        hidden = adapted = adapted.take(adapted.table.index.isin(kept))
        scored, search = a_few(scored), search and search.smaller()
    source_classes = tuple(sorted({*source.distinct("label"), *names}))
    spec = Spec(
        task=task.name,
        net=config.model,
        width=None if source.features is None else source.features.shape[1],
        scales=scales_of([target, source]),
        source_classes=source_classes,
        target_classes=task.new_classes(source_classes, list(given.values())),
    )
    if task.has_classes and len(spec.classes) < 2:
        raise InputError(
            "There are no two classes to choose between. Give --source, --classes, or --labels of two classes."
        )
    if spec.classes:
        report_class_mismatch(scored, spec.classes)
    predicted = a_few(adapted) if not config.predictions else hidden if task.has_classes else adapted
    table = digest_of(*map(target.column, ("label", "camera", "split")))
    reasons = {preset.name: preset.why for preset in presets}
    return Job(
        config,
        device,
        spec,
        source,
        adapted,
        table,
        predicted,
        scored,
        split,
        search,
        reasons,
        report_copies(source, scored),
    )


def _no_source(target: Data) -> Data:
    return Data("", target.table.iloc[:0], features=target.features)


def _scored(sets: list[Data], config: Config) -> tuple[Data, str]:
    """Each set is scored on its own split."""
    has_classes = task_named(config.task).has_classes
    parts, names = zip(*(scoring_rows(data, config.split) for data in sets), strict=True)
    if not has_classes and "query/gallery" in names and len(set(names)) > 1:
        raise InputError(f"Only some of {some(data.name for data in sets)} have queries. Choose a --split to score.")
    return merge(parts, shared_labels=has_classes), "+".join(dict.fromkeys(names))


def _check_widths(source: Data, target: Data) -> None:
    if source.features is not None and target.features is not None:
        check_same_width(source, source.features, target, target.features)


def _labelled_source(source: Data) -> Data:
    rows = training_rows(source)
    labels = rows.distinct("label")
    if len(labels) < 2:
        found = f"only the label {labels[0]}" if labels else "no labels"
        raise InputError(f"The source {source.name} has {found}. It needs two or more: a subfolder or label for each.")
    if len(labels) > MAX_CLASSES:
        raise InputError(f"The source {source.name} has {len(labels):,} labels, and the limit is {MAX_CLASSES:,}.")
    if unlabelled := len(rows) - len(rows.labelled()):
        log.info("%s: left out %d training rows that have no label", source.name, unlabelled)
    return rows.labelled()
