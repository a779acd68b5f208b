"""The peers' side of each job. They are imported as installed modules, inside the process that measures them."""

import collections
import collections.abc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from graph_inputs import Split, centred, load
from graph_ours import Scores
from scipy import sparse


def ranking(folder: Path) -> Callable[[], Scores]:
    query, gallery = load(folder, "query"), load(folder, "gallery")
    evaluate, distances = _evaluator(query, gallery), -(query.features @ gallery.features.T)
    return lambda: evaluate(distances)


def scoring(folder: Path) -> Callable[[], Scores]:
    import torch
    from fastreid.utils.compute_dist import build_dist

    query, gallery = load(folder, "query"), load(folder, "gallery")
    evaluate, q, g = _evaluator(query, gallery), torch.from_numpy(query.features), torch.from_numpy(gallery.features)
    return lambda: evaluate(build_dist(q, g, "cosine"))


def reranking(folder: Path) -> Callable[[], Scores]:
    query, gallery = load(folder, "query"), load(folder, "gallery")
    evaluate, q, g = _evaluator(query, gallery), query.features, gallery.features
    from fastreid.evaluation.rerank import re_ranking

    def euclidean(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(2 - 2 * (a @ b.T), 0))

    return lambda: evaluate(re_ranking(euclidean(q, g), euclidean(q, q), euclidean(g, g)))


def clustering(folder: Path) -> Callable[[], np.ndarray]:
    import torch
    from fastreid.utils.compute_dist import compute_jaccard_distance
    from sklearn.cluster import DBSCAN

    features = torch.from_numpy(centred(folder, "train"))
    clusterer = DBSCAN(eps=0.6, min_samples=4, metric="precomputed", n_jobs=-1)
    return lambda: clusterer.fit_predict(compute_jaccard_distance(features, k1=30, k2=6, search_option=3))


def knn(folder: Path) -> Callable[[], np.ndarray]:
    import faiss

    features = centred(folder, "train")

    def work() -> np.ndarray:
        index = faiss.IndexFlatIP(features.shape[1])
        index.add(features)
        return index.search(features, 31)[1]

    return work


def swap(terms: Path) -> Callable[[], np.ndarray]:
    from bkgco import GCO

    arrays = np.load(terms)
    costs = arrays["costs"].astype(np.float64)
    nodes, labels = costs.shape
    # GCO takes each pair of nodes once.
    graph = sparse.csr_array((arrays["weights"], np.sort(arrays["edges"], axis=1).T), shape=(nodes, nodes)).tocoo()
    edges = np.column_stack([graph.row, graph.col])

    def work() -> np.ndarray:
        with GCO(nodes, labels, dtype=np.float64) as solver:
            solver.set_data_cost(costs)
            solver.set_smooth_cost(1 - np.eye(labels))
            solver.set_neighbors(edges, graph.data)
            solver.set_labeling(costs.argmin(axis=1))
            solver.swap()
            return solver.get_labeling()

    return work


def blas_kernels() -> str:
    """FAISS ships an older OpenBLAS than NumPy, which falls back to slow kernels on a chip that it does not know."""
    import faiss  # noqa: F401
    from threadpoolctl import threadpool_info

    found = [library for library in threadpool_info() if library["user_api"] == "blas"]
    return ", ".join(
        sorted(
            {"{internal_api} {version} ({architecture})".format(**{"architecture": "?"} | library) for library in found}
        )
    )


def _evaluator(query: Split, gallery: Split) -> Callable[[np.ndarray], Scores]:
    # fast-reid 1.4.0 imports this name from where it was before Python 3.10.
    collections.Mapping = collections.abc.Mapping  # type: ignore[attr-defined]
    from fastreid.evaluation.rank_cylib.rank_cy import evaluate_cy

    def evaluate(distances: np.ndarray) -> Scores:
        cmc, precision, penalty = evaluate_cy(
            distances, query.labels, gallery.labels, query.cameras, gallery.cameras, 50
        )
        return 100 * float(cmc[0]), 100 * float(precision.mean()), 100 * float(penalty.mean())

    return evaluate
