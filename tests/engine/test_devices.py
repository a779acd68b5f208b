"""The accelerator's branches, run on a stand-in that keeps its numbers on the CPU."""

import logging
from collections import Counter
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda
from made import blobs, two_views
from torch import nn

import dlstl
from dlstl.accelerator import exact_float32
from dlstl.engine.device import choose_device
from dlstl.engine.steps import Stepper
from dlstl.graph import gpu, knn
from dlstl.methods.registry import METHODS, tasks_of
from dlstl.models.memory import when_out_of_memory
from dlstl.models.small_nets import SMALL_NETS
from dlstl.runs.folder import Run

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the stand-in is for machines without a card")

CARDS = {"bf16": {}, "fp16": {"capability": (7, 5)}, "mps": {"kind": "mps"}}
TINY = {
    "model": {"backbone": "small", "size": [16, 16]},
    "pretrain": {"rounds": 1, "steps": 3, "batch": 8},
    "adapt": {"rounds": 1, "steps": 3, "fewest_steps": 3, "batch": 8},
}


@pytest.fixture(autouse=True)
def search_on_the_card(monkeypatch):
    monkeypatch.setattr(knn, "GPU_WORK", 0)
    monkeypatch.setattr(gpu, "faiss_works", lambda _: False)


@pytest.fixture
def tiny_net(monkeypatch):
    """A CPU without half precision emulates it slowly."""

    def net():
        return nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten())

    monkeypatch.setitem(SMALL_NETS, "small", net)
    monkeypatch.setenv("DLSTL_CACHE", "empty")


def waits_between_steps(card, monkeypatch):
    """For each step after a round's first, the lines at which the host waited for the card."""
    steps, run = [], Stepper.run

    def watched(self, index, span, advance, *others):
        seen = []
        losses = run(self, index, span, lambda _: seen.append(Counter(card.waits)), *others)
        steps.extend(after - before for before, after in pairwise(seen[1:]))
        return losses

    monkeypatch.setattr(Stepper, "run", watched)
    return steps


@pytest.mark.parametrize("name", CARDS)
@pytest.mark.parametrize(("method", "task"), [(each.name, task) for each in METHODS for task in tasks_of(each)])
def test_every_method_and_task_trains_without_waiting_for_the_host(method, task, name, digits, tiny_net, monkeypatch):
    options = {"method": method, "task": task, "shots": 2 if task == "few-shot" else None, "settings": TINY}
    with fake_cuda(**CARDS[name]) as card:
        steps = waits_between_steps(card, monkeypatch)
        result = dlstl.adapt(*digits, device=card.device.type, **options)
    assert np.isfinite(list(result.metrics.values())).all()
    assert Run(result.run).description()["hardware"].endswith({"bf16": "bfloat16", "fp16": " float16"}.get(name, "32"))
    assert steps
    # MPS has no pinned memory, so there every upload blocks.
    assert [line for step in steps for line in step if name != "mps" or "upload" not in line] == []


@pytest.mark.parametrize("name", CARDS)
def test_the_closed_form_agrees_with_the_cpu(name):
    for seed, file in enumerate("st"):
        blobs(file, np.repeat(list("xyz"), 20), seed, noise=1.2)
    with fake_cuda(**CARDS[name]) as card:
        on_card = dlstl.adapt("s.npz", "t.npz", out="card", device=card.device.type)
    assert card.waits
    assert on_card.metrics == pytest.approx(dlstl.adapt("s.npz", "t.npz", out="cpu", device="cpu").metrics)


def test_training_on_tracks_does_not_wait_either(monkeypatch):
    blobs("s", np.repeat(range(8), 8), width=128)
    features, _, cameras = two_views(150, (3, 3), view=3)
    np.savez("t", features=features, cameras=cameras)
    with fake_cuda() as card:
        steps = waits_between_steps(card, monkeypatch)
        result = dlstl.adapt(
            "s.npz", "t.npz", task="retrieve", settings={key: TINY[key] for key in ("pretrain", "adapt")}
        )
    assert result.signs["clustering"] == "tracks" and steps and not any(steps)


def test_a_step_that_waits_is_noticed(digits, tiny_net, monkeypatch):
    with fake_cuda() as card:
        steps = waits_between_steps(card, monkeypatch)
        dlstl.adapt(*digits, method="transductive", settings=TINY | {"method.solver": "swap"})
    assert any("download" in line for line in steps[-1])


@pytest.mark.parametrize("name", CARDS)
def test_every_verb_agrees_with_the_cpu(name, digits, tiny_net, monkeypatch):
    run = dlstl.adapt(*digits, settings=TINY, device="cpu")

    def answers(device):
        monkeypatch.setenv("DLSTL_CACHE", device)
        source, target = digits
        return (
            dlstl.embed(run.run, target, device=device).features,
            dlstl.evaluate(run.run, target=target, device=device).metrics["accuracy"],
            dlstl.evaluate(run.run, target=target, task="retrieve", rerank=True, device=device).metrics["map"],
            dlstl.search(run.run, query=source, gallery=target, top=1, device=device).table.score.to_numpy(),
            dlstl.transduce(run.run, target=target, reject=False, device=device).metrics["accuracy"],
        )

    with fake_cuda(**CARDS[name]) as card:
        on_card = answers(card.device.type)
    assert card.waits
    for found, expected, tolerance in zip(on_card, answers("cpu"), (0.02, 1.5, 1.5, 0.02, 1.5), strict=True):
        assert found == pytest.approx(expected, abs=tolerance)


def test_the_batch_follows_the_free_memory_from_one_command_to_the_next(digits, tiny_net, monkeypatch):
    def stop(_, rounds):
        if rounds[-1]["stage"] == "adapt":
            raise KeyboardInterrupt

    options = {"out": "r", "settings": TINY | {"adapt": {"rounds": 2, "steps": 2, "batch": 64}}}
    with fake_cuda(), monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "write_log", stop)
        dlstl.adapt(*digits, **options)
    with fake_cuda(free=400_000):
        dlstl.adapt(*digits, **options)
    assert [entry["batch"] for entry in Run("r").log() if entry["stage"] == "adapt"] == [64, 32]


@pytest.mark.parametrize("error", ["The NVIDIA driver on your system is too old", "no kernel image is available"])
def test_a_card_that_torch_cannot_use_names_the_build_to_install(error, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError(error)))
    with caplog.at_level(logging.WARNING, "dlstl"):
        assert choose_device("auto").type == "cpu"
    assert error in caplog.text
    with pytest.raises(dlstl.InputError, match=f"{error}.*cu126"):
        choose_device("cuda")


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory"),
    ],
)
def test_every_kind_of_full_memory_gets_advice(error):
    with pytest.raises(dlstl.RunError, match="advice"), when_out_of_memory("advice"):
        raise error


def test_tf32_is_switched_off_and_back():
    operations = torch.backends.cudnn.conv, torch.backends.cuda.matmul, torch.backends.cudnn.rnn
    before = [operation.fp32_precision for operation in operations]

    def choose(*precisions):
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = precision

    try:
        choose("tf32", "tf32", "ieee")  # after which reading `cudnn.allow_tf32` raises
        with exact_float32():
            assert [operation.fp32_precision for operation in operations] == ["ieee"] * 3
        assert [operation.fp32_precision for operation in operations] == ["tf32", "tf32", "ieee"]
    finally:
        choose(*before)
