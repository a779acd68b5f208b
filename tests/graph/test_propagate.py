"""Propagation against dense linear algebra, and on real digits."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from dlstl.errors import InputError
from dlstl.graph.features import centre
from dlstl.graph.knn import nearest
from dlstl.graph.propagate import poisson, smooth


def dense(graph, weights):
    matrix = np.zeros((len(weights),) * 2)
    np.put_along_axis(matrix, graph.indices, weights, 1)
    return matrix + matrix.T


def first_of_each(truth, shots):
    labels = np.full(len(truth), -1)
    for label in np.unique(truth):
        labels[np.flatnonzero(truth == label)[:shots]] = label
    return labels


def test_smoothing_converges_to_the_closed_form(identities):
    graph = nearest(identities(4, 20)[0], k=5)
    own = np.random.default_rng(0).dirichlet(np.ones(3), 80)
    weights = dense(graph, graph.similarities.clip(0) ** 3)
    expected = 0.2 * np.linalg.solve(np.eye(80) - 0.8 * weights / weights.sum(axis=1, keepdims=True), own)
    np.testing.assert_allclose(smooth(own, graph, steps=100), expected, atol=1e-5)


@pytest.mark.parametrize("k", [0, 1])
def test_a_row_with_no_similar_neighbour_keeps_its_probabilities(k):
    smoothed = smooth(np.array([[0.25, 0.75], [0, 0]]), nearest(np.array([[1], [-1]]), k=k), strength=1)
    assert smoothed.tolist() == [[0.25, 0.75], [0.5, 0.5]]


def test_poisson_solves_the_papers_equation(identities):
    features, truth = identities(20, 15, noise=1.5)
    graph, labels = nearest(features, k=10), first_of_each(truth, 2)
    squared = 2 - 2 * graph.similarities
    weights = dense(graph, np.exp(-4 * squared / squared[:, -1:]))
    degree, given = weights.sum(axis=1), labels >= 0
    potential = np.linalg.pinv(np.diag(degree) - weights, hermitian=True, rtol=1e-9)[:, given] @ (
        np.eye(20)[labels[given]] - 1 / 20
    )
    potential -= degree @ potential / degree.sum()

    probabilities = poisson(graph, labels, 20)
    logits = np.log(probabilities[~given])
    logits -= logits.mean(axis=1, keepdims=True)
    assert np.corrcoef(logits.ravel(), potential[~given].ravel())[0, 1] > 0.99999
    assert np.array_equal(probabilities[given], np.eye(20)[labels[given]])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_poisson_beats_the_nearest_label_on_digits():
    pixels, truth = load_digits(return_X_y=True)
    features, labels = centre(pixels), first_of_each(truth, 2)
    closest = labels[labels >= 0][(features @ features[labels >= 0].T).argmax(axis=1)]
    spread = poisson(nearest(features, k=10), labels, 10).argmax(axis=1)
    assert np.mean(spread == truth) > np.mean(closest == truth) + 0.05


def test_each_component_takes_only_its_own_labels(identities):
    features, part = identities(3, 12, noise=0.1)
    labels = np.full(36, -1)
    labels[np.flatnonzero(part == 0)[:2]] = 0, 1
    labels[np.flatnonzero(part == 1)[0]] = 2
    probabilities = poisson(nearest(features, k=6), labels, 4)
    np.testing.assert_allclose(probabilities[part == 0, :2].sum(axis=1), 1, atol=1e-6)
    assert (probabilities[part == 1, 2] == 1).all()
    assert (probabilities[part == 2] == 0.25).all()


def test_poisson_with_no_edges_or_only_duplicates():
    assert poisson(nearest(np.eye(2), k=0), np.array([1, -1]), 2).tolist() == [[0, 1], [0.5, 0.5]]
    np.testing.assert_allclose(poisson(nearest(np.ones((3, 1)), k=2), np.array([0, 1, -1]), 2)[2], 0.5, atol=1e-4)


def test_bad_input_is_refused():
    graph = nearest(np.eye(2), k=1)
    with pytest.raises(InputError, match="nothing to spread"):
        poisson(graph, np.array([-1, -1]), 2)
    with pytest.raises(InputError, match=r"row 1.*negative"):
        smooth(np.array([[1, 0], [2, -1]]), graph)
    with pytest.raises(InputError, match="among themselves"):
        smooth(np.eye(3), graph)
