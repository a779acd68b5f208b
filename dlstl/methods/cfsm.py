"""CFSM: Chang, Yang, Xiang and Hospedales, Disjoint Label Space Transfer Learning with Common Factorised Space, 2019.

loss = supervised + β_M · Tr(Fᵀ L F) + β_C · factor entropy (Eq. 7), on batches half source and half target.
`cfsm_loss` is that equation. Our additions to the paper are in cfsm_additions.py.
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
from dlstl.methods.cfsm_additions import NeighbourGroups, centred_unit, same_camera
from dlstl.methods.losses import prediction_entropy, prior_divergence
from dlstl.methods.method import Method, Signs
from dlstl.models.inference import embed, gather, update_bn_stats
from dlstl.models.model import Model
from dlstl.models.spec import Outputs
from dlstl.pseudo_labels.class_prior import estimate_class_prior
from dlstl.recipes.presets import FEW_IMAGES, Preset, Situation
from dlstl.recipes.settings import Augment, Config, Neighbourhood, Net, Schedule, Settings, Share
from dlstl.tasks.registry import task_named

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
    name = "cfsm"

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
    def presets(cls, situation: Situation) -> Iterator[Preset]:
        why = "CFSM needs a factor layer, and weights for its terms that suit the data."
        if situation.kind == "photos":
            yield Preset("cfsm-photos", why, model=Net(factors=256))
        elif situation.kind == "small":
            yield Preset(
                "cfsm-small",
                why,
                model=Net(factors=50),
                augment=Augment(texture=0),
                adapt=Schedule(rounds=4, steps=80) if situation.few_shot else Schedule(rounds=5, steps=100),
                method=cls.Options(beta_m=10, beta_c=0.01, pool=6000),
            )
            if situation.variant in ("ft-target", "train-target"):
                why = "This variant has no unlabelled target to embed between rounds."
                yield Preset("cfsm-labelled-only", why, adapt=Schedule(rounds=1, steps=320))
        else:
            yield Preset(
                "cfsm-identities",
                why,
                model=Net(factors=512, pooling="gem", last_stride=1 if situation.gpu else 2),
                adapt=Schedule(rounds=3, steps=60, epochs=1.5, fewest_steps=20, lr=3.5e-4),
                method=cls.Options(beta_c=0.001, across_cameras=True),
            )
            if situation.few_images:
                why = f"An identity has under {FEW_IMAGES} images, so only the nearest neighbour is likely to match."
                yield Preset("cfsm-few-images", why, method=cls.Options(groups=2, reach=1, neighbours=1, beta_m=1))

    @classmethod
    def fault(cls, config: Config) -> str | None:
        variant = cls.Options(**config.method).variant
        task = task_named(config.task)
        if not VARIANTS[variant] and (task.shares_classes or not task.has_classes):
            return f"The variant {variant} learns from labelled target images alone, so it needs --shots or --labels."
        return None if config.model.factors else "cfsm needs a factor layer: set model.factors."

    @classmethod
    def needs_pretraining(cls, config: Config) -> bool:
        return config.method["variant"] != "train-target"

    @classmethod
    def rows_embedded(cls, config: Config, rows: int) -> int:
        return min(rows, config.method["pool"]) if config.method["groups"] else 0

    def start_round(self, index: int, rng: Generator) -> Signs:
        options, batch = self.options, self.schedule.batch
        labelled = np.flatnonzero(self.target.labels >= 0)
        self.sources = self.source_batches(rng)
        self.labelled = shuffled(labelled, batch, rng) if len(labelled) else None
        self.targets = shuffled(np.arange(len(self.target)), batch, rng)
        self.groups: NeighbourGroups | None = None
        if "target" in self.terms:
            pool = np.union1d(rng.permutation(len(self.target))[: options.pool], labelled)
            update_bn_stats(self.model, self.target, rng)
            if options.groups:
                points = gather(self.model, self.target, self._graph_points, pool)
                self.groups = NeighbourGroups(self.target, pool, points, options.reach, options.across_cameras)
                self.targets = self.groups.batches(batch, options.groups, rng)
            if self.task.shares_classes and "spread" in self.terms and options.spread:
                embedded = embed(self.model, self.target, rng.permutation(pool)[:5000])
                self.class_prior = self.tensor(
                    estimate_class_prior(embedded.features, embedded.probabilities, str(self.device))
                )
        if "weights" not in self.memory:
            self.memory["weights"] = self._betas()
        return dict(zip(("beta_m", "beta_c"), self.memory["weights"].tolist(), strict=True))

    def _graph_points(self, batch: Tensor) -> Tensor:
        outputs = self.model(batch)
        return outputs.embedding if "classic_graph" in self.terms else outputs.factor_logits.sigmoid()

    def _betas(self) -> np.ndarray:
        """β_M and β_C. For `auto`, a few batches show what brings each term to the supervised loss's size."""
        betas = [self.options.beta_m, self.options.beta_c]
        if "auto" in betas:
            self.trained.train()
            with torch.no_grad():
                trials = [self._terms(1.0, 1.0) for _ in range(_AUTO_STEPS)]

            def size(*names: str) -> float:
                return sum(float(trial[name]) for trial in trials for name in names if name in trial)

            supervised, sizes = size("source", "triplet", "given"), (size("graph", "reconstruction"), size("factors"))
            automatic = [supervised / term if term else 0.0 for term in sizes]
            betas = [auto if beta == "auto" else beta for beta, auto in zip(betas, automatic, strict=True)]
        return np.array(betas)

    def next_rows(self) -> tuple[np.ndarray, ...]:
        return (
            next(self.sources) if "source" in self.terms else np.empty(0, int),
            next(self.targets) if "target" in self.terms else np.empty(0, int),
            np.empty(0, int) if self.labelled is None else next(self.labelled),
        )

    def loss(self, progress: float) -> dict[str, Tensor]:
        rise = min(1.0, progress / self.options.ramp) if self.options.ramp else 1.0
        return self._terms(*(rise * self.memory["weights"]).tolist())

    def _terms(self, beta_m: float, beta_c: float) -> dict[str, Tensor]:
        """Eq. 7 on the next batch, less the terms that the variant leaves out."""
        source_rows, unlabelled, labelled = self.next_rows()
        target_rows = np.concatenate([unlabelled, labelled])
        source, target = self._forward(source_rows, target_rows)
        supervised = self.source_loss(source, source_rows) if len(source_rows) else {}
        if self.task.has_classes and len(target_rows):
            supervised |= self._target_terms(target, len(unlabelled), labelled)

        halves = [half for half in (source, target) if len(half.embedding)]
        factor_logits = torch.cat([half.factor_logits for half in halves])
        features = self._joined([half.embedding for half in halves])
        factors = self._joined([half.factor_logits.sigmoid() for half in halves])
        # The paper's graph is top-down: built on the factors, it smooths the features. The classic one is the reverse.
        points, smoothed = (features, factors) if "classic_graph" in self.terms else (factors, features)
        terms = cfsm_loss(supervised, smoothed, self._graph(points, target_rows), factor_logits, beta_m, beta_c)
        if not self.terms & {"graph", "classic_graph"}:
            del terms["graph"]
        if "factors" not in self.terms:
            del terms["factors"]
        if "reconstruction" in self.terms:
            terms["reconstruction"] = beta_m * reconstruction_loss(self.decoder(factors), features)
        return terms

    def _forward(self, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[Outputs, Outputs]:
        halves = [(self.source, source_rows), (self.target, target_rows)]
        batches = [self.augmented(domain, rows) for domain, rows in halves if len(rows)]
        passes = [self.model(batch) for batch in (batches if self.options.by_domain else [torch.cat(batches)])]
        whole = [torch.cat(values) for values in zip(*passes, strict=True)]
        return Outputs(*(v[: len(source_rows)] for v in whole)), Outputs(*(v[len(source_rows) :] for v in whole))

    def _target_terms(self, target: Outputs, unlabelled: int, labelled: np.ndarray) -> dict[str, Tensor]:
        """Cross-entropy on the labelled target images and, with shared classes, the entropy of the others."""
        options, terms = self.options, {}
        logits, labelled_logits = self.model.classify(target).split([unlabelled, len(labelled)])
        if len(labelled):
            terms["given"] = F.cross_entropy(labelled_logits, self.tensor(self.target.labels[labelled]))
        if self.task.shares_classes and unlabelled:
            terms["target_entropy"] = options.target_entropy * prediction_entropy(logits)
            if "spread" in self.terms and options.spread:
                terms["spread"] = options.spread * prior_divergence(logits, self.class_prior)
        return terms

    def _joined(self, halves: list[Tensor]) -> Tensor:
        return torch.cat([centred_unit(half) if self.options.normalise else half for half in halves])

    def _graph(self, points: Tensor, target_rows: np.ndarray) -> Tensor:
        if self.groups is not None:
            points = self.groups.with_clean_target(points, target_rows)
        apart = None
        if self.options.across_cameras:
            apart = self.tensor(same_camera(len(points) - len(target_rows), self.target.cameras[target_rows]))
        return affinities(points, self.options.neighbours, apart)

    def finish(self, rng: Generator) -> None:
        """A variant that never saw the unlabelled target does not get its statistics either."""
        if "target" in self.terms and self.options.by_domain:
            super().finish(rng)


def cfsm_loss(
    supervised: dict[str, Tensor], features: Tensor, graph: Tensor, factor_logits: Tensor, beta_m: float, beta_c: float
) -> dict[str, Tensor]:
    """The terms of Eq. 7. `features` is F, (batch, D); `graph` is (batch, batch); `factor_logits` is z."""
    return {
        **supervised,
        "graph": beta_m * graph_loss(features, graph),
        "factors": beta_c * factor_entropy(factor_logits),
    }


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
