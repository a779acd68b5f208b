"""Images a second, beside a conventional loop on the same net: DataLoader, per-image transforms, fp32 (AMP on CUDA).

usage: python benchmarks/training.py [DATA] [--steps N] [--set KEY=VALUE ...] [--compile MODE]

DATA is a retrieval set of JPEG files, by default market. The net is the default one for the device.
"""

import argparse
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

from dlstl.data.cache import load_inputs
from dlstl.data.domain import Domain
from dlstl.data.table import Data
from dlstl.engine.device import choose_device, describe, fastest_precision
from dlstl.engine.loop import train
from dlstl.inference.predictor import Predictor
from dlstl.methods.pretrain import Pretrain
from dlstl.models.inference import embed
from dlstl.models.model import Model
from dlstl.pipeline.configure import Overrides
from dlstl.pipeline.job import Job, plan
from dlstl.pipeline.stages import untrained_model
from dlstl.recipes.load import assignments, merged
from dlstl.tasks.retrieve import Retrieve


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


def conventional(job: Job, data: Data) -> tuple[float, float]:
    """The seconds that one pass over `data` takes to train, and to embed."""
    device, size, cuda = job.device, job.config.model.size, job.device.type == "cuda"
    model = Model(job.spec, pretrained=True).to(device)
    model.precision = fastest_precision(device) if cuda else torch.float32
    optimiser = torch.optim.Adam([parameter for parameter in model.parameters() if parameter.requires_grad], 1e-4)
    tensors = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    changes = v2.RandomHorizontalFlip(), v2.RandomCrop(size, padding=6), v2.ColorJitter(0.15, 0.15, 0.15)
    loading = {"batch_size": job.config.pretrain.batch, "num_workers": min(8, os.cpu_count() or 1), "pin_memory": cuda}

    def training(steps: int | None = None) -> None:
        files = Files(data, v2.Resize(size), *changes, *tensors, v2.RandomErasing())
        for images, labels in islice(DataLoader(files, shuffle=True, **loading), steps):
            outputs = model.train()(images.to(device, non_blocking=True))
            terms = Retrieve().source_loss(
                model.source_classifier(outputs.factor_logits), outputs.pooled, labels.to(device), 0.1
            )
            optimiser.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            optimiser.step()

    @torch.inference_mode()
    def embedding() -> None:
        for images, _ in DataLoader(Files(data, v2.Resize(size), *tensors), **loading):
            model.eval()(images.to(device, non_blocking=True)).embedding.cpu()

    training(2)  # both sides are timed warm
    return seconds(training), seconds(embedding)


def main(name: str, steps: int, settings: list[str], compile_mode: str | None, folder: Path) -> None:
    device = choose_device("auto")
    options = merged(
        {"task": "retrieve", "pretrain": {"rounds": 2, "steps": steps, "epochs": 0, "early": 0}}, assignments(settings)
    )
    job = plan(name, None, Overrides({}, options), labels=None, start=None, root=None, device=device)
    size, batch = job.config.model.size, job.config.pretrain.batch
    data = job.source.take(np.resize(np.random.default_rng(0).permutation(len(job.source)), steps * batch))
    their_training, their_embedding = conventional(job, data)

    model = untrained_model(job)
    decoding = seconds(lambda: load_inputs(data, size))
    domain = Domain(load_inputs(data, size), device, data.codes("label"), data.codes("camera"))

    def rounds(name: str) -> list[float]:
        return [entry["seconds"] for entry in train(Pretrain(model, domain, domain, job.config), folder / name, len)]

    times = {
        "Training": (their_training, rounds("plain")[-1]),
        "Embedding from JPEG files, in a round": (their_embedding, decoding + seconds(lambda: embed(model, domain))),
        "The same in fp32, by `embed`": (their_embedding, decoding + seconds(lambda: Predictor(model, device)(data))),
    }
    if compile_mode:
        model.backbone.compile(mode=compile_mode)
        first, second = rounds("compiled")
        times[f"Training, after {first - second:.0f} s of torch.compile ({compile_mode})"] = their_training, second

    print(f"{job.config.model.backbone} at {size}, batch {batch}, on {describe(device)}\n")
    print("| Images a second | Conventional | dlstl | Ratio |\n|---|--:|--:|--:|")
    for work, (theirs, ours) in times.items():
        print(f"| {work} | {len(data) / theirs:,.0f} | {len(data) / ours:,.0f} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", default="market")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--compile", metavar="MODE", help="default, or reduce-overhead for CUDA graphs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DLSTL_CACHE"] = scratch  # so that decoding is timed too
        main(arguments.data, arguments.steps, arguments.set, arguments.compile, Path(scratch))
