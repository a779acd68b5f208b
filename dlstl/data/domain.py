"""One side of an adaptation as the trainer sees it: inputs, and only the labels that it may learn from."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dlstl.accelerator import free_memory


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without waiting for the device, which takes pinned memory. MPS has none, and copies at once."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.to(device) if device.type in ("cpu", "mps") else tensor.pin_memory().to(device, non_blocking=True)


class Domain:
    """`labels` and `cameras` hold a number for each row of `inputs`, or -1."""

    def __init__(
        self,
        inputs: np.ndarray,
        device: torch.device,
        labels: np.ndarray | None = None,
        cameras: np.ndarray | None = None,
    ) -> None:
        self.inputs, self.device = inputs, device
        self.labels = np.full(len(inputs), -1) if labels is None else labels
        self.cameras = np.full(len(inputs), -1) if cameras is None else cameras
        self.shape = inputs.shape[1:]  # of a batch's rows: lower its height and width to shrink the images
        fits = device.type != "cpu" and inputs.nbytes < free_memory(device) / 8
        self._resident = torch.tensor(inputs, device=device) if fits else None

    def __len__(self) -> int:
        return len(self.inputs)

    def batch(self, rows: np.ndarray) -> Tensor:
        """Images as (B, 3, H, W) in [0, 1], channels last; or embeddings as (B, D)."""
        if self._resident is None:
            batch = to_device(self.inputs[rows], self.device)
        else:
            batch = self._resident[to_device(rows, self.device)]
        if batch.ndim != 4:
            return batch
        images = as_images(batch)
        return images if batch.shape[1:] == self.shape else F.interpolate(images, self.shape[:2], mode="bilinear")


def as_images(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).float() / 255
