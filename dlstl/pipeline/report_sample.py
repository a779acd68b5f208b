"""Choosing what a run keeps for its report."""

import copy

import numpy as np
from PIL import Image

from dlstl.data.cache import decoded
from dlstl.data.domain import Domain
from dlstl.data.table import Data
from dlstl.graph.knn import nearest
from dlstl.inference.predictor import Predictor
from dlstl.metrics.retrieval import ignored_pairs, scorable
from dlstl.models.inference import embed, gather, update_bn_stats
from dlstl.pipeline.job import Job
from dlstl.runs.sample import Sample
from dlstl.tasks.retrieval_split import RetrievalSplit

_SAMPLE = 500  # images of each domain
_THUMBNAIL = 64  # pixels on the longer side, at most
_QUERIES, _RANKS, _UNSURE = 6, 10, 24


def report_sample(before: Predictor, after: Predictor, job: Job) -> Sample:
    rng = np.random.default_rng(job.config.seed)
    target = job.search.gallery if job.search else job.scored if len(job.scored) else job.target
    sample: Sample = {}
    for side, data in (("source", job.source), ("target", target)):
        rows = _spread(data, rng) if job.config.task == "retrieve" else np.sort(rng.permutation(len(data))[:_SAMPLE])
        sample[f"{side}_labels"] = data.column("label")[rows].astype(str)
        sample |= _thumbnails(f"{side}_images", data, rows, job)
        for moment, predictor in (("before", before), ("after", after)):
            net, model = job.config.model, predictor.model
            drawn = data.take(rows)
            domain = Domain(predictor.pooled(drawn) if net.frozen else _pixels(drawn, job), job.device)
            if side == "source" and predictor is not before:  # the adapted model holds the target's statistics
                model = copy.deepcopy(model)
                update_bn_stats(model, domain, rng)
            sample[f"{side}_{moment}"] = embed(model, domain, source=side == "source").features.astype(np.float16)
            if model.spec.net.factors:
                factors = gather(model, domain, lambda batch, model=model: model(batch).factor_logits.sigmoid())  # type: ignore[misc]
                sample[f"{side}_factors_{moment}"] = factors.astype(np.float16)
    if job.search:
        sample |= _matches(after, job.search, job, rng)
    return sample | _unsure(after, job)


def _spread(data: Data, rng: np.random.Generator) -> np.ndarray:
    """Whole identities, where they are known: single images of each would show no clusters."""
    labels = data.codes("label")
    if labels.max() < 0:
        return np.sort(rng.permutation(len(data))[:_SAMPLE])
    turn = rng.permutation(labels.max() + 1)[labels]
    crowd = np.bincount(labels + 1)[labels + 1] > _SAMPLE / 5  # such as a gallery's distractors
    return np.sort(np.lexsort((turn, crowd))[:_SAMPLE])


def _matches(predictor: Predictor, search: RetrievalSplit, job: Job, rng: np.random.Generator) -> Sample:
    """A few queries' first matches, under the same rule as the scores."""
    queries = rng.permutation(np.flatnonzero(scorable(*search.codes("label"), **search.protocol())))[:_QUERIES]
    few = RetrievalSplit(search.query.take(queries), search.gallery)
    labels, gallery_labels = few.codes("label")
    similarities = predictor(search.query).features[queries] @ predictor(search.gallery).features.T
    right, ignored = labels[:, None] == gallery_labels, ignored_pairs(labels, gallery_labels, **few.protocol())
    ranks = min(_RANKS, int((~ignored).sum(1).min()))
    found = np.argsort(np.where(ignored, np.inf, -similarities), axis=1, kind="stable")[:, :ranks]
    return {
        "match_right": np.take_along_axis(right, found, 1),
        **_thumbnails("query_images", search.query, queries, job),
        **_thumbnails("match_images", search.gallery, found, job),
    }


def _unsure(predictor: Predictor, job: Job) -> Sample:
    """The images with the least likely class; for retrieval, those farthest from any other."""
    embedded, classes = predictor(job.predicted), predictor.model.spec.classes
    if classes:
        decisions = predictor.decide(embedded)
        sureness, names = decisions.confidence, np.array(classes)[decisions.guess]
    else:
        sureness = nearest(embedded.features, k=1, device=str(job.device)).similarities[:, 0]
        names = np.full(len(sureness), "")
    rows = np.argsort(sureness, kind="stable")[:_UNSURE]
    images = _thumbnails("unsure_images", job.predicted, rows, job)
    return {"unsure_labels": names[rows], "unsure_confidence": sureness[rows], **images}


def _pixels(data: Data, job: Job) -> np.ndarray:
    return np.concatenate(list(decoded(data, job.config.model.size)))


def _thumbnails(name: str, data: Data, rows: np.ndarray, job: Job) -> Sample:
    if data.features is not None:
        return {}
    height, width = size = job.config.model.size
    scale = min(1, _THUMBNAIL / max(size))
    smaller = max(1, round(width * scale)), max(1, round(height * scale))
    images = np.stack(
        [np.asarray(Image.fromarray(row).resize(smaller)) for row in _pixels(data.take(rows.ravel()), job)]
    )
    return {name: images.reshape(*rows.shape, *images.shape[1:])}
