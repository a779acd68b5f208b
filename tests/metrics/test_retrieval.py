"""Retrieval scores against a full sort, scikit-learn and cases worked by hand."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from dlstl import blocks
from dlstl.errors import InputError
from dlstl.metrics import retrieval
from dlstl.metrics.retrieval import ignored_pairs, scorable, score_retrieval, score_similarities


def score(similarities, query_labels, gallery_labels, **protocol):
    matrix = np.asarray(similarities, np.float32)
    return score_similarities(lambda rows: matrix[rows], np.array(query_labels), np.array(gallery_labels), **protocol)


def hits_by_sorting(similarities, labels, gallery_labels, query_cameras, gallery_cameras, query_ids, gallery_ids):
    """For each query, the ranks of its matches in a sorted list with wrong rows first among ties."""
    for row, label, camera, file in zip(similarities, labels, query_cameras, query_ids, strict=True):
        entries = []
        for value, their_label, their_camera, their_file in zip(
            row, gallery_labels, gallery_cameras, gallery_ids, strict=True
        ):
            match = label >= 0 and label == their_label
            if not (file >= 0 and file == their_file) and not (match and camera >= 0 and camera == their_camera):
                entries.append((-value, match))
        yield [rank for rank, (_, match) in enumerate(sorted(entries), 1) if match]


@pytest.mark.parametrize(
    ("identities", "gallery", "levels"), [(30, 60, 10**6), (8, 90, 4), (2, 900, 10**6), (2, 900, 5)]
)
def test_scores_equal_those_of_a_full_sort(identities, gallery, levels, monkeypatch):
    monkeypatch.setattr(retrieval, "BLOCK_ENTRIES", 140 * gallery)
    monkeypatch.setattr(blocks, "cores", lambda: 3)
    rng = np.random.default_rng(levels + gallery)
    similarities = rng.integers(-levels, levels, (150, gallery))
    labels = rng.integers(-1, identities, 150), rng.integers(-1, identities, gallery)
    protocol = {
        f"{side}_{field}": rng.integers(-1, count, rows)
        for side, rows in (("query", 150), ("gallery", gallery))
        for field, count in (("cameras", 2), ("ids", 6))
    }
    hits = list(hits_by_sorting(similarities, *labels, **protocol))
    scored = [ranks for ranks in hits if ranks]

    scores = score(similarities, *labels, **protocol)
    assert scorable(*labels, **protocol).tolist() == [bool(ranks) for ranks in hits]
    assert (scores.queries, sum(scores.left_out.values())) == (len(scored), 150 - len(scored))
    assert scores.cmc == pytest.approx([100 * np.mean([r[0] <= rank for r in scored]) for rank in range(1, 51)])
    assert (scores.r1, scores.r5, scores.r10) == (scores.cmc[0], scores.cmc[4], scores.cmc[9])
    assert scores.map == pytest.approx(100 * np.mean([np.mean(np.arange(1, len(r) + 1) / r) for r in scored]))
    assert scores.minp == pytest.approx(100 * np.mean([len(r) / r[-1] for r in scored]))


def test_map_equals_scikit_learns():
    rng = np.random.default_rng(0)
    query, gallery = rng.normal(size=(20, 8)), rng.normal(size=(200, 8))
    query_labels, gallery_labels = np.arange(20) % 5, np.arange(200) % 5
    expected = [
        average_precision_score(gallery_labels == y, gallery @ q) for q, y in zip(query, query_labels, strict=True)
    ]
    assert score_retrieval(query, gallery, query_labels, gallery_labels).map == pytest.approx(100 * np.mean(expected))


def test_equal_embeddings_get_the_worst_score():
    labels = np.arange(40) // 2
    scores = score_retrieval(np.ones((20, 4)) / 2, np.ones((40, 4)) / 2, np.arange(20), labels)
    assert scores.r10 == 0
    assert scores.map == pytest.approx(100 * (1 / 39 + 2 / 40) / 2)


def test_each_query_left_out_has_its_reason():
    scores = score(
        np.zeros((5, 3)),
        [-1, 9, 0, 1, 2],
        [0, 1, 2],
        query_cameras=np.array([0, 0, 0, 0, 0]),
        gallery_cameras=np.array([0, 0, 1]),
        query_ids=np.array([10, 11, 0, 13, 14]),
        gallery_ids=np.array([0, 1, 2]),
    )
    assert scores.queries == 1
    assert scores.left_out == {
        "no label": 1,
        "label not in the gallery": 1,
        "only match is the same file": 1,
        "all matches are from the same camera": 1,
    }


def test_a_file_never_matches_itself():
    ids = {"query_ids": np.array([0]), "gallery_ids": np.array([0, 1, 2])}
    assert score([[1.0, 0.9, 0.5]], [7], [7, 3, 7], **ids).map == 50


def test_one_camera_is_refused_with_the_way_out():
    cameras = {"query_cameras": np.array([0]), "gallery_cameras": np.array([0, 0])}
    assert not scorable(np.array([0]), np.array([0, 1]), **cameras).any()
    with pytest.raises(InputError, match=r"same camera.*Leave out the cameras"):
        score([[1, 0]], [0], [0, 1], **cameras)


@pytest.mark.parametrize(
    ("query", "labels", "message"),
    [
        ([[1, 0], [np.nan, 0]], [0, 0], "query, row 1"),
        ([[np.inf, -np.inf]], [0], "query, row 0"),
        ([[1, 0, 0]], [0], "3 for query, 2 for gallery"),
        (np.empty((0, 2)), [], "not empty"),
        ([[1, 0]], [0, 1], "2 values for 1 rows"),
        ([[1, 0]], [0.5], "integer"),
        ([[1, 0]], [-2], "out of range"),
    ],
)
def test_bad_input_is_named(query, labels, message):
    with pytest.raises(InputError, match=message):
        score_retrieval(np.array(query), np.eye(2), np.array(labels), np.arange(2))


def test_bad_similarities_are_refused():
    with pytest.raises(InputError, match="row 1"):
        score([[1, 0], [0, np.nan]], [0, 1], [0, 1])
    with pytest.raises(InputError, match="shape"):
        score([[1, 0, 0]], [0], [0, 1])


def test_a_misspelt_rule_is_not_ignored():
    with pytest.raises(TypeError, match="query_camera"):
        score([[1, 0]], [0], [0, 1], query_camera=np.array([0]))


def test_ignored_pairs_are_matches_in_the_same_camera_and_the_same_file():
    cameras = {"query_cameras": np.array([0, -1]), "gallery_cameras": np.array([0, 1, 0, -1])}
    ids = {"query_ids": np.array([-1, 7]), "gallery_ids": np.array([-1, 7, 8, 9])}
    found = ignored_pairs(np.array([0, 1]), np.array([0, 0, 1, 1]), **cameras, **ids)
    assert found.astype(int).tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]
