"""Augmentation of a whole batch on its device, with a separate draw for each image.

Images are (B, 3, H, W) in [0, 1]. Nothing here reads a value back from the device.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from dlstl.data.domain import to_device
from dlstl.recipes.settings import Augment


def augment(batch: Tensor, settings: Augment, *, strong: bool = True) -> Tensor:
    """Without `strong`, images are only moved a little. Embeddings, which have no pixels, get dropout."""
    if batch.ndim == 2:
        return F.dropout(batch, settings.dropout) if strong else batch
    images = move(batch, settings, 1.0 if strong else 0.4)
    if strong:
        for change, amount in (
            (texture, settings.texture),
            (blur, settings.blur),
            (recolour, settings.colour),
            (random_convolution, settings.random_convolution),
            (invert, settings.invert),
            (smooth_noise, settings.noise),
            (erase, settings.erase),
        ):
            images = change(images, amount) if amount else images
    return images.contiguous(memory_format=torch.channels_last)


def for_target(settings: Augment, strength: float = 1.0) -> Augment:
    """The target's augmentation: no `texture`, since it has its own, and the effects that hide detail at `strength`."""
    effects = {name: strength * getattr(settings, name) for name in ("blur", "colour", "random_convolution", "noise")}
    return settings.model_copy(update={**effects, "texture": 0.0})


def _uniform(images: Tensor, *shape: int) -> Tensor:
    """Uniform in [-1, 1], for each image."""
    return torch.empty(len(images), *shape, device=images.device).uniform_(-1, 1)


def _chosen(images: Tensor, share: float) -> Tensor:
    return torch.rand(len(images), 1, 1, 1, device=images.device) < share


def _chosen_rows(images: Tensor, share: float) -> Tensor:
    """For a change that is too costly to make to every image. The host draws them, since it must know how many."""
    return to_device((torch.rand(len(images)) < share).nonzero()[:, 0].numpy(), images.device)


def move(images: Tensor, settings: Augment, strength: float) -> Tensor:
    """Flip, turn, shear, zoom, shift and bend, all in one resampling."""
    if not any((settings.flip, settings.rotate, settings.shear, settings.zoom, settings.shift, settings.bend)):
        return images
    height, width = images.shape[2:]
    turn, shear, zoom, stretch, across, down = (_uniform(images, 6, 1, 1) * strength).unbind(1)
    y, x = _pixel_centres(height, images.device)[:, None], _pixel_centres(width, images.device)
    angle = turn * math.radians(settings.rotate)
    scale_y = (zoom * settings.zoom).exp()
    scale_x = scale_y * (stretch * settings.zoom / 2).exp() * (1 - 2 * _chosen(images, settings.flip)[:, 0])
    aspect = height / width
    grid_x = scale_x * (angle.cos() * x + (shear * settings.shear - angle.sin()) * aspect * y)
    grid_y = scale_y * (angle.sin() / aspect * x + angle.cos() * y)
    grid = torch.stack([grid_x + 2 * settings.shift * across, grid_y + 2 * settings.shift * down], dim=1)
    if settings.bend:
        grid = grid + _smooth_field(images, 2) * (2 * settings.bend * strength)
    return F.grid_sample(images, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)


@cache
def _pixel_centres(side: int, device: torch.device) -> Tensor:
    return (torch.arange(side, device=device) * 2 + 1) / side - 1


@cache
def _interpolation(knots: int, side: int, device: torch.device) -> Tensor:
    """The (knots, side) matrix that interpolates linearly."""
    return F.interpolate(torch.eye(knots, device=device)[None], side, mode="linear", align_corners=True)[0]


def _smooth_field(images: Tensor, channels: int, knots: int = 4) -> Tensor:
    """Random values in [-1, 1] on a coarse grid, interpolated to the images' size."""
    down, across = (_interpolation(knots, side, images.device) for side in images.shape[2:])
    return down.T @ _uniform(images, channels, knots, knots) @ across


def texture(images: Tensor, share: float) -> Tensor:
    """Scale the contrast by a random field with patches, edges and grain, which may reverse it."""
    rows = torch.randperm(len(images), device=images.device)[: round(share * len(images))]
    chosen = images[rows]
    middle = (chosen.amin((1, 2, 3), keepdim=True) + chosen.amax((1, 2, 3), keepdim=True)) / 2
    patches, grain, tint = _uniform(chosen, 3, 1, 1, 1).unbind(1)
    light = patches * (4 * _smooth_field(chosen, 1, 5)).clamp(-1, 1) + grain * _smooth_field(chosen, 1, 16)
    colour = _uniform(chosen, 1, 1, 1) + _uniform(chosen, 3, 1, 1) / 2 + tint * _smooth_field(chosen, 3, 6) / 2
    return images.index_copy(0, rows, 0.5 + (chosen - middle) * (0.6 * (light + colour)).clamp_(-1, 1))


def blur(images: Tensor, share: float) -> Tensor:
    rows = _chosen_rows(images, share)
    chosen = images.index_select(0, rows)
    coarse = F.interpolate(F.avg_pool2d(chosen, 3, ceil_mode=True), images.shape[2:], mode="bilinear")
    return images.index_copy(0, rows, chosen.lerp(coarse, _uniform(images, 1, 1, 1)[rows].abs().sqrt()))


def recolour(images: Tensor, amount: float) -> Tensor:
    """Brightness, contrast and saturation, and a smaller change of white balance."""
    brightness, contrast, saturation = (1 + amount * _uniform(images, 3, 1, 1, 1)).unbind(1)
    grey = images.mean(1, keepdim=True)
    images = grey.mean((2, 3), keepdim=True).lerp(grey.lerp(images, saturation), contrast)
    return (images * (brightness * (1 + amount / 4 * _uniform(images, 3, 1, 1)))).clamp_(0, 1)


def random_convolution(images: Tensor, share: float) -> Tensor:
    """Blend with the image under a random 3 × 3 filter, which keeps shapes and changes colour and texture."""
    count, _, height, width = images.shape
    filters, rows = torch.randn(count, 3, 27, device=images.device), _chosen_rows(images, share)
    chosen = images.index_select(0, rows)
    padded = F.pad(chosen, (1, 1, 1, 1), mode="replicate").contiguous()
    shifted = torch.cat([padded[:, :, y : y + height, x : x + width] for y in range(3) for x in range(3)], dim=1)
    filtered = filters[rows] @ shifted.flatten(2)
    filtered = filtered - filtered.mean(2, keepdim=True)
    filtered = filtered / (2 * filtered.abs().amax((1, 2), keepdim=True) + 1e-4) + 0.5
    return images.index_copy(0, rows, chosen.lerp(filtered.view_as(chosen), _uniform(images, 1, 1, 1)[rows].abs()))


def invert(images: Tensor, share: float) -> Tensor:
    return (images - _chosen(images, share).float()).abs_()


def smooth_noise(images: Tensor, amount: float) -> Tensor:
    """Add soft patches of colour, folding back what falls below black."""
    return (images + _smooth_field(images, 3, knots=5) * (amount * _uniform(images, 1, 1, 1))).abs_().clamp_(max=1)


def erase(images: Tensor, share: float) -> Tensor:
    """Grey out one rectangle, from a seventh to two thirds of each side."""
    inside = _chosen(images, share)
    for axis in (2, 3):
        length, place = _uniform(images, 2, 1, 1, 1).abs().unbind(1)
        length = 0.15 + 0.5 * length
        position = torch.linspace(0, 1, images.shape[axis], device=images.device).view(-1, *[1] * (3 - axis))
        inside = inside & ((position - place * (1 - length) - length / 2).abs() < length / 2)
    return images.masked_fill(inside, 0.45)
