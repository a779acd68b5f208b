"""What a finished model makes of the target: scores and predictions."""

import numpy as np

from dlstl.api.embedder import Embedder
from dlstl.api.job import Job
from dlstl.api.labelling import Labelling, identity_labelling, labelling
from dlstl.api.scoring import Scores, Search, score_classes
from dlstl.data.table import Data
from dlstl.methods.identities import discover
from dlstl.recipes.settings import Clustering
from dlstl.runs.folder import Record


def score(embedder: Embedder, rows: Data, search: Search | None) -> Scores:
    if search is not None:
        return search.score(embedder(search.query).features, embedder(search.gallery).features)
    if not embedder.model.spec.classes or not rows.distinct("label"):
        return Scores()
    return score_classes(rows, embedder.predict(embedder(rows)), embedder.model.spec.classes)


def predictions(embedder: Embedder, job: Job, signs: Record) -> Labelling:
    """`signs` are those of the last round."""
    rows, classes = job.predicted, embedder.model.spec.classes
    embedded = embedder(rows)
    if not classes:
        settings = Clustering(**Clustering.among(job.config.method))
        found, _ = discover(embedded.features, rows.codes("camera"), settings, str(job.device), signs.get("k1", np.inf))
        return identity_labelling(rows, found)
    given, predicted = rows.codes("label", classes), embedder.predict(embedded)
    confidence = np.where(given >= 0, 1, embedded.probabilities[np.arange(len(rows)), predicted])
    return labelling(rows, classes, np.where(given >= 0, given, predicted), confidence)
