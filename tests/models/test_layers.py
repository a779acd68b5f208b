"""Layers that are computed in a way of our own, against torch's."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from dlstl.models import winograd
from dlstl.models.backbones import build_backbone, generalised_means
from dlstl.models.cpu_layers import rearrange_layers
from dlstl.models.sharing import shared_pass
from dlstl.recipes.settings import Net


def with_gradients(net, inputs, function=None):
    inputs = inputs.clone().requires_grad_()
    outputs = function(inputs) if function else net(inputs)
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    return outputs, *torch.autograd.grad((outputs * weights).sum(), [inputs, *net.parameters()])


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2d(6, 5, 3, padding=1), (9, 6, 4, 2)),
        (lambda: nn.Conv2d(6, 5, (3, 2), stride=(1, 2), padding=(0, 1), bias=False), (9, 6, 5, 7)),
        (lambda: nn.Conv2d(6, 5, 3, padding=2, dilation=2), (9, 6, 3, 3)),
        (lambda: nn.Conv2d(6, 5, 1, stride=2), (8, 6, 1, 1)),
        (lambda: nn.Conv2d(6, 6, 3, padding="same", groups=3), (9, 6, 4, 2)),
        (lambda: nn.Conv2d(64, 70, 3, stride=2, padding=1), (8, 64, 16, 16)),
        (lambda: nn.Conv2d(64, 70, 3, padding=2, dilation=2), (8, 64, 16, 8)),
        (lambda: nn.Linear(6, 5), (20, 7, 6)),
        (lambda: nn.Linear(6, 5, bias=False), (130, 6)),
    ],
)
def test_rearranged_layers_give_the_same_values_and_gradients(layer, shape):
    torch.manual_seed(0)
    plain, inputs = layer(), torch.randn(shape)
    rearranged = copy.deepcopy(plain)
    rearrange_layers(rearranged)
    assert_close(with_gradients(rearranged, inputs), with_gradients(plain, inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(24, 8, 4), (12, 7, 7), (9, 6, 9), (50, 3, 3), (1, 30, 27)])
@pytest.mark.parametrize("block", [10**9, 50_000])
def test_winograd_gives_what_fp64_does(shape, block, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(winograd, "_LARGEST_BLOCK", block)
    tiled, maps = nn.Conv2d(64, 70, 3, padding=1), torch.randn(shape[0], 64, *shape[1:])
    exact = copy.deepcopy(tiled).double()
    rearrange_layers(tiled)
    assert winograd.pays(maps, tiled.weight)
    for ours, theirs in zip(with_gradients(tiled, maps), with_gradients(exact, maps.double()), strict=True):
        assert (ours - theirs).norm() < 5e-6 * theirs.norm()


def test_winograd_is_left_out_of_bf16():
    layer, maps = nn.Conv2d(64, 70, 3, padding=1), torch.randn(8, 64, 16, 8)
    with torch.autocast("cpu", torch.bfloat16):
        plain = layer(maps)
        rearrange_layers(layer)
        assert torch.equal(layer(maps), plain)


@pytest.mark.parametrize(("rows", "sizes"), [(12, [4, 4, 4]), (9, [5, 4]), (7, [7])])
def test_a_norm_group_is_like_a_batch_of_its_own(rows, sizes, device):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4, momentum=None), nn.Flatten(), nn.BatchNorm1d(36)
    grouped, images = nn.Sequential(*layers).to(device), torch.randn(rows, 3, 5, 5, device=device)
    apart = copy.deepcopy(grouped)
    ours = with_gradients(grouped, images, lambda batch: shared_pass(grouped, batch, 4).cpu())
    theirs = with_gradients(apart, images, lambda batch: torch.cat([*map(apart, batch.split(sizes))]).cpu())
    assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
    assert_close(grouped[1].running_mean, apart[1].running_mean, atol=1e-3, rtol=1e-3)
    assert_close(grouped[1].running_var, apart[1].running_var, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["test_nfnet", "levit_128s", "resnetblur50"])
def test_nets_with_ways_of_their_own_take_groups_and_a_last_stride_of_1(name):
    torch.manual_seed(0)
    net = build_backbone(Net(backbone=name, size=(64, 64), last_stride=1), pretrained=False)
    images = torch.rand(8, 3, 64, 64)
    with torch.no_grad():
        assert_close(shared_pass(net, images, 4), torch.cat([*map(net, images.split(4))]), atol=1e-2, rtol=1e-2)


def test_stripes_are_cubic_means_and_share_a_row_that_does_not_divide():
    maps = torch.tensor([[1.0, 1], [0, 2], [3, 3]]).view(1, 1, 3, 2)
    assert_close(generalised_means(maps, (1, 2)), torch.tensor([[64 / 6, 10 / 4, 62 / 4]]) ** (1 / 3))


@pytest.mark.parametrize(
    ("name", "width"), [("resnet18", 3 * 512 + 4 * 256), ("regnetx_002", 3 * 368), ("test_vit", 64)]
)
def test_stripes_take_what_a_backbone_has(name, width):
    backbone = build_backbone(Net(backbone=name, size=(64, 32), pooling="stripes"), pretrained=False)
    assert backbone(torch.rand(2, 3, 64, 32)).shape == (2, width)


def test_a_shortened_resnet_is_the_published_one_up_to_its_last_block():
    whole, short = (
        build_backbone(Net(backbone="resnet18.tv_in1k", last_blocks=count), pretrained=True).net for count in (0, 1)
    )
    images = torch.rand(2, 3, 64, 32)
    with torch.no_grad():
        assert_close(whole.eval().layer4[1](short.eval().forward_features(images)), whole.forward_features(images))


@pytest.mark.parametrize("size", [(1, 1), (2, 1), (1, 2), (2, 2), (3, 2)])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_smallest_maps_have_the_right_gradient_in_bf16(size, stride):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(128, 128, 3, stride, 1, bias=False), torch.randn(8, 128, *size)
    (expected,) = torch.autograd.grad(layer(maps).square().sum(), layer.weight)
    rearrange_layers(layer)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = layer(maps)
    (found,) = torch.autograd.grad(outputs.float().square().sum(), layer.weight)
    assert (found - expected).norm() < 0.05 * expected.norm()
