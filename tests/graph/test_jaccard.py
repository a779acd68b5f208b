"""Clustering and re-ranking against the papers' definitions, written with sets and dense matrices."""

import tracemalloc

import numpy as np
import pytest
from made import two_views
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from dlstl.errors import InputError
from dlstl.graph import cluster, encoding, exact, rerank
from dlstl.graph.cluster import find_identities
from dlstl.graph.encoding import encode, find_ranks
from dlstl.graph.features import unit
from dlstl.graph.rerank import reranked
from dlstl.metrics import retrieval


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(cluster, "BLOCK_ROWS", 37)
    monkeypatch.setattr(encoding, "BLOCK_ROWS", 41)


def reciprocal(ranks):
    return [{j for j in row if i in ranks[j]} for i, row in enumerate(ranks)]


def jaccard_of(sets, distances, expansion):
    weights = np.zeros_like(distances)
    for i, members in enumerate(map(list, sets)):
        weights[i, members] = np.exp(-distances[i, members]) / np.exp(-distances[i, members]).sum()
    weights = weights[expansion].mean(axis=1)
    return np.array(
        [1 - np.minimum(row, weights).sum(axis=1) / np.maximum(row, weights).sum(axis=1) for row in weights]
    )


def zhong(distances, k1, k2, columns):
    ranks = np.argsort(distances)
    wide, narrow = reciprocal(ranks[:, :columns]), reciprocal(ranks[:, : round(k1 / 2) + 1])
    grown = [own.union(*(narrow[j] for j in own if len(narrow[j] & own) > 2 / 3 * len(narrow[j]))) for own in wide]
    return jaccard_of(grown, distances, ranks[:, :k2])


def chen(distances, cameras):
    same = cameras[:, None] == cameras
    inside, outside = np.argsort(np.where(same, distances, np.inf)), np.argsort(np.where(same, np.inf, distances))
    sets = [a | b for a, b in zip(reciprocal(inside[:, :6]), reciprocal(outside[:, :20]), strict=True)]
    return jaccard_of(sets, distances, np.hstack([inside[:, :2], outside[:, :4]]))


def assert_dbscan_of(distances, found, eps, min_samples):
    expected = DBSCAN(eps, min_samples=min_samples, metric="precomputed").fit_predict(distances)
    assert expected.max() > 2
    assert np.array_equal(found.labels, expected)
    close = (distances <= eps) & ~np.eye(len(distances), dtype=bool)
    confidence = (close * (1 - distances)).sum(axis=1) / close.sum(axis=1).clip(1)
    np.testing.assert_allclose(found.confidence, np.where(expected >= 0, confidence, 0), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("k1", "k2", "eps", "min_samples"), [(30, 6, 0.45, 4), (12, 3, 0.6, 7), (5, 1, 0.7, 2), (4, 6, 0.4, 1)]
)
def test_clusters_are_scikit_learns_on_the_dense_distance(identities, seed, k1, k2, eps, min_samples):
    features, _ = identities(20, 12, noise=1.2, seed=seed)
    found = find_identities(features, k1=k1, k2=k2, eps=eps, min_samples=min_samples)
    assert_dbscan_of(zhong(cdist(features, features, "sqeuclidean"), k1, k2, k1), found, eps, min_samples)


def test_camera_aware_clusters_follow_the_dense_distance(identities):
    features, _ = identities(15, 16, noise=1.1)
    cameras = np.arange(240) % 4
    found = find_identities(features, cameras, eps=0.4, camera_aware=True)
    assert_dbscan_of(chen(cdist(features, features, "sqeuclidean"), cameras), found, 0.4, 4)


def test_camera_awareness_sees_through_a_camera_offset(identities):
    features, truth = identities(30, 24, noise=0.4)
    cameras = np.arange(720) % 6
    features = features + 1.2 * unit(np.random.default_rng(1).normal(size=(6, 32)))[cameras]
    plain, aware = (find_identities(features, cameras, eps=0.5, camera_aware=on).labels for on in (False, True))
    assert adjusted_rand_score(truth, aware) > adjusted_rand_score(truth, plain) + 0.2


def test_one_camera_falls_back_to_the_plain_distance(identities):
    features, _ = identities(8, 20)
    assert np.array_equal(find_identities(features, camera_aware=True).labels, find_identities(features).labels)


@pytest.mark.parametrize("camera_aware", [False, True])
def test_two_images_an_identity(identities, camera_aware):
    features, truth = identities(50, 2, noise=0.3)
    cameras = np.argsort(np.argsort(truth)) % 2
    found = find_identities(features, cameras, k1=2, k2=1, min_samples=2, eps=0.5, camera_aware=camera_aware)
    assert adjusted_rand_score(truth, found.labels) == 1


@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("camera_aware", [False, True])
def test_too_few_rows_are_all_outliers(rows, camera_aware):
    found = find_identities(np.eye(rows), np.arange(rows), camera_aware=camera_aware)
    assert found.labels.tolist() == [-1] * rows
    assert not found.confidence.any()


def test_equal_rows_are_one_cluster():
    assert not find_identities(np.ones((100, 4))).labels.any()


@pytest.mark.parametrize("settings", [{"eps": 1}, {"eps": 0}, {"k1": 0}, {"min_samples": 0}])
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        find_identities(np.eye(3), **settings)


@pytest.mark.parametrize(("queries", "rows"), [(90, 240), (1, 2), (2, 7)])
def test_reranking_follows_the_dense_distance(identities, queries, rows):
    features = identities(20, 12, noise=1.2)[0][:rows]
    distances = cdist(features, features, "sqeuclidean")
    distances /= distances.max(axis=1, keepdims=True)
    expected = 1 - (0.7 * zhong(distances, 20, 6, 21) + 0.3 * distances)[:queries, queries:]
    similarities = reranked(features[:queries], features[queries:])
    np.testing.assert_allclose(similarities(slice(None)), expected, atol=1e-5)
    np.testing.assert_allclose(similarities(slice(queries // 2, 999)), expected[queries // 2 :], atol=1e-5)


def test_sampling_the_farthest_rows_barely_moves_the_score(identities, monkeypatch):
    features, labels = identities(100, 15, noise=1.1)
    scores = []
    for scouts in rerank.SCOUTS, len(features):
        monkeypatch.setattr(rerank, "SCOUTS", scouts)
        scores.append(
            retrieval.score_similarities(reranked(features[:300], features[300:]), labels[:300], labels[300:]).map
        )
    assert scores[0] == pytest.approx(scores[1], abs=0.1)
    assert scores[0] > retrieval.score_retrieval(features[:300], features[300:], labels[:300], labels[300:]).map + 5


def test_memory_grows_with_the_rows_and_not_their_square(identities, monkeypatch):
    monkeypatch.setattr(exact, "TILE", 512)
    monkeypatch.setattr(retrieval, "BLOCK_ENTRIES", 2**18)

    def peak(count):
        features, labels = identities(count, 20)
        tracemalloc.start()
        try:
            find_identities(features)
            retrieval.score_similarities(reranked(features[::2], features[1::2]), labels[::2], labels[1::2])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    find_identities(np.eye(5)), reranked(np.eye(5), np.eye(5))(slice(None))  # compiling allocates too
    assert peak(400) < 6 * peak(100)


@pytest.mark.parametrize("by_camera", [False, True])
@pytest.mark.parametrize(("k1", "k2"), [(30, 6), (15, 3), (8, 2), (4, 1), (3, 1)])
def test_one_search_serves_every_smaller_scale(k1, k2, by_camera):
    features, _, cameras = two_views(40, (3, 2))
    features, cameras = unit(features), cameras if by_camera else None
    wide, own = (find_ranks(features, cameras, k1=a, k2=b, device="cpu") for a, b in ((30, 6), (k1, k2)))
    one, other = (encode(features, ranks, k1=k1, k2=k2, columns=k1).toarray() for ranks in (wide, own))
    assert np.array_equal(one, other)
