"""Stopping early, and falling back."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from made import QUICK, QUICK_FLAGS, blobs, same_weights
from safetensors.torch import load_file
from sklearn.metrics.cluster import pair_confusion_matrix

import dlstl
from dlstl.engine import steps
from dlstl.methods.selftrain_classes import SelfTrainClasses
from dlstl.methods.selftrain_identities import SelfTrainIdentities
from dlstl.methods.stopping import looks_healthy, pairs_changed, stop_reason_for_classes, stop_reason_for_identities
from dlstl.runs.folder import Run


@pytest.mark.parametrize("seed", range(5))
def test_changed_pairs_agree_with_scikit_learn(seed):
    before, after = np.random.default_rng(seed).integers(2 + seed, size=(2, 40))
    (_, split), (joined, kept) = pair_confusion_matrix(before, after)
    assert pairs_changed(before, after) == pytest.approx((split + joined) / (2 * kept + split + joined))
    assert pairs_changed(before, 9 - before) == 0


@pytest.mark.parametrize(
    ("classes", "changes", "stop_reason"),
    [
        ([10, 9, 8], [0.3, 0.1], None),
        ([10, 8, 5], [0.3, 0.3], "collapsed"),
        ([2, 1.2], [0.45], "collapsed"),
        ([1.3, 1], [0.05], None),  # a target that holds one class
        ([10, 10], [0.85], "collapsed"),
        ([10] * 4, [0.1, 0, 0], None),
        ([10] * 5, [0.1, 0, 0.001, 0], "settled"),
    ],
)
def test_verdicts_on_classes(classes, changes, stop_reason):
    later = [{"classes": count, "changed": change} for count, change in zip(classes[1:], changes, strict=True)]
    assert next(iter(stop_reason_for_classes([{"classes": classes[0], "evenness": 1}, *later])), None) == stop_reason


def test_an_uneven_target_may_shed_classes_slowly():
    history = [{"classes": count, "evenness": 0} for count in (5.5, 4.2, 3.1, 1.1)]
    assert (stop_reason_for_classes(history[:3]), "collapsed" in stop_reason_for_classes(history)) == ({}, True)


@pytest.mark.parametrize(("outliers", "settled"), [([0.1] * 4, True), ([0.9, 0.7, 0.5, 0.4], False)])
def test_clusters_that_still_grow_have_not_settled(outliers, settled):
    history = [{"k1": 8, "clusters": 50, "changed": 0, "outliers": share} for share in outliers]
    assert ("settled" in stop_reason_for_identities(history)) == settled


@pytest.mark.parametrize(
    ("k1", "clusters", "changed", "stop_reason"),
    [(8, 350, 0.2, None), (8, 90, 0.2, "collapsed"), (8, 400, 0.58, "collapsed"), (30, 90, 0.95, None)],
)
def test_verdicts_on_identities_allow_for_a_change_of_scale(k1, clusters, changed, stop_reason):
    history = [{"k1": 8, "clusters": 400}, {"k1": k1, "clusters": clusters, "changed": changed}]
    history = [{**signs, "outliers": 0.2} for signs in history]
    assert next(iter(stop_reason_for_identities(history)), None) == stop_reason


@pytest.mark.parametrize(("task", "method"), [("classify", SelfTrainClasses), ("retrieve", SelfTrainIdentities)])
def test_a_collapse_leaves_the_model_from_before(task, method, digits, cli, monkeypatch):
    start_round = method.start_round

    def ruined(self, index, rng):
        if index == 1:
            with torch.no_grad():
                self.model.neck.weight.zero_()
        return start_round(self, index, rng)

    monkeypatch.setattr(method, "start_round", ruined)
    command = f"adapt --source {digits[0]} --target {digits[1]} --task {task} {QUICK_FLAGS} --set adapt.rounds=4"
    code, out, _ = cli(command, "--out", "r")
    assert (code, "collapsed" in out, Run("r").log()[-1]["round"]) == (0, True, 2)
    cli(command, "--out", "before", "--method", "source-only")
    assert same_weights("r", "before")
    assert "1 collapsed" in dlstl.report("r").render("md")


def test_settled_labels_end_the_run_with_the_rate_run_down(monkeypatch):
    for seed, name in enumerate("st"):
        blobs(name, np.repeat(list("xyz"), 40), seed, noise=0.1)
    rates, learning_rate = [], steps.learning_rate
    monkeypatch.setattr(steps, "learning_rate", lambda *at: rates.append(learning_rate(*at)) or rates[-1])
    result = dlstl.adapt("s.npz", "t.npz", settings=QUICK | {"adapt.rounds": 12, "model.aligned": False})
    last = json.loads(Path(result.run, "log.jsonl").read_text().splitlines()[-1])
    assert (last["round"], "settled" in result.signs, result.metrics["accuracy"]) == (4, True, 100)
    assert rates[-1] < max(rates) / 10


@pytest.mark.parametrize("stopped", [False, True])
def test_a_late_collapse_keeps_the_last_good_round(stopped, monkeypatch):
    for seed, name in enumerate("st"):
        blobs(name, np.repeat(list("xyz"), 40), seed)
    start_round, began_with, stops = SelfTrainClasses.start_round, {}, [KeyboardInterrupt] * stopped

    def ruined(self, index, rng):
        if index == 4 and stops:
            raise stops.pop()
        began_with[index] = self.model.source_classifier.weight.detach().clone()
        return start_round(self, index, rng) | {"changed": [0.1, 0.1, 0.05, 0.4, 0.9][index]}

    monkeypatch.setattr(SelfTrainClasses, "start_round", ruined)
    options = {"out": "r", "method": "selftrain", "settings": QUICK | {"adapt.rounds": 6, "model.aligned": False}}
    if stopped:
        with pytest.raises(KeyboardInterrupt):
            dlstl.adapt("s.npz", "t.npz", **options)
    result = dlstl.adapt("s.npz", "t.npz", **options)
    assert ("collapsed" in result.signs, result.signs["kept_round"]) == (True, 2)
    kept = load_file("r/model.safetensors")["source_classifier.weight"]
    assert [index for index, weights in began_with.items() if torch.equal(weights, kept)] == [2]


@pytest.mark.parametrize(
    ("key", "counts", "healthy"),
    [
        ("classes", [10, 10], False),
        ("classes", [10, 9, 9], True),
        ("classes", [10, 9, 7], False),
        ("clusters", [90, 60, 40], False),
    ],
)
def test_a_round_on_the_way_to_a_collapse_is_not_good(key, counts, healthy):
    assert looks_healthy([{key: count, "changed": 0.1} for count in counts]) == healthy
