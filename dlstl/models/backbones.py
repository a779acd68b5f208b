"""Backbones by name: a built-in net, or any of timm's."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dlstl.errors import InputError, suggestion
from dlstl.models.small_nets import SMALL_NETS
from dlstl.recipes.settings import Net


def build_backbone(net: Net, *, pretrained: bool) -> nn.Module:
    """A module from (B, 3, H, W) in [0, 1] to (B, D)."""
    if net.backbone == "none":
        return nn.Identity()
    if net.backbone in SMALL_NETS:
        return SMALL_NETS[net.backbone]()
    return TimmBackbone(net, pretrained=pretrained)


def check_backbone(name: str) -> None:
    if name != "none" and name not in SMALL_NETS:
        import timm

        # timm would fetch a name with a hub or folder prefix from wherever it points.
        if ":" in name or not timm.is_model(name):
            raise InputError(f"There is no backbone {name}.{suggestion(name, [*SMALL_NETS, *timm.list_models()])}")


class TimmBackbone(nn.Module):
    net: Any
    mean: Tensor
    std: Tensor

    def __init__(self, net: Net, *, pretrained: bool) -> None:
        super().__init__()
        self.net, statistics = _create(net, pretrained)
        self.pooling = net.pooling
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(statistics[name]).view(1, 3, 1, 1))
        stages = [stage for name, stage in self.net.named_children() if re.fullmatch(r"layer\d", name)]
        self.is_resnet = bool(stages) and hasattr(self.net, "forward_intermediates")
        if stages and net.frozen_stages:
            for module in self.net.children():
                module.requires_grad_(False)
                if module is stages[: net.frozen_stages][-1]:
                    break
        if stages and net.last_stride == 1:
            for module in stages[-1].modules():
                if not any(module.children()) and getattr(module, "stride", 1) in (2, (2, 2)):
                    _unstride(module)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        if self.pooling == "stripes" and self.is_resnet:
            maps, (finer,) = self.net.forward_intermediates(images, indices=[-2])
            return torch.cat([generalised_means(maps, (1, 2)), generalised_means(finer, (4,))], 1)
        maps = self.net.forward_features(images)
        if self.pooling == "default" or maps.ndim != 4 or getattr(self.net, "output_fmt", "NCHW") != "NCHW":
            return self.net.forward_head(maps, pre_logits=True)
        return generalised_means(maps, (1,) if self.pooling == "gem" else (1, 2))


def generalised_means(maps: Tensor, stripes: tuple[int, ...]) -> Tensor:
    """The cubic mean of each channel in horizontal stripes: (B, C, H, W) becomes (B, C × sum(stripes))."""
    cubes, height = maps.float().clamp(min=1e-6).pow(3), maps.shape[2]
    spans = [(at * height // count, math.ceil((at + 1) * height / count)) for count in stripes for at in range(count)]
    return torch.cat([cubes[:, :, top:bottom].mean((2, 3)) for top, bottom in spans], 1).pow(1 / 3)


def _unstride(module: Any) -> None:
    module.stride = (1, 1)
    if isinstance(module, nn.AvgPool2d):
        module.kernel_size, module.padding = (1, 1), (0, 0)


def _create(net: Net, pretrained: bool) -> tuple[nn.Module, dict]:
    import timm

    check_backbone(net.backbone)
    options: dict = {"num_classes": 0, "pretrained": pretrained}
    if pretrained and net.weights:
        if not (net.weights.endswith(".safetensors") and Path(net.weights).is_file()):
            raise InputError(f"model.weights: {net.weights} is not a .safetensors file.")
        options["pretrained_cfg_overlay"] = {"file": net.weights, "custom_load": False}
    try:
        published = timm.get_pretrained_cfg(net.backbone)
        if published is not None and published.fixed_input_size:
            options["img_size"] = net.size
        model = timm.create_model(net.backbone, **options)
    except Exception as error:  # the hub's client, safetensors and timm each raise kinds of their own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"The weights of {net.backbone} could not be loaded ({cause}). Download model.safetensors from its page "
            "under huggingface.co/timm, and pass --set model.weights=FILE."
        ) from None
    return model, model.pretrained_cfg  # type: ignore[return-value]
