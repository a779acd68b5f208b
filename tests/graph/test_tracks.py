import numpy as np
import pytest
from made import two_views
from sklearn.metrics import adjusted_rand_score

from dlstl.graph.features import centre, group_axes, unit
from dlstl.graph.tracks import TRACK_K1, link_tracks, mutual_matches
from dlstl.pseudo_labels.identities import Scale, discover
from dlstl.recipes.settings import Clustering


def agreement(truth, labels):
    return adjusted_rand_score(truth, np.where(labels < 0, labels.max() + 1 + np.arange(len(labels)), labels))


@pytest.mark.parametrize("seed", range(3))
def test_identities_that_look_different_in_each_camera_are_found_whole(seed):
    features, truth, cameras = two_views(150, (4, 4), seed=seed)
    found, scale = discover(features, cameras, Clustering(), "cpu", Scale(TRACK_K1, tracks=True))
    assert scale == (TRACK_K1, True) and agreement(truth, found.labels) > 0.85


def test_tracks_are_used_only_where_they_leave_fewer_images_out():
    features, truth, cameras = two_views(150, (3, 3), view=3)
    (found, scale), (plain, _) = (discover(features, cameras, Clustering(tracks=on), "cpu") for on in (True, False))
    assert scale == (TRACK_K1, True) and agreement(truth, found.labels) > agreement(truth, plain.labels) + 0.1
    features, truth, cameras = two_views(60, (6, 6), view=0)
    found, scale = discover(features, cameras, Clustering(), "cpu")
    assert scale.k1 > TRACK_K1 and not scale.tracks and agreement(truth, found.labels) > 0.95


def test_those_seen_by_one_camera_stay_apart():
    features, truth, cameras = two_views(200, (3, 3), view=0.3)
    seen = (truth < 100) | (cameras == truth % 2)
    assert agreement(truth[seen], link_tracks(centre(features[seen], cameras[seen]), cameras[seen]).labels) > 0.98


def test_a_catalogue_of_single_images_is_linked_and_not_clustered():
    features, truth, cameras = two_views(100, (1, 4), view=0.5)
    seen = (truth < 80) | (cameras == 0)
    labels = link_tracks(centre(features[seen], cameras[seen]), cameras[seen]).labels
    assert agreement(truth[seen], labels) > 0.98
    assert (labels[truth[seen] >= 80] == -1).all()


@pytest.mark.parametrize("width", [16, 64, 512])
def test_strangers_show_no_tracks(width):
    features, _, cameras = two_views(300, (1, 1), width=width)
    assert link_tracks(centre(features, cameras), cameras) is None


def test_mutual_matches_are_those_of_the_dense_formula():
    rng = np.random.default_rng(0)
    one, other = (unit(rng.normal(size=(rows, 6)) + 1) for rows in (10, 9))
    cosines = one @ other.T
    csls = 2 * cosines - cosines.mean(0) - cosines.mean(1, keepdims=True)
    expected = [(i, j) for i, j in np.ndindex(csls.shape) if csls[i, j] == csls[i].max() == csls[:, j].max()]
    assert list(zip(*mutual_matches(one, other), strict=True)) == expected
    assert expected != [
        (i, j) for i, j in np.ndindex(csls.shape) if cosines[i, j] == cosines[i].max() == cosines[:, j].max()
    ]


def test_without_their_axes_the_groups_have_one_mean():
    rng = np.random.default_rng(0)
    groups = np.repeat([-1, 0, 1, 2, 3], [20, 30, 50, 10, 2])
    features = (rng.normal(size=(112, 12)) + 3 * rng.normal(size=(5, 12))[groups]).astype(np.float32)
    axes = group_axes(features, groups, 16)
    assert axes @ axes.T == pytest.approx(np.eye(2), abs=1e-5)
    means = np.stack([(features - features @ axes.T @ axes)[groups == group].mean(0) for group in range(3)])
    assert np.ptp(means, axis=0) == pytest.approx(0, abs=1e-4)
    assert len(group_axes(features, groups, 1)) == 1 and len(group_axes(features, groups.clip(max=0), 16)) == 0
