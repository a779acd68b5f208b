import json
import logging
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made import QUICK, blobs, digit_folder, person, reid_tree, same_weights, save, two_views

import dlstl
from dlstl import InputError, RunError
from dlstl.data.read import read
from dlstl.methods.cfsm import VARIANTS
from dlstl.recipes.load import recipe_names
from dlstl.runs.folder import Run

MARKET, DUKE = "{identity:04}_c{camera}s1_{frame:06}_00.jpg", "{identity:04}_c{camera}_f{frame:07}.jpg"


@pytest.mark.parametrize("method", [{}, {"consistency": 1, "entropy": 0, "target_effects": 0.3}])
def test_adaptation_lifts_real_handwriting(method, device):
    settings = {"pretrain.rounds": 1, "pretrain.batch": 64, "pretrain.epochs": 5, "adapt.rounds": 3, "method": method}
    result = dlstl.adapt("printed", "handwritten", settings=settings, device=str(device))
    assert result.metrics["accuracy"] > max(80, result.source_only["accuracy"] + 10)


def test_a_run_explains_itself_and_can_be_moved(run, digits):
    shutil.copytree(run.run, "moved")
    description = json.loads(Path("moved/run.json").read_text())
    assert (description["format"], description["config"]["model"]["backbone"]) == (2, "small")
    rounds = [json.loads(line) for line in Path("moved/log.jsonl").read_text().splitlines()]
    assert [(e["stage"], e["round"]) for e in rounds] == [("pretrain", 1), ("pretrain", 2), ("adapt", 1), ("adapt", 2)]
    predicted = pd.read_csv("moved/predictions.csv")
    right = [Path(path).parent.name == label for path, label in zip(predicted.path, predicted.guess, strict=True)]
    assert run.metrics["accuracy"] == pytest.approx(100 * np.mean(right))
    assert dlstl.evaluate("moved", target=digits[1], device="cpu").metrics == run.metrics


def test_the_log_opens_in_tensorboard(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(Path(run.run, "tensorboard"))).Reload()
    assert [event.step for event in events.Tensors("adapt signs/rejected")] == [1, 2]


@pytest.mark.parametrize(
    ("method", "task"),
    [(m, t) for m in ("selftrain", "cfsm") for t in ("classify", "retrieve")] + [("transductive", "classify")],
)
def test_target_labels_never_reach_the_weights(method, task, digits):
    table = read(digits[1]).table
    table.to_csv("true.csv", index=False)
    table.assign(label=np.random.default_rng(0).permutation(table.label)).to_csv("shuffled.csv", index=False)
    table.assign(label="").to_csv("none.csv", index=False)
    options = {"method": method, "task": task, "settings": QUICK, "device": "cpu"}
    true, shuffled, none = (dlstl.adapt(digits[0], f"{name}.csv", **options) for name in ("true", "shuffled", "none"))
    assert same_weights(true.run, shuffled.run)
    assert same_weights(true.run, none.run)
    assert true.metrics != shuffled.metrics
    assert none.metrics is None


def test_the_same_call_returns_the_run_and_another_never_overwrites_it(run, digits):
    assert dlstl.adapt(*digits, out=run.run, settings=QUICK, device="cpu") == run
    with pytest.raises(InputError, match="seed was 0, now 1"):
        dlstl.adapt(*digits, out=run.run, settings=QUICK, seed=1)
    with pytest.raises(InputError, match="the target data differ"):
        dlstl.adapt(digits[0], digits[0], out=run.run, settings=QUICK)
    save("mine/photo.png")
    with pytest.raises(InputError, match="is not a run"):
        dlstl.adapt(*digits, out="mine", settings=QUICK)


def test_pretraining_is_reused_and_equals_starting_from_a_run(run, digits, monkeypatch):
    monkeypatch.delattr("dlstl.pipeline.stages.Pretrain")
    start = dlstl.pretrain(digits[0], task="classify", settings=QUICK, device="cpu")
    assert same_weights(run.run, dlstl.adapt(*digits, from_run=start.run, settings=QUICK, device="cpu").run)
    assert dlstl.evaluate(start.run, target=digits[1], device="cpu").metrics == run.source_only


def test_layers_that_a_starting_run_lacks_are_trained_on_the_source_first(run, digits):
    """Scored on the source: on the target, so brief a training lands anywhere from 64 to 92, with the seed."""
    result = dlstl.adapt(digits[0], digits[0], from_run=run.run, method="transductive", settings=QUICK)
    assert result.details["starting_run"]["accuracy"] > 95
    with pytest.raises(InputError, match="no classifier to go on from"):
        dlstl.adapt(*digits, from_run=result.run)


def test_given_images_stay_unscored_after_their_folder_moves(digits):
    shutil.copytree(digits[1], "here")
    result = dlstl.adapt(digits[0], "here", shots=2, method="source-only", settings=QUICK)
    Path("here").rename("there")
    assert dlstl.evaluate(result.run, target="there").details["images"] == result.details["images"] == 72 - 6


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf_8(digits):
    shutil.copytree(digits[1], "t")
    save(os.fsdecode(b"t/one/caf\xe9.png"))
    result = dlstl.adapt(digits[0], "t", method="source-only", settings=QUICK)
    assert b"caf\xe9.png" in Path(result.run, "predictions.csv").read_bytes()


def test_classes_are_matched_by_name(caplog):
    source = digit_folder("s", "printed", {0: "a", 1: "b", 4: "c"})
    target = digit_folder("t", "printed", {1: "b", 4: "c", 8: "d"})
    with caplog.at_level(logging.INFO, "dlstl"):
        result = dlstl.adapt(source, target, task="classify", method="source-only", settings=QUICK)
    assert (result.details["only_in_source"], result.details["only_in_target"]) == (["a"], ["d"])
    assert 55 < result.metrics["accuracy"] <= 200 / 3 + 1e-9
    assert "count as wrong: d" in caplog.text


def test_two_classes_work_and_one_is_refused():
    assert dlstl.adapt("printed:0-1", "handwritten:0-1", settings=QUICK).metrics["accuracy"] > 90
    with pytest.raises(InputError, match="only the label 3"):
        dlstl.adapt("printed:3", "handwritten:3")


def test_given_labels_are_learned_from_and_not_scored():
    result = dlstl.adapt("printed:0-4", "handwritten:6,7", shots=3, settings=QUICK)
    assert (result.task, result.details["images"]) == ("few-shot", len(read("handwritten:6,7")) - 6)
    assert result.metrics["accuracy"] > 90
    assert dlstl.evaluate(result.run, target="handwritten:6,7").metrics == result.metrics
    Path("given.csv").write_text("path,label\nhandwritten#6,six\nhandwritten#7,seven\n")
    named = dlstl.adapt("printed:0-4", "handwritten:6,7", labels="given.csv", task="few-shot", settings=QUICK)
    assert set(pd.read_csv(Path(named.run, "predictions.csv")).guess) == {"six", "seven"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_cfsm_variant_trains_on_its_own_terms(variant):
    settings = {**QUICK, "method.variant": variant}
    result = dlstl.adapt("printed:0-4", "handwritten:6,7", shots=2, method="cfsm", settings=settings)
    last = json.loads(Path(result.run, "log.jsonl").read_text().splitlines()[-1])
    expected = {
        **dict.fromkeys(["full", "classic-graph", "source-regs"], "source given graph factors"),
        **dict.fromkeys(["control", "joint-ft"], "source given"),
        **dict.fromkeys(["ft-target", "train-target"], "given"),
        "no-graph": "source given factors",
        "autoencoder": "source given reconstruction",
    }
    assert set(last["losses"]) == set(expected[variant].split())
    assert (result.source_only is None) == (variant == "train-target")


@pytest.mark.parametrize("name", recipe_names())
def test_every_named_recipe_runs(name, digits):
    """On a small net, where the paper's own would have to be downloaded."""
    from dlstl.models.small_nets import SMALL_NETS
    from dlstl.recipes.load import recipe

    small = recipe(name)["model"]["backbone"] in SMALL_NETS
    settings = {} if small else {"model": {"backbone": "small", "size": [28, 28], "frozen": False}}
    result = dlstl.adapt(*digits, recipe=name, settings=settings, split="all", smoke=True)
    assert result.method == {"cfsm": "cfsm", "sener": "transductive"}[name.partition("-")[0]]
    assert all(np.isfinite(list(result.metrics.values())))


def test_market_to_duke_smoke(cli):
    reid_tree("data/Market-1501-v15.09.15", MARKET)
    reid_tree("data/DukeMTMC-reID", DUKE, first=50)
    code, out, err = cli("adapt --source market --target duke --smoke --json")
    result = json.loads(out)
    assert (code, result["task"], result["method"], result["metrics"]["queries"]) == (0, "retrieve", "selftrain", 8)
    assert result["metrics"].keys() == result["source_only"].keys() == {"r1", "r5", "r10", "map", "minp", "queries"}
    assert "192 × 96" in err


def test_people_folders_get_a_seeded_split_that_is_saved():
    rng = np.random.default_rng(0)
    for identity, shot in np.ndindex(6, 2):
        save(f"{'ab'[identity // 3]}/person{identity}/{shot}.png", person(identity, 0, rng))
    result = dlstl.adapt("a", "b", task="retrieve", backbone="small", settings={"pretrain.steps": 3, "adapt.rounds": 2})
    split = Path(result.run, "split.csv")
    assert read(split).table.split.value_counts().to_dict() == {"query": 3, "gallery": 3}
    assert dlstl.evaluate(result.run, target=split).metrics == result.metrics


def test_one_camera_is_refused_before_training():
    for name in ("s", "t"):
        blobs(name, np.repeat(range(8), 8), cameras=np.ones(64, int))
    with pytest.raises(InputError, match=r"same-camera rule.*--ignore-cameras"):
        dlstl.adapt("s.npz", "t.npz")
    assert not Path("runs").exists()
    assert dlstl.adapt("s.npz", "t.npz", task="retrieve", ignore_cameras=True, settings=QUICK).metrics["map"] > 90


def test_a_target_with_nothing_to_cluster_stops_with_the_cause():
    blobs("s", np.repeat(range(8), 8))
    np.savez("t", features=np.ones((40, 16)))
    with pytest.raises(RunError, match="Clustering found"):
        dlstl.adapt("s.npz", "t.npz", task="retrieve", settings=QUICK)


def test_several_sources_and_targets():
    for seed, name in enumerate("abcd"):
        blobs(
            name,
            np.repeat(["x", "y", "z"], 20),
            seed,
            noise=0.1,
            splits=["train", "test"] * 30 if name == "c" else [""] * 60,
        )
    result = dlstl.adapt(["a.npz", "b.npz"], ["c.npz", "d.npz"], settings=QUICK)
    assert (result.task, result.details["images"], result.metrics["accuracy"]) == ("classify", 30 + 60, 100)


@pytest.mark.parametrize(
    ("source", "target", "task"),
    [
        ({"labels": list("abab")}, {"labels": list("aabb")}, "classify"),
        ({"labels": list("abab")}, {"cameras": [1, 2, 1, 2]}, "retrieve"),
        ({"labels": [1, 2, 1, 2]}, {"labels": [1, 1, 2, 2]}, None),
        ({"labels": list("abab")}, {"labels": list("aacc")}, None),
        ({"labels": list("abab")}, {}, None),
    ],
)
def test_the_task_is_inferred_or_asked_for(source, target, task):
    np.savez("s", features=np.eye(4), **source)
    np.savez("t", features=np.eye(4), **target)
    if task:
        assert dlstl.adapt("s.npz", "t.npz", method="source-only", smoke=True).task == task
    else:
        with pytest.raises(InputError, match=r"(?s)--task classify.*--task retrieve.*--task few-shot"):
            dlstl.adapt("s.npz", "t.npz")


@pytest.mark.parametrize(("identities", "keeps_source"), [(20, True), (300, False)])
def test_only_a_small_target_trains_beside_the_source(identities, keeps_source):
    blobs("s", np.repeat(range(8), 8))
    blobs("t", np.repeat(range(identities), 4), centres=1)
    run = dlstl.adapt("s.npz", "t.npz", task="retrieve", settings=QUICK).run
    assert ("source" in json.loads(Path(run, "log.jsonl").read_text().splitlines()[-1])["losses"]) == keeps_source


def test_the_model_is_blind_to_cameras_that_it_is_not_told():
    blobs("s", np.repeat(range(8), 8), width=128)
    features, truth, cameras = two_views(60, (3, 3), view=0.5)
    np.savez("t", features=features, labels=truth, cameras=cameras)

    def camera_gap(**settings):
        model = dlstl.load(dlstl.adapt("s.npz", "t.npz", task="retrieve", settings=QUICK | settings).run)
        embedded = model.embed(features)
        return np.linalg.norm(embedded[cameras == 0].mean(0) - embedded[cameras == 1].mean(0))

    assert camera_gap() < 0.05 and camera_gap(**{"method.camera_axes": 0}) > 1


def test_a_starting_run_is_scored_as_it_was():
    blobs("s", np.repeat(range(8), 8), width=128)
    features, truth, cameras = two_views(60, (3, 3), view=1.5)
    np.savez("t", features=features, labels=truth, cameras=cameras)
    first = dlstl.adapt("s.npz", "t.npz", task="retrieve", settings=QUICK)
    second = dlstl.adapt("s.npz", "t.npz", from_run=first.run, settings=QUICK)
    assert second.details["starting_run"] == pytest.approx(first.metrics)


def test_training_on_a_small_target_never_widens_its_neighbourhoods():
    blobs("s", np.repeat(range(8), 8))
    blobs("t", np.repeat(range(200), 2), centres=1, noise=0.8)
    settings = {"pretrain.steps": 5, "adapt": {"rounds": 10, "steps": 60, "epochs": 0, "lr": 0.01}, "method.source": 0}
    rounds = Path(dlstl.adapt("s.npz", "t.npz", task="retrieve", settings=settings).run, "log.jsonl").read_text()
    assert {json.loads(line)["signs"].get("k1") for line in rounds.splitlines()} == {None, 8}


@pytest.mark.parametrize("method", [{"k1": 6}, {"k1": 6, "tracks": False}])
def test_a_k1_that_tracks_also_use_is_not_taken_for_them(method):
    blobs("s", np.repeat(range(8), 8), width=128)
    features, truth, cameras = two_views(100, (2, 2), view=0)
    np.savez("t", features=features, labels=truth, cameras=cameras)
    settings = {**QUICK, "method": {"k2": 2, "min_samples": 2, **method}}
    log = Run(dlstl.adapt("s.npz", "t.npz", task="retrieve", settings=settings).run).log()[-2:]
    assert [(entry["signs"]["k1"], entry["signs"]["clustering"]) for entry in log] == [(6, "jaccard")] * 2
    assert all("online" in entry["losses"] for entry in log)
