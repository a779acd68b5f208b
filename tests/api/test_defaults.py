"""Which defaults the data calls for."""

import json
from pathlib import Path

import numpy as np
import pytest
from made import QUICK, blobs, reid_tree, same_weights

import dlstl
from dlstl.data.read import read
from dlstl.pipeline.configure import Overrides, as_begun, configure
from dlstl.recipes import load
from dlstl.runs.folder import Run


def chosen(digits, rows, task, method):
    source, target = map(read, digits)
    source = source.take(np.arange(rows) % len(source))
    return configure(Overrides({}, {"method_name": method}), task, source, target, "cpu")[0]


@pytest.mark.parametrize(
    ("rows", "task", "method", "net"),
    [
        (19_999, "classify", "selftrain", "small"),
        (20_000, "classify", "selftrain", "medium"),
        (20_000, "few-shot", "selftrain", "small"),
        (20_000, "classify", "cfsm", "small"),
        (20_000, "classify", "transductive", "small"),
    ],
)
def test_a_large_source_gets_a_deeper_net(rows, task, method, net, digits):
    assert chosen(digits, rows, task, method).model.backbone == net


@pytest.mark.parametrize("rows", [100, 20_000])
def test_the_default_can_reuse_what_pretrain_made(rows, digits):
    alone, default = (chosen(digits, rows, "classify", method) for method in ("source-only", "selftrain"))
    assert (alone.model, alone.augment, alone.pretrain) == (default.model, default.augment, default.pretrain)


@pytest.mark.parametrize(
    ("options", "device", "size", "last_blocks"),
    [
        ({}, "cpu", (192, 96), 1),
        ({"method_name": "source-only"}, "cpu", (192, 96), 1),
        ({"method_name": "cfsm"}, "cpu", (128, 64), 0),
        ({"model": {"backbone": "resnet50.tv_in1k"}}, "cpu", (128, 64), 0),
        ({}, "cuda", (256, 128), 0),
    ],
)
def test_only_the_default_net_on_a_cpu_is_shortened(options, device, size, last_blocks):
    people = read(reid_tree("people", "{identity:04d}_c{camera}s1_{frame:06d}_00.jpg"))
    net = configure(Overrides({"model": {"frozen": False}}, options), "retrieve", people, people, device)[0].model
    assert (net.size, net.last_blocks) == (size, last_blocks)


def test_square_images_get_the_shorter_net_at_one_size(digits):
    options = {"model": {"backbone": "resnet18.tv_in1k", "frozen": False}}
    config = configure(Overrides({}, options), "retrieve", *map(read, digits), "cpu")[0]
    assert (config.model.size, config.model.last_blocks, config.pretrain.early_rounds) == ((160, 160), 1, 0)


def with_recipe(text, digits, device="cpu"):
    Path("r.toml").write_text(text)
    return configure(Overrides(load.recipe("r.toml"), {}), "classify", *map(read, digits), device)[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[when.gpu.adapt]\nlr = 1", r"no condition gpu\..* cuda"),
        ("[when.cuda.when.tal.adapt]\nlr = 1", "no condition tal. Did you mean tall"),
        ("[when.cpu]\nmethod_name = 'cfsm'", "cannot set method_name"),
    ],
)
def test_a_table_that_would_be_ignored_is_refused(text, message, digits):
    with pytest.raises(dlstl.InputError, match=message):
        with_recipe(text, digits)


def test_presets_see_what_a_condition_set(digits):
    text = "model.backbone = 'resnet18'\nmodel.aligned = false\n"
    text += "when.cuda.model.frozen = false\nwhen.fine-tune.adapt.rounds = 3"
    frozen, tuned = (with_recipe(text, digits, device) for device in ("cpu", "cuda"))
    assert (frozen.model.frozen, frozen.adapt.lr, frozen.adapt.rounds) == (True, 1e-3, 10)
    assert (tuned.model.frozen, tuned.adapt.lr, tuned.adapt.rounds) == (False, 2e-5, 3)


def test_a_run_names_its_presets_and_can_be_repeated():
    for seed, name in enumerate("st"):
        blobs(name, np.repeat(list("xyz"), 12), seed)
    dlstl.adapt("s.npz", "t.npz", out="first", method="cfsm", seed=3, settings=QUICK | {"method.neighbours": 2})
    dlstl.adapt("s.npz", "t.npz", out="again", recipe="first")
    first, again = (json.loads(Path(run, "run.json").read_text()) for run in ("first", "again"))
    assert list(first["presets"]) == ["photos", "cfsm-photos"]
    assert "frozen" in first["presets"]["photos"]
    assert first["config"] == again["config"]
    assert same_weights("first", "again")
    with pytest.raises(dlstl.InputError, match="is not a run"):
        dlstl.adapt("s.npz", "t.npz", recipe=".")


def test_a_training_recipe_is_not_offered_to_evaluate(cli):
    assert "paper" not in cli("evaluate --help")[1]
    with pytest.raises(dlstl.InputError, match="cfsm-reid is for adapt"):
        dlstl.evaluate(target="handwritten", recipe="cfsm-reid")


@pytest.mark.parametrize("name", load.recipe_names())
def test_a_papers_recipe_is_complete_in_itself(name, digits):
    recipe, (source, target) = load.recipe(name), map(read, digits)
    configs = [
        configure(Overrides(recipe, {}), recipe["task"], rows, target, device)[0]
        for rows, device in ((source, "cpu"), (source.take(np.arange(0, len(source), 6)), "cuda"))
    ]
    assert configs[0] == configs[1]
    if recipe["method_name"] == "cfsm":
        assert (configs[0].adapt.label_smoothing, configs[0].method["neighbours"]) == (0.1 * (name == "cfsm-reid"), 3)


def test_an_earlier_releases_run_keeps_the_papers_recipe_as_it_was(digits):
    def config_for(overrides):
        return configure(overrides, "classify", *map(read, digits), "cpu")[0]

    recipe = load.recipe("cfsm-svhn-mnist")
    then = config_for(Overrides(recipe, {"adapt": {"rounds": 5, "label_smoothing": 0.1}}))
    description = {"format": 1, "versions": {"dlstl": "0.0.1"}, "recipe": "cfsm-svhn-mnist", "data": {}}
    Path("run.json").write_text(json.dumps(description | {"config": then.model_dump(mode="json")}))
    assert config_for(as_begun(Overrides(recipe, {}), Run("."))) == then
