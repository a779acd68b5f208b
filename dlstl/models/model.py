"""The model that every method trains: backbone → embedding → (factors) → classifiers."""

import copy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from dlstl.errors import InputError
from dlstl.models.backbones import build_backbone
from dlstl.models.sharing import shared_pass
from dlstl.recipes.settings import Net, Settings, Transduction
from dlstl.tasks.registry import task_named


class Spec(Settings):
    """Enough to build the model again. It is saved with the weights."""

    task: str
    net: Net
    width: PositiveInt | None = None  # of the embeddings read, where there is no backbone
    source_classes: tuple[str, ...] = ()
    target_classes: tuple[str, ...] = ()  # few-shot only
    references: NonNegativeInt = 0  # source embeddings that vote in place of a classifier
    transduction: Transduction = Transduction()  # how they do

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of what the model predicts; none for retrieval."""
        return task_named(self.task).classes(self.source_classes, self.target_classes)


class Outputs(NamedTuple):
    pooled: Tensor  # the backbone's output, (B, D)
    embedding: Tensor  # after the neck, (B, D)
    factor_logits: Tensor  # what the classifiers read: CFSM's z, or else the embedding


class Model(nn.Module):
    references: Tensor
    reference_labels: Tensor

    def __init__(self, spec: Spec, *, pretrained: bool) -> None:
        super().__init__()
        self.spec, net = spec, spec.net
        self.precision = torch.float32
        self.backbone = build_backbone(net, pretrained=pretrained)
        self.width = width = spec.width or _output_width(self.backbone, net)
        if net.frozen:
            self.backbone.requires_grad_(False)
        self.neck = nn.BatchNorm1d(width) if net.neck else nn.Identity()
        self.adapter = Adapter(width) if net.frozen else nn.Identity()
        self.source_projection = nn.Linear(width, net.projection) if net.projection else nn.Identity()
        self.target_projection = copy.deepcopy(self.source_projection)
        width = net.projection or width
        self.factors = nn.Linear(width, net.factors) if net.factors else nn.Identity()
        self.source_classifier = _classifier(net.factors or width, len(spec.source_classes))
        self.target_classifier = _classifier(net.factors or width, len(spec.target_classes))
        self.register_buffer("references", torch.zeros(spec.references, width))
        self.register_buffer("reference_labels", torch.zeros(spec.references, dtype=torch.int64))

    def forward(self, batch: Tensor, *, source: bool = False) -> Outputs:
        """`batch` is images, or what a frozen backbone made of them."""
        pooled = self.pool(batch) if batch.ndim == 4 else batch
        embedding = (self.source_projection if source else self.target_projection)(self.adapter(self.neck(pooled)))
        return Outputs(embedding if self.spec.net.frozen else pooled, embedding, self.factors(embedding))

    def pool(self, images: Tensor) -> Tensor:
        """Only the backbone runs in reduced precision. Heads and losses are cheap, and need the digits."""
        with torch.autocast(images.device.type, self.precision, enabled=self.precision != torch.float32):
            return shared_pass(self.backbone, images, self.spec.net.norm_group)

    def classify(self, outputs: Outputs) -> Tensor:
        """Logits over `spec.classes`."""
        return (self.target_classifier if self.spec.target_classes else self.source_classifier)(outputs.factor_logits)

    def probabilities(self, outputs: Outputs) -> Tensor:
        """(B, classes): the classifier's softmax, or each class's share of the nearest references."""
        if not self.spec.references:
            return self.classify(outputs).softmax(1)
        voters = (outputs.embedding @ self.references.T).topk(min(self.spec.transduction.voters, self.spec.references))
        return F.one_hot(self.reference_labels[voters.indices], len(self.spec.classes)).float().mean(1)


def load_matching_weights(model: Model, spec: Spec) -> Model:
    """A new model to `spec`, with every weight of `model` that has a place in it."""
    new = Model(spec, pretrained=False)
    places = new.state_dict()
    old = model.state_dict()
    new.load_state_dict({k: v for k, v in old.items() if k in places and v.shape == places[k].shape}, strict=False)
    return new


class Adapter(nn.Module):
    """A learned change to frozen embeddings, which starts as none."""

    def __init__(self, width: int, rank: int = 256) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, rank), nn.Linear(rank, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, embedding: Tensor) -> Tensor:
        return embedding + self.up(F.gelu(self.down(embedding)))


def _classifier(width: int, classes: int) -> nn.Module:
    if not classes:
        return nn.Identity()
    layer = nn.Linear(width, classes, bias=False)
    nn.init.normal_(layer.weight, std=0.01)
    return layer


def _output_width(backbone: nn.Module, net: Net) -> int:
    try:
        with torch.no_grad():
            return backbone.eval()(torch.zeros(1, 3, *net.size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{net.backbone} cannot take model.size={list(net.size)}: {error}") from None
