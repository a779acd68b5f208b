"""No image is embedded twice, and the cache keeps to its limit."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from made import QUICK, save
from PIL import Image

import dlstl
from dlstl.data import store
from dlstl.inference.encoder import Encoder

FROZEN = {"backbone": "resnet18.tv_in1k", "settings": {**QUICK, "model.size": [32, 32]}, "task": "classify"}


@pytest.fixture
def embedded(monkeypatch):
    """The size of each batch that goes through a backbone, with an empty cache."""
    monkeypatch.setenv("DLSTL_CACHE", "empty")
    sizes, of_pixels = [], Encoder.of_pixels
    monkeypatch.setattr(Encoder, "of_pixels", lambda self, pixels: sizes.append(len(pixels)) or of_pixels(self, pixels))
    return sizes


def test_a_renamed_folder_with_one_more_image_embeds_that_one(run, digits, embedded):
    shutil.copytree(digits[1], "before")
    first = dlstl.embed(run.run, "before").features
    Path("before").rename("after")
    save("after/zero/zz.png", np.full((8, 8, 3), 99, np.uint8))
    assert np.array_equal(dlstl.embed(run.run, "after").features[:-1], first)
    assert np.array_equal(dlstl.embed(run.run, "after/one").features, first[:24])
    assert embedded == [72, 1]


def test_splits_labels_and_repeats_take_one_pass(digits, embedded):
    files = sorted(Path(digits[1]).glob("*/*"))
    rows = [f"{file},{file.parent.name},{('train', 'test')[row % 2]}" for row, file in enumerate(files)]
    Path("t.csv").write_text("\n".join(["path,label,split", *rows]))
    Path("given.csv").write_text(f"path,label\n{files[0]},one\n")
    dlstl.adapt_repeatedly(digits[0], "t.csv", 2, labels="given.csv", **FROZEN)
    assert sum(embedded) == len({file.read_bytes() for folder in digits for file in Path(folder).glob("*/*")})


def test_an_interrupted_pass_goes_on(run, digits, embedded, monkeypatch):
    monkeypatch.setattr("dlstl.inference.encoder._SAVE_EVERY", 0)
    monkeypatch.setattr(Encoder, "batch", 10)
    counted = Encoder.of_pixels
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Encoder, "of_pixels", lambda *given: counted(*given) if len(embedded) < 4 else 1 / 0)
        dlstl.embed(run.run, digits[1])
    dlstl.embed(run.run, digits[1])
    assert sum(embedded) == 72


def test_other_weights_and_other_code_embed_again(run, digits, embedded, monkeypatch):
    dlstl.embed(run.run, digits[1])
    monkeypatch.setattr("dlstl.inference.encoder.version", lambda _: "99")
    dlstl.embed(run.run, digits[1])
    dlstl.embed(Path(__file__).parents[1] / "stored/format-1", digits[1])
    assert embedded == [72, 72, 72]


def test_a_damaged_store_is_built_again(run, digits, embedded):
    first = dlstl.embed(run.run, digits[1]).features
    Path("empty/dlstl.sqlite").write_bytes(b"not a database" * 99)
    for _ in range(2):
        assert np.array_equal(dlstl.embed(run.run, digits[1]).features, first)
    assert embedded == [72, 72]


def test_the_least_recently_used_goes_first(monkeypatch):
    monkeypatch.setenv("DLSTL_CACHE", "empty")
    pixels = store.cache_folder("images") / f"{'a' * 24}.bin"
    for step in (
        lambda: store.keep({"used again": bytes(10**6)}),
        lambda: store.keep({"oldest": bytes(10**6)}),
        lambda: pixels.write_bytes(bytes(10**6)),
        lambda: store.keep({"newest": bytes(10**6)}),
        lambda: store.fetch(["used again"]),
    ):
        step()
        time.sleep(0.02)
    monkeypatch.setenv("DLSTL_CACHE_GB", "0.0025")
    store.trim()
    assert (store.fetch(["used again", "oldest", "newest"]).keys(), pixels.exists()) == (
        {"used again", "newest"},
        False,
    )
    assert sum(store.usage().values()) <= 2.5e6


def test_clearing_spares_files_that_are_not_the_caches(run, digits, cli, monkeypatch):
    monkeypatch.setenv("DLSTL_CACHE", "home")
    mine = save("home/images/holiday.png")
    dlstl.pretrain(digits[0], task="classify", smoke=True)
    assert json.loads(cli("cache --json")[1])["sizes"]["pretrained"] > 0
    sizes = json.loads(cli("cache --clear --json")[1])["sizes"]
    assert (sizes["pretrained"], sizes["images"], Path(mine).exists()) == (0, 0, True)


def test_reduced_precision_stays_close_to_fp32(digits, monkeypatch):
    monkeypatch.setattr("dlstl.engine.device.fastest_precision", lambda _: torch.bfloat16)
    image = next(Path(digits[0]).glob("*/*"))
    reduced = dlstl.embed(None, image, backbone="resnet18.tv_in1k", device="cpu").features[0]
    monkeypatch.setenv("DLSTL_PRECISION", "fp32")
    full = dlstl.embed(None, image, backbone="resnet18.tv_in1k", device="cpu").features[0]
    assert reduced @ full > 0.999
    assert not np.array_equal(reduced, full)


def test_a_loaded_model_takes_images_in_any_form_and_writes_nothing(run, digits, monkeypatch):
    whole = dlstl.embed(run.run, digits[1])
    table = dlstl.transduce(run.run, target=digits[1], graph=False).table
    monkeypatch.setenv("DLSTL_CACHE", "unused")
    model, file = dlstl.load(run.run), Path(whole.table.path[30])
    pixels = np.asarray(Image.open(file))
    forms = [file, str(file), file.read_bytes(), Image.open(file), pixels, pixels / 255, np.dstack([pixels] * 3)]
    assert model.embed(forms) == pytest.approx(whole.features[[30] * 7], abs=1e-5)
    assert model.embed(pixels).shape == (1, 128)
    predicted = model.predict([*table.path, b"not an image"])
    assert predicted.drop(columns="confidence")[:-1].equals(table.drop(columns="confidence"))
    assert predicted.confidence[:-1].to_numpy() == pytest.approx(table.confidence.to_numpy(), abs=2e-4)
    assert predicted.iloc[-1].tolist() == ["", "", 0, "", ""]
    with pytest.raises(dlstl.InputError, match="Image 1 is not an image"):
        model.embed([file, b"not an image"])
    assert not list(Path().iterdir())
