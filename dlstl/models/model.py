"""The model that every method trains: backbone → embedding → (factors) → head."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from dlstl.errors import InputError
from dlstl.models.backbones import Joined, build_backbone
from dlstl.models.heads.given import GivenLabels
from dlstl.models.heads.linear import classifier
from dlstl.models.heads.registry import HEADS
from dlstl.models.necks import Adapter, AlignedNeck, CameraBlind
from dlstl.models.sharing import shared_pass
from dlstl.models.spec import Outputs, Spec
from dlstl.recipes.settings import Net


class Model(nn.Module):
    def __init__(self, spec: Spec, *, pretrained: bool, like: "Model | None" = None) -> None:
        """A frozen backbone never changes, so it is shared with the model that this one is `like`."""
        super().__init__()
        self.spec, net = spec, spec.net
        self.precision = torch.float32
        shared = like if net.frozen else None
        self.backbone: nn.Module = shared.backbone if shared else build_backbone(net, pretrained=pretrained)
        self.width: int = spec.width or (shared.width if shared else _output_width(self.backbone, net))
        width = self.width
        if net.frozen:
            self.backbone.requires_grad_(False)
        self.neck = AlignedNeck(width) if net.aligned else nn.BatchNorm1d(width) if net.neck else nn.Identity()
        self.adapter = Adapter(width) if net.frozen and not net.aligned else nn.Identity()
        width = self.neck.matrix.shape[1] if isinstance(self.neck, AlignedNeck) else width
        self.source_projection = nn.Linear(width, net.projection) if net.projection else nn.Identity()
        self.target_projection = copy.deepcopy(self.source_projection)
        width = net.projection or width
        self.camera_blind = CameraBlind(spec.camera_axes, width) if spec.camera_axes else None
        self.factors = nn.Linear(width, net.factors) if net.factors else nn.Identity()
        self.source_classifier = classifier(net.factors or width, len(spec.source_classes))
        self.head: Any = HEADS[spec.head](spec, width)
        self.given = GivenLabels(spec, width) if spec.given else None

    @property
    def takes_any_size(self) -> bool:
        return getattr(self.backbone, "is_resnet", False) and not self.spec.net.frozen

    def forward(self, batch: Tensor, *, source: bool = False) -> Outputs:
        """`batch` is images, or what a frozen backbone made of them."""
        pooled = self.pool(batch) if batch.ndim == 4 else batch
        pooled = self.backbone.weighed(pooled) if isinstance(self.backbone, Joined) else pooled
        embedding = (self.source_projection if source else self.target_projection)(self.adapter(self.neck(pooled)))
        embedding = self.camera_blind(embedding) if self.camera_blind else embedding
        return Outputs(embedding if self.spec.net.frozen else pooled, embedding, self.factors(embedding))

    def pool(self, images: Tensor) -> Tensor:
        """Only the backbone runs in reduced precision. Heads and losses are cheap, and need the digits."""
        with torch.autocast(images.device.type, self.precision, enabled=self.precision != torch.float32):
            return shared_pass(self.backbone, images, self.spec.net.norm_group)

    def classify(self, outputs: Outputs) -> Tensor:
        """Logits over `spec.classes`."""
        logits = self.head(outputs, self.source_classifier)
        return self.given(outputs.embedding, logits) if self.given else logits


def load_matching_weights(model: Model, spec: Spec) -> Model:
    """A new model to `spec`, with every weight of `model` that has a place in it."""
    new = Model(spec, pretrained=False, like=model)
    places = new.state_dict()
    old = model.state_dict()
    new.load_state_dict({k: v for k, v in old.items() if k in places and v.shape == places[k].shape}, strict=False)
    return new


def _output_width(backbone: nn.Module, net: Net) -> int:
    if isinstance(backbone, Joined):
        backbone.widths = [_output_width(part, net) for part in backbone.parts]
        return sum(backbone.widths)
    if known := getattr(backbone, "width", None):
        return known
    try:
        with torch.no_grad():
            return backbone.eval()(torch.zeros(1, 3, *net.size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{net.backbone} cannot take model.size={list(net.size)}: {error}") from None
