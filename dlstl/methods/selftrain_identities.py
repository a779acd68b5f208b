"""`selftrain` for `retrieve`: cluster the target, and pull each image towards its cluster in every camera."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from dlstl.data.domain import Domain
from dlstl.data.samplers import by_identity
from dlstl.errors import RunError
from dlstl.graph.features import group_axes, unit
from dlstl.graph.tracks import TRACK_K1
from dlstl.methods.method import Method, Signs
from dlstl.methods.stopping import pairs_changed, stop_reason_for_identities
from dlstl.models.inference import embed, update_bn_stats
from dlstl.models.spec import Spec
from dlstl.pseudo_labels.identities import ANY_SCALE, ROWS_PER_NEIGHBOUR, Scale, discover
from dlstl.recipes.presets import MODEST_TARGET, SMALL_TARGET, Preset, Situation, shorter_net
from dlstl.recipes.settings import Clustering, Config, Schedule, Share
from dlstl.tasks.task import Task

_GROWING_ROUNDS = 7
_IGNORED = -1e4  # a logit
_WIDTH_PER_AXIS = 16  # a narrow embedding has few directions to spare
_OWN_WEIGHT = 0.15  # of an augmented image, beside its steadier camera proxy


class SelfTrainIdentities(Method):
    """A camera proxy is the centre of one cluster's images in one camera (Wang et al. 2021)."""

    name = "selftrain"
    closed_form = True

    class Options(Clustering):
        temperature: PositiveFloat = 0.05
        """Of the loss against cluster centres."""
        camera_temperature: PositiveFloat = 0.05
        """Of the losses against camera proxies."""
        momentum: Share = 0.2
        """The weight of a centre's old value when a batch moves it."""
        negatives: PositiveInt = 50
        """How many of other clusters' camera proxies, the nearest, an image is pushed from."""
        cameras: NonNegativeFloat = 1.0
        """The weight of the loss against camera proxies, beside that against cluster centres."""
        online: NonNegativeInt = 0
        """In how many cameras, at most, an image is also pulled to the nearest proxy, whatever its cluster."""
        camera_axes: NonNegativeInt = 0
        """How many directions in which the cameras differ, at most, are taken out of the embedding."""
        source: NonNegativeFloat = 0
        """The weight of the source's loss, which keeps a small target from erasing what the source taught."""

    @classmethod
    def serves(cls, task: Task) -> bool:
        return not task.has_classes

    @classmethod
    def presets(cls, situation: Situation) -> Iterator[Preset]:
        if situation.kind != "identities":
            return
        yield Preset(
            "selftrain-identities",
            "Training on wrongly merged identities does harm, so clusters are tighter, and mended online.",
            method=cls.Options(
                eps=0.45, lenient=not situation.modest_target, camera_temperature=0.07, online=3, camera_axes=16
            ),
        )
        yield from shorter_net(situation)
        if situation.modest_target and not situation.gpu:
            why = (
                f"The target has under {MODEST_TARGET:,} images, so it needs fewer rounds, and all can be at full size."
            )
            yield Preset("selftrain-modest-target", why, adapt=Schedule(rounds=14, early=0))
        if situation.small_target:
            yield Preset(
                "selftrain-small-target",
                f"The target has under {SMALL_TARGET:,} images, which alone would erase what the source taught.",
                adapt=Schedule(rounds=8, epochs=1, lr=2e-4),
                method=cls.Options(source=int(situation.has_source)),
            )

    @classmethod
    def passes(cls, config: Config) -> float:
        return 2 if config.method["source"] else 1

    @classmethod
    def rows_embedded(cls, config: Config, rows: int) -> int:
        return rows

    @classmethod
    def spec_for(cls, spec: Spec, source: Domain, config: Config) -> Spec:
        return spec.model_copy(update={"camera_axes": config.method["camera_axes"]})

    def start_round(self, index: int, rng: Generator) -> Signs:
        cameras = self.target.cameras
        update_bn_stats(self.model, self.target, rng)
        features = self._blind_to_cameras()
        found, scale = discover(features, cameras, self.options, str(self.device), self._largest_scale(index))
        so_far = self._scale_so_far()
        self.memory |= {"k1": np.array(max(scale.k1, so_far.k1)), "tracks": np.array(scale.tracks and so_far.tracks)}
        self.pseudo_labels, inside = found.labels, found.labels >= 0
        clusters = int(self.pseudo_labels.max()) + 1
        signs = {**self._changed(), **scale.as_signs(), "clusters": clusters, "outliers": float(1 - inside.mean())}
        if clusters < 2 and index:
            return signs
        if clusters < 2:
            raise RunError(
                f"Clustering found {clusters} identities among {len(features):,} target images, even on the smallest "
                "neighbourhoods. The images may be too few, or all alike."
            )
        pairs, proxies = np.unique(np.stack([self.pseudo_labels, cameras], 1)[inside], axis=0, return_inverse=True)
        self.proxy_of = np.full(len(features), -1)
        self.proxy_of[inside] = proxies.ravel()
        self.proxy_labels = self.tensor(pairs[:, 0])
        self.proxy_cameras = self.tensor(np.unique(pairs[:, 1], return_inverse=True)[1])
        self.camera_count = len(np.unique(pairs[:, 1]))
        self.online = min(self.options.online, len(pairs) // clusters)  # at most the cameras of an average cluster
        self.seen_by: Tensor | None = None
        if scale.tracks:
            self.online, self.seen_by = 0, torch.zeros(clusters, 2, device=self.device)
            self.seen_by.index_put_((self.proxy_labels, self.proxy_cameras), self.seen_by.new_ones(()))
        members = self.tensor(features[inside])
        self.centres = _means(members, self.tensor(self.pseudo_labels[inside]), clusters)
        self.camera_proxies = _means(members, self.tensor(self.proxy_of[inside]), len(pairs))
        instances = min(self.schedule.instances, int(np.median(np.bincount(self.pseudo_labels[inside]))))
        self.batches = by_identity(self.pseudo_labels, cameras, self.schedule.batch, instances, rng)
        self.sources = self.source_batches(rng)
        self.last_batch: tuple[Tensor, Tensor, Tensor] | None = None
        return {**signs, "cameras_per_cluster": len(pairs) / clusters, "search": found.search}

    def finish(self, rng: Generator) -> None:
        super().finish(rng)
        if self.model.camera_blind and len(np.unique(self.target.cameras)) > 1:
            self._blind_to_cameras()

    def _blind_to_cameras(self) -> np.ndarray:
        """Measure afresh how the cameras differ, and take that out of the model. Returns the target's embeddings."""
        if (layer := self.model.camera_blind) is None:
            return embed(self.model, self.target).features
        layer.axes.zero_()
        features = embed(self.model, self.target).features
        axes = group_axes(features, self.target.cameras, min(len(layer.axes), features.shape[1] // _WIDTH_PER_AXIS))
        layer.axes[: len(axes)] = self.tensor(axes)
        features -= features @ axes.T @ axes
        return unit(features)

    def _largest_scale(self, index: int) -> Scale:
        """Training draws images into clumps that look like larger identities, and would raise k1 without cause.

        So k1 may grow only in the first rounds, and never on a small target. A run that has known only tracks
        by then keeps to them.
        """
        may_grow = index < _GROWING_ROUNDS and len(self.target) >= ROWS_PER_NEIGHBOUR * self.options.k1
        return ANY_SCALE if may_grow or not index else self._scale_so_far()

    def _scale_so_far(self) -> Scale:
        """The largest k1 of any round, and whether every one used tracks. Checkpoints of 0.4.0 have only the k1."""
        k1 = int(self.memory.get("k1", 0))
        return Scale(k1, bool(self.memory.get("tracks", k1 in (0, TRACK_K1))))

    def _changed(self) -> Signs:
        before, self.memory["labels"] = self.memory.get("labels", np.full(len(self.target), -1)), self.pseudo_labels
        both = (before >= 0) & (self.pseudo_labels >= 0)
        return {"changed": pairs_changed(before[both], self.pseudo_labels[both])} if both.any() else {}

    def stop_reason(self, history: list[Signs]) -> Signs:
        return stop_reason_for_identities(history)

    def next_rows(self) -> tuple[np.ndarray, ...]:
        return next(self.batches), next(self.sources) if self.options.source else np.empty(0, int)

    def round_state(self) -> dict[str, Tensor]:
        self._move_centres()
        return {"centres": self.centres, "camera_proxies": self.camera_proxies}

    def loss(self, progress: float) -> dict[str, Tensor]:
        self._move_centres()
        options, (rows, source_rows) = self.options, self.next_rows()
        labels, proxies = self.tensor(self.pseudo_labels[rows]), self.tensor(self.proxy_of[rows])
        features = F.normalize(self.forward_augmented(self.target, rows).embedding)
        logits = self._of_rivals(features @ self.centres.T / options.temperature, labels, slice(None))
        terms = {"cluster": F.cross_entropy(logits, labels)}
        if options.cameras and len(self.camera_proxies) > len(self.centres):
            logits = features @ self.camera_proxies.T / options.camera_temperature
            logits = self._of_rivals(logits, labels, self.proxy_labels)
            own = labels[:, None] == self.proxy_labels
            terms["camera"] = options.cameras * across_cameras(logits, own, options.negatives)
            if self.online:
                similarities = self.camera_proxies[proxies].lerp(features.detach(), _OWN_WEIGHT) @ self.camera_proxies.T
                near = nearest_by_camera(similarities, self.proxy_cameras, self.camera_count, self.online)
                terms["online"] = options.cameras * across_cameras(logits, near, options.negatives)
        self.last_batch = features.detach(), labels, proxies
        if options.source:
            on_source = self.source_loss(self.forward_augmented(self.source, source_rows), source_rows)
            terms |= {name: options.source * term for name, term in on_source.items()}
        return terms

    def _of_rivals(self, logits: Tensor, labels: Tensor, columns: Tensor | slice) -> Tensor:
        """An unlinked track may be the same identity as any such in the other camera, so they are not pushed apart.

        `columns` are the clusters that the logits are of.
        """
        if self.seen_by is None:
            return logits
        return logits.masked_fill(self.seen_by[labels] @ self.seen_by[columns].T == 0, _IGNORED)

    def _move_centres(self) -> None:
        """A step late and in place, since the backward pass needs them as they were, and they are too large to copy."""
        if self.last_batch is not None:
            features, labels, proxies = self.last_batch
            _move(self.centres, features, labels, self.options.momentum)
            _move(self.camera_proxies, features, proxies, self.options.momentum)
            self.last_batch = None


def across_cameras(logits: Tensor, own: Tensor, negatives: int) -> Tensor:
    """Cross-entropy shared among an image's `own` camera proxies, against the nearest others (Wang et al. 2021).

    `logits` and the mask `own` are (batch, proxies).
    """
    others = logits.masked_fill(own, -torch.inf).topk(min(negatives, logits.shape[1])).values
    total = torch.cat([logits.masked_fill(~own, -torch.inf), others], dim=1).logsumexp(1)
    return (total - (logits * own).sum(1) / own.sum(1)).mean()


def nearest_by_camera(similarities: Tensor, cameras: Tensor, camera_count: int, count: int) -> Tensor:
    """A mask of each row's nearest proxy in each camera, in the `count` cameras where it is nearest (O2CAP).

    Chosen afresh at each step, they can undo the clustering's mistakes. `similarities` is (batch, proxies).
    """
    best = similarities.new_full((len(similarities), camera_count), -torch.inf)
    best = best.scatter_reduce(1, cameras.expand_as(similarities), similarities, "amax")
    return (similarities == best[:, cameras]) & (similarities >= best.topk(count).values[:, -1:])


def _means(features: Tensor, groups: Tensor, count: int) -> Tensor:
    return F.normalize(features.new_zeros(count, features.shape[1]).index_add_(0, groups, features))


def _move(centres: Tensor, features: Tensor, groups: Tensor, momentum: float) -> None:
    """Draw the batch's centres towards the mean of their images in it."""
    means = F.normalize((groups[:, None] == groups).float() @ features)
    centres.index_copy_(0, groups, F.normalize(means.lerp(centres[groups], momentum)))
