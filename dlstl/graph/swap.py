"""Transduction (Sener et al. 2016, Eq. 2), and the α-β swap that solves it (Boykov, Veksler and Zabih 2001).

A swap is made as two cuts, α to β and β to α. The energy of two labels is submodular, so labels that neither cut
improves are labels that no α-β swap improves.
"""

import numpy as np
from numba import njit

from dlstl.array_checks import checked_matrix
from dlstl.errors import InputError
from dlstl.graph.knn import Neighbours, check_graph
from dlstl.graph.mincut import TOLERANCE, Network, best_move, network


def transduce(votes: np.ndarray, neighbours: Neighbours, *, smoothness: float, reject_cost: float | None) -> np.ndarray:
    """Label all rows together from their `votes` (N, C) and their own k-NN graph. -1 is the reject label.

    `smoothness` is the paper's λ and `reject_cost` its γ; with None, no row is rejected.
    """
    labels = swap(*transduction_terms(votes, neighbours, smoothness=smoothness, reject_cost=reject_cost))
    labels[labels == votes.shape[1]] = -1
    return labels


def transduction_terms(
    votes: np.ndarray, neighbours: Neighbours, *, smoothness: float, reject_cost: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eq. 2 as the costs, edges and weights that `swap` and `energy` take. Reject, if any, is the last label."""
    for name, value in ("smoothness", smoothness), ("reject_cost", reject_cost):
        if value is not None and not 0 <= value < np.inf:
            raise InputError(f"{name} must be finite and 0 or more, got {value}.")
    votes = checked_matrix(votes, "votes")
    rows, classes = votes.shape
    check_graph(neighbours, rows)
    costs = np.empty((rows, classes + (reject_cost is not None)), np.float32)
    np.subtract(1, votes, out=costs[:, :classes])
    if reject_cost is not None:
        costs[:, classes] = reject_cost * votes.max(axis=1)
    edges = np.column_stack([np.arange(rows).repeat(neighbours.indices.shape[1]), neighbours.indices.ravel()])
    # A cut cannot hold a negative weight.
    return costs, edges, smoothness * np.maximum(neighbours.similarities.ravel(), 0, dtype=np.float64)


def energy(costs: np.ndarray, edges: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> float:
    """Each node's cost for its label, plus the weight of each edge whose ends disagree (the Potts model)."""
    disagree = labels[edges[:, 0]] != labels[edges[:, 1]]
    return float(costs[np.arange(len(costs)), labels].sum(dtype=np.float64) + weights[disagree].sum(dtype=np.float64))


def swap(costs: np.ndarray, edges: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Labels whose `energy` no α-β swap lowers, reached from each node's cheapest label.

    `costs` is (nodes, labels), `edges` (E, 2) and `weights` (E,). With two labels the result is the optimum.
    """
    costs = checked_matrix(costs, "costs")
    edges, weights = np.ascontiguousarray(edges, np.int64), np.ascontiguousarray(weights, np.float64)
    if weights.ndim != 1 or edges.shape != (len(weights), 2):
        raise InputError(f"Expected edges (E, 2) and weights (E,), got {edges.shape} and {weights.shape}.")
    if edges.min(initial=0) < 0 or edges.max(initial=0) >= len(costs):
        raise InputError(f"Edges must join nodes from 0 to {len(costs) - 1}.")
    if not np.all((weights >= 0) & (weights < np.inf)):
        raise InputError("Edge weights must be finite and 0 or more.")
    labels = costs.argmin(axis=1)
    _descend(network(len(costs), edges, weights), costs, labels)
    return labels


@njit(cache=True, nogil=True)
def _descend(net: Network, costs: np.ndarray, labels: np.ndarray) -> None:
    # A label is settled once no cut out of it helps, and stays so until one of its nodes or their neighbours moves.
    settled = np.zeros(costs.shape[1], np.bool_)
    cuts = 0
    while not settled.all():
        for alpha in range(len(settled)):
            if settled[alpha]:
                continue
            settled[alpha] = True
            suppliers, ends = _suppliers(net, costs, labels, alpha)
            for beta in range(len(settled)):
                if ends[beta] == ends[beta + 1]:
                    continue
                cuts += 1
                for node in best_move(net, costs, labels, alpha, beta, suppliers[ends[beta] : ends[beta + 1]], cuts):
                    labels[node] = beta
                    settled[alpha] = settled[beta] = False
                    for arc in range(net.ends[node], net.ends[node + 1]):
                        settled[labels[net.heads[arc]]] = False


@njit(cache=True, nogil=True)
def _suppliers(net: Network, costs: np.ndarray, labels: np.ndarray, alpha: int) -> tuple[np.ndarray, np.ndarray]:
    """For each β, in CSR form, the α nodes that would gain by moving to β if the rest of α came along."""
    n_labels = costs.shape[1]
    pull, ends = np.zeros(n_labels), np.zeros(n_labels + 1, np.int64)
    found = []
    for node in range(len(labels)):
        if labels[node] == alpha:
            for arc in range(net.ends[node], net.ends[node + 1]):
                pull[labels[net.heads[arc]]] += net.weights[arc]
            bar = np.float64(costs[node, alpha]) - TOLERANCE
            for beta in range(n_labels):
                if costs[node, beta] - pull[beta] < bar and beta != alpha:
                    found.append((beta, node))
                    ends[beta + 1] += 1
                pull[beta] = 0
    for beta in range(n_labels):
        ends[beta + 1] += ends[beta]
    suppliers, free = np.empty(len(found), np.int64), ends.copy()
    for beta, node in found:
        suppliers[free[beta]] = node
        free[beta] += 1
    return suppliers, ends
