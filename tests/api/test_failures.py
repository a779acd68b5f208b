"""Whatever stops a run, nothing is lost and the same command goes on."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import timm
import torch
from filelock import FileLock
from made import QUICK, QUICK_FLAGS, same_weights
from safetensors.torch import load_file, save_file

import dlstl
from dlstl import InputError, RunError
from dlstl.engine.steps import Stepper
from dlstl.methods.selftrain_classes import SelfTrainClasses


def stop_in_round(monkeypatch, stage, number, error):
    run_steps = Stepper.run

    def steps(self, index, *others):
        losses = run_steps(self, index, *others)
        if (self.method.stage, index + 1) == (stage, number):
            raise error
        return losses

    monkeypatch.setattr(Stepper, "run", steps)


@pytest.mark.parametrize(
    ("stage", "method", "task", "more"),
    [
        ("pretrain", "selftrain", "classify", {}),
        ("adapt", "selftrain", "classify", {}),
        ("adapt", "selftrain", "retrieve", {}),
        (
            "adapt",
            "selftrain",
            "classify",
            {"model": {"backbone": "resnet18.tv_in1k", "size": [32, 32], "aligned": False}},
        ),
        ("adapt", "cfsm", "classify", {"method.variant": "autoencoder"}),
        ("adapt", "transductive", "classify", {"adapt.optimiser": "adagrad"}),
    ],
)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(stage, method, task, more, digits, monkeypatch):
    options = {"method": method, "task": task, "settings": QUICK | more, "device": "cpu"}
    dlstl.adapt(*digits, out="unbroken", **options)
    if stage == "pretrain":
        monkeypatch.setenv("DLSTL_CACHE", "empty")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_in_round(patch, stage, 2, KeyboardInterrupt)
        dlstl.adapt(*digits, out="broken", **options)
    stop_in_round(monkeypatch, stage, 1, AssertionError("a finished round ran again"))
    dlstl.adapt(*digits, out="broken", **options)
    assert same_weights("broken", "unbroken")


def test_a_process_stopped_again_and_again_ends_like_an_unbroken_one(run, digits):
    command = [sys.executable, "-m", "dlstl", "adapt", "--source", digits[0], "--target", digits[1], "--out", "r"]
    command += ["--device", "cpu", *QUICK_FLAGS.split()]
    environment = {**os.environ, "DLSTL_CACHE": "empty", "PYTHONHASHSEED": "random"}
    for number, cue in (
        (signal.SIGKILL, "selftrain with"),
        (signal.SIGTERM, "pretrain 1/2"),
        (signal.SIGKILL, "adapt 1/2"),
    ):
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if cue in line)
            time.sleep(0.02)
            process.send_signal(number)
            rest = process.stderr.read()
        if number == signal.SIGTERM:
            assert (process.returncode, "same command again" in rest, "Traceback" in rest) == (143, True, False)
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert same_weights("r", run.run)


def test_a_loss_that_is_not_finite_is_named_and_the_checkpoint_kept(digits, monkeypatch):
    loss = SelfTrainClasses.loss

    def diverging(self, progress):
        terms = loss(self, progress)
        return {**terms, "target": terms["target"] * (torch.nan if progress > 0.7 else 1)}

    monkeypatch.setattr(SelfTrainClasses, "loss", diverging)
    with pytest.raises(RunError, match="round 2 of adapt, the target loss is not finite at step 3"):
        dlstl.adapt(*digits, out="r", settings=QUICK)
    assert all(tensor.isfinite().all() for tensor in load_file("r/checkpoint.safetensors").values())


def test_an_absurd_rate_stops_the_run(cli):
    code, out, err = cli("adapt --source printed --target handwritten --set pretrain.lr=1e6")
    assert (code, out) == (1, "")
    assert "loss is not finite at step" in err
    assert "pretrain.lr" in err


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, digits, cli, monkeypatch):
    command = f"adapt --source {digits[0]} --target {digits[1]} --out r --device cpu {QUICK_FLAGS}"

    def filling(descriptor):
        if Path("r/checkpoint.safetensors").exists() and list(Path("r").glob(".checkpoint*.draft")):
            os.truncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        code, _, err = cli(command)
    assert (code, "No space left" in err, list(Path("r").glob("*.draft"))) == (1, True, [])
    assert "Resuming adapt after round 1" in cli(command)[2]
    assert same_weights("r", run.run)


def test_running_out_of_memory_names_the_setting(digits, monkeypatch):
    stop_in_round(monkeypatch, "adapt", 1, torch.OutOfMemoryError())
    with pytest.raises(RunError, match=r"--set adapt\.batch=12"):
        dlstl.adapt(*digits, settings=QUICK)


def test_a_run_takes_one_command_at_a_time(digits):
    Path("r").mkdir()
    with FileLock("r/.lock"), pytest.raises(InputError, match="Another command"):
        dlstl.adapt(*digits, out="r", settings=QUICK)


def test_a_backbone_that_cannot_be_had_says_how_to_supply_it(digits, monkeypatch):
    def offline(*_, **__):
        raise OSError("no route to the hub")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(InputError, match=r"no route.*model\.weights=FILE"):
        dlstl.adapt(*digits, backbone="resnet18")
    assert not Path("runs").exists()


def test_other_weights_under_the_same_name_are_another_run(digits):
    def adapt_from(seed):
        torch.manual_seed(seed)
        save_file(timm.create_model("test_resnet").state_dict(), "w.safetensors")
        settings = {"model.weights": "w.safetensors", "model.size": [32, 32]}
        return dlstl.adapt(*digits, backbone="test_resnet", settings=settings, smoke=True).run

    assert not same_weights(adapt_from(0), adapt_from(1))


def test_a_damaged_or_newer_run_is_refused(run, digits):
    shutil.copytree(run.run, "r")
    model = Path("r/model.safetensors")
    content = model.read_bytes()
    model.write_bytes(content[:-1000])
    with pytest.raises(InputError, match="cut off"):
        dlstl.evaluate("r", target=digits[1])
    model.write_bytes(content.replace(b"small", b"conv4", 1))
    with pytest.raises(InputError, match="another model"):
        dlstl.evaluate("r", target=digits[1])
    Path("r/run.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="Upgrade dlstl"):
        dlstl.report("r")
