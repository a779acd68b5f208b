"""Backbones by name: a built-in net, SigLIP 2, any of timm's, or several joined by `+`."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dlstl.errors import InputError, suggestion
from dlstl.models import siglip
from dlstl.models.downloads import download
from dlstl.models.small_nets import SMALL_NETS
from dlstl.models.weights import load_whole
from dlstl.recipes.settings import Net

_SECOND_PART = 0.35  # its length in a joined embedding, beside the first's 1


def build_backbone(net: Net, *, pretrained: bool) -> nn.Module:
    """A module from (B, 3, H, W) in [0, 1] to (B, D)."""
    if net.backbone == "none":
        return nn.Identity()
    if net.backbone in SMALL_NETS:
        return SMALL_NETS[net.backbone]()
    parts = [
        TimmBackbone(net.model_copy(update={"backbone": n}), pretrained=pretrained) for n in net.backbone.split("+")
    ]
    return Joined(parts) if len(parts) > 1 else parts[0]


def check_backbone(name: str) -> None:
    if name != "none" and name not in SMALL_NETS:
        import timm

        for part in name.split("+"):
            # timm would fetch a name with a hub or folder prefix from wherever it points.
            if part != siglip.NAME and (":" in part or not timm.is_model(part)):
                choices = [*SMALL_NETS, siglip.NAME, *timm.list_models()]
                raise InputError(f"There is no backbone {part}.{suggestion(part, choices)}")


class Joined(nn.Module):
    """Several backbones' embeddings side by side."""

    widths: list[int]

    def __init__(self, parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([part(images) for part in self.parts], 1)

    def weighed(self, pooled: Tensor) -> Tensor:
        """The first part leads, and the others add what it misses."""
        first, *others = (nn.functional.normalize(part) for part in pooled.split(self.widths, 1))
        return torch.cat([first, *(_SECOND_PART * part for part in others)], 1)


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
        # A plain transformer is built for its size, so no trial pass need check that or find its width.
        self.width = self.net.num_features if type(self.net).__name__ == "VisionTransformer" else None
        stages = [stage for name, stage in self.net.named_children() if re.fullmatch(r"layer\d", name)]
        self.is_resnet = bool(stages) and hasattr(self.net, "forward_intermediates")
        if stages and net.last_blocks:
            del stages[-1][net.last_blocks :]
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
    is_siglip = net.backbone == siglip.NAME
    name = siglip.IMAGE_TOWER if is_siglip else net.backbone
    options: dict = {"num_classes": 0, "pretrained": pretrained and not is_siglip and not net.weights}
    if pretrained and net.weights and not (net.weights.endswith(".safetensors") and Path(net.weights).is_file()):
        raise InputError(f"model.weights: {net.weights} is not a .safetensors file.")
    try:
        published = timm.get_pretrained_cfg(name)
        if published is not None and published.fixed_input_size:
            options["img_size"] = net.size
        if timm.models.is_model_in_modules(name, ["vision_transformer"]):
            options["weight_init"] = "skip"  # it takes a second, and every weight is about to be replaced
        if options["pretrained"] and published and published.hf_hub_id:
            file = download(published.hf_hub_id, published.hf_hub_filename or "model.safetensors")
            options["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
        model = timm.create_model(name, **options)
        if is_siglip and pretrained:
            weights = siglip.image_weights(net.weights or siglip.published_weights())
            model.load_state_dict(timm.models.vision_transformer.checkpoint_filter_fn(weights, model))  # type: ignore[arg-type]
    except Exception as error:  # the hub's client, safetensors and timm each raise kinds of their own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"The weights of {net.backbone} could not be loaded ({cause}). Download model.safetensors from its page "
            "under huggingface.co/timm, and pass --set model.weights=FILE."
        ) from None
    if pretrained and net.weights and not is_siglip:
        load_whole(model, net.weights, name)
    return model, model.pretrained_cfg  # type: ignore[return-value]
