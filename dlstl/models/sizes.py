"""The size of image to give a backbone that the user has named."""

import torch

from dlstl.data.decode import Size
from dlstl.models import siglip

_USUAL = 224


def suitable_size(backbone: str, wanted: Size) -> Size:
    """`wanted` suits a net that was trained at 224. Another gets its own height, and its own shape if it needs that."""
    import timm

    name = siglip.IMAGE_TOWER if backbone == siglip.NAME else backbone.partition("+")[0]
    published = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if (
        published is None or "dinov2" in name
    ):  # which is published at 518, but was trained at 224 for nearly all its time
        return wanted
    own = published.input_size[1], published.input_size[2]
    if own[0] != _USUAL:
        wanted = own[0], own[0] * wanted[1] // wanted[0]
    return wanted if wanted == own or _takes(name, wanted, published.fixed_input_size) else own


def _takes(name: str, size: Size, fixed: bool) -> bool:
    """A trial pass with shapes alone, and no weights or arithmetic."""
    import timm

    if timm.models.is_model_in_modules(name, ["resnet", "vision_transformer"]):
        return True
    options: dict = {"img_size": size} if fixed else {}
    try:
        with torch.device("meta"), torch.no_grad():
            timm.create_model(name, num_classes=0, **options).eval()(torch.zeros(1, 3, *size))
    except Exception:  # each net objects in a way of its own
        return False
    return True
