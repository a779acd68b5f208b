"""Awkward targets, cut from the real sets. Labels choose their rows here, and training never sees them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dlstl.data.decode import decode, typical_size
from dlstl.data.embeddings import write_embeddings
from dlstl.data.read import read
from dlstl.data.table import Data, merge
from dlstl.engine.device import choose_device
from dlstl.inference.predictor import Predictor
from dlstl.models.model import Model
from dlstl.models.spec import Spec
from dlstl.recipes.presets import PHOTOS


@dataclass(frozen=True)
class Case:
    sets: str
    kind: str
    source: str
    target: Callable[[], Data]
    task: str = "classify"
    settings: dict[str, Any] = field(default_factory=dict)

    def saved(self, folder: Path) -> Path:
        """The target as a file that a user could have brought."""
        if made := next(folder.glob("target.[cn]*"), None):
            return made
        data = self.target()
        if data.features is not None:
            write_embeddings(folder / "target.npz", data, data.embeddings())
            return folder / "target.npz"
        (folder / "images").mkdir(parents=True, exist_ok=True)
        if data.pixels:
            names, size = [f"images/{row}.png" for row in range(len(data))], typical_size(data)
            for name, path in zip(names, data.column("path"), strict=True):
                Image.fromarray(decode(data, path, size)).save(folder / name)
            data = data.with_column("path", np.array(names, dtype=object))
        data.table.to_csv(folder / "target.csv", index=False)
        return folder / "target.csv"


def some_rows(data: Data, count: int) -> Data:
    return data.take(np.sort(np.random.default_rng(0).permutation(len(data))[:count]))


def some_labels(data: Data, count: int) -> Data:
    return data.take(
        np.isin(data.column("label"), np.random.default_rng(0).permutation(data.distinct("label"))[:count])
    )


def of_each(data: Data, most: float, least: float) -> Data:
    """From `most` images of one label down to `least` of another, by equal ratios."""
    labels, rng = data.codes("label"), np.random.default_rng(0)
    counts = rng.permutation(np.geomspace(most, least, labels.max() + 1).round())
    order = rng.permutation(len(data))
    places = pd.Series(labels[order]).groupby(labels[order]).cumcount().to_numpy()
    return data.take(np.sort(order[places < counts[labels[order]]]))


def with_tests(train: Data, tests: Data) -> Data:
    both = merge([train.with_column("split", "train"), tests], shared_labels=True)
    return both.with_column("camera", np.concatenate([train.column("camera"), tests.column("camera")]))


def hundred_and_the_rest(data: Data) -> Data:
    chosen = data.table.index.isin(some_rows(data, 100).table.index)
    return data.with_column("split", np.where(chosen, "train", "test"))


def search_of(data: Data, identities: list[str]) -> Data:
    return data.take(np.isin(data.column("split"), ("query", "gallery")) & np.isin(data.column("label"), identities))


def digits() -> Iterator[Case]:
    def mnist(split: str = "train") -> Data:
        return read("mnist").split(split)

    sets = "svhn → mnist"
    yield Case(sets, "50 to 1", "svhn", lambda: of_each(mnist(), 1000, 20))
    yield Case(sets, "some classes", "svhn", lambda: some_rows(some_labels(mnist(), 3), 2000))
    yield Case(sets, "100 images", "svhn", lambda: hundred_and_the_rest(some_rows(mnist(), 3100)))
    yield Case(
        "mnist → mnist", "like the source", "mnist", lambda: some_rows(mnist("test"), 2000).with_column("split", "")
    )
    yield Case(sets, "a rate of 0.2", "svhn", lambda: some_rows(mnist(), 2000), settings={"adapt.lr": 0.2})


def photos(folder: Path) -> Iterator[Case]:
    """The default backbone is frozen, so its embeddings stand for the images, and are made once."""

    def embedded(name: str) -> Data:
        if not (folder / f"{name}.npz").exists():
            model = Model(Spec(task="classify", net=PHOTOS.model), pretrained=True)
            images = read(name)
            write_embeddings(
                folder / f"{name}.npz", images, Predictor(model, choose_device("auto")).pooled(images).array
            )
        return read(folder / f"{name}.npz")

    amazon, webcam = embedded("amazon"), embedded("webcam")
    for sets, source, target, most in ("webcam → amazon", webcam, amazon, 100), ("amazon → webcam", amazon, webcam, 50):
        yield Case(sets, "50 to 1", source.name, lambda data=target, most=most: of_each(data, most, most / 50))
        yield Case(sets, "some classes", source.name, lambda data=target: some_labels(data, 10))
        yield Case(sets, "100 images", source.name, lambda data=target: hundred_and_the_rest(data))
    one, other = (amazon.take(np.arange(first, len(amazon), 2)) for first in (0, 1))
    write_embeddings(folder / "half.npz", one, one.embeddings())
    yield Case("amazon → amazon", "like the source", str(folder / "half.npz"), lambda: other)


def people() -> Iterator[Case]:
    def market(choose: Callable[[Data], Data]) -> Data:
        data = read("market")
        return with_tests(choose(data.split("train")), search_of(data, data.split("query").distinct("label")[::5]))

    def cuhk03() -> Data:
        data = read("cuhk03")
        identities = data.split("query").distinct("label")
        return with_tests(search_of(data, identities[:60]), search_of(data, identities[-200:]))

    sets = "cuhk03 → market"
    yield Case(sets, "100 images", "cuhk03", lambda: market(lambda rows: some_rows(rows, 100)), "retrieve")
    yield Case(
        sets, "two of each", "cuhk03", lambda: market(lambda rows: of_each(some_labels(rows, 300), 2, 2)), "retrieve"
    )
    yield Case("cuhk03 → cuhk03", "like the source", "cuhk03", cuhk03, "retrieve")
    few = lambda: market(lambda rows: some_labels(rows, 30))  # noqa: E731
    yield Case(sets, "a rate of 0.2", "cuhk03", few, "retrieve", {"adapt.lr": 0.2})
