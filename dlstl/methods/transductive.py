"""Sener, Song, Saxena and Savarese, Learning Transferrable Representations for Unsupervised Domain Adaptation, 2016.

Each step pseudo-labels its target images by transduction (Eq. 2), then learns the metric from it (Eq. 3, 4).
"""

import copy
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from dlstl.data.domain import Domain
from dlstl.data.samplers import by_identity, shuffled
from dlstl.graph.knn import nearest
from dlstl.graph.swap import transduce
from dlstl.graph.vote import vote
from dlstl.methods.icm import transduce_by_icm
from dlstl.methods.method import Method, Signs
from dlstl.models.inference import gather, update_bn_stats
from dlstl.models.model import Model
from dlstl.models.spec import Outputs, Spec
from dlstl.recipes.presets import Preset, Situation
from dlstl.recipes.settings import Augment, Config, Neighbourhood, Net, Schedule, Transduction
from dlstl.tasks.task import Task

_REFERENCES = 5000  # the most source embeddings that the finished model keeps to vote with


class _Batch(NamedTuple):
    source: Tensor  # embeddings
    target: Tensor
    source_labels: Tensor
    pseudo_labels: Tensor  # the target's, by transduction; -1 for reject
    neighbours: Tensor  # the target's graph


class Transductive(Method):
    name = "transductive"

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
        both_ways: bool = True
        """An addition: labelled target images are anchors of the triplet loss too."""
        clean_labels: bool = True
        """An addition: transduce on barely augmented target images, and train on fully augmented ones."""
        even_source: bool = True
        """Give every class the same place in a source batch, and let at most half that many images vote."""
        solver: Literal["swap", "icm"] = "swap"
        """In training: the paper's α-β swap, on the host; or iterated conditional modes, on the device."""
        pretrain: bool = True
        """Start from a classifier trained on the source."""

    def __init__(self, model: Model, source: Domain, target: Domain, config: Config) -> None:
        super().__init__(model, source, target, config)
        model.target_projection.load_state_dict(model.source_projection.state_dict())

    @classmethod
    def serves(cls, task: Task) -> bool:
        return task.shares_classes

    @classmethod
    def presets(cls, situation: Situation) -> Iterator[Preset]:
        small = situation.kind == "small"
        yield Preset(
            "transductive",
            "The method needs a last layer for each domain, large batches, and costs that suit unit embeddings.",
            model=Net(projection=128),
            augment=Augment(texture=0) if small else None,
            adapt=Schedule(rounds=10, steps=50, batch=128, lr=1e-3)
            if small
            else Schedule(steps=10, batch=256, lr=3e-4),
            method=cls.Options(smoothness=0.02, reject_first=0.2, reject_step=0.03, scale=8),
        )
        if situation.gpu:
            why = "The α-β swap would make every step wait for the host."
            yield Preset("transductive-on-gpu", why, method=cls.Options(solver="icm"))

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
        changes = {
            "head": "votes",
            "references": min(len(source), _REFERENCES),
            "transduction": Transduction(**settings),
        }
        return spec.model_copy(update=changes)

    def start_round(self, index: int, rng: Generator) -> Signs:
        options = self.options
        self.sources, self.voters = self.source_batches(rng), options.voters
        if options.even_source:
            each = max(2, self.schedule.batch // len(self.model.spec.classes))
            self.sources = by_identity(self.source.labels, self.source.cameras, self.schedule.batch, each, rng)
            self.voters = min(options.voters, max(1, each // 2))
        self.targets = shuffled(np.arange(len(self.target)), self.schedule.batch, rng)
        self.reject_cost = options.reject_first + index * options.reject_step if options.variant == "full" else None
        self.model.train()
        with torch.no_grad():
            labels = self._transduced_batch().pseudo_labels
        return {"rejected": float((labels < 0).float().mean())}

    def next_rows(self) -> tuple[np.ndarray, ...]:
        return next(self.sources), next(self.targets)

    def _transduced_batch(self) -> _Batch:
        rows, target_rows = self.next_rows()
        source, target = self._embedded(self.source, rows), self._embedded(self.target, target_rows)
        with torch.no_grad():
            seen = self._embedded(self.target, target_rows, strong=False) if self.options.clean_labels else target
            solve = self._by_swap if self.options.solver == "swap" else self._by_icm
            labels, neighbours = solve(source.nan_to_num(0, 0, 0), self.source.labels[rows], seen.nan_to_num(0, 0, 0))
        target_labels = self.tensor(self.target.labels[target_rows])
        labels = target_labels.where(target_labels >= 0, labels)
        return _Batch(source, target, self.tensor(self.source.labels[rows]), labels, neighbours)

    def _by_swap(self, source: Tensor, source_labels: np.ndarray, target: Tensor) -> tuple[Tensor, Tensor]:
        """The target's pseudo-labels and its k-NN graph."""
        settings, known, unknown = self.model.spec.transduction, source.cpu().numpy(), target.cpu().numpy()
        votes = vote(nearest(unknown, known, k=self.voters), source_labels, len(self.model.spec.classes))
        graph = nearest(unknown, k=settings.neighbours)
        labels = transduce(votes, graph, smoothness=settings.smoothness, reject_cost=self.reject_cost)
        return self.tensor(labels.astype(np.int64)), self.tensor(graph.indices.astype(np.int64))

    def _by_icm(self, source: Tensor, source_labels: np.ndarray, target: Tensor) -> tuple[Tensor, Tensor]:
        settings = self.model.spec.transduction
        voters = self.tensor(source_labels)[(target @ source.T).topk(min(self.voters, len(source))).indices]
        votes = F.one_hot(voters, len(self.model.spec.classes)).float().mean(1)
        graph = (target @ target.T).fill_diagonal_(-torch.inf).topk(min(settings.neighbours, len(target) - 1))
        weights = settings.smoothness * graph.values.clamp(min=0)
        return transduce_by_icm(votes, graph.indices, weights, self.reject_cost), graph.indices

    def _embedded(self, domain: Domain, rows: np.ndarray, *, strong: bool = True) -> Tensor:
        return self._compared(self.forward_augmented(domain, rows, strong=strong))

    def _compared(self, outputs: Outputs) -> Tensor:
        """What similarity is the dot product of, in training and in the finished model's vote."""
        return F.normalize(outputs.embedding) if self.options.normalise else outputs.embedding

    def loss(self, progress: float) -> dict[str, Tensor]:
        options, batch = self.options, self._transduced_batch()
        similarities = options.scale * batch.source @ batch.target.T
        hinges, anchors = triplet_loss(similarities, batch.source_labels, batch.pseudo_labels, options.margin)
        pairwise = self.model.spec.transduction.smoothness * pairwise_loss(
            batch.target, batch.neighbours, batch.pseudo_labels
        )
        each = (anchors > 0) / anchors.clamp(min=1)  # with no anchor there is nothing to learn from
        terms = {"triplet": each * hinges, "pairwise": each * pairwise}
        if options.both_ways:
            hinges, anchors = triplet_loss(similarities.T, batch.pseudo_labels, batch.source_labels, options.margin)
            terms["target_triplet"] = hinges / anchors.clamp(min=1)
        return terms

    def finish(self, rng: Generator) -> None:
        """Keep source embeddings, made under the source's own statistics, for the finished model to vote with."""
        as_source = copy.deepcopy(self.model)
        update_bn_stats(as_source, self.source, rng)
        rows = np.sort(rng.permutation(len(self.source))[:_REFERENCES])
        references = gather(as_source, self.source, lambda b: self._compared(as_source(b, source=True)), rows)
        self.model.head.references.copy_(self.tensor(references))
        self.model.head.reference_labels.copy_(self.tensor(self.source.labels[rows]))
        super().finish(rng)


def triplet_loss(similarities: Tensor, anchor_labels: Tensor, labels: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Eq. 3's sum of hinges, and the number of anchors that have both a + and a − to take part with.

    `similarities` is (anchors, others): in the paper, (source, target). A label of -1 is reject.
    """
    same = anchor_labels[:, None] == labels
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
