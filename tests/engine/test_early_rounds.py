"""Smaller images in a stage's early rounds."""

from itertools import groupby

import numpy as np
import pytest
import timm
import torch
from made import reid_tree, same_weights
from PIL import Image
from safetensors.torch import save_file

import dlstl
from dlstl.data.domain import Domain
from dlstl.engine import loop, steps
from dlstl.methods.selftrain_identities import SelfTrainIdentities
from dlstl.models.backbones import TimmBackbone
from dlstl.models.files import load_model
from dlstl.recipes.settings import Schedule
from dlstl.runs.folder import Run

SETTINGS = {
    "model": {"size": (96, 48), "frozen": False},
    "adapt": {"rounds": 4, "steps": 2, "batch": 8, "early": 0.5, "early_side": 64},
}


@pytest.fixture
def adapt():
    people = reid_tree("people", "{identity:04d}_c{camera}s1_{frame:06d}_00.jpg")

    def run(more=(), **options):
        return dlstl.adapt(None, people, task="retrieve", settings=SETTINGS | dict(more), device="cpu", **options)

    return run


@pytest.fixture
def seen(monkeypatch):
    """Each stretch of passes through the backbone: whether it trained, and on what height of image."""
    passes, forward = [], TimmBackbone.forward

    def watched(self, images):
        if len(images) > 1:  # not the trial that finds its width
            passes.append(("train" if torch.is_grad_enabled() else "embed", images.shape[2]))
        return forward(self, images)

    monkeypatch.setattr(TimmBackbone, "forward", watched)
    return lambda: [key for key, _ in groupby(passes)]


def test_the_target_is_labelled_at_the_size_last_trained_and_scored_at_full_size(adapt, seen):
    adapt()
    early, grown = [("embed", 64), ("train", 64)], [("train", 96), ("embed", 96)]
    assert seen() == [*early * 2, ("embed", 64), *grown * 2]


def test_a_run_that_settles_early_ends_at_full_size(adapt, seen, monkeypatch):
    monkeypatch.setattr(SelfTrainIdentities, "stop_reason", lambda _, history: {"settled": "so"} if history[1:] else {})
    adapt()
    assert seen() == [("embed", 64), ("train", 64), ("embed", 64), ("train", 96), ("embed", 96)]


@pytest.mark.parametrize(("early", "height"), [(0.75, 64), (0.25, 96)])
def test_after_a_collapse_the_kept_round_keeps_its_size(early, height, adapt, monkeypatch):
    monkeypatch.setattr(
        SelfTrainIdentities, "stop_reason", lambda _, history: {"collapsed": "so"} if history[3:] else {}
    )
    monkeypatch.setattr(loop, "looks_healthy", lambda history: len(history) == 3)
    result = adapt({"adapt.early": early})
    assert result.signs["kept_round"] == 2
    assert dlstl.evaluate(result.run, target="people", device="cpu").metrics == pytest.approx(result.metrics)
    assert load_model(Run(result.run).model_file).spec.net.size == (height, height // 2)


def test_a_net_of_one_size_keeps_it(adapt, seen):
    save_file(timm.create_model("test_vit").state_dict(), "w.safetensors")
    adapt({"model.weights": "w.safetensors"}, backbone="test_vit")
    assert {height for _, height in seen()} == {96}


def test_a_run_resumes_across_the_change_of_size(adapt, monkeypatch):
    forward = steps._Loss.forward

    def stopping(self, progress):
        if progress > 5 / 8:
            raise KeyboardInterrupt
        return forward(self, progress)

    adapt(out="unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steps, "SAVE_SECONDS", 0)
        patch.setattr(steps._Loss, "forward", stopping)
        adapt(out="broken")
    adapt(out="broken")
    assert same_weights("broken", "unbroken")


@pytest.mark.parametrize(("rounds", "early", "expected"), [(22, 0.75, 16), (2, 0.8, 1), (1, 1, 0), (5, 0, 0)])
def test_the_last_round_is_never_early(rounds, early, expected):
    assert Schedule(rounds=rounds, early=early).early_rounds == expected


@pytest.mark.parametrize(("size", "early"), [((192, 96), (128, 64)), ((100, 200), (64, 128)), ((96, 48), (96, 48))])
def test_early_images_keep_their_shape_and_never_grow(size, early):
    assert Schedule().early_size(size) == early


def test_a_shrunk_batch_is_the_whole_picture(device):
    rows, columns = np.mgrid[:48, :24]
    picture = np.stack([5 * rows, 10 * columns, 3 * (rows + columns)], 2).astype(np.uint8)
    domain = Domain(picture[None], device)
    domain.shape = 32, 16, 3
    ours = 255 * domain.batch(np.array([0]))[0].permute(1, 2, 0).cpu().numpy()
    assert ours == pytest.approx(np.array(Image.fromarray(picture).resize((16, 32), Image.Resampling.BILINEAR)), abs=2)
