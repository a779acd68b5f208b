"""A backbone applied to images. Each image is embedded once, and found again by its content."""

import copy
import os
import time
import zlib
from collections.abc import Iterator
from functools import cached_property
from importlib.metadata import version

import numpy as np
import torch
from torch import nn

from dlstl import processes
from dlstl.data import store
from dlstl.data.cache import content_keys, decoded, digest_of
from dlstl.data.domain import as_images, to_device
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.models.backbones import Joined
from dlstl.models.files import weights_digest
from dlstl.models.inference import batch_size, checked_pass, full_precision
from dlstl.models.model import Model
from dlstl.models.sharing import shared_pass
from dlstl.models.small_nets import SMALL_NETS
from dlstl.progress import bar

_SAVE_EVERY = 1.0  # seconds


class Encoder:
    """The backbone of `model`, or one `part` of a joined one, whose weights no longer change."""

    def __init__(self, model: Model, device: torch.device, part: nn.Module, name: str) -> None:
        self.model, self.device, self.part, self.name = model, device, part, name
        # The small nets cost too little to be worth any rounding.
        self.precision = torch.float32 if name in SMALL_NETS or _wants_fp32() else model.precision
        self._seen: dict[str, bytes] = {}  # so that a cache too small for the job still embeds nothing twice

    @classmethod
    def parts_of(cls, model: Model, device: torch.device) -> list["Encoder"]:
        parts = model.backbone.parts if isinstance(model.backbone, Joined) else [model.backbone]
        return [cls(model, device, *each) for each in zip(parts, model.spec.net.backbone.split("+"), strict=True)]

    def __call__(self, data: Data) -> np.ndarray:
        """(N, D): what the backbone makes of each row."""
        keys = [self._key + key for key in content_keys(data)]
        self._seen |= store.fetch([key for key in keys if key not in self._seen])
        missing = {key: row for row, key in enumerate(keys) if key not in self._seen}
        if not processes.agree(zlib.crc32("".join(missing).encode())):  # another command is filling the store
            missing = {key: row for row, key in enumerate(keys)}
        if missing:
            for fresh in self._embedded(data.take(np.array(list(missing.values()))), iter(missing)):
                store.keep(fresh)
                self._seen |= fresh
            store.trim()
        return np.frombuffer(bytearray().join(self._seen[key] for key in keys), np.float32).reshape(len(keys), -1)

    def _embedded(self, data: Data, keys: Iterator[str]) -> Iterator[dict[str, bytes]]:
        """The new embeddings, a second's worth at a time, so that an interruption loses little."""
        fresh: dict[str, bytes] = {}
        saved = time.monotonic()
        with bar(f"Embedding {data.name}", len(data)) as advance:
            for pixels in decoded(data, self.model.spec.net.size, self.batch * processes.count()):
                fresh |= {next(keys): row.tobytes() for row in self.of_pixels(pixels)}
                advance(len(pixels))
                if time.monotonic() - saved >= _SAVE_EVERY:
                    yield fresh
                    fresh, saved = {}, time.monotonic()
        yield fresh

    @property
    def batch(self) -> int:
        return batch_size((*self.model.spec.net.size, 3), self.device)

    def of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """One batch of (B, H, W, 3) uint8, without the store."""
        reduced = torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32)
        net = self._net
        with full_precision(self.model), reduced:
            return checked_pass(lambda: shared_pass(net, as_images(to_device(pixels, self.device)), 0))

    @cached_property
    def _net(self) -> nn.Module:
        """In reduced precision, a copy with its weights rounded once, where autocast would do it for every batch."""
        if self.precision == torch.float32:
            return self.part.eval()
        net = copy.deepcopy(self.part).eval()
        for layer in net.modules():
            if isinstance(layer, nn.Linear):
                layer.to(self.precision)
        return net

    @cached_property
    def _key(self) -> str:
        net = self.model.spec.net
        settings = self.name, net.size, net.last_stride, net.pooling, str(self.precision)
        return digest_of(version("dlstl"), settings, weights_digest(self.part))[:16]


def _wants_fp32() -> bool:
    typed = os.environ.get("DLSTL_PRECISION", "").lower() or "auto"
    if typed not in ("auto", "fp32"):
        raise InputError(f"DLSTL_PRECISION is {typed}. Choose auto or fp32.")
    return typed == "fp32"
