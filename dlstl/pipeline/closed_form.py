"""A job on a frozen encoder: the layers above it are fitted in closed form, with no training steps."""

import time

import numpy as np
import torch

from dlstl.data.table import Data
from dlstl.inference.examples import name_examples, names_to_read
from dlstl.inference.predictor import Predictor
from dlstl.models.model import Model
from dlstl.pipeline.job import Job
from dlstl.pipeline.remember import remembering
from dlstl.pseudo_labels.alignment import Alignment, Examples, align, thinned
from dlstl.pseudo_labels.calibration import temperature_for
from dlstl.pseudo_labels.frozen import fit_frozen
from dlstl.pseudo_labels.identity_space import identity_space
from dlstl.pseudo_labels.source_classifier import SourceClassifier
from dlstl.pseudo_labels.uneven import classes_in_use
from dlstl.runs.folder import Record


def labelled_examples(job: Job, untrained: Predictor, most: int | None = None) -> list[Examples]:
    """What the classes are known by before adaptation. Where the source's are not the target's, its labelled images."""
    classes, own = job.spec.classes, job.target.labelled()
    rows = own if len(own) and not (job.task.shares_classes and (len(job.source) or job.config.classes)) else job.source
    rows = rows if most is None else rows.take(thinned(np.arange(len(rows)), most))
    found = [Examples(untrained(rows, source=True).features, rows.codes("label", classes))] if len(rows) else []
    names = (
        names_to_read(job.config.classes, job.source.distinct("label"), untrained) if job.task.shares_classes else ()
    )
    return found + ([name_examples(names, classes, untrained)] if names else [])


def source_only(job: Job, untrained: Predictor) -> Predictor:
    """Fitted to the labelled examples as if they were the target too."""
    if not job.task.has_classes:
        if not len(job.source):
            return untrained
        source = _identities(job.source, untrained)
        space = identity_space(source, source.features, job.source.codes("camera"), 0, str(job.device))
        return Predictor(_model(job, untrained, space), job.device, untrained.encoders)
    examples = labelled_examples(job, untrained)
    if not len(job.source) and job.config.classes:  # names and images lie apart, so only the target can align them
        return untrained
    source = examples[0]
    alignment = align(source, source.features, job.config.align.whitening)
    aligned = alignment.of_examples(source)
    classifier = SourceClassifier.fit(aligned, aligned.features, shift=0.1)  # as some shift is to be expected
    weights = np.zeros((len(job.spec.classes), aligned.features.shape[1]), np.float32)
    weights[classifier.classes] = job.config.align.scale * classifier.linear
    return Predictor(_model(job, untrained, alignment, weights), job.device, untrained.encoders)


def adapted(job: Job, untrained: Predictor) -> tuple[Predictor, Record]:
    """The model, and the one entry of its log."""
    started, settings, device = time.perf_counter(), job.config.align, str(job.device)
    target, signs = untrained(job.target).features, {}
    if not job.task.has_classes:
        source = _identities(job.source, untrained) if len(job.source) else None
        model = _model(job, untrained, identity_space(source, target, job.target.codes("camera"), 2, device))
    else:
        classes, closed = job.spec.classes, job.config.closed
        sources = labelled_examples(job, untrained) if job.task.shares_classes else []
        labels = job.target.codes("label", classes)
        fitted = fit_frozen(sources, target, labels, len(classes), settings, closed=closed, device=device)
        found, decisions = fitted.found, fitted.predicted.decide()
        sample = thinned(
            np.flatnonzero(decisions.group < 0) if (decisions.group < 0).any() else np.arange(len(target)), 1024
        )
        temperature = temperature_for(found.features[sample] @ found.weights.T, decisions.confidence[sample].mean())
        model = _model(job, untrained, found.alignment, found.weights / temperature)
        model = remembering(model, fitted.predicted, found.directions, fitted.likeness, closed=closed)
        signs = {
            "shift": round(found.alignment.shift, 4),
            "changed": float((found.first.guess != decisions.guess).mean()),
            "largest_class": float(np.bincount(decisions.guess).max() / len(target)),
            "classes": classes_in_use(decisions.guess),
            "search": found.neighbours.search,
        }
    entry = {
        "stage": "adapt",
        "round": 1,
        "signs": signs,
        "losses": {},
        "seconds": round(time.perf_counter() - started, 2),
    }
    return Predictor(model, job.device, untrained.encoders), entry


def _identities(rows: Data, untrained: Predictor) -> Examples:
    return Examples(untrained(rows).features, rows.codes("label"))


def _model(job: Job, untrained: Predictor, alignment: Alignment, weights: np.ndarray | None = None) -> Model:
    """`weights` has a row for each of the job's classes."""
    model = Model(job.spec, pretrained=False, like=untrained.model)
    model.neck.load_state_dict({"mean": torch.tensor(alignment.mean), "matrix": torch.tensor(alignment.matrix)})
    with torch.no_grad():
        for parameter in model.source_classifier.parameters():
            parameter.zero_()
        if weights is not None:
            shared = len(job.spec.classes) - len(job.spec.target_classes)
            layers = (model.source_classifier, weights[:shared]), (model.head.target_classifier, weights[shared:])
            for layer, rows in layers:
                if len(rows):
                    layer.load_state_dict({"weight": torch.tensor(rows)})
    return model
