"""Sener, Song, Saxena and Savarese, Learning Transferrable Representations for Unsupervised Domain Adaptation, 2016.

Each step labels the target's half of the batch by transduction (Eq. 2), then learns the metric from it (Eq. 3, 4).
"""

import copy
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from dlstl.data.domain import Domain
from dlstl.data.samplers import shuffled
from dlstl.graph.knn import Neighbours, nearest
from dlstl.graph.swap import transduce
from dlstl.graph.vote import vote
from dlstl.methods.method import Method, Signs
from dlstl.models.inference import calibrate, embed
from dlstl.models.model import Model, Spec
from dlstl.recipes.settings import Config, Neighbourhood, Transduction

_REFERENCES = 5000  # the most source embeddings that the finished model keeps to vote with


class Transductive(Method):
    class Options(Transduction):
        variant: Literal["full", "no-reject", "knn-only"] = "full"
        """The whole method; without the reject label; or without the graph as well."""
        neighbours: Neighbourhood = 4
        """Edges from each image in the target's graph."""
        margin: NonNegativeFloat = 1.0
        """The triplet loss's α."""
        reject_first: NonNegativeFloat = 0.1
        """γ in the first round, which stands for the paper's epoch."""
        reject_step: NonNegativeFloat = 0.05
        """How much γ grows each round."""
        normalise: bool = True
        """An addition: compare unit-length embeddings."""
        scale: PositiveFloat = 3.0
        """An addition: what similarities are multiplied by in the triplet loss."""
        pretrain: bool = True
        """Start from a classifier trained on the source."""

    def __init__(self, model: Model, source: Domain, target: Domain, config: Config) -> None:
        super().__init__(model, source, target, config)
        model.target_projection.load_state_dict(model.source_projection.state_dict())

    @classmethod
    def fault(cls, config: Config) -> str | None:
        return None if config.model.projection else "transductive needs its last layers: set model.projection."

    @classmethod
    def needs_pretraining(cls, config: Config) -> bool:
        return config.method["pretrain"]

    @classmethod
    def spec_for(cls, spec: Spec, source: Domain, config: Config) -> Spec:
        settings = {name: config.method[name] for name in Transduction.model_fields}
        if config.method["variant"] == "knn-only":
            settings["smoothness"] = 0.0
        changes = {"references": min(len(source), _REFERENCES), "transduction": Transduction(**settings)}
        return spec.model_copy(update=changes)

    def start_round(self, index: int, rng: Generator) -> Signs:
        options = self.options
        self.sources = self.source_batches(rng)
        self.targets = shuffled(np.arange(len(self.target)), self.schedule.batch, rng)
        self.reject_cost = options.reject_first + index * options.reject_step if options.variant == "full" else None
        self.model.train()
        with torch.no_grad():
            *_, labels, _ = self._transduced_batch()
        return {"rejected": float((labels < 0).mean())}

    def _transduced_batch(self) -> tuple[Tensor, np.ndarray, Tensor, np.ndarray, Neighbours]:
        """The source's embeddings and labels, then the target's, and the target's graph."""
        settings, rows, target_rows = self.model.spec.transduction, next(self.sources), next(self.targets)
        source, target = self.see(self.source, rows).embedding, self.see(self.target, target_rows).embedding
        if self.options.normalise:
            source, target = F.normalize(source), F.normalize(target)
        # The cuts run on the host, so this method alone waits for the device in each step.
        known, unknown = (part.detach().nan_to_num(0, 0, 0).cpu().numpy() for part in (source, target))
        votes = vote(nearest(unknown, known, k=settings.voters), self.source.labels[rows], len(self.model.spec.classes))
        graph = nearest(unknown, k=settings.neighbours)
        labels = transduce(votes, graph, smoothness=settings.smoothness, reject_cost=self.reject_cost)
        given = self.target.labels[target_rows]
        return source, self.source.labels[rows], target, np.where(given >= 0, given, labels), graph

    def loss(self, progress: float) -> dict[str, Tensor]:
        source, source_labels, target, labels, graph = self._transduced_batch()
        target_labels = self.tensor(labels.astype(np.int64))
        similarities = self.options.scale * source @ target.T
        hinges, anchors = triplet_loss(similarities, self.tensor(source_labels), target_labels, self.options.margin)
        pairwise = pairwise_loss(target, self.tensor(graph.indices.astype(np.int64)), target_labels)
        each = (anchors > 0) / anchors.clamp(min=1)  # with no anchor there is nothing to learn from
        return {"triplet": each * hinges, "pairwise": each * self.model.spec.transduction.smoothness * pairwise}

    def finish(self, rng: Generator) -> None:
        """Keep source embeddings, made under the source's own statistics, for the finished model to vote with."""
        as_source = copy.deepcopy(self.model)
        calibrate(as_source, self.source, rng)
        rows = np.sort(rng.permutation(len(self.source))[:_REFERENCES])
        self.model.references.copy_(self.tensor(embed(as_source, self.source, rows, source=True).features))
        self.model.reference_labels.copy_(self.tensor(self.source.labels[rows]))
        super().finish(rng)


def triplet_loss(similarities: Tensor, source_labels: Tensor, labels: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Eq. 3's sum of hinges, and the number of source images that have both a + and a − to take part with.

    `similarities` is (source, target), and `labels` are the target's, with -1 for reject.
    """
    same = source_labels[:, None] == labels
    other = ~same & (labels >= 0)
    anchors = same.any(1) & other.any(1)
    positive, negative = (
        similarities.masked_fill(~mask, -torch.inf).amax(1).where(anchors, 0) for mask in (same, other)
    )
    return (F.relu(negative - positive + margin) * anchors).sum(), anchors.sum()


def pairwise_loss(target: Tensor, neighbours: Tensor, labels: Tensor) -> Tensor:
    """The structured term of Eq. 4: the similarity along each edge whose ends disagree. `neighbours` is (target, k)."""
    similarities = (target @ target.T).gather(1, neighbours)
    return (similarities.clamp(min=0) * (labels[neighbours] != labels[:, None])).sum()
