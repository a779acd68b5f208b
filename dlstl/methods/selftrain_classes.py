"""`selftrain` for `classify` and `few-shot`: label the target on its graph, and learn from the surest part."""

import numpy as np
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from dlstl.data.augment import milder
from dlstl.data.domain import Domain
from dlstl.data.samplers import shuffled, weighted
from dlstl.graph.features import centre
from dlstl.graph.knn import Neighbours
from dlstl.graph.propagate import poisson, smooth
from dlstl.methods.losses import consistency_loss, prediction_entropy, prior_divergence
from dlstl.methods.method import Method, Signs
from dlstl.methods.stopping import stop_reason_for_classes
from dlstl.models.inference import embed, update_bn_stats
from dlstl.pseudo_labels.class_prior import cut_share, evenness_of, sinkhorn_balance
from dlstl.pseudo_labels.graph_labels import class_graph
from dlstl.recipes.settings import Augment, Neighbourhood, Settings, Share

_ENOUGH = 10  # target images for each class


class SelfTrainClasses(Method):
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
        """The size of the source's batch and of the entropy's, as a multiple of the labelled one."""
        pool: PositiveInt = 12_000
        """The most target images labelled in a round. A larger target is sampled afresh each time."""
        entropy: NonNegativeFloat = 0.5
        """The weight of sure predictions whose mean matches the target's class shares."""
        consistency: NonNegativeFloat = 0
        """The weight of giving the entropy's images the same answer under strong augmentation as under weak."""
        lasting_evenness: Share = 0.5
        """How much of the first round's pull towards equal class shares is left in the last."""
        target_effects: Share = 1.0
        """The target's `blur`, `colour`, `random_convolution` and `noise`, as a share of the source's."""

    def start_round(self, index: int, rng: Generator) -> Signs:
        options, batch = self.options, self.schedule.batch
        given = self.target.labels >= 0
        rows = np.union1d(rng.permutation(len(self.target))[: options.pool], np.flatnonzero(given))
        smoothed, graph = self._probabilities(rows, index, rng)
        labels = np.where(given[rows], self.target.labels[rows], smoothed.argmax(1))
        share = np.interp(index, [0, max(1, self.schedule.rounds - 1)], [options.keep_first, options.keep_last])
        kept = surest_of_each_class(labels, smoothed.max(1), float(share)) | given[rows]

        shares = np.bincount(labels, minlength=smoothed.shape[1]) / len(rows)
        self.shares = self.tensor((shares + 1e-3).astype(np.float32))
        self.labels = np.full(len(self.target), -1)
        self.labels[rows] = labels
        self.labelled = shuffled(rows[kept], batch, rng)
        side = max(2, round(options.side_batch * batch))
        self.unlabelled = shuffled(np.arange(len(self.target)), side, rng)
        if self.config.task == "classify":
            # With the same mix of classes in both batches, BatchNorm removes the domain and nothing else.
            trust = self._evidence() ** 2
            weights = (trust * shares + (1.2 - trust) / len(shares)) / np.bincount(self.source.labels)
            self.sources = weighted(np.arange(len(self.source)), weights[self.source.labels], side, rng)
        else:
            self.sources = shuffled(np.arange(len(self.source)), side, rng)
        return {
            **self._changed(rows, labels),
            "rejected": float(1 - kept.mean()),
            "cut": cut_share(labels, graph),
            "evenness": self._evenness(index),
            "largest_class": float(shares.max()),
            "classes": float(np.prod(shares**-shares)),
            "search": graph.search,
        }

    def _probabilities(self, rows: np.ndarray, index: int, rng: Generator) -> tuple[np.ndarray, Neighbours]:
        """Class probabilities after the graph has had its say."""
        options, first = self.options, index == 0
        as_source = embed(self.model, self.target, rows) if first and self.config.task == "classify" else None
        update_bn_stats(self.model, self.target, rng)
        embedded = embed(self.model, self.target, rows)
        graph = class_graph(
            centre(embedded.features), options.neighbours, len(self.model.spec.classes), str(self.device)
        )

        def spread(probabilities: np.ndarray) -> np.ndarray:
            return smooth(probabilities, graph, strength=options.smoothing * self._evidence(), steps=25)

        if first and self.config.task == "few-shot":
            smoothed = poisson(graph, self.target.labels[rows], len(self.model.spec.classes))
        else:
            smoothed = spread(embedded.probabilities)
        if first:  # later, the features have been trained to agree with the answer
            self.memory["evenness"] = np.array(evenness_of(smoothed, graph))
        evenness = self._evenness(index)
        if as_source is not None:  # an uneven target's own statistics hold its classes as well as its domain
            smoothed = evenness * smoothed + (1 - evenness) * spread(as_source.probabilities)
        return spread(sinkhorn_balance(smoothed, evenness)), graph

    def _evidence(self) -> float:
        """Below 1 where classes have so few images that neighbours are often of another, and each mistake counts."""
        if self.config.task == "few-shot":  # the source has nothing to say about these classes
            return 1.0
        return min(1.0, len(self.target) / (_ENOUGH * len(self.model.spec.classes)))

    def _evenness(self, index: int) -> float:
        """It falls once the first bias is mended. With none, one class would gather all the hard images."""
        return float(self.memory["evenness"]) * max(self.options.lasting_evenness, 1 - 2 * index / self.schedule.rounds)

    def _changed(self, rows: np.ndarray, labels: np.ndarray) -> Signs:
        before = self.memory.get("labels", np.full(len(self.target), -1))[rows]
        self.memory["labels"] = self.labels
        return {"changed": float((before != labels)[before >= 0].mean())} if (before >= 0).any() else {}

    def stop_reason(self, history: list[Signs]) -> Signs:
        return stop_reason_for_classes(history)

    def augmentation(self, domain: Domain) -> Augment:
        settings = self.config.augment
        return settings if domain is self.source else milder(settings, self.options.target_effects)

    def loss(self, progress: float) -> dict[str, Tensor]:
        options, rows = self.options, next(self.sources)
        terms = self.source_loss(self.forward_augmented(self.source, rows), rows)
        rows = next(self.labelled)
        free = next(self.unlabelled) if options.entropy or options.consistency else rows[:0]
        logits = self.model.classify(
            self.forward_augmented(self.target, np.r_[rows, free] if options.consistency else rows)
        )
        weight, labels = self._evidence() ** 2, self.tensor(self.labels[rows])
        terms["target"] = weight * F.cross_entropy(logits[: len(rows)], labels, label_smoothing=0.1)
        if len(free):
            weak = self.model.classify(self.forward_augmented(self.target, free, strong=False))
            entropy = prediction_entropy(weak) + prior_divergence(weak, self.shares)
            terms["entropy"] = weight * options.entropy * entropy
            if options.consistency:
                terms["consistency"] = weight * options.consistency * consistency_loss(logits[len(rows) :], weak)
        return terms


def surest_of_each_class(labels: np.ndarray, confidence: np.ndarray, share: float) -> np.ndarray:
    """A mask of the most confident `share` of each label's rows, and at least one of each."""
    order = np.lexsort((-confidence, labels))
    ordered = labels[order]
    place = np.arange(len(labels)) - np.searchsorted(ordered, ordered)
    kept = np.empty(len(labels), dtype=bool)
    kept[order] = place < np.maximum(1, share * np.bincount(labels)[ordered])
    return kept
