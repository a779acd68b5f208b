"""`--minutes`."""

from pathlib import Path

import numpy as np
import pytest
from made import blobs, reid_tree

import dlstl
from dlstl.data.read import read
from dlstl.engine.speed import Speed
from dlstl.methods.pretrain import Pretrain
from dlstl.pipeline import budget
from dlstl.pipeline.configure import Overrides, configure
from dlstl.recipes.settings import Config, Net, Schedule
from dlstl.runs.folder import Run


@pytest.fixture
def planned(monkeypatch):
    """The config for people on a GPU on which time goes with the pixels, and ResNet-50 costs thrice ResNet-18."""

    def speed(config, *_):
        seconds = 1e-6 * np.prod(config.model.size) * (3 if "50" in config.model.backbone else 1)
        return Speed(seconds, seconds / 3)

    monkeypatch.setattr(budget, "_speed", speed)
    people = read(reid_tree("people", "{identity:04d}_c{camera}s1_{frame:06d}_00.jpg"))
    trained = {"model": {"frozen": False}}
    return lambda **options: configure(Overrides(trained, options), "retrieve", people, people, "cuda")[0]


def test_less_time_cuts_the_schedule_then_the_net_then_the_size(planned):
    whole, *cut = (planned(minutes=minutes) for minutes in (100, 10, 3, 0.5))
    assert whole.model_copy(update={"minutes": 0}) == planned()
    assert [(each.model.backbone[:8], each.model.size) for each in cut] == [
        ("resnet50", (256, 128)),
        ("resnet18", (256, 128)),
        ("resnet18", (128, 64)),
    ]
    assert all(each.pretrain.rounds < whole.pretrain.rounds for each in cut)


def test_what_the_user_set_is_kept_even_if_it_does_not_fit(planned, caplog):
    config = planned(minutes=0.01, model={"backbone": "resnet50.tv_in1k"}, adapt={"rounds": 20})
    assert (config.model.backbone, config.model.size, config.adapt.rounds) == ("resnet50.tv_in1k", (128, 64), 20)
    assert "too little" in caplog.text


@pytest.mark.parametrize(("takes_any_size", "rounds"), [(False, 4), (True, 2.5)])
def test_an_early_round_costs_its_share_of_the_pixels(takes_any_size, rounds):
    schedule = Schedule(rounds=4, steps=10, batch=10, early=0.5, early_side=32)
    config = Config(task="retrieve", model=Net(size=(64, 32)), pretrain=schedule)
    seconds = budget._seconds(config, Pretrain, budget.Workload(100, 0, 0, None), Speed(1, 0, takes_any_size))
    assert seconds == pytest.approx(budget._OVERHEAD * 100 * rounds)


@pytest.mark.parametrize("out", [None, "r"])
def test_a_budgeted_run_resumes_though_the_speed_has_changed(out, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    for seed, name in enumerate("st"):
        blobs(name, np.repeat(list("xyz"), 12), seed)
    options = {"out": out, "method": "mmd", "minutes": 0.002}
    monkeypatch.setenv("DLSTL_CACHE", "cache")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "write_log", stop)
        dlstl.adapt("s.npz", "t.npz", **options)
    (begun,) = Path().rglob("run.json")
    monkeypatch.setenv("DLSTL_CACHE", "another" if out else "cache")
    monkeypatch.setattr(budget, "measure_speed", lambda *_: Speed(0, 0))
    run = Run(dlstl.adapt("s.npz", "t.npz", **options).run)
    assert run.description_file.samefile(begun)
    assert "pretrain.steps=" in run.description()["presets"]["minutes"]
