"""The one predictor: a finished model applied to images, for every verb and for `dlstl.load`."""

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from dlstl.accelerator import exact_float32
from dlstl.blocks import blocks
from dlstl.data.cache import decoded, digest_of
from dlstl.data.decode import is_tall, typical_size
from dlstl.data.domain import Domain, to_device
from dlstl.data.order import by_content
from dlstl.data.read import DataSpec
from dlstl.data.table import Data
from dlstl.engine.device import choose_device, place
from dlstl.errors import InputError
from dlstl.graph.knn import nearest
from dlstl.graph.swap import transduce
from dlstl.inference.encoder import Encoder
from dlstl.inference.provenance import Provenance
from dlstl.models.files import load_model, weights_digest
from dlstl.models.inference import checked_pass, full_precision, predict, update_bn_stats
from dlstl.models.model import Model
from dlstl.models.sizes import suitable_size
from dlstl.models.small_nets import SMALL_NETS
from dlstl.models.spec import Spec
from dlstl.pseudo_labels.calibration import estimate_of
from dlstl.pseudo_labels.groups import find_groups
from dlstl.pseudo_labels.predicted import Decisions, Predicted
from dlstl.pseudo_labels.top_classes import TopClasses
from dlstl.recipes.settings import Net
from dlstl.runs.folder import Run

_CELLS = 2**22  # of logits, in a batch


class Predictor:
    def __init__(self, model: Model, device: torch.device, encoders: list[Encoder] | None = None) -> None:
        """`encoders` are those of another predictor, whose backbone is the same."""
        self.model, self.device = place(model, device).eval(), device
        self.encoders = encoders or Encoder.parts_of(self.model, device)

    @classmethod
    def of_run(cls, run: DataSpec, device: str) -> "Predictor":
        return cls(load_model(Run.finished(run).model_file), choose_device(device))

    @classmethod
    def of_backbone(cls, name: str, images: Data, device: str) -> "Predictor":
        if name in (*SMALL_NETS, "none"):
            raise InputError(f"The net {name} has no weights until it is trained. Give a RUN, or a timm backbone.")
        if saved := Provenance.of_file(images):  # a gallery, whose queries must be taken at its size
            size = suitable_size(name, saved.size)
        else:
            _check_kind(images, None)
            size = suitable_size(name, (224, 112) if is_tall(typical_size(images)) else (224, 224))
        net = Net(backbone=name, size=size, neck=False)
        return cls(Model(Spec(task="retrieve", net=net), pretrained=True), choose_device(device))

    @classmethod
    def untrained(cls, spec: Spec, device: torch.device, start: Model | None = None) -> "Predictor":
        """The backbone of `spec` as it comes, with nothing above it. If it is frozen, `start` already holds it."""
        net = spec.net.model_copy(update={"neck": False, "aligned": False, "factors": 0, "projection": 0})
        same = (
            start
            and start.spec.net.frozen
            and (start.spec.net.backbone, start.spec.net.size) == (net.backbone, net.size)
        )
        bare = Spec(task="retrieve", net=net, width=spec.width, scales=spec.scales)
        return cls(Model(bare, pretrained=True, like=start if same else None), device)

    @cached_property
    def fingerprint(self) -> str:
        """The same for two models only if their embeddings can be compared."""
        return digest_of(self.model.spec.net.size, weights_digest(self.model))

    def __call__(self, data: Data, *, source: bool = False) -> Predicted:
        return self.of_pooled(self.pooled(data), source=source)

    def pooled(self, data: Data) -> np.ndarray:
        """What the backbone makes of each row."""
        _check_kind(data, self.model.spec.width)
        data = data.on_scales(self.model.spec.scales, saved=True)
        return data.embeddings() if data.features is not None else np.hstack([each(data) for each in self.encoders])

    def of_pooled(self, pooled: np.ndarray, *, source: bool = False) -> Predicted:
        model, features, tops, extras = self.model.eval(), np.empty((0, 0), np.float32), [], []
        classes = len(model.spec.classes)
        for rows in blocks(len(pooled), min(4096, _CELLS // max(1, classes, model.spec.references, model.spec.given))):
            with full_precision(model):
                batch = to_device(pooled[rows], self.device)
                embedded, logits = checked_pass(lambda batch=batch: predict(model, batch, source=source))  # type: ignore[misc]
            features = features if rows.start else np.empty((len(pooled), embedded.shape[1]), np.float32)
            features[rows] = embedded
            if classes:
                tops.append(TopClasses.of_logits(logits, classes))
            if model.spec.groups:
                unknown = np.exp(logits[:, classes:])
                extras.append(np.where(unknown.sum(1) > 0.5, unknown.argmax(1), -1))
        group = self._grouped(np.concatenate(extras), features) if extras else None
        return Predicted(features, TopClasses.joined(tops) if tops else None, group)

    def _grouped(self, group: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Unknown images that fit none of the run's groups are grouped among themselves, and numbered after those."""
        last = self.model.spec.groups - 1
        group[group == last] = last + find_groups(features[group == last], float(self.model.head.likeness))
        return group

    def with_statistics_of(self, data: Data) -> "Predictor":
        """A copy whose BatchNorm layers suit another domain: the source, for a model that has adapted to a target."""
        net, backbone, rng = self.model.spec.net, self.model.backbone, np.random.default_rng(0)
        model = copy.deepcopy(self.model, {id(backbone): backbone} if net.frozen else {})
        if net.frozen:
            inputs = self.pooled(data)
        else:
            _check_kind(data, None)
            data = by_content(data.on_scales(model.spec.scales, saved=True))
            inputs = np.concatenate(list(decoded(data.take(rng.permutation(len(data))[:1024]), net.size)))
        with full_precision(model):
            update_bn_stats(model, Domain(inputs, self.device), rng)
        return Predictor(model, self.device, self.encoders if net.frozen else None)

    def decide(self, predicted: Predicted) -> Decisions:
        """Each row alone; or for a model that votes, all together by transduction, as in its paper."""
        decisions, top, spec = predicted.decide(), predicted.top, self.model.spec
        if top is None or spec.head != "votes":
            return decisions
        graph = nearest(predicted.features, k=spec.transduction.neighbours, device=str(self.device))
        guess = transduce(top.matrix().toarray(), graph, smoothness=spec.transduction.smoothness, reject_cost=None)
        decisions = replace(decisions, guess=guess, confidence=top.probability_of(guess))
        return decisions.with_labels(self.given_labels(predicted))

    @property
    def calibrated(self) -> bool:
        """A share of the votes is no probability of being right."""
        return self.model.spec.head != "votes"

    def estimate(self, decisions: Decisions) -> dict[str, float] | None:
        return estimate_of(decisions) if self.calibrated else None

    def given_labels(self, predicted: Predicted) -> np.ndarray:
        """The label of each row that the run was given one for, or else -1. No graph may overturn them."""
        labels = np.full(len(predicted.features), -1)
        if given := self.model.given:
            for rows in blocks(len(labels), max(1, _CELLS // self.model.spec.given)):
                with exact_float32():
                    labels[rows] = given.labels_of(to_device(predicted.features[rows], self.device)).cpu().numpy()
        return labels


def _check_kind(data: Data, width: int | None) -> None:
    """`width` is that of the embeddings that the model reads, or None if it reads images."""
    if width is None and data.features is not None:
        raise InputError(f"{data.name} holds embeddings already. Leave out the RUN or --backbone to use them.")
    if width is not None and (data.features is None or data.features.shape[1] != width):
        raise InputError(f"This run was trained on embeddings {width} wide, which {data.name} does not hold.")
