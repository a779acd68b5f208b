"""Images of no known class, labels that add a class, confidence, and the audit."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from made import QUICK, digit_folder
from sklearn.metrics import adjusted_rand_score, recall_score

import dlstl
from dlstl import InputError

NAMES = np.array([f"product {letter}" for letter in "ABCDEFGHIJKL"])


def products(file, classes, count, seed, *, shift=0.0, noise=0.5, labelled=True):
    """Embeddings of twelve products, seen from a place that `shift` moves. Returns their labels."""
    fixed, codes = np.random.default_rng(0), np.repeat(classes, count)
    features = fixed.normal(size=(12, 64))[codes] + 1 + shift * fixed.normal(size=64)
    features += np.random.default_rng(seed).normal(0, noise, features.shape)
    np.savez(file, features=features.astype(np.float32), **({"labels": NAMES[codes]} if labelled else {}))
    return NAMES[codes]


@pytest.fixture
def shop():
    """Seven known products and five new ones."""
    products("catalogue", range(7), 3, 1)
    return products("shop", range(12), 15, 2, shift=0.6)


def test_new_products_get_a_group_and_no_label(shop):
    result = dlstl.adapt("catalogue.npz", "shop.npz", task="classify")
    table = pd.read_csv(Path(result.run, "predictions.csv"), keep_default_na=False)
    new = ~np.isin(shop, NAMES[:7])
    assert table.columns.tolist() == ["path", "label", "confidence", "guess", "group"]
    assert table.label.tolist() == np.where(new, "", shop).tolist()
    assert adjusted_rand_score(shop[new], table.group[new]) == 1
    assert set(table.group) == {"", *(f"new-{number}" for number in range(1, 6))}
    assert (result.metrics["h_score"], result.baseline["h_score"]) == (100, 0)
    assert result.estimate["low"] <= result.metrics["accuracy"] <= result.estimate["high"]
    assert result.estimate["unknown_share"] == pytest.approx(100 * 5 / 12, abs=0.1)
    alone = dlstl.transduce(source="catalogue.npz", target="shop.npz", task="classify").table
    assert alone.drop(columns="confidence").to_numpy().tolist() == table.drop(columns="confidence").to_numpy().tolist()
    assert alone.confidence.to_numpy() == pytest.approx(table.confidence.to_numpy(), abs=1e-3)


def test_closed_vouches_for_every_image(shop):
    run = dlstl.adapt("catalogue.npz", "shop.npz", task="classify", closed=True)
    assert (run.estimate["unknown_share"], run.metrics["unknown_accuracy"]) == (0, 0)
    other = dlstl.adapt("catalogue.npz", "shop.npz", task="classify").run
    assert set(dlstl.transduce(other, target="shop.npz", closed=True).table.group) == {""}
    assert "" not in set(dlstl.transduce(other, target="shop.npz", reject=False).table.label)


def test_next_weeks_images_are_judged_one_at_a_time_and_by_the_export():
    products("catalogue", range(7), 3, 1)
    products("shop", [0, 1, 2, 3, 4, 5, 7, 8], 20, 2, shift=0.6)  # 6 is known and not yet seen, and 9 is neither
    run = dlstl.adapt("catalogue.npz", "shop.npz", task="classify").run
    truth, model = products("later", range(10), 5, 3, shift=0.6), dlstl.load(run)
    features = np.load("later.npz")["features"]
    table, new = pd.concat([model.predict(row) for row in features]), ~np.isin(truth, NAMES[:7])
    assert ((table.group != "") == new).all()
    assert (table.guess == truth)[~new].all()
    assert table.group[new].tolist()[-5:] == ["new-3"] * 5
    dlstl.export(run, "m.onnx")
    _, probabilities = onnxruntime.InferenceSession("m.onnx").run(None, {"embeddings": features})
    assert ((probabilities.sum(1) < 0.5) == new).all()
    assert probabilities.max(1) == pytest.approx(table.confidence.to_numpy(), abs=1e-3)


def test_naming_new_products_keeps_the_old_ones(shop):
    rows = [f"shop#{row},{shop[row]}" for first in range(105, 180, 15) for row in range(first, first + 3)]
    Path("given.csv").write_text("\n".join(["path,label", *rows]))
    earlier = dlstl.adapt("catalogue.npz", "shop.npz", task="classify").run
    result = dlstl.adapt("catalogue.npz", "shop.npz", labels="given.csv")
    assert (result.task, result.metrics["accuracy"], result.estimate["unknown_share"]) == ("classify", 100, 0)
    for sides in {"run": earlier}, {"source": "catalogue.npz"}:
        assert dlstl.transduce(**sides, target="shop.npz", labels="given.csv").table.label.tolist() == shop.tolist()


def test_a_net_from_scratch_adds_a_class_too():
    source = digit_folder("s", "printed", {0: "zero", 1: "one"})
    target = digit_folder("t", "handwritten", {0: "zero", 1: "one", 4: "four"})
    rows = [f"{file},four" for file in sorted(Path("t/four").iterdir())[:3]]
    Path("given.csv").write_text("\n".join(["path,label", *rows]))
    result = dlstl.adapt(source, target, labels="given.csv", settings=QUICK | {"adapt.steps": 15})
    assert result.details["classes"] == ["one", "zero", "four"]
    assert result.metrics["accuracy"] > 85


def test_questions_go_to_the_new_groups(shop):
    run = dlstl.adapt("catalogue.npz", "shop.npz", task="classify").run
    asked = dlstl.transduce(run, target="shop.npz", ask=8).table
    assert {shop[int(path[5:])] for path in asked.path} >= set(NAMES[7:])


@pytest.mark.parametrize("each", [1, 2, 4])
def test_a_few_images_of_each_class_are_enough(each):
    products("catalogue", range(12), each, 1)
    truth = products("shop", range(12), 10, 2, shift=0.6)
    assert dlstl.transduce(source="catalogue.npz", target="shop.npz").table.label.tolist() == truth.tolist()


def test_two_classes_can_be_in_doubt_and_a_failure_is_named():
    products("a", range(2), 100, 1, noise=12)
    products("b", range(2), 100, 2, noise=12, shift=0.6)
    result = dlstl.adapt("a.npz", "b.npz")
    assert result.metrics["accuracy"] < 75
    assert "probably failed" in result.signs["warning"]
    assert dlstl.transduce(result.run, target="b.npz").table.label.eq("").mean() > 0.5


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_is_kept(seed):
    products("a", range(2), 40, seed, noise=1)
    products("b", range(2), [205, 5], 10 + seed, noise=1, shift=0.4)
    assert dlstl.transduce(source="a.npz", target="b.npz").table.label[205:].eq(NAMES[1]).sum() >= 4


def test_the_h_score_agrees_with_scikit_learn():
    products("catalogue", range(7), 3, 1)
    truth = products("shop", range(12), 15, 2, shift=0.6, noise=1.3)
    labelling = dlstl.transduce(source="catalogue.npz", target="shop.npz", task="classify")
    said = labelling.table.guess.where(labelling.table.group == "", "new")
    *known, unknown = recall_score(
        np.where(np.isin(truth, NAMES[:7]), truth, "new"), said, labels=[*NAMES[:7], "new"], average=None
    )
    assert 0 < labelling.metrics["h_score"] < 100
    assert labelling.metrics["h_score"] == pytest.approx(200 / (1 / np.mean(known) + 1 / unknown))


def test_an_audit_measures_the_whole_target(cli):
    products("catalogue", range(12), 5, 1, noise=2)
    truth = products("shop", range(12), 60, 2, shift=0.6, noise=2.5, labelled=False)
    run = dlstl.adapt("catalogue.npz", "shop.npz", task="classify").run
    accuracy = 100 * (dlstl.transduce(run, target="shop.npz").table.guess == truth).mean()
    Path("audit.csv").write_text(cli("transduce", run, "--target", "shop.npz", "--audit", 100)[1])
    sample = pd.read_csv("audit.csv", keep_default_na=False)
    assert (len(sample), set(sample.label), set(sample.guess)) == (100, {""}, {""})

    def audit(table):
        table.to_csv("audit.csv", index=False)
        return cli("evaluate", run, "--target", "shop.npz", "--audit", "audit.csv", "--json")

    sample["label"] = [truth[int(path[5:])] for path in sample.path]
    metrics = json.loads(audit(sample)[1])["metrics"]
    assert metrics["low"] < accuracy < metrics["high"] < metrics["low"] + 20
    assert "has no label for" in audit(sample.assign(label=sample.label.shift(1)))[2]
    chosen = pd.DataFrame({"path": [f"shop#{row}" for row in range(100)], "label": truth[:100]})
    assert "not the sample" in audit(chosen)[2]


def test_identities_need_no_source():
    products("shop", range(12), 20, 2, noise=1.5)
    fitted = dlstl.adapt(target="shop.npz", task="retrieve", settings={"model.aligned": True})
    assert (fitted.source, fitted.source_only) == (None, None)
    assert fitted.metrics["map"] > fitted.baseline["map"] + 10
    trained = dlstl.adapt(target="shop.npz", task="retrieve", settings=QUICK)
    assert trained.metrics["map"] > trained.baseline["map"]
    assert "CMC" in dlstl.report([fitted.run, trained.run]).render("html")
    with pytest.raises(InputError, match="Give --source, or --classes"):
        dlstl.adapt(target="shop.npz")
    with pytest.raises(InputError, match="--classes needs images"):
        dlstl.adapt(target="shop.npz", classes="a,b")


@pytest.mark.parametrize("counts", [[120, 0], [120, 10], [0, 120, 8]])
def test_uneven_classes_are_not_taken_for_a_shift(counts):
    products("catalogue", range(len(counts)), 30, 1, noise=1.5)
    truth = products("shop", range(len(counts)), counts, 2, shift=1.5, noise=1.5)
    table = dlstl.transduce(source="catalogue.npz", target="shop.npz", task="classify", closed=True).table
    assert (table.guess == truth).mean() > 0.97
