"""The review page: one file in which a person looks at the predictions, corrects them and saves labels."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from PIL import Image

from dlstl.data.cache import digest_of
from dlstl.data.decode import typical_size
from dlstl.data.table import Data
from dlstl.inference.predictions import Labelling
from dlstl.reporting.galleries import Gallery, galleries, title_of
from dlstl.reporting.templates import TEMPLATES
from dlstl.reporting.thumbnails import data_url, file_name, readable_text, thumbnails
from dlstl.runs.sample import Sample

MOST_IMAGES = 5000
_TINY = 32  # pixels a side. Such images are easier to read when they are shown small.
_EXAMPLES = 3  # source pictures beside each choice

Mode = Literal["all", "ask", "audit"]


@dataclass(frozen=True)
class Review:
    """What `review` returns."""

    html: str
    shown: int
    left_out: int
    saves: str  # the name of the file that the page saves
    then: str  # the command that reads it


def shown_galleries(labelling: Labelling, mode: Mode) -> tuple[list[Gallery], list[int]]:
    """The galleries cut to MOST_IMAGES in all, and their whole sizes. The largest lose their surest images."""
    count = len(labelling.table)
    whole = galleries(labelling.table) if mode == "all" else [Gallery("label", "", np.arange(count))]
    sizes = [len(gallery.rows) for gallery in whole]
    owners, ranks = np.repeat(range(len(whole)), sizes), np.concatenate([np.arange(size) for size in sizes])
    kept = np.bincount(owners[np.argsort(ranks, kind="stable")[:MOST_IMAGES]], minlength=len(whole))
    cut = [replace(gallery, rows=gallery.rows[:most]) for gallery, most in zip(whole, kept, strict=True) if most]
    return cut, sizes[: len(cut)]


def review_page(
    labelling: Labelling,
    target: Data,
    *,
    mode: Mode,
    sample: Sample,
    features: np.ndarray | None,
    given: Mapping[str, str],
    run: str,
    saves: str,
    then: str,
    warnings: list[str],
) -> Review:
    """`features` are the model's embeddings of the table's rows, to be compared with the `sample` of the source.

    An audit's page holds nothing that the model said of an image, so that it cannot sway the answer.
    """
    identities = labelling.task == "retrieve"
    shown, sizes = shown_galleries(labelling, mode)
    rows = np.concatenate([gallery.rows for gallery in shown])
    paths = labelling.table["path"].to_numpy(dtype=object)[rows]
    side = 448 if len(rows) <= 200 else 256 if len(rows) <= 1000 else 144
    images: list[dict[str, Any]] = [
        {"path": readable_text(path), "name": file_name(path), "picture": picture}
        for path, picture in zip(paths, thumbnails(target, paths, side), strict=True)
    ]
    classes = list(labelling.classes) or ([] if identities else sorted(set(labelling.table["guess"]) - {""}))
    examples = _Examples(sample)
    if mode != "audit":
        said = labelling.table.iloc[rows]
        for image, row, guess, confidence in zip(images, rows, said["guess"], said["confidence"], strict=True):
            others = [] if labelling.likeliest is None else [classes[i] for i in labelling.likeliest[row] if i >= 0]
            names = list(dict.fromkeys([guess, *others]))[:3] if guess else []
            near = None if features is None or identities else features[row]
            image |= {"confidence": float(confidence), "group": labelling.table["group"].iat[row]}
            image["choices"] = [{"name": name, "examples": examples.nearest(name, near)} for name in names]
    content = {
        "id": digest_of(run, mode, paths, sorted(given.items())),
        "mode": mode,
        "saves": saves,
        "images": images,
        "sections": [
            {"kind": gallery.kind, "title": _title(gallery, mode, identities), "shown": len(gallery.rows), "size": size}
            for gallery, size in zip(shown, sizes, strict=True)
        ],
        "classes": [{"name": name, "example": examples.typical(name)} for name in sorted(classes, key=str.casefold)],
        "examples": examples.used,
        "given": [[readable_text(path), label] for path, label in given.items() if mode != "audit"],
    }
    script = TEMPLATES.get_template("review.js").render()
    left_out = len(labelling.table) - len(rows)
    html = TEMPLATES.get_template("review.html").render(
        content=content,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        target=readable_text(target.name),
        identities=identities,
        tiny=target.features is None and max(typical_size(target)) <= _TINY,
        left_out=left_out,
        then=readable_text(then),
        warnings=warnings,
    )
    return Review(html, len(rows), left_out, saves, then)


def _title(gallery: Gallery, mode: Mode, identities: bool) -> str:
    samples = {"ask": "Labels that would help most", "audit": "The audit's sample"}
    return samples.get(mode) or title_of(gallery.kind, gallery.name, identities=identities)


class _Examples:
    """Source pictures from a run's sample. Each is put into the page once, and named by its place in `used`."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.used = sample, list[str]()
        self._places: dict[int, int] = {}
        has_pictures = sample.keys() & {"source_pictures", "source_images"}
        labels = sample["source_labels"] if has_pictures else np.array([], str)
        self._members = {label: np.flatnonzero(labels == label) for label in set(labels.tolist())}
        self._features = sample.get("source_after", np.empty(0)).astype(np.float32)

    def nearest(self, label: str, feature: np.ndarray | None, count: int = _EXAMPLES) -> list[int]:
        if feature is None or label not in self._members:
            return []
        rows = self._members[label]
        return [self._place(int(row)) for row in rows[np.argsort(-(self._features[rows] @ feature))[:count]]]

    def typical(self, label: str) -> int | None:
        if label not in self._members:
            return None
        return self.nearest(label, self._features[self._members[label]].mean(0), 1)[0]

    def _place(self, row: int) -> int:
        if row not in self._places:
            self._places[row] = len(self.used)
            if "source_pictures" in self.sample:
                self.used.append(self.sample["source_pictures"][row].decode())
            else:  # a run of 0.2.0
                self.used.append(data_url(Image.fromarray(self.sample["source_images"][row])))
        return self._places[row]
