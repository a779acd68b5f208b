"""Sener et al.'s Eq. 2 on one batch, by iterated conditional modes (Besag 1986), without leaving the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Neighbours that moved at once could trade labels for ever, so a part of the rows moves at a time.
_PARTS, _SWEEPS = 4, 2


def transduce_by_icm(votes: Tensor, neighbours: Tensor, weights: Tensor, reject_cost: float | None) -> Tensor:
    """Give each row its cheapest label, given those of its neighbours. -1 is reject.

    `votes` is (rows, classes); `neighbours` and the edges' `weights` are (rows, k). Unlike the α-β swap, this misses
    a change that pays only if several rows make it together.
    """
    rows, classes = votes.shape
    costs = 1 - votes if reject_cost is None else torch.cat([1 - votes, reject_cost * votes.amax(1, keepdim=True)], 1)
    graph = votes.new_zeros(rows, rows).scatter_(1, neighbours, weights)
    graph, labels = graph + graph.T, costs.argmin(1)
    for part in [slice(first, None, _PARTS) for first in range(_PARTS)] * _SWEEPS:
        labels[part] = (costs[part] - graph[part] @ F.one_hot(labels, costs.shape[1]).float()).argmin(1)
    return labels.masked_fill(labels == classes, -1)
