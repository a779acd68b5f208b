"""What a finished model makes of the target: scores and predictions."""

import numpy as np
import pandas as pd

from dlstl.data.order import as_listed
from dlstl.data.table import Data
from dlstl.inference.predictions import identity_table, prediction_table
from dlstl.inference.predictor import Predictor
from dlstl.pipeline.job import Job
from dlstl.pseudo_labels.identities import discover
from dlstl.recipes.settings import Clustering
from dlstl.runs.folder import Record
from dlstl.tasks.retrieval_split import RetrievalSplit
from dlstl.tasks.scores import Scores, score_classes


def score(predictor: Predictor, rows: Data, search: RetrievalSplit | None) -> Scores:
    if search is not None:
        return search.score(predictor(search.query).features, predictor(search.gallery).features)
    if not predictor.model.spec.classes or not rows.distinct("label"):
        return Scores()
    return score_classes(rows, predictor.decide(predictor(rows)).guess, predictor.model.spec.classes)


def predictions(predictor: Predictor, job: Job, signs: Record) -> pd.DataFrame:
    """`signs` are those of the last round."""
    rows, classes = job.predicted, predictor.model.spec.classes
    predicted = predictor(rows)
    if not classes:
        settings = Clustering(**Clustering.among(job.config.method))
        found, _ = discover(
            predicted.features, rows.codes("camera"), settings, str(job.device), signs.get("k1", np.inf)
        )
        return as_listed(identity_table(rows.column("path"), found), rows)
    decisions = predictor.decide(predicted).with_labels(rows.codes("label", classes))
    return as_listed(prediction_table(rows.column("path"), classes, decisions.unrejected()), rows)
