"""The suite's cases: real pairs of domains, cut as users' data comes."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

# The default was tuned on the first of these lists, and only scored on the second.
TUNED = [
    *(("amazon", "webcam"), ("dslr", "amazon"), ("webcam", "amazon"), ("catalogue", "shelves"), ("val", "shelves")),
    *(("mono", "poly"), ("poly", "mono"), ("photo", "sketch"), ("mnist-m", "mnist"), ("mnist", "svhn")),
]
HELD_OUT = [
    *(("amazon", "dslr"), ("webcam", "dslr"), ("dslr", "webcam"), ("sketch", "photo"), ("shelves", "val")),
    *(("catalogue", "val"), ("svhn", "mnist"), ("mnist", "mnist-m"), ("svhn", "mnist-m")),
]
SHRUNK = {True: ("amazon48", "webcam48"), False: ("catalogue48", "val48")}
OFFICE = ("amazon", "webcam", "dslr")
OFFICE_SHARED = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector".split()  # noqa: SIM905
BY_CLASS = ("mono", "poly")  # scored by mean class accuracy, since most cells are sound
JUNK = "junk"


@dataclass(frozen=True)
class Images:
    features: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Images":
        return Images(self.features[rows], self.labels[rows])

    def __add__(self, other: "Images") -> "Images":
        return Images(np.vstack([self.features, other.features]), np.r_[self.labels, other.labels])

    @property
    def classes(self) -> np.ndarray:
        return np.unique(self.labels)

    def of(self, classes: np.ndarray | list[str]) -> "Images":
        return self[np.isin(self.labels, classes)]

    def at_most(self, counts: dict[str, float], rng: np.random.Generator) -> "Images":
        """That many images of each class in `counts`, and all of the others."""
        parts = [rng.permutation(np.flatnonzero(self.labels == name)) for name in self.classes]
        kept = [rows[: max(1, round(counts.get(self.labels[rows[0]], len(rows))))] for rows in parts]
        return self[np.sort(np.concatenate(kept))]

    def some(self, count: float, rng: np.random.Generator) -> "Images":
        return self[np.sort(rng.permutation(len(self.labels))[: max(1, round(count))])]


@dataclass(frozen=True)
class Case:
    pair: tuple[str, str]
    cut: str
    source: Images
    target: Images

    @property
    def tuned(self) -> bool:
        return self.pair in (*TUNED, SHRUNK[True])

    @property
    def is_open(self) -> bool:
        return not np.isin(self.target.labels, self.source.labels).all()

    @property
    def name(self) -> str:
        return f"{self.pair[0]} → {self.pair[1]}, {self.cut}"


def cases(images: Callable[[str], Images], pairs: list[tuple[str, str]] | None = None, seed: int = 0) -> Iterator[Case]:
    for pair in pairs or [*TUNED, *HELD_OUT, *SHRUNK.values()]:
        source, target = map(images, pair)
        whole = Case(pair, "whole", source, target.of(source.classes))
        rng = np.random.default_rng(zlib.crc32(" ".join(pair).encode()) + seed)
        cuts = [("whole", whole.source, whole.target)]
        if pair in (*TUNED, *HELD_OUT):
            cuts += _closed_cuts(whole.source, whole.target, rng)
            cuts += _open_cuts(whole.source, whole.target, images("dslr" if "photo" in pair else "photo"), rng)
        if pair[0] in OFFICE:
            rest = np.setdiff1d(source.classes, OFFICE_SHARED)
            shown = target.of([*OFFICE_SHARED, *rest[10:]])
            cuts += [("open", source.of(OFFICE_SHARED), shown)]
            cuts += [("open-partial", source.of([*OFFICE_SHARED, *rest[:10]]), shown)]
        yield from (replace(whole, cut=cut, source=one, target=other) for cut, one, other in cuts)


def _closed_cuts(source: Images, target: Images, rng: np.random.Generator) -> Iterator[tuple[str, Images, Images]]:
    classes = rng.permutation(target.classes)
    sizes = {name: int((target.labels == name).sum()) for name in classes}
    typical = np.median(np.unique(source.labels, return_counts=True)[1])
    for count in (1, 5):
        if typical > count:
            yield f"{count} a class", source.at_most(dict.fromkeys(source.classes, count), rng), target
    shares = np.geomspace(1, 1 / 50, len(classes)) * sizes[classes[0]]
    yield "50 to 1", source, target.at_most(dict(zip(classes, shares, strict=True)), rng)
    if len(classes) > 2:  # with two, that is the same cut
        few = target.of(classes[:4])
        rare = few.at_most({classes[0]: (len(few.labels) - sizes[classes[0]]) / 49}, rng)
        yield "a class of 2%", source.of(classes[:4]), rare
        yield "two classes", source.of(classes[-2:]), target.of(classes[-2:])
        three = target.of(classes[-3:])
        skewed = dict(zip(classes[-3:], np.geomspace(1, 0.1, 3) * sizes[classes[-3]], strict=True))
        yield "three classes, 10 to 1", source.of(classes[-3:]), three.at_most(skewed, rng)
        yield "one class of two", source.of(classes[-2:]), target.of(classes[-1:])
        yield "a third of the classes", source, target.of(classes[: round(len(classes) / 3)])
    for count in (30, 300):
        yield f"{count} images", source, target.some(count, rng)
    half = rng.random(len(target.labels)) < 0.5
    yield "like the source", target[half], target[~half].of(target[half].classes)


def _open_cuts(
    source: Images, target: Images, strangers: Images, rng: np.random.Generator
) -> Iterator[tuple[str, Images, Images]]:
    classes = rng.permutation(target.classes)

    def with_unknown(known: np.ndarray, unknown: Images, share: float) -> tuple[Images, Images]:
        kept = target.of(known)
        kept = kept.some(len(unknown.labels) * (1 - share) / share, rng)
        return source.of(known), kept + unknown.some(len(kept.labels) * share / (1 - share), rng)

    yield "5% junk", *with_unknown(classes, Images(strangers.features, np.full(len(strangers.labels), JUNK)), 0.05)
    if len(classes) > 2:
        yield "two classes, 20% unknown", *with_unknown(classes[:2], target.of(classes[2:3]), 0.2)
    if len(classes) > 10:
        for share in (0.05, 0.2, 0.5):
            new = max(2, round(share * len(classes)))
            yield f"{share:.0%} unknown", *with_unknown(classes[new:], target.of(classes[:new]), share)
    if len(classes) > 80:
        yield "20 classes missing", source.of(classes[20:]), target


def made_up_cases(count: int, seed: int) -> Iterator[Case]:
    """Gaussian classes of any width, spacing, shift and size: what embeddings from other models may be like."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        width, known = int(rng.choice([16, 32, 64, 256])), int(rng.choice([2, 3, 5, 10, 25]))
        new = int(rng.choice([0, 0, 1, known // 2 + 1]))
        centres = rng.normal(size=(known + new, width)) + rng.choice([0, 0, 1, 3])
        noise, shift = (
            rng.uniform(0.1, 0.7) * rng.choice([1, 1, 1, 3, 10]) * (width / 16) ** 0.35,
            rng.choice([0, 0.3, 0.8]) * rng.normal(size=width),
        )
        moved = centres + shift + rng.choice([0, 0.3]) * rng.normal(size=centres.shape)
        sizes = rng.choice([2, 10, 30, 60]) * np.geomspace(1, rng.choice([1, 1, 0.05]), len(centres))
        of_source = np.repeat(np.arange(known), rng.choice([1, 4, 20, 60]))
        of_target = np.repeat(rng.permutation(len(centres)), np.ceil(sizes).astype(int))
        source, target = (
            Images((means[labels] + rng.normal(0, noise, (len(labels), width))).astype(np.float32), labels.astype(str))
            for means, labels in ((centres, of_source), (moved, of_target))
        )
        yield Case(
            ("made", "up"),
            "open" if new else "closed",
            source,
            target.some(rng.choice([1, 3]), rng) if rng.random() < 0.08 and not new else target,
        )
