"""Runs that earlier releases made. If these fail, add a migration: never make them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made import QUICK

import dlstl
from dlstl.runs.folder import Run

STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(file.parent.relative_to(STORED).as_posix() for file in STORED.glob("0.*/*/results.json"))


def target_of(name):
    target = json.loads((STORED / name / "results.json").read_text())["target"]
    return (STORED / name).parent / target if target.endswith(".npz") else target


@pytest.mark.parametrize("name", RUNS)
def test_it_embeds_and_reports_as_it_did(name, monkeypatch):
    monkeypatch.setenv("DLSTL_PRECISION", "fp32")
    embedded = dlstl.embed(STORED / name, target_of(name), device="cpu").features[:8]
    assert embedded == pytest.approx(np.load((STORED / name).parent / "embedded.npz")[Path(name).name], abs=1e-4)
    then = json.loads((STORED / name / "results.json").read_text())["metrics"]
    assert {key: each.mean for key, each in dlstl.report(STORED / name).groups[0].metrics.items()} == then


@pytest.mark.parametrize("name", [name for name in RUNS if not name.endswith(("backbone", "images-retrieve"))])
def test_it_scores_as_it_did(name):
    then = json.loads((STORED / name / "results.json").read_text())["metrics"]
    assert dlstl.evaluate(STORED / name, target=target_of(name), device="cpu").metrics == pytest.approx(then)


@pytest.mark.parametrize("name", [name for name in RUNS if name.endswith("classify") and "transductive" not in name])
def test_it_predicts_as_it_did(name):
    now = dlstl.transduce(STORED / name, target=target_of(name), graph=False, reject=False).table
    then = pd.read_csv(STORED / name / "predictions.csv")
    assert now.label.tolist() == then.get("guess", then.label).tolist()
    assert now.confidence.to_numpy() == pytest.approx(then.confidence.to_numpy(), abs=1e-3)


@pytest.mark.parametrize("release", ["0.3.0", "0.4.1"])
def test_an_unfinished_retrieval_goes_on_with_the_net_that_it_began_with(release):
    shutil.copytree(STORED / release, ".", dirs_exist_ok=True)
    begun = Run("unfinished").log()
    result = dlstl.adapt("source.npz", "target.npz", task="retrieve", out="unfinished", device="cpu")
    assert Run("unfinished").log()[2] == begun[2] and len(Run("unfinished").log()) == 4
    assert result.metrics["map"] == pytest.approx(Run("selftrain-retrieve").results()["metrics"]["map"], abs=2)


def test_a_run_on_tracks_keeps_to_them_when_it_is_resumed_or_its_target_renamed():
    shutil.copytree(STORED / "0.4.0", ".", dirs_exist_ok=True)
    resumed = dlstl.adapt("source.npz", "target.npz", task="retrieve", out="unfinished", settings=QUICK, device="cpu")
    assert resumed.signs["clustering"] == "tracks"
    assert resumed.metrics["map"] == pytest.approx(Run("selftrain-retrieve").results()["metrics"]["map"], abs=2)
    then = pd.read_csv("selftrain-retrieve/predictions.csv")
    shutil.move("target.npz", "moved.npz")
    dlstl.adapt("source.npz", "moved.npz", task="retrieve", out="selftrain-retrieve", settings=QUICK, device="cpu")
    now = pd.read_csv("selftrain-retrieve/predictions.csv")
    assert now.label.equals(then.label) and not now.path.equals(then.path)


def test_it_keeps_the_labels_that_it_was_given():
    run, target = STORED / "0.4.0/cfsm-given", target_of("0.4.0/cfsm-given")
    now, then = dlstl.transduce(run, target=target, graph=False).table, pd.read_csv(run / "predictions.csv")
    assert (then.confidence == 1).sum() == 8
    assert now.label[then.confidence == 1].tolist() == then.label[then.confidence == 1].tolist()
    assert now.confidence.to_numpy() == pytest.approx(then.confidence.to_numpy(), abs=1e-3)
