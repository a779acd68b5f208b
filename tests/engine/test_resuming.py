"""Going on from the middle of a round, and with another batch."""

from pathlib import Path

import numpy as np
import pytest
import torch
from made import blobs, same_weights

import dlstl
from dlstl.engine import steps
from dlstl.methods.registry import METHODS, tasks_of
from dlstl.runs.folder import Run

SHORT = {"pretrain": {"rounds": 1, "steps": 5}, "adapt": {"rounds": 2, "steps": 5, "fewest_steps": 5, "batch": 16}}
SHORT["model"] = {"aligned": False}


@pytest.fixture
def taken(monkeypatch):
    """The steps taken so far. With an exception in `fail`, the step of that number raises it."""

    class Taken(list):
        fail = None

    counted, forward = Taken(), steps._Loss.forward

    def counting(self, progress):
        if counted.fail and len(counted) + 1 == counted.fail[0]:
            raise counted.fail[1]
        counted.append(progress)
        return forward(self, progress)

    for seed, name in enumerate("st"):
        blobs(name, np.repeat(list("wxyz"), 12), seed, cameras=np.arange(48) % 2)
    monkeypatch.setattr(steps._Loss, "forward", counting)
    monkeypatch.setenv("DLSTL_CACHE", "first")
    return counted


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.__name__)
def test_a_round_goes_on_from_its_last_saved_step(method, taken, monkeypatch):
    options = {"method": method.name, "task": tasks_of(method)[0], "settings": SHORT, "device": "cpu"}
    dlstl.adapt("s.npz", "t.npz", out="unbroken", **options)
    unbroken = taken.copy()
    taken.clear()
    monkeypatch.setenv("DLSTL_CACHE", "second")
    monkeypatch.setattr(steps, "SAVE_SECONDS", 0)
    taken.fail = len(unbroken) - 1, KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        dlstl.adapt("s.npz", "t.npz", out="broken", **options)
    taken.fail = None
    dlstl.adapt("s.npz", "t.npz", out="broken", **options)
    assert taken == unbroken
    assert same_weights("broken", "unbroken")
    assert Run("broken").log()[-1]["losses"] == Run("unbroken").log()[-1]["losses"]
    assert not list(Path("broken").glob("checkpoint*"))


def test_the_advice_on_running_out_of_memory_can_be_followed(taken):
    def adapt(**more):
        return dlstl.adapt("s.npz", "t.npz", out="r", task="classify", method="mmd", settings=SHORT | more)

    taken.fail = 12, torch.OutOfMemoryError()
    with pytest.raises(dlstl.RunError, match=r"adapt\.batch=8"):
        adapt()
    taken.fail = None
    with pytest.raises(dlstl.InputError, match=r"pretrain\.batch was"):
        adapt(**{"pretrain.batch": 8})
    adapt(**{"adapt.batch": 8})
    assert [entry["batch"] for entry in Run("r").log()[1:]] == [16, 8]
    assert adapt(**{"adapt.batch": 8}).metrics
    with pytest.raises(dlstl.InputError, match=r"adapt\.batch was 8"):
        adapt()
