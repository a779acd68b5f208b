"""Choosing what a run keeps for its report."""

import copy
from functools import cache

import numpy as np
import pandas as pd

from dlstl.data.cache import decoded
from dlstl.data.decode import Size
from dlstl.data.domain import Domain
from dlstl.data.table import Data
from dlstl.graph.knn import nearest
from dlstl.inference.predictor import Predictor
from dlstl.metrics.retrieval import ignored_pairs, scorable
from dlstl.models.inference import embed, gather, update_bn_stats
from dlstl.pipeline.job import Job
from dlstl.pipeline.report_album import SIDE, faults, suspect_labels, target_galleries
from dlstl.reporting.thumbnails import thumbnails
from dlstl.runs.folder import Record
from dlstl.runs.sample import Sample, album_of, with_album
from dlstl.tasks.retrieval_split import RetrievalSplit

_SAMPLE = 500  # images of each domain
_MOST_CHECKED = 20_000  # source labels, where their embeddings cost nothing more
_THUMBNAIL = 64  # pixels on the longer side, at most
_QUERIES, _RANKS, _UNSURE = 6, 10, 24


def report_sample(before: Predictor, after: Predictor, job: Job, table: pd.DataFrame | None = None) -> Sample:
    """`table` holds the predictions, if any were made."""
    rng = np.random.default_rng(job.config.seed)
    target = job.search.gallery if job.search else job.scored if len(job.scored) else job.target
    source = _source_of(job)
    has_classes = bool(after.model.spec.classes)
    rows = np.sort(rng.permutation(len(target))[:_SAMPLE]) if has_classes else _spread(target, rng)
    sample = _side("target", target.take(rows), before, after, job, rng)
    if table is not None and has_classes:
        said = dict(zip(table["path"], table["label"].where(table["label"] != "", table["group"]), strict=True))
        sample["target_predicted"] = np.array([said.get(path, "") for path in target.column("path")[rows]], str)
    album = _named(job, table)
    if source is not None:
        drawn = source.take(_of_each_class(source, rng) if has_classes else _spread(source, rng))
        sample |= _side("source", drawn, before, after, job, rng)
        if has_classes:
            sample["source_pictures"] = np.array(thumbnails(drawn, drawn.column("path"), SIDE), bytes)
        if job.config.model.frozen or source.features is not None:  # whose embeddings have learned no label
            checked = source.take(_of_each_class(source, rng, _MOST_CHECKED))
            features = before(checked).features if job.config.model.aligned else before.pooled(checked)
        else:
            checked, features = drawn, sample["source_before"].astype(np.float32)
        album["suspects"] = suspect_labels(checked, features, str(job.device)) | {"of": len(source)}
    if job.search:
        sample |= _matches(after, job.search, job, rng)
    return with_album(sample | _unsure(after, job), album)


def with_new_names(sample: Sample, job: Job, table: pd.DataFrame | None) -> Sample:
    """The same sample, after the target's files have moved."""
    return with_album(sample, album_of(sample) | _named(job, table))


def _named(job: Job, table: pd.DataFrame | None) -> Record:
    """The part of the album that names the target's files."""
    sets = {"target": job.predicted if job.config.predictions else job.target}
    if (source := _source_of(job)) is not None:  # in pretraining, it stands in for the target
        sets = {"source": source} | ({} if source.name == job.target.name else sets)
    return faults(sets) | {"galleries": [] if table is None else target_galleries(table, job.predicted)}


def _source_of(job: Job) -> Data | None:
    return job.source if job.source is not None and len(job.source) else None


def _side(side: str, drawn: Data, before: Predictor, after: Predictor, job: Job, rng: np.random.Generator) -> Sample:
    """The labels and thumbnails of some rows, and their embeddings before and after adaptation."""
    sample = {f"{side}_labels": drawn.column("label").astype(str)}
    sample |= _thumbnails(f"{side}_images", drawn, np.arange(len(drawn)), job)
    pixels = cache(lambda size: _pixels(drawn, size))
    for moment, predictor in (("before", before), ("after", after)):
        model = predictor.model
        domain = Domain(predictor.pooled(drawn) if job.config.model.frozen else pixels(model.spec.net.size), job.device)
        if (
            side == "source" and predictor is not before and not model.spec.net.aligned
        ):  # the adapted model holds the target's statistics
            model = copy.deepcopy(model)
            update_bn_stats(model, domain, rng)
        sample[f"{side}_{moment}"] = embed(model, domain, source=side == "source").features.astype(np.float16)
        if model.spec.net.factors:
            factors = gather(model, domain, lambda batch, model=model: model(batch).factor_logits.sigmoid())  # type: ignore[misc]
            sample[f"{side}_factors_{moment}"] = factors.astype(np.float16)
    return sample


def _of_each_class(data: Data, rng: np.random.Generator, count: int = _SAMPLE) -> np.ndarray:
    """Classes take turns, so that a rare one has pictures too."""
    order = rng.permutation(len(data))
    labels = pd.Series(data.codes("label")[order])
    return np.sort(order[np.argsort(labels.groupby(labels).cumcount().to_numpy(), kind="stable")[:count]])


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


def _pixels(data: Data, size: Size) -> np.ndarray:
    return np.concatenate(list(decoded(data, size)))


def _thumbnails(name: str, data: Data, rows: np.ndarray, job: Job) -> Sample:
    if data.features is not None:
        return {}
    height, width = size = job.config.model.size
    scale = min(1, _THUMBNAIL / max(size))
    images = _pixels(data.take(rows.ravel()), (max(1, round(height * scale)), max(1, round(width * scale))))
    return {name: images.reshape(*rows.shape, *images.shape[1:])}
