import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dlstl.graph import knn
from dlstl.graph.features import unit
from dlstl.graph.near_copies import distinct_shots
from dlstl.graph.other_files import nearest_other_files
from dlstl.pseudo_labels.identities import discover
from dlstl.recipes.settings import Clustering


def rows(count, seed=0):
    return unit(np.random.default_rng(seed).normal(size=(count, 16)).astype(np.float32))


@pytest.mark.parametrize("k", [1, 7, 150])
def test_identical_rows_are_searched_once_and_all_found(k, monkeypatch):
    base = rows(200)
    base[::2], base[1:20:2] = base[0], base[1]
    monkeypatch.setattr(knn, "CROWD", 0)
    search, searched = knn._search, []
    monkeypatch.setattr(knn, "_search", lambda *given: searched.append(len(given[1])) or search(*given))
    for queries in (None, rows(30, 1)):
        truth = (base if queries is None else queries) @ base.T
        if queries is None:
            np.fill_diagonal(truth, -9)
        near = knn.nearest(base, k=k) if queries is None else knn.nearest(queries, base, k=k)
        assert np.allclose(near.similarities, -np.sort(-truth)[:, :k], atol=1e-5)
        assert np.allclose(near.similarities, np.take_along_axis(truth, near.indices, 1), atol=1e-5)
        assert all(len(set(row)) == k for row in near.indices.tolist())
    assert searched == [92, 92]


@pytest.mark.parametrize("k", [5, 500])
def test_a_file_never_matches_itself_however_many_rows_it_has(k):
    features, files = rows(200), np.r_[[0] * 120, [1] * 3, [-1] * 7, 2:72]
    found, _ = nearest_other_files(features, features, files, files, k, "cpu")
    for row, file in enumerate(files):
        truth = [other for other in np.argsort(-features @ features[row]) if file < 0 or files[other] != file]
        assert set(found[row][found[row] >= 0]) == set(truth[:k])


def filmed(identities, shots, frames, spread):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(identities, 64)).repeat(shots, axis=0)
    taken = (centres + spread * rng.normal(size=centres.shape)).repeat(frames, axis=0)
    return (taken + 0.05 * rng.normal(size=taken.shape)).astype(np.float32)


@pytest.mark.parametrize("spread", [0.5, 1.5])
def test_a_bursts_frames_are_one_shot(spread):
    first, places = distinct_shots(filmed(44, 6, 10, spread))
    assert (first.tolist(), places.tolist()) == (list(range(0, 2640, 10)), np.arange(264).repeat(10).tolist())


@pytest.mark.parametrize(("shots", "frames"), [(6, 1), (1, 10)])
def test_identities_are_not_taken_for_bursts_however_tight(shots, frames):
    features = filmed(44, shots, frames, 0.3)
    assert len(distinct_shots(features)[0]) == len(features)


def test_identities_filmed_in_bursts_are_found_as_if_photographed_once():
    found, _ = discover(filmed(44, 6, 10, 0.5), np.full(2640, -1), Clustering(), "cpu")
    assert adjusted_rand_score(np.arange(44).repeat(60), found.labels) > 0.95
