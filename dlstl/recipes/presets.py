"""The defaults that follow from the data and the device. Each method adds its own, in `Method.presets`."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Literal

from dlstl.recipes.load import Layer
from dlstl.recipes.settings import Augment, Net, Schedule, Settings

SMALL_SIDE = 64  # pixels
LARGE_SOURCE = 20_000  # images, enough to train a deeper net from scratch
MODEST_TARGET, SMALL_TARGET = 3000, 1000  # images
FEW_IMAGES = 8  # of each identity

LIGHT_ENCODER = "vit_small_patch14_dinov2.lvd142m"
ENCODER = f"siglip2+{LIGHT_ENCODER}"
LIGHT_RESNET = "resnet18.tv_in1k"

Kind = Literal["small", "photos", "identities"]  # embeddings count as one of the last two


@dataclass(frozen=True)
class Situation:
    """All that the defaults may depend on. The target's labels are not part of it."""

    kind: Kind
    has_classes: bool  # these two are the task's traits
    shares_classes: bool
    gpu: bool
    tall: bool
    fine_tune: bool  # the user asked for `model.frozen=false`
    large_source: bool
    few_images: bool  # of each of the source's identities
    modest_target: bool
    small_target: bool
    variant: str  # of the method
    closed_form: bool = False  # the backbone is frozen, and nothing asks for the layers above it to be trained
    has_source: bool = True
    backbone: str = ""  # if the user named one

    @property
    def few_shot(self) -> bool:
        return self.has_classes and not self.shares_classes


@dataclass(frozen=True)
class Preset:
    """Settings that belong together. Only the values that a section is given count, not its own defaults."""

    name: str
    why: str
    model: Net | None = None
    augment: Augment | None = None
    pretrain: Schedule | None = None
    adapt: Schedule | None = None
    method: Settings | None = None

    def layer(self) -> Layer:
        sections = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: part.model_dump(exclude_unset=True) for name, part in sections.items() if isinstance(part, Settings)
        }


SMALL = Preset(
    "small",
    f"The images are at most {SMALL_SIDE} pixels a side, or a built-in net was named: it is trained from scratch.",
    model=Net(backbone="small", size=(28, 28)),
    augment=Augment(
        rotate=15,
        shear=0.25,
        zoom=0.2,
        shift=0.1,
        bend=0.06,
        texture=0.3,
        blur=0.3,
        colour=0.4,
        random_convolution=0.5,
        invert=0.5,
        noise=0.6,
    ),
    pretrain=Schedule(
        rounds=4, steps=400, epochs=5, fewest_steps=75, batch=128, optimiser="adamw", lr=4e-3, weight_decay=0.05
    ),
    adapt=Schedule(rounds=15, steps=220, epochs=1.5, batch=96, optimiser="adamw", lr=2e-3, weight_decay=0.05),
)
SMALL_FEW_SHOT = Preset(
    "small-few-shot", "The target has new classes, with a few labels.", adapt=Schedule(rounds=8, steps=100)
)
DEEPER_NET = Preset(  # chosen by the methods that gain from it
    "deeper-net",
    f"The source has {LARGE_SOURCE:,} images or more, enough to train a deeper net.",
    model=Net(backbone="medium"),
)
PHOTOS = Preset(
    "photos",
    "Photos or embeddings are to be classified: the backbone is frozen, so each image is embedded once.",
    model=Net(backbone="vit_base_patch14_dinov2.lvd142m", size=(224, 224), frozen=True),
    augment=Augment(dropout=0.3, flip=0.5, zoom=0.2, shift=0.1, colour=0.3),
    pretrain=Schedule(rounds=1, steps=500, batch=128, optimiser="adamw", lr=1e-3, weight_decay=0.05),
    adapt=Schedule(rounds=10, steps=50, batch=128, optimiser="adamw", lr=1e-3, weight_decay=0.05),
)
ALIGNED = Preset(  # in place of any other
    "aligned",
    "The backbone is frozen, so the layers above it are fitted in closed form.",
    model=Net(backbone=ENCODER, size=(224, 224), frozen=True, aligned=True, frozen_stages=0, pooling="default"),
)
FINE_TUNE = Preset(
    "fine-tune",
    "The backbone is not frozen, and its published weights need a low rate.",
    pretrain=Schedule(rounds=4, steps=200, epochs=1, batch=32, lr=3e-5),
    adapt=Schedule(rounds=6, steps=200, epochs=1, batch=32, lr=2e-5),
)
IDENTITIES = Preset(
    "identities",
    "Images are to be matched by identity.",
    model=Net(backbone=LIGHT_RESNET, size=(96, 96), frozen_stages=1, last_stride=1, pooling="stripes"),
    augment=Augment(flip=0.5, shift=0.06, zoom=0.08, colour=0.15, erase=0.5, dropout=0.1),
    pretrain=Schedule(rounds=4, steps=300, epochs=2, batch=64, lr=6e-4, weight_decay=5e-4, warmup=0.1),
    adapt=Schedule(rounds=26, steps=200, epochs=1, fewest_steps=2, batch=64, lr=1e-3, weight_decay=5e-4, decay=0.3),
)
SHORTER_NET = Preset(
    "shorter-net",
    "On a CPU, a shorter ResNet leaves time for larger images.",
    model=Net(size=(160, 160), last_stride=2, last_blocks=1),
)
GROWING_IMAGES = Preset(
    "growing-images",
    "Tall images are smaller in the early rounds, to save time.",
    model=Net(size=(192, 96)),
    pretrain=Schedule(early=0.75),
    adapt=Schedule(rounds=22, steps=160, early=0.75),
)
IDENTITIES_ON_GPU = Preset(
    "identities-on-gpu",
    "A GPU can afford a larger net, larger images and longer training.",
    model=Net(backbone="resnet50.tv_in1k", size=(224, 224), frozen_stages=0, last_stride=1, pooling="gem"),
    pretrain=Schedule(rounds=10, steps=200, epochs=4, batch=128, lr=3.5e-4),
    adapt=Schedule(rounds=30, steps=200, epochs=3, batch=128, instances=8, lr=3.5e-4),
)
SMOKE = Preset(  # the one preset that is laid over a recipe
    "smoke",
    "--smoke takes a few steps of each stage.",
    pretrain=Schedule(rounds=1, steps=3, batch=16),
    adapt=Schedule(rounds=2, steps=2, batch=16),
)


def data_presets(situation: Situation) -> Iterator[Preset]:
    """Later presets override earlier ones."""
    if situation.closed_form:
        yield ALIGNED
    elif situation.kind == "small":
        yield SMALL
        if situation.few_shot:
            yield SMALL_FEW_SHOT
    elif situation.kind == "photos":
        yield PHOTOS
        if situation.fine_tune:
            yield FINE_TUNE
    else:
        yield IDENTITIES
        if situation.gpu:
            yield IDENTITIES_ON_GPU
        if situation.tall:
            size = (256, 128) if situation.gpu else (128, 64)
            yield Preset("tall", "The images are much taller than wide, as people are.", model=Net(size=size))


def shorter_net(situation: Situation) -> Iterator[Preset]:
    """For identities on a CPU, in the methods that gain from it, unless the user has named another backbone."""
    if situation.kind == "identities" and not situation.gpu and situation.backbone in ("", LIGHT_RESNET):
        yield SHORTER_NET
        if situation.tall:
            yield GROWING_IMAGES
