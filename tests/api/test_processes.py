"""Two processes under torchrun, against one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import recorded
from made import QUICK

import dlstl

# Over many steps, rounding grows until it would hide a fault. An odd batch leaves the processes' parts uneven.
SHORT = {"pretrain": {"rounds": 2, "steps": 1, "batch": 23}, "adapt": {"rounds": 1, "steps": 2, "batch": 23}}
CASES = {
    "pretraining": {"method": "source-only", "from_run": None},
    "classes": {},
    "groups": {"settings": SHORT | {"model.norm_group": 7}},
    "identities": {"task": "retrieve"},
    "cfsm": {"method": "cfsm", "settings": SHORT | {"method.variant": "autoencoder"}},
}


def torchrun(*arguments, folder):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", *arguments]
    environment = {**os.environ, "DLSTL_CACHE": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "unused param" not in done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def cases(digits, tmp_path_factory):
    settings = QUICK | {"model.factors": 50}
    start = dlstl.pretrain(digits[0], out=tmp_path_factory.mktemp("start"), task="classify", settings=settings)
    return {name: {"from_run": start.run, "settings": SHORT, **options} for name, options in CASES.items()}


@pytest.fixture(scope="module")
def shared(cases, digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    shutil.copytree(digits[0], folder / "broken")
    for number in range(8):  # over a twentieth, so the set is refused
        (folder / f"broken/zero/{number}-last.png").write_bytes(
            (next((folder / "broken/one").iterdir())).read_bytes()[:60]
        )
    torchrun(recorded.__file__, json.dumps(cases), "broken", *digits, folder=folder)
    return folder


def gap(one, other):
    return np.linalg.norm(one - other) / np.linalg.norm(one)


@pytest.mark.parametrize("name", CASES)
def test_two_processes_train_the_model_that_one_does(name, cases, shared, digits, monkeypatch):
    monkeypatch.setenv("DLSTL_CACHE", "empty")
    recorded.adapt("alone", *digits, **cases[name])
    for rank in (0, 1):
        assert gap(np.load("alone/gradient0.npy"), np.load(shared / name / f"gradient{rank}.npy")) < 1e-2
    runs = "alone", shared / name
    assert gap(*(dlstl.embed(run, digits[1], device="cpu").features for run in runs)) < 1e-2
    one, two = (json.loads(Path(run, "results.json").read_text())["metrics"] for run in runs)
    assert two == pytest.approx(one, abs=0.1)


def test_the_norm_group_changes_the_gradient(shared):
    assert gap(*(np.load(shared / name / "gradient0.npy") for name in ("classes", "groups"))) > 0.1


def test_the_command_line_embeds_each_image_once_and_speaks_once(run, digits, tmp_path):
    printed = torchrun("-m", "dlstl", "embed", run.run, digits[1], "--out", "e.npz", "--device", "cpu", folder=tmp_path)
    assert printed == "e.npz: 72 embeddings, 128 wide\n"
    alone = dlstl.embed(run.run, digits[1], device="cpu").features
    np.testing.assert_allclose(np.load("e.npz")["features"], alone, atol=1e-5)
