"""What a recipe can set, apart from each method's own settings, which stand beside the method."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Side = Annotated[int, Field(ge=16, le=2048)]
Neighbourhood = Annotated[int, Field(ge=1, le=1024)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Net(Settings):
    backbone: str = "none"
    """A built-in net such as `small`, `siglip2`, a timm name, several joined by `+`, or `none` for embeddings."""
    weights: str = ""
    """A .safetensors file of the timm backbone's weights, in place of the download."""
    size: tuple[Side, Side] = (224, 224)
    """The height and width that images are stretched to."""
    frozen: bool = False
    """Embed each image once, and train only what lies above the backbone."""
    aligned: bool = False
    """Fit what lies above a frozen backbone in closed form, by the `align` settings, in place of training it."""
    frozen_stages: NonNegativeInt = 0
    """How many of a ResNet's first stages, with its stem, are not trained."""
    last_stride: Literal[1, 2] = 2
    """The stride of a ResNet's last stage."""
    last_blocks: NonNegativeInt = 0
    """How many blocks of a ResNet's last stage are kept; 0 for all."""
    pooling: Literal["default", "gem", "stripes"] = "default"
    """The backbone's own pooling; the generalised mean (GeM) of the last map; or GeM of horizontal stripes as well."""
    norm_group: NonNegativeInt = 0
    """How many images the backbone's BatchNorm spans in training, on any number of devices; 0 for the whole batch."""
    neck: bool = True
    """Standardise the embedding with BatchNorm."""
    factors: NonNegativeInt = 0
    """The width of CFSM's factor layer, or 0 for none."""
    projection: NonNegativeInt = 0
    """The width of a last layer for each domain, as in Sener et al., or 0 for none."""


class Augment(Settings):
    flip: Share = 0
    """The share of images mirrored."""
    rotate: NonNegativeFloat = 0
    """The largest turn, in degrees."""
    shear: NonNegativeFloat = 0
    """The largest slant."""
    zoom: NonNegativeFloat = 0
    """The largest change of scale, as a logarithm."""
    shift: Share = 0
    """The largest shift, as a share of the side."""
    bend: Share = 0
    """The largest smooth distortion, as a share of the side."""
    texture: Share = 0
    """The share of source images whose contrast is given a random texture."""
    blur: Share = 0
    """The share of images blurred."""
    colour: Share = 0
    """The largest change of brightness, contrast and saturation."""
    random_convolution: Share = 0
    """The share of images blended with a randomly filtered copy."""
    invert: Share = 0
    """The share of images made negative."""
    noise: Share = 0
    """The strength of soft patches of colour."""
    erase: Share = 0
    """The share of images with a rectangle greyed out."""
    dropout: Share = 0
    """The share of an embedding's values dropped, where there are no pixels to change."""


class Schedule(Settings):
    rounds: PositiveInt = 1
    """Each round pseudo-labels the target afresh, if the method does, and ends with a checkpoint."""
    steps: PositiveInt = 100
    """The most steps in a round."""
    epochs: NonNegativeFloat = 0
    """The most passes over the data in a round, so that small sets take fewer steps; 0 for no limit."""
    fewest_steps: PositiveInt = 20
    """What `epochs` may not cut a round below, so that a tiny set is still learned."""
    batch: Annotated[int, Field(ge=2)] = 64
    """Images from each domain in a step. A GPU halves it until a step fits in its free memory."""
    instances: PositiveInt = 4
    """Images of each identity in a retrieval batch."""
    optimiser: Literal["adam", "adamw", "adagrad"] = "adam"
    """torch's fused version, where the device has one."""
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    weight_decay: NonNegativeFloat = 0
    """An L2 penalty, or decoupled decay with `adamw`."""
    warmup: Share = 0.05
    """The share of the steps over which the rate rises."""
    decay: Share = 0.5
    """The share of the steps, at the end, over which the rate falls to zero."""
    early: Share = 0
    """The share of the rounds, at the start, in which a ResNet sees smaller images, to save time."""
    early_side: Side = 128
    """The longer side of those images, at most."""
    label_smoothing: Share = 0.1
    """Of the source's cross-entropy."""

    def steps_for(self, rows: int) -> int:
        """The steps in a round over so many rows."""
        return min(self.steps, max(self.fewest_steps, math.ceil(self.epochs * rows / self.batch) or self.steps))

    @property
    def early_rounds(self) -> int:
        """The last round is never one of them."""
        return min(self.rounds - 1, round(self.early * self.rounds))

    def early_size(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = min(1, self.early_side / max(size))
        return math.ceil(scale * size[0]), math.ceil(scale * size[1])


class Clustering(Settings):
    k1: Neighbourhood = 30
    """The size of the reciprocal neighbourhoods that Jaccard distance compares."""
    k2: Neighbourhood = 6
    """How many neighbours' neighbourhoods are averaged into each image's."""
    eps: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The largest Jaccard distance between neighbours in a cluster."""
    min_samples: PositiveInt = 4
    """The fewest images that start a cluster."""
    shrink: bool = True
    """Use smaller neighbourhoods than these where the identities seem to have few images."""
    lenient: bool = False
    """Ask less of the largest neighbourhoods while the smallest leave many images out, as they do for a weak model."""
    camera_aware: bool = True
    """Seek neighbours in the same camera and in the others separately."""
    tracks: bool = True
    """With two cameras, where that leaves many images out, cluster within each camera and link the two instead."""
    centre: bool = True
    """Subtract each camera's mean embedding first."""

    @staticmethod
    def among(settings: dict[str, Any]) -> dict[str, Any]:
        """The part of a method's settings that is about clustering."""
        return {key: value for key, value in settings.items() if key in Clustering.model_fields}


class Alignments(Settings):
    whitening: Annotated[float, Field(ge=0, le=0.5)] = 0.25
    """Each direction is scaled by its variance to minus this power: 0 for no whitening, 0.5 for all."""
    scale: PositiveFloat = 20
    """What cosines are multiplied by, to give logits."""
    edges: Neighbourhood = 5
    """From each image in the target's graph."""
    spreading: Share = 0.8
    """The most that the graph outweighs an image's own prediction."""
    iterations: NonNegativeInt = 5
    """How often the classes' means in the target are taken again."""


class Reranking(Settings):
    k1: Neighbourhood = 20
    """The size of the reciprocal neighbourhoods that Jaccard distance compares."""
    k2: Neighbourhood = 6
    """How many neighbours' neighbourhoods are averaged into each image's."""
    original: Share = 0.3
    """The share of the plain distance in the final one."""


class Transduction(Settings):
    voters: Neighbourhood = 10
    """How many of the nearest source images vote on a target image's label."""
    neighbours: Neighbourhood = 10
    """Edges from each image in the target's graph."""
    smoothness: NonNegativeFloat = 0.2
    """Sener et al.'s λ: the cost of an edge between different labels, per unit of similarity."""


class Config(Settings):
    """Everything, apart from the data, that decides a run's result."""

    task: str
    seed: Seed = 0
    pretrain_seed: Seed = 0
    shots: NonNegativeInt = 0
    split: str = ""
    ignore_cameras: bool = False
    closed: bool = False
    classes: tuple[str, ...] = ()
    predictions: bool = True
    smoke: bool = False
    minutes: NonNegativeFloat = 0
    method_name: str = "selftrain"
    model: Net = Net()
    augment: Augment = Augment()
    pretrain: Schedule = Schedule()
    adapt: Schedule = Schedule()
    align: Alignments = Alignments()
    method: dict[str, Any] = {}
