"""The default for photos, with its real encoders, on crops of the photographs that our libraries ship."""

import json
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from made import save
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_image

import dlstl
from dlstl import InputError
from dlstl.data.class_names import read_class_names
from dlstl.data.read import read
from dlstl.pipeline import probe


@cache
def photographs():
    person = np.asarray(Image.open(get_sample_data("grace_hopper.jpg")))
    return {
        "flower": load_sample_image("flower.jpg"),
        "temple": load_sample_image("china.jpg")[:, :400],
        "person": person,
    }


def crops(folder, count, side, share):
    rng = np.random.default_rng(0)
    for name, photo in photographs().items():
        for number in range(count):
            height, width = (round(share * length) for length in photo.shape[:2])
            top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)))
            crop = Image.fromarray(photo[top : top + height, left : left + width]).resize((side, side))
            save(f"{folder}/{name}/{number}.png", np.asarray(crop.rotate(90 * rng.integers(4) * (side < 64))))
    return folder


def test_class_names_stand_in_for_a_source(cli):
    code, out, err = cli("adapt --classes flower,temple,person,bicycle --target", crops("t", 2, 224, 0.8), "--json")
    assert code == 0, err
    result = json.loads(out)
    assert (result["metrics"]["accuracy"], result["baseline"]["accuracy"], result["source"]) == (100, 100, None)
    model = dlstl.load(result["run"])
    assert model.classes == ["bicycle", "flower", "person", "temple"]
    assert model.predict([photographs()["person"]]).guess.tolist() == ["person"]


def test_the_sources_labels_tell_small_photos_from_digits(digits):
    cpu = torch.device("cpu")
    assert not probe.for_small_images(read(digits[0]), cpu).frozen
    assert probe.for_small_images(read(crops("s", 10, 48, 0.6)), cpu).frozen


def test_class_names_come_with_commas_or_in_a_file():
    Path("names.txt").write_text("\ufeffred fox\r\n\r\nSalt, coarse \r\nDog\r\n", encoding="utf-8")
    assert read_class_names("names.txt", ["dog"]) == ("Salt, coarse", "dog", "red fox")
    assert read_class_names("dog, red fox,,Dog") == ("Dog", "red fox")
    for typed, fault in ("nmaes.txt", "no such file"), ("dog", "two or more"):
        with pytest.raises(InputError, match=fault):
            read_class_names(typed)


@pytest.mark.parametrize(("frozen_map", "net_map", "frozen"), [(70, 63, True), (49, 43, False), (12, 16, False)])
def test_identities_that_an_encoder_mostly_matches_keep_it_frozen(frozen_map, net_map, frozen, digits, monkeypatch):
    scores = iter([frozen_map, net_map])
    monkeypatch.setattr(probe, "_embedded", lambda *_: None)
    monkeypatch.setattr(probe, "score_retrieval", lambda *_, **__: SimpleNamespace(map=next(scores)))
    assert probe.for_identities(read(digits[0]), torch.device("cpu")).frozen == frozen


def test_a_weights_file_needs_its_one_backbone_named():
    with pytest.raises(dlstl.InputError, match="Name its own with --backbone"):
        dlstl.adapt(crops("s", 2, 80, 0.6), crops("t", 2, 80, 0.6), task="classify", settings={"model.weights": "w"})
