"""The α-β swap against brute force and against SciPy's maximum flow."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

from dlstl.errors import InputError
from dlstl.graph.knn import Neighbours, nearest
from dlstl.graph.swap import energy, swap, transduce
from dlstl.graph.vote import vote


def energies(costs, edges, weights, labellings):
    cut = labellings[:, edges[:, 0]] != labellings[:, edges[:, 1]]
    return costs[np.arange(len(costs)), labellings].sum(axis=1, dtype=float) + cut @ weights


def small_problem(seed, nodes, labels):
    """Includes loops and repeated edges."""
    rng = np.random.default_rng(seed)
    edges = rng.integers(nodes, size=(rng.integers(3 * nodes), 2))
    return rng.normal(size=(nodes, labels)).astype(np.float32), edges, rng.random(len(edges)) * rng.choice([0.3, 1, 3])


def best_swap_energy(costs, edges, weights, labels, pair):
    """The least energy that one swap can reach: the textbook graph, cut by SciPy."""
    inside, nodes = np.isin(labels, pair), len(labels)
    within = inside[edges].all(axis=1)
    members = np.flatnonzero(inside)
    source, sink = np.full(len(members), nodes), np.full(len(members), nodes + 1)
    tails = np.concatenate([edges[within, 0], edges[within, 1], source, members])
    heads = np.concatenate([edges[within, 1], edges[within, 0], members, sink])
    capacities = np.concatenate([weights[within], weights[within], *costs[members][:, pair].T]).astype(np.int32)
    flow = maximum_flow(sparse.csr_array((capacities, (tails, heads)), shape=(nodes + 2,) * 2), nodes, nodes + 1)
    fixed = (
        costs[~inside, labels[~inside]].sum() + weights[~within & (labels[edges[:, 0]] != labels[edges[:, 1]])].sum()
    )
    return flow.flow_value + fixed


def test_two_labels_reach_the_optimum():
    every = np.array(list(product(range(2), repeat=10)))
    for seed in range(200):
        problem = small_problem(seed, 10, 2)
        assert energy(*problem, swap(*problem)) == pytest.approx(energies(*problem, every).min(), abs=1e-6)


def test_no_swap_lowers_the_energy():
    for seed in range(100):
        problem = small_problem(seed, 9, 4)
        labels = swap(*problem)
        for pair in combinations(range(4), 2):
            moves = np.array(list(product(*(pair if label in pair else [label] for label in labels))))
            assert energies(*problem, moves).min() >= energy(*problem, labels) - 1e-6


@pytest.mark.parametrize("n_labels", [2, 6])
@pytest.mark.parametrize("strongest", [4, 12, 40])
@pytest.mark.parametrize("shape", ["random", "grid"])
def test_scipys_cuts_find_nothing_better(n_labels, strongest, shape):
    rng = np.random.default_rng(strongest)
    if shape == "grid":  # flow must travel far
        grid = np.arange(900).reshape(30, 30)
        edges = np.vstack([np.column_stack([g[:-1].ravel(), g[1:].ravel()]) for g in (grid, grid.T)])
    else:
        edges = np.column_stack([np.arange(1800) % 900, (np.arange(1800) + rng.integers(1, 900, 1800)) % 900])
    problem = rng.integers(30, size=(900, n_labels)), edges, rng.integers(strongest, size=len(edges))
    labels = swap(*problem)
    for pair in combinations(range(n_labels), 2):
        assert best_swap_energy(*problem, labels, pair) == energy(*problem, labels)


def test_transduce_minimises_equation_2():
    """With one class and reject there are two labels, so the optimum can be enumerated from the paper's formula."""
    every = np.array(list(product([0, -1], repeat=8)))
    for seed in range(30):
        rng = np.random.default_rng(seed)
        votes, graph = rng.random((8, 1)), nearest(rng.normal(size=(8, 2)), k=5)
        totals = np.where(every == 0, 1 - votes[:, 0], 0.9 * votes[:, 0]).sum(axis=1)
        for i, column in product(range(8), range(5)):
            totals += 0.05 * max(graph.similarities[i, column], 0) * (every[:, i] != every[:, graph.indices[i, column]])
        assert transduce(votes, graph, smoothness=0.05, reject_cost=0.9).tolist() == every[totals.argmin()].tolist()


def test_a_split_vote_is_rejected():
    votes, graph = np.array([[0.5, 0.5], [0.1, 0.9]]), nearest(np.eye(2), k=1)
    assert transduce(votes, graph, smoothness=0, reject_cost=0.5).tolist() == [-1, 1]
    assert transduce(votes, graph, smoothness=0, reject_cost=None).tolist() == [0, 1]
    assert transduce(votes[1:], nearest(np.ones((1, 1)), k=4), smoothness=1, reject_cost=None).tolist() == [1]


def test_the_graph_corrects_noisy_votes(identities):
    features, truth = identities(5, 100)
    rng = np.random.default_rng(1)
    noisy = np.where(rng.random(200) < 0.6, rng.integers(5, size=200), truth[:200])
    votes = vote(nearest(features[200:], features[:200], k=3), noisy, 5)
    labels = transduce(votes, nearest(features[200:], k=4), smoothness=0.4, reject_cost=None)
    assert np.mean(labels == truth[200:]) > np.mean(votes.argmax(axis=1) == truth[200:]) + 0.1


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="weights"):
        swap(np.eye(2), np.array([[0, 1]]), np.array([-1.0]))
    with pytest.raises(InputError, match="nodes from 0 to 1"):
        swap(np.eye(2), np.array([[0, 2]]), np.array([1.0]))
    with pytest.raises(InputError, match="smoothness"):
        transduce(np.eye(2), nearest(np.eye(2), k=1), smoothness=-1, reject_cost=None)
    with pytest.raises(InputError, match="among themselves"):
        transduce(np.eye(2), Neighbours(np.array([[5], [0]]), np.ones((2, 1)), ""), smoothness=1, reject_cost=None)
