"""Images a second, beside a conventional loop on the same net: DataLoader, per-image transforms, fp32 (AMP on CUDA).

usage: python benchmarks/training.py [DATA] [--steps N]

DATA is a retrieval set of JPEG files, by default market. The net is the default one for the device.
"""

import argparse
import copy
import os
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from dlstl.api.configure import Wishes
from dlstl.api.embedder import Embedder
from dlstl.api.job import plan
from dlstl.api.stages import untrained_model
from dlstl.data.cache import load_inputs
from dlstl.data.domain import Domain
from dlstl.data.table import Data
from dlstl.engine.device import choose_device, describe
from dlstl.engine.loop import train
from dlstl.methods.losses import supervised
from dlstl.methods.pretrain import Pretrain


class Files(Dataset):
    def __init__(self, data: Data, *transforms: Callable) -> None:
        self.paths, self.labels = data.column("path"), data.codes("label")
        self.transform = v2.Compose(transforms)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.labels[row]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def main(name: str, steps: int, folder: Path) -> None:
    device = choose_device("auto")
    wishes = Wishes({}, {"pretrain": {"rounds": 2, "steps": steps, "epochs": 0}})
    job = plan(name, None, wishes, labels=None, start=None, root=None, device=device)
    size, batch, cuda = job.config.model.size, job.config.pretrain.batch, device.type == "cuda"
    data = job.source.take(np.arange(min(len(job.source), steps * batch)))
    model = untrained_model(job)
    plain = copy.deepcopy(model).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    plain.precision = model.precision if cuda else torch.float32
    optimiser = torch.optim.Adam([parameter for parameter in plain.parameters() if parameter.requires_grad], 1e-4)
    tensors = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    changes = v2.RandomHorizontalFlip(), v2.RandomCrop(size, padding=6), v2.ColorJitter(0.15, 0.15, 0.15)
    loading = {"batch_size": batch, "num_workers": min(8, os.cpu_count() or 1), "pin_memory": cuda}

    def conventional_training(count: int) -> None:
        files = Files(data, v2.Resize(size), *changes, *tensors, v2.RandomErasing())
        for images, labels in islice(DataLoader(files, shuffle=True, **loading), count):  # type: ignore[arg-type]
            outputs = plain.train()(images.to(device, non_blocking=True))
            terms = supervised(plain.source_classifier(outputs.factors), outputs.pooled, labels.to(device))
            optimiser.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            optimiser.step()

    @torch.inference_mode()
    def conventional_embedding() -> None:
        for images, _ in DataLoader(Files(data, v2.Resize(size), *tensors), **loading):  # type: ignore[arg-type]
            plain.eval()(images.to(device, non_blocking=True)).embedding.cpu()

    conventional_training(2)  # both sides are timed warm
    rates = {"Training": [len(data) / seconds(lambda: conventional_training(steps))]}
    rates["Embedding from JPEG files"] = [len(data) / seconds(conventional_embedding)]
    rates["Embedding from JPEG files"].append(len(data) / seconds(lambda: Embedder(model, device)(data)))
    domain = Domain(load_inputs(data, size).array, device, data.codes("label"), data.codes("camera"))
    rounds = train(Pretrain(model, domain, domain, job.config), folder / "checkpoint", lambda _: None)
    rates["Training"].append(steps * batch / rounds[-1]["seconds"])

    print(f"{job.config.model.backbone} at {size}, batch {batch}, on {describe(device)}\n")
    print("| Images a second | Conventional | dlstl | Ratio |\n|---|--:|--:|--:|")
    for work, (theirs, ours) in rates.items():
        print(f"| {work} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.1f}× |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", default="market")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DLSTL_CACHE"] = scratch  # so that decoding is timed too
        main(arguments.data, arguments.steps, Path(scratch))
