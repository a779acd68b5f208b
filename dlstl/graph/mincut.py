"""The minimum cut that finds the best set of nodes to move from one label to another.

Moving a set S of the nodes labelled α to β changes the energy by

    Σ_{i in S} (cost_i(β) − cost_i(α) − weight from i to β)  +  weight from S to the rest of α.

Nodes whose term is negative supply flow, the others absorb it, and the edges inside α carry it. After a maximum flow
(Dinic's algorithm), the best S is what the unspent supply still reaches. Most supply is absorbed within a hop or two,
so the search starts at the suppliers and sets a node up only when it gets there.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

TOLERANCE = 1e-9  # smaller gains are rounding, and chasing them might never end


class Network(NamedTuple):
    """A graph in CSR form, with each edge as two arcs, and the working arrays that all its cuts share."""

    ends: np.ndarray
    heads: np.ndarray
    weights: np.ndarray
    reverse: np.ndarray
    residual: np.ndarray
    supply: np.ndarray  # negative where the node absorbs
    cut_number: np.ndarray  # the last cut that set the node up
    level: np.ndarray  # -1 between searches
    next_arc: np.ndarray
    queue: np.ndarray
    path: np.ndarray


@njit(cache=True, nogil=True)
def network(nodes: int, edges: np.ndarray, weights: np.ndarray) -> Network:
    """The network of undirected `edges` (E, 2). Loops and edges of no weight cannot be cut, and are dropped."""
    kept = np.flatnonzero((weights > 0) & (edges[:, 0] != edges[:, 1]))
    ends = np.zeros(nodes + 1, np.int64)
    for edge in kept:
        ends[edges[edge, 0] + 1] += 1
        ends[edges[edge, 1] + 1] += 1
    for node in range(nodes):
        ends[node + 1] += ends[node]
    free, arcs = ends.copy(), ends[nodes]
    heads, reverse, capacity = np.empty(arcs, np.int32), np.empty(arcs, np.int64), np.empty(arcs)
    for edge in kept:
        i, j = edges[edge, 0], edges[edge, 1]
        out, back = free[i], free[j]
        heads[out], heads[back], reverse[out], reverse[back] = j, i, back, out
        capacity[out] = capacity[back] = weights[edge]
        free[i], free[j] = out + 1, back + 1
    supply, cut_number, level = np.empty(nodes), np.full(nodes, -1), np.full(nodes, -1)
    queue, path = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    return Network(ends, heads, capacity, reverse, np.empty(arcs), supply, cut_number, level, free, queue, path)


@njit(cache=True, nogil=True)
def best_move(
    net: Network, costs: np.ndarray, labels: np.ndarray, alpha: int, beta: int, suppliers: np.ndarray, cut_number: int
) -> np.ndarray:
    """The smallest set of α nodes whose move to β lowers the energy most, as a view that the next cut overwrites.

    `suppliers` must include every α node with a negative term, and `cut_number` must be new.
    """
    ends, heads, weights, _, residual, supply, set_up_by, level, next_arc, queue, _ = net

    def set_up(node: int) -> None:
        if set_up_by[node] != cut_number:
            set_up_by[node] = cut_number
            gain = np.float64(costs[node, alpha]) - costs[node, beta]
            for arc in range(ends[node], ends[node + 1]):
                theirs = labels[heads[arc]]
                gain += weights[arc] * (theirs == beta)
                residual[arc] = weights[arc] * (theirs == alpha)
            supply[node] = gain

    while True:
        reached = 0
        for node in suppliers:
            if labels[node] == alpha:
                set_up(node)
                if supply[node] > TOLERANCE:
                    level[node], next_arc[node], queue[reached] = 0, ends[node], node
                    reached += 1
        # Breadth first, as far as the nearest level that absorbs.
        sources, at, last_level = reached, 0, len(labels)
        while at < reached and level[queue[at]] < last_level:
            node = queue[at]
            at += 1
            for arc in range(ends[node], ends[node + 1]):
                head = heads[arc]
                if residual[arc] > 0 and level[head] < 0:
                    set_up(head)
                    level[head], next_arc[head], queue[reached] = level[node] + 1, ends[head], head
                    reached += 1
                    if supply[head] < 0:
                        last_level = level[head]
        finished = last_level == len(labels)
        if not finished:
            _blocking_flow(net, sources, last_level)
        for at in range(reached):
            level[queue[at]] = -1
        if finished:
            return queue[:reached]


@njit(cache=True, nogil=True)
def _blocking_flow(net: Network, sources: int, last_level: int) -> None:
    """Push flow from the head of the queue down the levels, depth first, until no shortest path is left."""
    ends, heads, _, reverse, residual, supply, _, level, next_arc, queue, path = net
    for source in queue[:sources]:
        node, depth = source, 0
        while supply[source] > TOLERANCE:
            if depth == last_level and supply[node] < 0:
                flow = min(supply[source], -supply[node])
                for step in range(depth):
                    flow = min(flow, residual[path[step]])
                for step in range(depth):
                    residual[path[step]] -= flow
                    residual[reverse[path[step]]] += flow
                supply[source] -= flow
                supply[node] += flow
                node, depth = source, 0
                continue
            arc = next_arc[node] if depth < last_level else ends[node + 1]
            while arc < ends[node + 1] and not (residual[arc] > 0 and level[heads[arc]] == depth + 1):
                arc += 1
            next_arc[node] = arc
            if arc < ends[node + 1]:
                path[depth] = arc
                node, depth = heads[arc], depth + 1
            elif depth == 0:
                break
            else:
                depth -= 1
                node = heads[reverse[path[depth]]]
                next_arc[node] += 1
