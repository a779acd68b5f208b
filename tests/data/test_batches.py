from itertools import islice

import numpy as np
import pytest
import torch

from dlstl.data.augment import augment, for_target
from dlstl.data.samplers import by_identity, shuffled, weighted
from dlstl.recipes.settings import Augment


@pytest.mark.parametrize("name", [name for name in Augment.model_fields if name != "dropout"])
def test_each_image_gets_a_draw_of_its_own(name, device):
    torch.manual_seed(0)
    copies = torch.rand(1, 3, 20, 16, device=device).expand(32, -1, -1, -1)
    changed = augment(copies, Augment(**{name: 20 if name == "rotate" else 0.5}))
    assert len(changed.flatten(1).unique(dim=0)) >= (2 if name in ("flip", "invert") else 8)
    assert changed.shape == copies.shape
    assert -1e-6 <= changed.min() <= changed.max() <= 1 + 1e-6


@pytest.mark.parametrize("name", ["blur", "random_convolution"])
@pytest.mark.parametrize("share", [1e-9, 0.25, 1])
def test_only_its_share_of_the_images_is_changed(name, share, device):
    torch.manual_seed(0)
    images = torch.rand(400, 3, 16, 16, device=device)
    changed = (augment(images, Augment(**{name: share})) != images).flatten(1).any(1)
    assert changed.float().mean().item() == pytest.approx(share, abs=0.06)


def test_the_targets_augmentation_moves_images_as_far_and_hides_less():
    assert for_target(Augment(texture=0.3, rotate=10, invert=0.5, blur=0.5, noise=1), 0.5) == Augment(
        rotate=10, invert=0.5, blur=0.25, noise=0.5
    )


def test_a_flip_is_exactly_a_mirror(device):
    images = torch.rand(4, 3, 20, 16, device=device)
    assert torch.allclose(augment(images, Augment(flip=1)), images.flip(3), atol=1e-5)


def test_a_turn_keeps_distances_in_a_tall_image():
    torch.manual_seed(0)
    y, x = torch.meshgrid(torch.arange(64) - 31.5, torch.arange(32) - 15.5, indexing="ij")
    disc = (-(x**2 + y**2) / 50).exp().expand(8, 3, -1, -1)
    assert torch.allclose(augment(disc, Augment(rotate=90)), disc, atol=0.02)


def test_shuffling_visits_every_row_before_any_again():
    batches = islice(shuffled(np.arange(10, 22), 4, np.random.default_rng(0)), 3)
    assert sorted(np.concatenate(list(batches))) == list(range(10, 22))


def test_weights_set_the_shares():
    drawn = next(weighted(np.array([5, 6, 7]), np.array([1, 0, 3]), 4000, np.random.default_rng(0)))
    assert np.bincount(drawn)[5:] / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.03)


def test_an_identity_is_drawn_across_its_cameras():
    labels, cameras = np.repeat([0, 1, -1], 12), np.tile([0] * 10 + [1, 2], 3)
    for rows in islice(by_identity(labels, cameras, 6, 3, np.random.default_rng(0)), 5):
        assert sorted(zip(labels[rows], cameras[rows], strict=True)) == [(i, c) for i in (0, 1) for c in (0, 1, 2)]


def test_a_batch_shrinks_to_few_identities():
    rows = next(by_identity(np.repeat([0, 1, 2], 2), np.full(6, -1), 64, 4, np.random.default_rng(0)))
    assert np.bincount(rows).tolist() == [2] * 6
