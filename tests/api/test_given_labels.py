"""A label that the user gave holds wherever the run is used, however badly the model has learned it."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from made import QUICK, blobs
from PIL import Image

import dlstl


def mislabel(digits):
    """Two sevens are called zero, and two zeros one. No net learns that in ten steps."""
    sevens, zeros = (sorted(Path(digits[1], name).iterdir())[:2] for name in ("seven", "zero"))
    given = dict.fromkeys(map(str, sevens), "zero") | dict.fromkeys(map(str, zeros), "one")
    Path("given.csv").write_text("\n".join(["path,label", *map(",".join, given.items())]))
    return given


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"closed": True},
        {"task": "few-shot"},
        *({"method": name} for name in ("source-only", "cfsm", "transductive", "dann")),
    ],
    ids=str,
)
def test_a_trained_net_keeps_them(digits, options):
    given = mislabel(digits)
    run = dlstl.adapt(*digits, labels="given.csv", settings=QUICK, **options).run
    model = dlstl.load(run)
    assert model.predict(list(given)).label.tolist() == list(given.values())
    assert model.predict(shutil.copy(next(iter(given)), "renamed.png")).label.tolist() == ["zero"]
    table = dlstl.transduce(run, target=digits[1]).table.set_index("path")
    assert table.label[list(given)].tolist() == list(given.values())
    Path("later.csv").write_text(f"path,label\n{next(iter(given))},one")
    table = dlstl.transduce(run, target=digits[1], labels="later.csv").table.set_index("path")
    assert table.label[list(given)].tolist() == ["one", "zero", "one", "one"]


def test_no_other_image_takes_them_and_the_export_keeps_them(digits):
    given = mislabel(digits)
    run = dlstl.adapt(*digits, labels="given.csv", method="source-only", settings=QUICK).run
    model, plain = dlstl.load(run), dlstl.load(dlstl.adapt(*digits, method="source-only", settings=QUICK).run)
    others = [str(file) for file in Path(digits[1]).glob("*/*") if str(file) not in given]
    assert model.predict(others).guess.tolist() == plain.predict(others).guess.tolist()

    dlstl.export(run, out="model.onnx")
    images = np.stack([Image.open(file).convert("RGB") for file in given])
    (probabilities,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"images": images})
    assert [model.classes[best] for best in probabilities.argmax(1)] == list(given.values())


def test_a_frozen_model_keeps_those_of_images_that_it_has_no_room_to_remember(monkeypatch):
    monkeypatch.setattr("dlstl.pipeline.remember._MOST_REFERENCES", 10)
    labels = np.repeat(["a", "b", "c"], 40)
    blobs("source.npz", labels)
    features = blobs("target.npz", labels, seed=1)
    paths = dlstl.transduce(source="source.npz", target="target.npz").table.path
    Path("given.csv").write_text(f"path,label\n{paths[5]},c\n{paths[47]},a")
    run = dlstl.adapt("source.npz", "target.npz", task="classify", labels="given.csv").run
    assert dlstl.load(run).predict(features[[5, 47, 6]]).guess.tolist() == ["c", "a", "a"]
