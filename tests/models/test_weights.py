import pytest
import timm
import torch
from safetensors.torch import save_file

from dlstl import InputError
from dlstl.models.backbones import build_backbone
from dlstl.models.sizes import suitable_size
from dlstl.recipes.settings import Net


@pytest.fixture(scope="module")
def weights():
    return timm.create_model("test_resnet").state_dict()


def loaded(weights, backbone="test_resnet", **net):
    save_file(weights, "w.safetensors")
    return build_backbone(Net(backbone=backbone, weights="w.safetensors", **net), pretrained=True).net.state_dict()


@pytest.mark.parametrize("prefix", ["", "backbone.", "module.encoder."])
def test_weights_are_loaded_whole_under_any_prefix(weights, prefix):
    state = loaded({prefix + key: tensor for key, tensor in weights.items()} | {"head.bias": torch.zeros(3)})
    assert all(torch.equal(tensor, weights[key]) for key, tensor in state.items())


def test_weights_of_another_net_are_refused(weights):
    with pytest.raises(InputError, match=r"lacks \d+ of test_resnet's weights: layer3\."):
        loaded({key: tensor for key, tensor in weights.items() if not key.startswith(("layer3", "layer4"))})
    with pytest.raises(InputError, match=r"larger net.*layer4\.7"):
        loaded(weights | {"layer4.7.conv1.weight": torch.zeros(1)})
    with pytest.raises(InputError, match=r"size mismatch for bn1\.bias"):
        loaded(weights | {"bn1.bias": torch.zeros(1)})
    with pytest.raises(InputError, match="several nets"):
        loaded({f"{who}.{key}": tensor.clone() for who in ("student", "teacher") for key, tensor in weights.items()})


def test_a_transformers_weights_are_loaded_at_another_size():
    weights = timm.create_model("test_vit").state_dict()
    state = loaded(weights, "test_vit", size=(64, 32))
    assert (state["pos_embed"].shape[1], torch.equal(state["cls_token"], weights["cls_token"])) == (1 + 4 * 2, True)


@pytest.mark.parametrize(
    ("backbone", "wanted", "size"),
    [
        ("vit_base_patch16_384", (224, 224), (384, 384)),
        ("vit_small_patch14_dinov2.lvd142m", (224, 224), (224, 224)),
        ("resnet18.tv_in1k", (128, 64), (128, 64)),
        ("mobilenetv3_small_050", (224, 112), (224, 112)),
        ("maxvit_tiny_tf_224", (224, 112), (224, 224)),
        ("hrnet_w18_small", (224, 112), (224, 224)),
    ],
)
def test_a_backbone_gets_a_size_that_it_can_take(backbone, wanted, size):
    assert suitable_size(backbone, wanted) == size
