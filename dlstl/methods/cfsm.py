"""CFSM: Chang, Yang, Xiang and Hospedales, Disjoint Label Space Transfer Learning with Common Factorised Space, 2019.

loss = supervised + β_M · Tr(Fᵀ L F) + β_C · factor entropy (Eq. 7), on batches half source and half target.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from dlstl.data.domain import Domain
from dlstl.data.samplers import shuffled
from dlstl.graph.features import centre
from dlstl.graph.knn import nearest
from dlstl.methods.losses import prediction_entropy, prior_divergence
from dlstl.methods.method import Method, Signs
from dlstl.models.inference import embed, gather, update_bn_stats
from dlstl.models.model import Model, Outputs
from dlstl.pseudo_labels.class_prior import estimate_class_prior
from dlstl.recipes.settings import Config, Neighbourhood, Settings, Share

# The terms that each of the paper's baselines and ablations trains on. `target` is the unlabelled target.
_BASE = {"source", "target", "spread"}
VARIANTS = {
    "full": _BASE | {"factors", "graph"},
    "control": _BASE,
    "no-graph": _BASE | {"factors"},
    "classic-graph": _BASE | {"factors", "classic_graph"},
    "autoencoder": _BASE | {"reconstruction"},
    "source-regs": {"source", "factors", "graph"},
    "joint-ft": {"source", "target"},
    "ft-target": set(),
    "train-target": set(),
}
_AUTO_STEPS = 5


class CFSM(Method):
    class Options(Settings):
        variant: Literal[*VARIANTS] = "full"  # type: ignore[valid-type]
        """The whole method, or one of its baselines and ablations."""
        beta_m: NonNegativeFloat | Literal["auto"] = "auto"
        """The weight of the graph loss, or of the autoencoder's. `auto` makes it as large as the supervised loss."""
        beta_c: NonNegativeFloat | Literal["auto"] = "auto"
        """The weight of the factors' entropy."""
        target_entropy: NonNegativeFloat = 1.0
        """With shared classes, the weight of the entropy of the target's predictions."""
        neighbours: Neighbourhood = 3
        """Edges from each image in a batch's graph."""
        normalise: bool = True
        """An addition: centre each domain's part of the batch, and smooth unit-length features."""
        by_domain: bool = True
        """An addition: normalise each domain's half of the batch by its own BatchNorm statistics."""
        spread: NonNegativeFloat = 1.0
        """An addition: keep the mean prediction near the target's estimated class shares."""
        groups: NonNegativeInt = 4
        """An addition: fill the target's half with groups of this many neighbours in factor space; 0 for none."""
        reach: Neighbourhood = 10
        """How many nearest neighbours a group is drawn from."""
        across_cameras: bool = False
        """An addition: in the target, seek neighbours and edges in other cameras."""
        pool: PositiveInt = 15_000
        """The most target images that a round's groups are drawn from."""
        ramp: Share = 0.1
        """The share of the steps over which the two regularisers' weights rise."""

    def __init__(self, model: Model, source: Domain, target: Domain, config: Config) -> None:
        super().__init__(model, source, target, config)
        self.terms = VARIANTS[self.options.variant]
        if "reconstruction" in self.terms:
            self.decoder = nn.Linear(config.model.factors, config.model.projection or model.width, device=self.device)
            self.trained = nn.ModuleList([model, self.decoder])

    @classmethod
    def fault(cls, config: Config) -> str | None:
        variant = cls.Options(**config.method).variant
        if not VARIANTS[variant] and config.task != "few-shot":
            return f"The variant {variant} learns from labelled target images alone, so it needs --shots or --labels."
        return None if config.model.factors else "cfsm needs a factor layer: set model.factors."

    @classmethod
    def needs_pretraining(cls, config: Config) -> bool:
        return config.method["variant"] != "train-target"

    def start_round(self, index: int, rng: Generator) -> Signs:
        batch = self.schedule.batch
        self.sources = self.source_batches(rng)
        self.given = shuffled(np.flatnonzero(self.target.labels >= 0), batch, rng)
        self.targets = shuffled(np.arange(len(self.target)), batch, rng)
        self.guides: Tensor | None = None
        if "target" in self.terms:
            pool = np.union1d(
                rng.permutation(len(self.target))[: self.options.pool], np.flatnonzero(self.target.labels >= 0)
            )
            update_bn_stats(self.model, self.target, rng)
            if self.options.groups:
                self.targets = self._neighbourhoods(pool, rng)
            if self.config.task == "classify" and "spread" in self.terms and self.options.spread:
                embedded = embed(self.model, self.target, rng.permutation(pool)[:5000])
                self.shares = self.tensor(
                    estimate_class_prior(embedded.features, embedded.probabilities, str(self.device))
                )
        if "weights" not in self.memory:
            self.memory["weights"] = self._weights()
        return dict(zip(("beta_m", "beta_c"), self.memory["weights"].tolist(), strict=True))

    def _neighbourhoods(self, pool: np.ndarray, rng: Generator) -> Iterator[np.ndarray]:
        """A random batch holds almost no true neighbours, which leaves its graph nothing worth smoothing."""
        size = self.options.groups
        guides = centre(
            gather(self.model, self.target, lambda batch: self._guide(self.model(batch)), pool),
            self.target.cameras[pool],
        )
        self.pool, self.guides = pool, self.tensor(guides)
        near = self._nearest(guides, self.target.cameras[pool])
        anchors = shuffled(np.arange(len(pool)), max(2, self.schedule.batch // size), rng)
        groups = (np.column_stack([rows, rng.permuted(near[rows], axis=1)[:, : size - 1]]) for rows in anchors)
        return (pool[group.ravel()] for group in groups)

    def _nearest(self, guides: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        names, counts = np.unique(cameras, return_counts=True)
        if not self.options.across_cameras or len(names) == 1:
            return nearest(guides, k=self.options.reach, device=str(self.device)).indices
        near = np.empty((len(guides), min(self.options.reach, len(guides) - counts.max())), dtype=int)
        for here in (cameras == name for name in names):
            found = nearest(guides[here], guides[~here], k=near.shape[1], device=str(self.device))
            near[here] = np.flatnonzero(~here)[found.indices]
        return near

    def _guide(self, outputs: Outputs) -> Tensor:
        """What the graph is built on."""
        return outputs.embedding if "classic_graph" in self.terms else outputs.factor_logits.sigmoid()

    def _weights(self) -> np.ndarray:
        """β_M and β_C. For `auto`, a few batches show what brings each term to the supervised loss's size."""
        weights = [self.options.beta_m, self.options.beta_c]
        if "auto" in weights:
            self.trained.train()
            with torch.no_grad():
                trials = [self._terms() for _ in range(_AUTO_STEPS)]
            sizes = [sum(float(term) for trial in trials for term in trial[kind].values()) for kind in range(4)]
            automatic = [sizes[0] / size if size else 0.0 for size in sizes[2:]]
            weights = [auto if weight == "auto" else weight for weight, auto in zip(weights, automatic, strict=True)]
        return np.array(weights)

    def loss(self, progress: float) -> dict[str, Tensor]:
        supervised, on_target, by_beta_m, by_beta_c = self._terms()
        rise = min(1.0, progress / self.options.ramp) if self.options.ramp else 1.0
        beta_m, beta_c = (rise * self.memory["weights"]).tolist()
        return {
            **supervised,
            **on_target,
            **{name: beta_m * term for name, term in by_beta_m.items()},
            **{name: beta_c * term for name, term in by_beta_c.items()},
        }

    def _terms(self) -> tuple[dict[str, Tensor], ...]:
        """The next batch's terms: supervised, on the target's predictions, and those that β_M and β_C weigh."""
        options = self.options
        source_rows = next(self.sources) if "source" in self.terms else np.empty(0, int)
        target_rows = next(self.targets) if "target" in self.terms else np.empty(0, int)
        given_rows = next(self.given) if self.target.labels.max() >= 0 else np.empty(0, int)
        rows = np.concatenate([target_rows, given_rows])
        source, both = self._forward(source_rows, rows)
        supervised = self.source_loss(source, source_rows) if len(source_rows) else {}
        on_target = {}
        if self.config.task != "retrieve" and len(both.factor_logits):
            logits, given_logits = self.model.classify(both).split([len(target_rows), len(given_rows)])
            if len(given_rows):
                supervised["given"] = F.cross_entropy(given_logits, self.tensor(self.target.labels[given_rows]))
            if self.config.task == "classify" and len(target_rows):
                on_target["target_entropy"] = options.target_entropy * prediction_entropy(logits)
                if "spread" in self.terms and options.spread:
                    on_target["spread"] = options.spread * prior_divergence(logits, self.shares)
        return (
            supervised,
            on_target,
            *self._regularisers([half for half in (source, both) if len(half.factor_logits)], rows),
        )

    def _forward(self, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[Outputs, Outputs]:
        halves = [(self.source, source_rows), (self.target, target_rows)]
        batches = [self.augmented(domain, rows) for domain, rows in halves if len(rows)]
        passes = [self.model(batch) for batch in (batches if self.options.by_domain else [torch.cat(batches)])]
        whole = [torch.cat(values) for values in zip(*passes, strict=True)]
        return Outputs(*(v[: len(source_rows)] for v in whole)), Outputs(*(v[len(source_rows) :] for v in whole))

    def _regularisers(
        self, halves: list[Outputs], target_rows: np.ndarray
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        def joined(parts: list[Tensor]) -> Tensor:
            return torch.cat([F.normalize(part - part.mean(0)) if self.options.normalise else part for part in parts])

        logits = torch.cat([half.factor_logits for half in halves])
        features = joined([half.embedding for half in halves])
        factors = joined([half.factor_logits.sigmoid() for half in halves])
        by_beta_m = {}
        if self.terms & {"graph", "classic_graph"}:
            guides, smoothed = (factors, features) if "graph" in self.terms else (features, factors)
            if self.guides is not None:  # from images without augmentation, or the graph would only confirm F
                clean = self.guides[self.tensor(np.searchsorted(self.pool, target_rows))]
                guides = torch.cat([guides[: len(guides) - len(clean)], clean])
            cameras = np.concatenate([np.full(len(guides) - len(target_rows), -1), self.target.cameras[target_rows]])
            apart = self.tensor((cameras[:, None] == cameras) & (cameras >= 0) & self.options.across_cameras)
            by_beta_m["graph"] = graph_loss(smoothed, affinities(guides, self.options.neighbours, apart))
        if "reconstruction" in self.terms:
            by_beta_m["reconstruction"] = reconstruction_loss(self.decoder(factors), features)
        return by_beta_m, {"factors": factor_entropy(logits)} if "factors" in self.terms else {}

    def finish(self, rng: Generator) -> None:
        """A variant that never saw the unlabelled target does not get its statistics either."""
        if "target" in self.terms and self.options.by_domain:
            super().finish(rng)


def factor_entropy(logits: Tensor) -> Tensor:
    """How undecided the factors are (Eq. 5). `logits` is z, (batch, factors)."""
    return (logits.sigmoid() * F.softplus(-logits)).sum(1).mean()


def affinities(points: Tensor, neighbours: int, apart: Tensor | None = None) -> Tensor:
    """A symmetric k-NN graph on (batch, D) points, with heat weights. No gradient flows through it.

    Pairs under the mask `apart` are joined only when there is no other choice.
    """
    squared = torch.cdist(points.detach(), points.detach()).square()
    squared = (squared if apart is None else squared + apart * squared.max()).fill_diagonal_(torch.inf)
    nearest_squared, columns = squared.topk(min(neighbours, len(points) - 1), largest=False)
    heat = (-nearest_squared / nearest_squared.mean().clamp(min=1e-12)).exp()
    weights = torch.zeros_like(squared).scatter_(1, columns, heat)
    return torch.maximum(weights, weights.T)


def graph_loss(features: Tensor, weights: Tensor) -> Tensor:
    """Tr(Fᵀ L F) (Eq. 6) for each image, where L is the Laplacian of `weights`, (batch, batch)."""
    laplacian = weights.sum(1).diag() - weights
    return (features * (laplacian @ features)).sum() / len(features)


def reconstruction_loss(rebuilt: Tensor, features: Tensor) -> Tensor:
    """The autoencoder ablation: each image's squared error in rebuilding F from its factors."""
    return (rebuilt - features).square().sum(1).mean()
