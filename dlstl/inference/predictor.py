"""A finished model applied to a table of images. A backbone embeds any set of images only once."""

import numpy as np
import torch

from dlstl.data.cache import Inputs, cached, digest_of, load_inputs
from dlstl.data.decode import is_tall, typical_size
from dlstl.data.domain import Domain
from dlstl.data.read import DataSpec
from dlstl.data.table import Data
from dlstl.engine.device import choose_device, place
from dlstl.errors import InputError
from dlstl.graph.knn import nearest
from dlstl.graph.swap import transduce
from dlstl.models.files import load_model, weights_digest
from dlstl.models.inference import Embedded, embed, full_precision, over_batches
from dlstl.models.model import Model, Spec
from dlstl.models.small_nets import SMALL_NETS
from dlstl.recipes.settings import Net
from dlstl.runs.folder import Run


class Predictor:
    def __init__(self, model: Model, device: torch.device) -> None:
        self.model, self.device = place(model, device), device

    @classmethod
    def of_run(cls, run: DataSpec, device: str) -> "Predictor":
        return cls(load_model(Run.finished(run).model_file), choose_device(device))

    @classmethod
    def of_backbone(cls, name: str, images: Data, device: str) -> "Predictor":
        if name in (*SMALL_NETS, "none"):
            raise InputError(f"The net {name} has no weights until it is trained. Give a RUN, or a timm backbone.")
        _check_kind(images, None)
        net = Net(backbone=name, size=(224, 112) if is_tall(typical_size(images)) else (224, 224), neck=False)
        return cls(Model(Spec(task="retrieve", net=net), pretrained=True), choose_device(device))

    def __call__(self, data: Data, *, source: bool = False) -> Embedded:
        with full_precision(self.model):
            return embed(self.model, Domain(self.pooled(data).array, self.device), source=source)

    def pooled(self, data: Data) -> Inputs:
        """What the backbone makes of each row."""
        model = self.model
        _check_kind(data, model.spec.width)
        inputs = load_inputs(data, model.spec.net.size)
        if data.features is not None:
            return inputs
        net = model.spec.net
        key = digest_of(inputs.digest, net.backbone, net.last_stride, net.pooling, weights_digest(model.backbone))
        with full_precision(model):
            return cached(
                "embeddings",
                key,
                (len(data), model.width),
                np.float32,
                lambda: over_batches(model, Domain(inputs.array, self.device), model.pool, np.arange(len(data))),
                shared=True,
            )

    def predict(self, embedded: Embedded) -> np.ndarray:
        """Each row's class: the likeliest, or for a model that votes, by transduction over all the rows."""
        if not self.model.spec.references:
            return embedded.probabilities.argmax(1)
        settings = self.model.spec.transduction
        graph = nearest(embedded.features, k=settings.neighbours, device=str(self.device))
        return transduce(embedded.probabilities, graph, smoothness=settings.smoothness, reject_cost=None)


def _check_kind(data: Data, width: int | None) -> None:
    """`width` is that of the embeddings that the model reads, or None if it reads images."""
    if width is None and data.features is not None:
        raise InputError(f"{data.name} holds embeddings already. Leave out the RUN or --backbone to use them.")
    if width is not None and (data.features is None or data.features.shape[1] != width):
        raise InputError(f"This run was trained on embeddings {width} wide, which {data.name} does not hold.")
