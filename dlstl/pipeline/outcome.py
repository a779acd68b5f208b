"""What a finished model makes of the target: scores, the baseline's, an estimate without labels, and predictions."""

import pandas as pd

from dlstl.data.order import as_listed
from dlstl.inference.predictions import identity_table, prediction_table
from dlstl.inference.predictor import Predictor
from dlstl.pipeline.closed_form import labelled_examples
from dlstl.pipeline.job import Job
from dlstl.pseudo_labels.frozen import nearest_example
from dlstl.pseudo_labels.identities import Scale, discover
from dlstl.recipes.settings import Clustering
from dlstl.runs.folder import Record
from dlstl.tasks.scores import Scores, score_classes

_BASELINE_EXAMPLES = 5000  # of the source, where they have to be embedded for the baseline alone


def score(predictor: Predictor, job: Job) -> Scores:
    if job.search is not None:
        return job.search.score(predictor(job.search.query).features, predictor(job.search.gallery).features)
    if not predictor.model.spec.classes or not job.scored.distinct("label"):
        return Scores()
    decisions = predictor.decide(predictor(job.scored))
    return score_classes(job.scored, decisions.guess, predictor.model.spec.classes, decisions.group >= 0)


def score_untrained(untrained: Predictor, job: Job) -> Scores:
    """The encoder as it came: its own ranking, or the label of the nearest labelled image or class name."""
    if not job.task.has_classes or not job.scored.distinct("label"):
        return score(untrained, job)
    examples = labelled_examples(job, untrained, None if job.config.model.frozen else _BASELINE_EXAMPLES)
    guess = nearest_example(examples[0], untrained(job.scored).features, str(job.device))
    return score_classes(job.scored, guess, job.spec.classes)


def predictions(predictor: Predictor, job: Job, signs: Record) -> pd.DataFrame:
    """`signs` are those of the last round."""
    rows, classes = job.predicted, predictor.model.spec.classes
    predicted = predictor(rows)
    if not classes:
        settings = Clustering(**Clustering.among(job.config.method))
        found, _ = discover(predicted.features, rows.codes("camera"), settings, str(job.device), Scale.of(signs))
        return as_listed(identity_table(rows.column("path"), found), rows)
    decisions = predictor.decide(predicted).with_labels(rows.codes("label", classes))
    return as_listed(prediction_table(rows.column("path"), classes, decisions), rows)
