"""Label spreading (Zhou et al. 2004) on each row's likeliest few classes."""

from functools import partial
from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from dlstl.blocks import for_blocks
from dlstl.pseudo_labels.top_classes import TopClasses


def spread(own: TopClasses, graph: sparse.csr_array, strength: float | np.ndarray, steps: int = 10) -> TopClasses:
    """Each step gives a row its `strength` of its neighbours' mean, and the rest from `own`.

    `graph` holds the edges' weights, (N, N). What falls outside a row's likeliest few is lost, not shared among them.
    """
    edges, first = (graph.indptr, graph.indices, graph.data.astype(np.float32)), (own.classes, own.probabilities)
    now, strength = first, np.full(len(own.guess), strength, np.float32)
    for _ in range(steps):
        after = np.empty_like(now[0]), np.empty_like(now[1])
        for_blocks(partial(_step_rows, *edges, *first, *now, *after, own.n_classes, strength), len(own.guess), 8192)
        now = after
    return TopClasses(now[0], np.log(np.maximum(now[1], 1e-30)), own.n_classes)


def _step_rows(*arguments: Any) -> None:
    *arrays, rows = arguments
    _step(rows.start, rows.stop, *arrays)


@njit(cache=True, nogil=True)
def _step(
    start: int,
    stop: int,
    ends: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    own_classes: np.ndarray,
    own: np.ndarray,
    classes: np.ndarray,
    values: np.ndarray,
    new_classes: np.ndarray,
    new_values: np.ndarray,
    n_classes: int,
    strength: np.ndarray,
) -> None:
    sums, seen_in, met = np.zeros(n_classes, np.float32), np.full(n_classes, -1), np.empty(n_classes, np.int32)
    k = own.shape[1]
    for row in range(start, stop):
        degree = weights[ends[row] : ends[row + 1]].sum()
        kept, count = 1 - strength[row] if degree > 1e-30 else 1.0, k
        for place in range(k):
            label = own_classes[row, place]
            sums[label], seen_in[label], met[place] = kept * own[row, place], row, label
        for edge in range(ends[row], ends[row + 1] if degree > 1e-30 else ends[row]):
            other, gain = neighbours[edge], strength[row] * weights[edge] / degree
            for place in range(k):
                label = classes[other, place]
                if seen_in[label] != row:
                    sums[label], seen_in[label], met[count] = 0, row, label
                    count += 1
                sums[label] += gain * values[other, place]
        for number in range(count):  # an insertion sort, as the row's own classes come nearly in order
            label, place = met[number], min(number, k)
            while place and new_values[row, place - 1] < sums[label]:
                if place < k:
                    new_classes[row, place], new_values[row, place] = (
                        new_classes[row, place - 1],
                        new_values[row, place - 1],
                    )
                place -= 1
            if place < k:
                new_classes[row, place], new_values[row, place] = label, sums[label]
