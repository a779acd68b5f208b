"""`pretrain` and `adapt`."""

import time
from pathlib import Path
from typing import Any

import torch

from dlstl.data import store
from dlstl.data.class_names import ClassNames
from dlstl.data.read import DataSpec
from dlstl.engine.device import choose_device, describe
from dlstl.errors import InputError
from dlstl.inference.predictor import Predictor
from dlstl.models.files import load_model
from dlstl.models.model import Model
from dlstl.pipeline.carry_out import carry_out, rename
from dlstl.pipeline.configure import Overrides, as_begun
from dlstl.pipeline.fingerprints import default_folder, describe_data
from dlstl.pipeline.job import Job, Sets, plan
from dlstl.pipeline.row_files import names_have_changed
from dlstl.progress import log
from dlstl.recipes import load
from dlstl.runs.folder import FORMAT, Run
from dlstl.runs.results import Result


def adapt(
    source: Sets | None = None,
    target: Sets | None = None,
    *,
    classes: ClassNames | None = None,
    closed: bool = False,
    out: DataSpec | None = None,
    from_run: DataSpec | None = None,
    method: str | None = None,
    task: str | None = None,
    shots: int | None = None,
    labels: DataSpec | None = None,
    minutes: float | None = None,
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
    """Pretrain on the labelled `source`, adapt to `target`, and score the model before and after.

    `classes` are names, which stand in for a source or help one. `closed` vouches that the target shows no others.
    The same call again resumes an unfinished run, and returns a finished one's result.
    """
    started = time.perf_counter()
    if source is None and target is None:
        raise InputError("Give a --target to adapt to.")
    start = None if from_run is None else load_model(Run.finished(from_run).model_file)
    named = {
        "method_name": method,
        "task": task,
        "shots": shots,
        "minutes": minutes,
        "split": split,
        "seed": seed,
        "smoke": smoke or None,
        "closed": closed or None,
        "ignore_cameras": ignore_cameras or None,
    }
    options = load.assignments({k: v for k, v in {**named, "model.backbone": backbone}.items() if v is not None})
    overrides = Overrides(
        load.merged(load.recipe(recipe), _net_of(start)), load.merged(options, load.assignments(settings))
    )
    if out is not None:
        overrides = as_begun(overrides, Run(out))
    run_format = Run(out).description()["format"] if out and Run(out).description_file.is_file() else FORMAT
    chosen = choose_device(device)
    job = plan(
        source,
        target,
        overrides,
        labels=labels,
        classes=classes,
        start=start,
        root=data_root,
        device=chosen,
        as_listed=run_format == 1,
    )
    if start is not None and not (start.spec.net.aligned or job.config.model.aligned):
        _check_start(start, job, from_run)
    _announce(job)
    data = describe_data(job, start, run_format)
    config = job.config.model_dump(mode="json")
    run = Run(out or default_folder(job, config, data))
    torch.manual_seed(job.config.pretrain_seed)
    # Before the folder is made, so that a backbone that cannot be had leaves no empty run behind.
    untrained = None if run.results_file.exists() else Predictor.untrained(job.spec, job.device, start)
    notes = {"recipe": recipe and Path(recipe).stem, "presets": job.presets, "hardware": describe(job.device)}
    with run.claimed(config, data, notes):
        if untrained is None or run.results_file.exists():
            log.info("%s has already finished", run.folder)
            if names_have_changed(run, job):
                rename(job, run)
        else:
            start = None if start is None or start.spec.net.aligned or job.config.model.aligned else start
            adapted_start = start is not None and _was_adapted(from_run)
            carry_out(job, run, untrained, start, started, adapts=target is not None, adapted_start=adapted_start)
    store.trim()
    return Result.from_dict(run.results(), str(run.folder))


def pretrain(
    source: Sets,
    *,
    out: DataSpec | None = None,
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
    """Train on the labelled `source` alone, and score the model there."""
    return adapt(
        source,
        None,
        out=out,
        method="source-only",
        task=task,
        backbone=backbone,
        recipe=recipe,
        settings=settings,
        split=split,
        ignore_cameras=ignore_cameras,
        seed=seed,
        smoke=smoke,
        device=device,
        data_root=data_root,
    )


def adapt_repeatedly(source: Sets | None, target: Sets, repeats: int, **options: Any) -> list[Result]:
    """`adapt` with `repeats` seeds in a row, each with its own shots or class split, from one pretraining.

    `options` are `adapt`'s. With `out`, the runs go into its subfolders.
    """
    if repeats < 1:
        raise InputError(f"--repeats must be 1 or more, not {repeats}.")
    settings = load.flattened(load.assignments(options.pop("settings", ())))
    out, seed = options.pop("out", None), options.pop("seed", None)
    first = settings.pop("seed", load.recipe(options.get("recipe")).get("seed", 0) if seed is None else seed)
    settings = {"pretrain_seed": first, **settings}
    return [
        adapt(source, target, out=out and Path(out, f"seed-{seed}"), seed=seed, settings=settings, **options)
        for seed in range(first, first + repeats)
    ]


def _was_adapted(run: DataSpec | None) -> bool:
    """Whether a starting run has learned from a target, so that its scores are not those of the source alone."""
    results = {} if run is None else Run(run).results()
    return results.get("method", "source-only") != "source-only" or "starting_run" in results.get("details", {})


def _net_of(start: Model | None) -> load.Layer:
    """A starting run's net as settings. Layers that it lacks are left for the method to ask for."""
    if start is None:
        return {}
    net = start.spec.net.model_dump()
    if start.spec.net.aligned:  # it has learned nothing that could not be fitted again at once
        return {"model": {key: net[key] for key in ("backbone", "weights", "size", "frozen", "pooling")}}
    return {"model": {key: value for key, value in net.items() if value or key not in ("factors", "projection")}}


def _check_start(start: Model, job: Job, from_run: DataSpec | None) -> None:
    if start.spec.head == "votes":
        raise InputError(f"{from_run} is transductive, and has no classifier to go on from. Start from a pretrain run.")
    had, wanted = start.spec.net, job.spec.net
    for key in ("backbone", "frozen", "neck", "size", "pooling", "last_stride", "last_blocks"):
        if getattr(had, key) != getattr(wanted, key):
            raise InputError(
                f"{from_run} was trained with model.{key}={getattr(had, key)}, which --from cannot change."
            )
    if start.spec.width != job.spec.width:
        raise InputError(f"{from_run} was trained on embeddings {start.spec.width} wide, unlike {job.source.name}.")
    if start.spec.source_classes != job.spec.source_classes and job.task.shares_classes:
        raise InputError(f"{from_run} was trained on other classes than those of {job.source.name}.")


def _announce(job: Job) -> None:
    config, net = job.config, job.config.model
    model = "embeddings as given" if net.backbone == "none" else f"{net.backbone} at {net.size[0]} × {net.size[1]}"
    source = (
        f"{job.source.name} ({len(job.source):,} rows)"
        if len(job.source)
        else "class names"
        if config.classes
        else "no source"
    )
    log.info("%s: %s → %s (%s)", config.task, source, job.target.name, f"{len(job.target):,}")
    if "choice" in job.presets:
        log.info("%s", job.presets["choice"])
    log.info("%s with %s%s, on %s", config.method_name, "frozen " * net.frozen, model, describe(job.device))
