"""Timing a net on this device, with random weights and images."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from dlstl import processes
from dlstl.data.augment import augment
from dlstl.engine.device import place
from dlstl.models.inference import batch_size
from dlstl.models.memory import when_out_of_memory
from dlstl.models.model import Model
from dlstl.models.spec import Spec
from dlstl.recipes.settings import Config

_TIMED_SECONDS = 0.5


class Speed(NamedTuple):
    """Seconds for each image."""

    training: float  # with augmentation and the optimiser; for a frozen backbone, of the layers above it
    embedding: float  # by the backbone
    takes_any_size: bool = False  # so its early rounds cost less


def measure_speed(config: Config, width: int | None, device: torch.device) -> Speed:
    """`width` is that of the embeddings that the model reads, or None if it reads images."""
    net = config.model
    model = place(Model(Spec(task=config.task, net=net, width=width), pretrained=False), device)
    optimiser = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], fused=True)
    most = batch_size((*net.size, 3), device) // (1 if device.type == "cpu" else 4)  # a card has little room to spare
    images = torch.rand(max(2, min(config.adapt.batch, most)), *net.size, 3, device=device).permute(0, 3, 1, 2)
    batch = torch.rand(config.adapt.batch, model.width, device=device) if net.frozen else images

    def train() -> torch.Tensor:
        loss = model.train()(augment(batch, config.augment)).factor_logits.square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    @torch.no_grad()
    def embed() -> torch.Tensor:
        return model.eval().pool(images).mean()

    with when_out_of_memory("Use --device cpu, or a smaller model.size."):
        training, embedding = _seconds(train) / len(batch), 0.0 if width else _seconds(embed) / len(images)
    return Speed(training, embedding, model.takes_any_size)


def _seconds(work: Callable[[], torch.Tensor]) -> float:
    """For one call, after a first that chooses the kernels. Every process gets the slowest one's figure."""
    work().item()
    started, calls = time.perf_counter(), 0
    while not calls or processes.least(int(time.perf_counter() - started < _TIMED_SECONDS)):
        work().item()
        calls += 1
    return -processes.least(-round(1e9 * (time.perf_counter() - started) / calls)) / 1e9
