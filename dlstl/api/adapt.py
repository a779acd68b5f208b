"""`pretrain` and `adapt`."""

import time
from pathlib import Path
from typing import Any

from dlstl.data import store
from dlstl.data.read import DataSpec
from dlstl.engine.device import choose_device, describe
from dlstl.engine.loop import collapse_of
from dlstl.errors import InputError
from dlstl.inference.predictor import Predictor
from dlstl.methods.registry import method_for
from dlstl.models.files import load_model, save_model
from dlstl.models.model import Model
from dlstl.models.spec import Spec
from dlstl.pipeline.configure import Overrides, as_begun
from dlstl.pipeline.fingerprints import default_folder, describe_data
from dlstl.pipeline.job import Job, Sets, plan
from dlstl.pipeline.outcome import predictions, score
from dlstl.pipeline.report_sample import report_sample, with_new_names
from dlstl.pipeline.row_files import names_have_changed, write_row_files
from dlstl.pipeline.stages import (
    adapted_model,
    prepared,
    pretrained_file,
    pretrained_model,
    untrained_model,
)
from dlstl.progress import log
from dlstl.recipes import load
from dlstl.runs.folder import FORMAT, Record, Run
from dlstl.runs.results import Result
from dlstl.runs.sample import read_sample, write_sample


def adapt(
    source: Sets,
    target: Sets | None,
    *,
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

    The same call again resumes an unfinished run, and returns a finished one's result.
    """
    started = time.perf_counter()
    start = None if from_run is None else load_model(Run.finished(from_run).model_file)
    named = {
        "method_name": method,
        "task": task,
        "shots": shots,
        "minutes": minutes,
        "split": split,
        "seed": seed,
        "smoke": smoke or None,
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
        source, target, overrides, labels=labels, start=start, root=data_root, device=chosen, as_listed=run_format == 1
    )
    if start is not None:
        _check_start(start, job, from_run)
    _announce(job)
    data = describe_data(job, start, run_format)
    config = job.config.model_dump(mode="json")
    run = Run(out or default_folder(job, config, data))
    if start is None and not (run.results_file.exists() or pretrained_file(job).exists()):
        untrained_model(job)  # a backbone that cannot be had should not leave an empty run behind
    notes = {"recipe": recipe and Path(recipe).stem, "presets": job.presets, "hardware": describe(job.device)}
    with run.claimed(config, data, notes):
        if run.results_file.exists():
            log.info("%s has already finished", run.folder)
            if names_have_changed(run, job):
                _rename(job, run)
        else:
            _carry_out(job, run, start, started, adapts=target is not None, adapted_start=_was_adapted(from_run))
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


def adapt_repeatedly(source: Sets, target: Sets, repeats: int, **options: Any) -> list[Result]:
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


def _carry_out(job: Job, run: Run, start: Model | None, started: float, *, adapts: bool, adapted_start: bool) -> None:
    kind = method_for(job.config.method_name, job.config.task)
    earlier: list[Record] = []
    pretrains = start is not None or kind.needs_pretraining(job.config)
    if run.log_file.exists():  # count the time before an interruption too
        started -= sum(entry["seconds"] for entry in run.log())
    if not pretrains:
        start = untrained_model(job)
    elif start is None or _layers(start.spec) != _layers(job.spec):
        start, earlier = pretrained_model(job, run, start)
    before = after = Predictor(prepared(start, job.spec, job), job.device)
    rounds: list[Record] = []
    if kind.stage == "adapt":
        model, rounds = adapted_model(start, job, run, earlier)
        after = (
            before
            if collapse_of(rounds)
            else Predictor(model, job.device, before.encoders if job.config.model.frozen else None)
        )
    save_model(run.model_file, after.model)
    run.write_log(earlier + rounds)

    log.info("Scoring and saving")
    signs = rounds[-1]["signs"] if rounds else {}
    scores = score(after, job.scored, job.search)
    baseline = score(before, job.scored, job.search) if pretrains and adapts else None
    table = predictions(after, job, signs) if adapts and job.config.predictions else None
    write_row_files(run, job, table)
    write_sample(run.sample_file, report_sample(before, after, job, table))
    result = Result(
        run=None,
        task=job.config.task,
        method=job.config.method_name,
        metrics=scores.metrics,
        source_only=baseline.metrics if baseline and not adapted_start else None,
        source=job.source.name,
        target=job.target.name,
        split=job.split,
        seconds=round(time.perf_counter() - started, 1),
        signs=signs,
        details=scores.details
        | ({"cmc_before": baseline.details["cmc"]} if baseline and job.search else {})
        | ({"starting_run": baseline and baseline.metrics} if adapted_start else {})
        | ({"copies": job.copies} if job.copies else {}),
    )
    run.finish(result.to_dict())


def _rename(job: Job, run: Run) -> None:
    log.info("Its images have moved or been renamed, so the files that name them are written again")
    predictor, signs = Predictor(load_model(run.model_file), job.device), run.results().get("signs", {})
    table = predictions(predictor, job, signs) if run.predictions_file.exists() else None
    write_sample(run.sample_file, with_new_names(read_sample(run.sample_file), job, table))
    write_row_files(run, job, table)


def _was_adapted(run: DataSpec | None) -> bool:
    """Whether a starting run has learned from a target, so that its scores are not those of the source alone."""
    results = {} if run is None else Run(run).results()
    return results.get("method", "source-only") != "source-only" or "starting_run" in results.get("details", {})


def _layers(spec: Spec) -> tuple[object, ...]:
    """What a starting run must already have trained, or else they are trained on the source first."""
    return spec.net.factors, spec.net.projection, spec.source_classes


def _net_of(start: Model | None) -> load.Layer:
    """A starting run's net as settings. Layers that it lacks are left for the method to ask for."""
    if start is None:
        return {}
    net = start.spec.net.model_dump()
    return {"model": {key: value for key, value in net.items() if value or key not in ("factors", "projection")}}


def _check_start(start: Model, job: Job, from_run: DataSpec | None) -> None:
    if start.spec.references:
        raise InputError(f"{from_run} is transductive, and has no classifier to go on from. Start from a pretrain run.")
    had, wanted = start.spec.net, job.spec.net
    for key in ("backbone", "frozen", "neck", "size", "pooling", "last_stride"):
        if getattr(had, key) != getattr(wanted, key):
            raise InputError(
                f"{from_run} was trained with model.{key}={getattr(had, key)}, which --from cannot change."
            )
    if start.spec.width != job.spec.width:
        raise InputError(f"{from_run} was trained on embeddings {start.spec.width} wide, unlike {job.source.name}.")
    if start.spec.source_classes != job.spec.source_classes and job.config.task == "classify":
        raise InputError(f"{from_run} was trained on other classes than those of {job.source.name}.")


def _announce(job: Job) -> None:
    config, net = job.config, job.config.model
    model = "embeddings as given" if net.backbone == "none" else f"{net.backbone} at {net.size[0]} × {net.size[1]}"
    log.info(
        "%s: %s (%d rows) → %s (%d)", config.task, job.source.name, len(job.source), job.target.name, len(job.target)
    )
    log.info("%s with %s%s, on %s", config.method_name, "frozen " * net.frozen, model, describe(job.device))
