import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from made import QUICK, blobs, save
from safetensors.torch import load_file

import dlstl
from dlstl.data.cache import load_inputs
from dlstl.data.read import read
from dlstl.models.portable import resized
from dlstl.recipes.presets import Preset
from dlstl.recipes.settings import Schedule
from dlstl.runs.folder import Run


def test_an_embedding_does_not_depend_on_its_batch(run, digits, device):
    together = dlstl.embed(run.run, digits[1], out="e.npz", device=str(device))
    alone = dlstl.embed(run.run, together.table.path[5], device="cpu")
    assert alone.features[0] == pytest.approx(together.features[5], abs=1e-5)
    assert read("e.npz").table.equals(read(digits[1]).table)


def test_transduce_prints_a_manifest_that_reads_anywhere(run, digits):
    Path("elsewhere").mkdir()
    Path("elsewhere/labels.csv").write_text(dlstl.transduce(run.run, target=digits[1], reject=False).to_csv())
    labelled, truth = read("elsewhere/labels.csv"), read(digits[1])
    assert labelled.column("path").tolist() == truth.column("path").tolist()
    assert (labelled.column("label") == truth.column("label")).mean() > 0.8


@pytest.mark.parametrize("seed", range(8))
def test_the_portable_resize_is_pillows(seed):
    rng = np.random.default_rng(seed)
    height, width, *size = rng.integers(1, 90, 4).tolist()
    pixels = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    expected = load_inputs(read(save("a.png", pixels)), size)[0]
    assert np.array_equal(resized(torch.tensor(pixels)[None], size)[0], expected)


def test_an_exported_model_matches_embed_at_any_batch_and_image_size(run):
    dlstl.export(run.run, "m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for count, height, width in ((1, 50, 41), (3, 28, 28), (5, 9, 14)):
        images = np.random.default_rng(0).integers(256, size=(count, height, width, 3), dtype=np.uint8)
        for row, image in enumerate(images):
            save(f"f{count}/{row}.png", image)
        embedding, probabilities = session.run(None, {"images": images})
        assert embedding == pytest.approx(dlstl.embed(run.run, f"f{count}").features, abs=1e-4)
        labelled = dlstl.transduce(run.run, target=f"f{count}", graph=False, reject=False).table
        assert [classes[best] for best in probabilities.argmax(1)] == labelled.label.tolist()
        assert probabilities.max(1) == pytest.approx(labelled.confidence.to_numpy(), abs=2e-4)


def test_a_model_that_votes_on_embeddings_exports_too():
    names = np.repeat(["a", "b"], 30)
    blobs("s", names)
    features = blobs("t", names, 1)
    exported = dlstl.export(dlstl.adapt("s.npz", "t.npz", method="transductive", settings=QUICK).run, "m.onnx")
    _, probabilities = onnxruntime.InferenceSession("m.onnx").run(None, {"embeddings": features})
    assert np.array(exported.classes)[probabilities.argmax(1)].tolist() == names.tolist()


def test_a_frozen_backbone_embeds_each_image_once(digits, monkeypatch):
    options = {"backbone": "resnet18.tv_in1k", "settings": {**QUICK, "model.size": [32, 32]}}
    first = dlstl.adapt(*digits, **options)
    published = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).state_dict()
    saved = load_file(Path(first.run, "model.safetensors"))
    assert all(torch.equal(saved[f"backbone.net.{name}"], tensor) for name, tensor in published.items())
    monkeypatch.delattr("dlstl.inference.encoder.Encoder.of_pixels")
    assert dlstl.adapt(*digits, seed=1, method="cfsm", **options).metrics
    assert dlstl.evaluate(first.run, target=digits[1]).metrics == first.metrics


def test_a_file_does_not_match_itself_through_a_link(run, digits):
    Path("link").symlink_to(digits[1])
    name = next(Path("link/one").iterdir())
    Path("query.csv").write_text(f"path\n{name}\n")
    assert Path(dlstl.search(run.run, query="query.csv", gallery="link", top=1).table.match[0]).name != name.name


def test_an_unfinished_run_of_an_earlier_release_goes_on_with_its_own_settings(monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "format-1-unfinished", ".", dirs_exist_ok=True)
    begun = Run("run").log()
    monkeypatch.setattr("dlstl.pipeline.configure.defaults", lambda *_: [Preset("new", "", adapt=Schedule(rounds=1))])
    with pytest.raises(dlstl.InputError, match="seed was 0, now 1"):
        dlstl.adapt("source.npz", "target.npz", out="run", seed=1)
    result = dlstl.adapt("source.npz", "target.npz", out="run", settings={"pretrain.steps": 60})
    assert Run("run").log()[1:3] == begun[1:]
    assert result.metrics["accuracy"] > 95
    assert len(Run("run").log()) > len(begun)


def test_a_run_of_format_1_still_opens_whole():
    """The folder is a stored run. If this fails, add a migration: never make the folder again."""
    stored = Path(__file__).parents[1] / "stored" / "format-1"
    results = json.loads((stored / "results.json").read_text())
    assert dlstl.evaluate(stored, target="handwritten:0-2", device="cpu").metrics == results["metrics"]
    labelled = dlstl.transduce(stored, target="handwritten:0-2", graph=False, reject=False).table
    then = pd.read_csv(stored / "predictions.csv", dtype={"label": str})
    assert labelled.label.tolist() == then.label.tolist()
    assert labelled.confidence.to_numpy() == pytest.approx(then.confidence.to_numpy(), abs=1e-3)
    assert "Confusion matrix" in dlstl.report(stored).render("html")
