"""Runs that dlstl 0.2.0 made, one for each task and method. If these fail, add a migration: never make them again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dlstl

STORED = Path(__file__).parents[1] / "stored" / "0.2.0"
RUNS = sorted(file.parent.name for file in STORED.glob("*/run.json"))


def target_of(name):
    target = json.loads((STORED / name / "results.json").read_text())["target"]
    return STORED / target if target.endswith(".npz") else target


@pytest.mark.parametrize("name", RUNS)
def test_it_embeds_and_reports_as_it_did(name, monkeypatch):
    monkeypatch.setenv("DLSTL_PRECISION", "fp32")
    embedded = dlstl.embed(STORED / name, target_of(name), device="cpu").features[:8]
    assert embedded == pytest.approx(np.load(STORED / "embedded.npz")[name], abs=1e-4)
    then = json.loads((STORED / name / "results.json").read_text())["metrics"]
    assert {key: each.mean for key, each in dlstl.report(STORED / name).groups[0].metrics.items()} == then


@pytest.mark.parametrize("name", [name for name in RUNS if name not in ("frozen-backbone", "images-retrieve")])
def test_it_scores_as_it_did(name):
    then = json.loads((STORED / name / "results.json").read_text())["metrics"]
    assert dlstl.evaluate(STORED / name, target=target_of(name), device="cpu").metrics == pytest.approx(then)


@pytest.mark.parametrize("name", ["selftrain-classify", "cfsm-classify", "source-only-classify"])
def test_it_predicts_as_it_did(name):
    now = dlstl.transduce(STORED / name, target=target_of(name), graph=False, reject=False).table
    then = pd.read_csv(STORED / name / "predictions.csv")
    assert now.label.tolist() == then.label.tolist()
    assert now.confidence.to_numpy() == pytest.approx(then.confidence.to_numpy(), abs=1e-3)
