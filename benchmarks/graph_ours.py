"""dlstl's side of each job. Each function loads its inputs and returns the work to be timed."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from graph_inputs import Split, centred, load

from dlstl.graph import swap as solver
from dlstl.graph.cluster import find_identities
from dlstl.graph.knn import nearest
from dlstl.graph.rerank import reranked
from dlstl.metrics.retrieval import RetrievalScores, Similarities, score_retrieval, score_similarities

Scores = tuple[float, float, float]  # R1, mAP, mINP


def ranking(folder: Path) -> Callable[[], Scores]:
    query, gallery = load(folder, "query"), load(folder, "gallery")
    similarities = query.features @ gallery.features.T
    return lambda: _score(lambda rows: similarities[rows], query, gallery)


def scoring(folder: Path) -> Callable[[], Scores]:
    q, g = load(folder, "query"), load(folder, "gallery")
    return lambda: _headline(
        score_retrieval(q.features, g.features, q.labels, g.labels, query_cameras=q.cameras, gallery_cameras=g.cameras)
    )


def reranking(folder: Path) -> Callable[[], Scores]:
    query, gallery = load(folder, "query"), load(folder, "gallery")
    return lambda: _score(reranked(query.features, gallery.features), query, gallery)


def clustering(folder: Path) -> Callable[[], np.ndarray]:
    features = centred(folder, "train")
    return lambda: find_identities(features, eps=0.6).labels


def knn(folder: Path, torch_loaded: bool) -> Callable[[], np.ndarray]:
    if torch_loaded:
        import torch  # noqa: F401
    features = centred(folder, "train")
    return lambda: nearest(features, k=30).indices


def swap(terms: Path) -> Callable[[], np.ndarray]:
    arrays = dict(np.load(terms))
    return lambda: solver.swap(**arrays)


def recall(folder: Path, name: str) -> Callable[[], tuple[float, str]]:
    """The approximate search, checked by brute force on rows drawn apart from those that it tunes itself on."""
    features = centred(folder, name)
    sample = np.random.default_rng(1).permutation(len(features))[:1000]
    truth = []
    for rows in np.array_split(sample, 40):
        similarities = features[rows] @ features.T
        similarities[np.arange(len(rows)), rows] = -np.inf
        truth.extend(np.argpartition(similarities, -30)[:, -30:].copy())

    def work() -> tuple[float, str]:
        found = nearest(features, k=30, exact_pairs=0)
        return shared_neighbours(found.indices[sample], np.array(truth)), found.search

    return work


def shared_neighbours(first: np.ndarray, second: np.ndarray) -> float:
    return float((first[:, :, None] == second[:, None, :]).any(axis=2).mean())


def _score(similarities: Similarities, q: Split, g: Split) -> Scores:
    return _headline(
        score_similarities(similarities, q.labels, g.labels, query_cameras=q.cameras, gallery_cameras=g.cameras)
    )


def _headline(scores: RetrievalScores) -> Scores:
    return scores.r1, scores.map, scores.minp
