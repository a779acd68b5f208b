"""The two stages of training: pretraining, which is cached, and adaptation."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from dlstl.data.cache import digest_of, load_inputs
from dlstl.data.domain import Domain
from dlstl.data.store import cache_folder
from dlstl.data.table import Data
from dlstl.engine.device import fastest_precision, place
from dlstl.engine.loop import train
from dlstl.inference.predictor import Predictor
from dlstl.methods.pretrain import Pretrain
from dlstl.methods.registry import method_for
from dlstl.models.files import load_model_and_notes, remove_if_damaged, save_model, weights_digest
from dlstl.models.inference import gather
from dlstl.models.model import Model, load_matching_weights
from dlstl.models.spec import Spec
from dlstl.pipeline.fingerprints import fingerprint, given_weights
from dlstl.pipeline.job import Job
from dlstl.processes import locked
from dlstl.progress import log
from dlstl.runs.atomic import remove
from dlstl.runs.folder import Record, Run
from dlstl.tasks.registry import task_named


def untrained_model(job: Job, start: Model | None = None) -> Model:
    """What pretraining begins with: the backbone's published weights, or whatever fits of `start`."""
    torch.manual_seed(job.config.pretrain_seed)
    spec = job.spec.model_copy(update={"target_classes": ()})
    return place(Model(spec, pretrained=True) if start is None else load_matching_weights(start, spec), job.device)


def pretrained_file(job: Job, start: Model | None = None) -> Path:
    config = job.config
    settings = config.model_dump(include={"model", "augment", "pretrain", "pretrain_seed"})
    arithmetic = job.device.type, fastest_precision(job.device)
    key = digest_of(
        fingerprint(job.source, job),
        settings,
        task_named(config.task).has_classes,
        version("dlstl"),
        arithmetic,
        given_weights(job),
    )
    return cache_folder("pretrained") / f"{key if start is None else digest_of(key, weights_digest(start))}.safetensors"


def pretrained_model(job: Job, run: Run, start: Model | None = None) -> tuple[Model, list[Record]]:
    """The source model and its log, trained now unless the cache holds it."""
    file = pretrained_file(job, start)
    with locked(file.with_suffix(".lock")):
        remove_if_damaged(file)
        if file.exists():
            file.touch()
            log.info("Reusing the cached pretraining on %s", job.source.name)
        else:
            model = untrained_model(job, start)
            source = _domain(job.source, job.spec.source_classes, model, job)
            checkpoint = file.with_suffix(".checkpoint")
            remove_if_damaged(checkpoint)
            rounds = train(Pretrain(model, source, source, job.config), checkpoint, run.write_log)
            model.target_projection.load_state_dict(model.source_projection.state_dict())
            save_model(file, model, rounds=rounds)
            remove(checkpoint)
    model, notes = load_model_and_notes(file)
    return model, notes["rounds"]


def prepared(model: Model, spec: Spec, job: Job) -> Model:
    """A copy of `model` to `spec`. A new class's weights start as the mean of its labelled images."""
    torch.manual_seed(job.config.seed)
    model = place(load_matching_weights(model, spec), job.device)
    if spec.target_classes:
        given = _domain(
            job.target.take(np.isin(job.target.column("label"), spec.target_classes)), spec.target_classes, model, job
        )
        factors = F.normalize(torch.from_numpy(gather(model, given, lambda batch: model(batch).factor_logits)))
        sums = torch.zeros(len(spec.target_classes), factors.shape[1]).index_add_(
            0, torch.tensor(given.labels), factors
        )
        length = (
            float(model.source_classifier.get_parameter("weight").detach().norm(dim=1).mean())
            if job.task.shares_classes
            else 1
        )
        model.head.target_classifier.load_state_dict({"weight": length * F.normalize(sums)})
    return model


def adapted_model(
    start: Model, job: Job, run: Run, earlier: list[Record]
) -> tuple[Model, list[Record], np.ndarray | None]:
    """The model, its log, and which of the target's rows it took for no known class, if it looked for any."""
    kind = method_for(job.config.method_name, job.config.task)
    source = _domain(job.source, job.spec.source_classes, start, job)
    target = _domain(job.target, job.spec.classes, start, job)
    model = prepared(start, kind.spec_for(job.spec, source, job.config), job)
    method = kind(model, source, target, job.config)
    rounds = train(method, run.checkpoint_file, lambda so_far: run.write_log(earlier + so_far))
    return model, rounds, method.memory.get("unknown")


def _domain(data: Data, classes: tuple[str, ...], model: Model, job: Job) -> Domain:
    net = job.config.model
    if not len(data):
        return Domain(np.empty((0, 0), np.float32), job.device)
    inputs = Predictor(model, job.device).pooled(data) if net.frozen else load_inputs(data, net.size)
    return Domain(inputs, job.device, data.codes("label", classes), data.codes("camera"))
