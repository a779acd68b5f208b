"""`selftrain` for classes: pseudo-label the target on its k-NN graph, and learn from the most confident."""

import copy
from collections.abc import Iterator

import numpy as np
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from dlstl.data.augment import for_target
from dlstl.data.domain import Domain
from dlstl.data.samplers import rank_in_group, shuffled, weighted
from dlstl.graph.features import centre
from dlstl.graph.knn import Neighbours, nearest
from dlstl.graph.propagate import poisson, smooth
from dlstl.methods.losses import consistency_loss, prediction_entropy, prior_divergence
from dlstl.methods.method import Method, Signs
from dlstl.methods.stopping import stop_reason_for_classes
from dlstl.models.inference import embed, update_bn_stats
from dlstl.models.model import Model
from dlstl.pseudo_labels.alignment import Examples
from dlstl.pseudo_labels.class_prior import cut_share, evenness_of, sinkhorn_balance
from dlstl.pseudo_labels.graph_labels import class_graph
from dlstl.pseudo_labels.surplus import surplus_rows
from dlstl.pseudo_labels.uneven import classes_in_use
from dlstl.recipes.presets import DEEPER_NET, Preset, Situation
from dlstl.recipes.settings import Config, Neighbourhood, Schedule, Settings, Share
from dlstl.tasks.task import Task

_SOURCE_SAMPLE = 2000  # images, for its classes' means
_ENOUGH = 10  # target images for each class


class SelfTrainClasses(Method):
    name = "selftrain"
    closed_form = True

    class Options(Settings):
        neighbours: Neighbourhood = 10
        """Edges from each image in the target's graph."""
        smoothing: Share = 0.9
        """How far the graph outweighs an image's own prediction."""
        keep_first: Share = 0.3
        """The share of each class learned from in the first round."""
        keep_last: Share = 0.95
        """The same, in the last round."""
        side_batch: PositiveFloat = 1.0
        """The size of the source's batch and of the entropy's, as a multiple of the pseudo-labelled one."""
        pool: PositiveInt = 12_000
        """The most target images pseudo-labelled in a round. A larger target is sampled afresh each time."""
        entropy: NonNegativeFloat = 0.5
        """The weight of confident predictions whose mean matches the target's class shares."""
        consistency: NonNegativeFloat = 0
        """The weight of giving the entropy's images the same answer under strong augmentation as under weak."""
        lasting_evenness: Share = 0.5
        """How much of the first round's pull towards equal class shares is left in the last."""
        target_effects: Share = 1.0
        """The target's `blur`, `colour`, `random_convolution` and `noise`, as a share of the source's."""

    def __init__(self, model: Model, source: Domain, target: Domain, config: Config) -> None:
        super().__init__(model, source, target, config)
        self.target_augmentation = for_target(config.augment, self.options.target_effects)

    @classmethod
    def serves(cls, task: Task) -> bool:
        return task.has_classes

    @classmethod
    def presets(cls, situation: Situation) -> Iterator[Preset]:
        if situation.kind != "small":
            return
        yield Preset("selftrain-small", "Smaller side batches save time.", method=cls.Options(side_batch=0.5))
        if situation.shares_classes and situation.large_source:
            yield DEEPER_NET
            yield Preset(
                "selftrain-deeper-net",
                "The deeper net gains from a consistency loss, and takes smaller batches to pay for it.",
                adapt=Schedule(steps=180, epochs=0.75, batch=48),
                method=cls.Options(side_batch=1, consistency=1, lasting_evenness=0.2, target_effects=0.3),
            )

    @classmethod
    def passes(cls, config: Config) -> float:
        return 1 + config.method["side_batch"] * (3 if config.method["consistency"] else 2)

    @classmethod
    def rows_embedded(cls, config: Config, rows: int) -> int:
        return min(rows, config.method["pool"])

    def start_round(self, index: int, rng: Generator) -> Signs:
        options, batch = self.options, self.schedule.batch
        has_label = self.target.labels >= 0
        rows = np.union1d(rng.permutation(len(self.target))[: options.pool], np.flatnonzero(has_label))
        if self.task.shares_classes and not self.config.closed:
            self.memory.setdefault("unknown", np.zeros(len(self.target), bool))
            if index == 1:
                self._find_unknown(rows)
        known = np.flatnonzero(~self.memory.get("unknown", np.zeros(len(self.target), bool)))
        rows, unknown = np.intersect1d(rows, known), np.setdiff1d(rows, known)
        probabilities, graph = self._probabilities(rows, index, rng)
        labels = np.where(has_label[rows], self.target.labels[rows], probabilities.argmax(1))
        share = np.interp(index, [0, max(1, self.schedule.rounds - 1)], [options.keep_first, options.keep_last])
        kept = most_confident_by_class(labels, probabilities.max(1), float(share)) | has_label[rows]

        class_prior = np.bincount(labels, minlength=probabilities.shape[1]) / len(rows)
        self.class_prior = self.tensor((class_prior + 1e-3).astype(np.float32))
        self.pseudo_labels = np.full(len(self.target), -1)
        self.pseudo_labels[rows] = labels
        self.confident = shuffled(np.r_[rows[kept], unknown[rng.random(len(unknown)) < share]], batch, rng)
        side = max(2, round(options.side_batch * batch))
        self.unlabelled = shuffled(known, side, rng)
        if self.task.shares_classes:
            # With the same mix of classes in both batches, BatchNorm removes the domain and nothing else.
            trust = self._evidence() ** 2
            weights = (trust * class_prior + (1.2 - trust) / len(class_prior))[
                : self.source.labels.max() + 1
            ] / np.bincount(self.source.labels)
            self.sources = weighted(np.arange(len(self.source)), weights[self.source.labels], side, rng)
        else:
            self.sources = shuffled(np.arange(len(self.source)), side, rng)
        return {
            **self._changed(rows, labels),
            "rejected": float(1 - kept.mean()),
            "cut": cut_share(labels, graph),
            "evenness": self._evenness(index),
            "largest_class": float(class_prior.max()),
            "classes": classes_in_use(labels),
            "search": graph.search,
        }

    def _find_unknown(self, rows: np.ndarray) -> None:
        """After one round: sooner, known classes lie too far from the source, and later, unknown ones too near."""
        rng, as_source = np.random.default_rng(self.seed), copy.deepcopy(self.model)
        update_bn_stats(as_source, self.source, rng)
        drawn = rng.permutation(len(self.source))[:_SOURCE_SAMPLE]
        source = Examples(embed(as_source, self.source, drawn, source=True).features, self.source.labels[drawn])
        update_bn_stats(as_source, self.target, rng)
        embedded, device = embed(as_source, self.target, rows), str(self.device)
        guess = embedded.probabilities.argmax(1)
        found = surplus_rows(source, embedded.features, guess, device) & (guess < len(self.model.spec.source_classes))
        if found.any() and len(rows) < len(self.target):
            found = found[
                nearest(embed(as_source, self.target).features, embedded.features, k=1, device=device).indices[:, 0]
            ]
        if found.any():
            self.memory["unknown"] = found & (self.target.labels < 0)

    def _probabilities(self, rows: np.ndarray, index: int, rng: Generator) -> tuple[np.ndarray, Neighbours]:
        """Class probabilities after label spreading on the k-NN graph, and class balancing."""
        options, first = self.options, index == 0
        new_classes = len(self.model.spec.target_classes)
        as_source = embed(self.model, self.target, rows) if first and not new_classes else None
        update_bn_stats(self.model, self.target, rng)
        embedded = embed(self.model, self.target, rows)
        graph = class_graph(
            centre(embedded.features), options.neighbours, len(self.model.spec.classes), str(self.device)
        )

        def spread(predicted: np.ndarray) -> np.ndarray:
            return smooth(predicted, graph, strength=options.smoothing * self._evidence(), steps=25)

        if first and new_classes:
            seeds = _seeds(self.target.labels[rows], embedded.probabilities[:, :-new_classes])
            probabilities = poisson(graph, seeds, len(self.model.spec.classes))
        else:
            probabilities = spread(embedded.probabilities)
        if first:  # later rounds' features have been trained on balanced pseudo-labels, so they cannot tell
            self.memory["evenness"] = np.array(evenness_of(probabilities, graph))
        evenness = self._evenness(index)
        if as_source is not None:  # on an uneven target, its own BatchNorm statistics also remove the class prior
            probabilities = evenness * probabilities + (1 - evenness) * spread(as_source.probabilities)
        return spread(sinkhorn_balance(probabilities, evenness)), graph

    def _evidence(self) -> float:
        """How far to trust the graph and pseudo-labels: below 1 where the target has few images of each class."""
        if not self.task.shares_classes:  # the source has nothing to say about these classes
            return 1.0
        return min(1.0, len(self.target) / (_ENOUGH * len(self.model.spec.classes)))

    def _evenness(self, index: int) -> float:
        """Class balancing is strongest in the first round, when the source classifier's bias is largest, then decays.

        Some always remains, or one class would gather all the hard images.
        """
        return float(self.memory["evenness"]) * max(self.options.lasting_evenness, 1 - 2 * index / self.schedule.rounds)

    def _changed(self, rows: np.ndarray, labels: np.ndarray) -> Signs:
        before = self.memory.get("labels", np.full(len(self.target), -1))[rows]
        self.memory["labels"] = self.pseudo_labels
        return {"changed": float((before != labels)[before >= 0].mean())} if (before >= 0).any() else {}

    def stop_reason(self, history: list[Signs]) -> Signs:
        return stop_reason_for_classes(history)

    def next_rows(self) -> tuple[np.ndarray, ...]:
        source_rows, rows = next(self.sources), next(self.confident)
        return (
            source_rows,
            rows,
            next(self.unlabelled) if self.options.entropy or self.options.consistency else rows[:0],
        )

    def loss(self, progress: float) -> dict[str, Tensor]:
        options, (source_rows, rows, unlabelled) = self.options, self.next_rows()
        terms = self.source_loss(self.forward_augmented(self.source, source_rows), source_rows)
        logits = self.model.classify(
            self.forward_augmented(self.target, np.r_[rows, unlabelled] if options.consistency else rows)
        )
        weight, labels = self._evidence() ** 2, self.tensor(self.pseudo_labels[rows])
        terms["target"] = weight * pseudo_label_loss(logits[: len(rows)], labels)
        if len(unlabelled):
            weak = self.model.classify(self.forward_augmented(self.target, unlabelled, strong=False))
            entropy = prediction_entropy(weak) + prior_divergence(weak, self.class_prior)
            terms["entropy"] = weight * options.entropy * entropy
            if options.consistency:
                terms["consistency"] = weight * options.consistency * consistency_loss(logits[len(rows) :], weak)
        return terms


def pseudo_label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Smoothed cross-entropy. An unknown image, labelled -1, is held to the uniform distribution (outlier exposure).

    Were it merely left out, the net would draw it into the class that it is most like.
    """
    known = F.cross_entropy(logits, labels, ignore_index=-1, reduction="none", label_smoothing=0.1)
    return known.where(labels >= 0, -logits.log_softmax(1).mean(1)).mean()


def most_confident_by_class(labels: np.ndarray, confidence: np.ndarray, share: float) -> np.ndarray:
    """A mask of the most confident `share` of each label's rows, and at least one of each."""
    return rank_in_group(labels, -confidence) < np.maximum(1, share * np.bincount(labels)[labels])


def _seeds(given: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The given labels, and as many of the surest images of each source class, whose `probabilities` these are.

    A new class's weights come from the target itself, so its logit would outbid those learned on the source.
    """
    if not probabilities.size:
        return given
    guess, counts = probabilities.argmax(1), np.unique(given[given >= 0], return_counts=True)[1]
    surest = rank_in_group(guess, -probabilities.max(1)) < np.median(counts)
    return np.where((given < 0) & surest, guess, given)
