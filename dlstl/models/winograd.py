"""A 3 × 3 convolution with a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3), after Lavin and Gray 2016.

Along each axis, the filter and a tile are read as polynomials, which are multiplied by their values at six points.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dlstl.blocks import blocks

_TILE = 4  # outputs along each axis
_WINDOW = _TILE + 2
_POINTS = (0, 1, -1, 0.5, -2)  # and infinity
_LARGEST_BLOCK = 6_000_000  # values; glibc gets larger blocks from the kernel afresh each time


def _values(terms: int) -> np.ndarray:
    """The matrix from a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_FILTER, _OF_WINDOW, _TO_TILE = (
    torch.from_numpy(np.kron(matrix, matrix)).float()
    for matrix in (_values(3), np.linalg.inv(_values(_WINDOW)).T, _values(_TILE).T)
)


def pays(maps: Tensor, weight: Tensor) -> bool:
    """Transforming tiles is repaid by many channels, and filters by many tiles. A backward pass gains the most."""
    count, inputs, height, width = maps.shape
    tiles, trains = _tiles(maps), weight.requires_grad and torch.is_grad_enabled()
    filled = count * height * width >= (0.5 if trains else 0.75) * tiles * _TILE**2
    return inputs >= 64 and len(weight) > 64 and tiles >= 48 and filled


def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(maps, weight, padding=1)` in fp32, to about two parts in a million. bf16 has too few digits for it."""
    parts = math.ceil(_WINDOW**2 * _tiles(maps) * max(weight.shape[:2]) / _LARGEST_BLOCK)
    taps = weight.permute(2, 3, 0, 1).flatten(0, 1).contiguous()
    return torch.cat([_convolve(part, taps) for part in maps.chunk(parts)]).permute(0, 3, 1, 2)


def _convolve(maps: Tensor, taps: Tensor) -> Tensor:
    count, inputs, height, width = maps.shape
    places, windows = F.pad(maps.permute(0, 2, 3, 1).reshape(-1, inputs), (0, 0, 1, 0)), _windows(count, height, width)
    values = _OF_WINDOW @ places.index_select(0, windows.flatten()).view(_WINDOW**2, -1)
    tiles = _TO_TILE @ _Products.apply(values.view(_WINDOW**2, -1, inputs), taps).flatten(1)
    tiles = tiles.view(_TILE, _TILE, *windows.shape[2:], -1).permute(2, 3, 0, 4, 1, 5)
    return tiles.flatten(3, 4).flatten(1, 2)[:, :height, :width]


class _Products(torch.autograd.Function):
    """From the windows' values (36, tiles, inputs) and the filters (9, outputs, inputs), to (36, tiles, outputs).

    The filters' values are four times their size, so they are made a few points at a time, and never kept.
    """

    @staticmethod
    def forward(context: Any, values: Tensor, taps: Tensor) -> Tensor:
        context.save_for_backward(values, taps)
        products = values.new_empty(*values.shape[:2], taps.shape[1])
        for points in blocks(len(values), _WINDOW):
            torch.bmm(values[points], torch.tensordot(_OF_FILTER[points], taps, 1).mT, out=products[points])
        return products

    @staticmethod
    def backward(context: Any, of_products: Tensor) -> tuple[Tensor, Tensor]:
        values, taps = context.saved_tensors
        of_values, of_taps = torch.empty_like(values), torch.zeros_like(taps)
        for points in blocks(len(values), _WINDOW):
            torch.bmm(of_products[points], torch.tensordot(_OF_FILTER[points], taps, 1), out=of_values[points])
            of_taps.flatten(1).addmm_(_OF_FILTER[points].T, (of_products[points].mT @ values[points]).flatten(1))
        return of_values, of_taps


def _tiles(maps: Tensor) -> int:
    return len(maps) * math.ceil(maps.shape[2] / _TILE) * math.ceil(maps.shape[3] / _TILE)


def _windows(count: int, height: int, width: int) -> Tensor:
    """(6, 6, images, tiles down, tiles across): the place that each window holds, from 1, or 0 beyond the edge."""
    places = torch.arange(1, count * height * width + 1).view(count, height, width)
    padded = F.pad(places, (1, 1 + -width % _TILE, 1, 1 + -height % _TILE))
    return padded.unfold(1, _WINDOW, _TILE).unfold(2, _WINDOW, _TILE).permute(3, 4, 0, 1, 2)
