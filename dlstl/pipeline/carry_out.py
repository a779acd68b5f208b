"""From a planned job to a finished run."""

import time

from dlstl.engine.loop import collapse_of
from dlstl.inference.cameras import save_offsets
from dlstl.inference.predictor import Predictor
from dlstl.methods.registry import method_for
from dlstl.models.files import load_model, save_model
from dlstl.models.model import Model
from dlstl.models.spec import Spec
from dlstl.pipeline import closed_form
from dlstl.pipeline.calibrate import calibrated
from dlstl.pipeline.job import Job
from dlstl.pipeline.outcome import predictions, score, score_untrained
from dlstl.pipeline.remember import keeping_labels
from dlstl.pipeline.report_sample import report_sample, with_new_names
from dlstl.pipeline.row_files import write_row_files
from dlstl.pipeline.stages import adapted_model, prepared, pretrained_model, untrained_model
from dlstl.progress import log
from dlstl.pseudo_labels.calibration import warning_about
from dlstl.runs.folder import Record, Run
from dlstl.runs.results import Result
from dlstl.runs.sample import read_sample, write_sample

Models = tuple[Predictor, Predictor, list[Record]]  # before adaptation and after, and the log


def carry_out(
    job: Job, run: Run, untrained: Predictor, start: Model | None, started: float, *, adapts: bool, adapted_start: bool
) -> None:
    kind = method_for(job.config.method_name, job.config.task)
    if run.log_file.exists():  # count the time before an interruption too
        started -= sum(entry["seconds"] for entry in run.log())
    pretrains = start is not None or (bool(len(job.source)) and kind.needs_pretraining(job.config))
    if job.config.model.aligned:
        before = after = closed_form.source_only(job, untrained)
        rounds = []
        if kind.stage == "adapt":
            after, entry = closed_form.adapted(job, untrained)
            rounds.append(entry)
    else:
        before, after, rounds = _trained(job, run, start, pretrains=pretrains)
    after = keeping_labels(after, job.target)
    save_model(run.model_file, after.model)
    run.write_log(rounds)

    log.info("Scoring and saving")
    signs = rounds[-1]["signs"] if rounds and kind.stage == "adapt" else {}
    estimate, scores = None, score(after, job)
    earlier = score(before, job) if pretrains and adapts else None
    if after.model.spec.classes and adapts:
        decisions = after.decide(after(job.scored if len(job.scored) else job.target))
        estimate, warning = after.estimate(decisions), warning_about(decisions)
        signs = signs | ({"warning": warning} if warning else {})
    table = predictions(after, job, signs) if adapts and job.config.predictions else None
    write_row_files(run, job, table)
    if table is not None and not after.model.spec.classes:
        save_offsets(run.cameras_file, job.predicted, lambda rows: after(rows).features)
    write_sample(run.sample_file, report_sample(before, after, job, table))
    result = Result(
        run=None,
        task=job.config.task,
        method=job.config.method_name,
        metrics=scores.metrics,
        source_only=earlier.metrics if earlier and not adapted_start else None,
        baseline=score_untrained(untrained, job).metrics if adapts else None,
        estimate=estimate,
        source=job.source.name or None,
        target=job.target.name,
        split=job.split,
        seconds=round(time.perf_counter() - started, 1),
        signs=signs,
        details=scores.details
        | ({"cmc_before": earlier.details["cmc"]} if earlier and job.search else {})
        | ({"starting_run": earlier and earlier.metrics} if adapted_start else {})
        | ({"copies": job.copies} if job.copies else {}),
    )
    run.finish(result.to_dict())


def rename(job: Job, run: Run) -> None:
    log.info("Its images have moved or been renamed, so the files that name them are written again")
    predictor, signs = Predictor(load_model(run.model_file), job.device), run.results().get("signs", {})
    table = predictions(predictor, job, signs) if run.predictions_file.exists() else None
    write_sample(run.sample_file, with_new_names(read_sample(run.sample_file), job, table))
    write_row_files(run, job, table)


def _trained(job: Job, run: Run, start: Model | None, *, pretrains: bool) -> Models:
    earlier: list[Record] = []
    if not pretrains:
        start = untrained_model(job)
    elif start is None or _layers(start.spec) != _layers(job.spec):
        start, earlier = pretrained_model(job, run, start)
    as_started = job.spec.model_copy(update={"camera_axes": start.spec.camera_axes})
    before = Predictor(prepared(start, as_started, job), job.device)
    if method_for(job.config.method_name, job.config.task).stage != "adapt":
        return before, before, earlier
    model, rounds, unknown = adapted_model(start, job, run, earlier)
    after = (
        before
        if collapse_of(rounds)
        else Predictor(model, job.device, before.encoders if job.config.model.frozen else None)
    )
    return before, calibrated(after, before, job, None if after is before else unknown), earlier + rounds


def _layers(spec: Spec) -> tuple[object, ...]:
    """What a starting run must already have trained, or else they are trained on the source first."""
    return spec.net.factors, spec.net.projection, spec.source_classes
