"""The suite's sets, embedded once by the default encoder. They lie under DLSTL_DATA as docs/results.md describes."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from suite_cases import Case, Images

import dlstl
from dlstl.data.read import data_root, read
from dlstl.graph.features import unit
from dlstl.inference.predictor import Predictor
from dlstl.pseudo_labels.alignment import Examples, thinned
from dlstl.recipes.presets import ENCODER

FILES = {  # a pattern, and the step between the files that are taken
    **{name: (f"office31/{name}/images/*/*.jpg", 1) for name in ("amazon", "webcam", "dslr")},
    **{name: (f"solar/{name}/*/*.png", 1) for name in ("mono", "poly")},
    "catalogue": ("grocery/catalogue/*/*.jpg", 1),
    "shelves": ("grocery/shelves/test/*/*.jpg", 1),
    "val": ("grocery/shelves/val/*/*.jpg", 1),
    "photo": ("sketchy/256x256/photo/*/*/*.jpg", 1),
    "sketch": ("sketchy/256x256/sketch/*/*/*.png", 4),
}
FILES |= {f"{name}48": (FILES[name][0], step) for name, step in dict(amazon=8, webcam=2, catalogue=1, val=1).items()}  # noqa: C408
DIGITS = ("mnist", "mnist-m", "svhn")  # 600 of each
TEXT_WIDTH = 768


class Embedded:
    """`part` keeps only those columns, as if they were another encoder's."""

    def __init__(self, folder: Path, part: slice = slice(None)) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.part, self.images = folder.resolve(), part, cache(self._images)
        self.reads_names = not part.start

    def _images(self, name: str) -> Images:
        file = self.folder / f"{name}.npz"
        if name in DIGITS and not file.exists():
            rows = read(name)
            rows = rows.take(thinned(np.arange(len(rows)), 600))
            features = Predictor.of_backbone(ENCODER, rows, "auto")(rows).features
            np.savez(file, features=features, labels=np.array(rows.column("label"), str))
        elif not file.exists():
            dlstl.embed(None, self.manifest(name), backbone=ENCODER, out=file)
        with np.load(file) as arrays:
            return Images(unit(arrays["features"][:, self.part]), arrays["labels"])

    def manifest(self, name: str) -> Path:
        pattern, step = FILES[name]
        files = [Path(file) for file in sorted(map(str, data_root(None).resolve().glob(pattern)))[::step]]
        if name.endswith("48"):
            files = [self._shrunk(file, name) for file in files]
        manifest = self.folder / f"{name}.csv"
        manifest.write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files))
        return manifest

    def _shrunk(self, file: Path, name: str) -> Path:
        small = self.folder / name / file.parent.name / f"{file.stem}.png"
        small.parent.mkdir(parents=True, exist_ok=True)
        Image.open(file).convert("RGB").resize((48, 48), Image.Resampling.LANCZOS).save(small)
        return small

    def names(self, classes: np.ndarray, width: int) -> Examples:
        file = self.folder / "names.npz"
        if not file.exists():
            import torch

            from dlstl.models.siglip import embed_names

            every = np.unique(np.concatenate([self.images(name).classes for name in (*FILES, *DIGITS)]))
            np.savez(file, features=embed_names(every.tolist(), torch.device("cpu")), labels=every)
        with np.load(file) as arrays:
            features = arrays["features"][np.searchsorted(arrays["labels"], classes)]
        return Examples(np.pad(features, ((0, 0), (0, width - TEXT_WIDTH))), np.arange(len(classes)), are_names=True)

    def problem(self, case: Case, *, images: bool = True) -> tuple[list[Examples], np.ndarray, np.ndarray]:
        """What `adapt` would learn from, the target, and its true classes, with -1 for an unknown one."""
        classes, target = case.source.classes, unit(case.target.features)
        sources = [Examples(unit(case.source.features), np.searchsorted(classes, case.source.labels))] * images
        if self.reads_names and case.pair[0] != "made":
            sources.append(self.names(classes, target.shape[1]))
        known = np.isin(case.target.labels, classes)
        return sources, target, np.where(known, np.searchsorted(classes, case.target.labels), -1)


def from_names(case: Case) -> Case | None:
    """The case with no source images, if it is one that differs in its target."""
    repeats = case.cut in ("1 a class", "5 a class", "like the source") or case.pair[0] in ("mono", "poly", *DIGITS)
    return None if repeats else replace(case, cut=f"{case.cut}, names alone")
