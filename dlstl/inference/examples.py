"""What the classes are known by, as embeddings: the source's images, their names, or both."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np

from dlstl.data import store
from dlstl.data.cache import digest_of
from dlstl.errors import InputError
from dlstl.pseudo_labels.alignment import Examples

if TYPE_CHECKING:
    from dlstl.inference.predictor import Predictor

TEXT_BACKBONE = "siglip2"
_MOST_NAMES = 2000  # that are read unasked


def names_to_read(given: Sequence[str], of_source: Sequence[str], predictor: "Predictor | None") -> Sequence[str]:
    """Those of `--classes`; or else the source's own, if the encoder can read and they hold words."""
    net = predictor and predictor.model.spec.net
    if (
        given
        or not net
        or net.backbone.partition("+")[0] != TEXT_BACKBONE
        or net.weights
        or len(of_source) > _MOST_NAMES
    ):
        return given
    return (
        of_source
        if predictor
        and not predictor.model.spec.source_classes
        and all(re.search(r"[^\W\d_]{3}", name) for name in of_source)
        else ()
    )


def check_text_tower(backbone: str) -> None:
    if backbone.partition("+")[0] != TEXT_BACKBONE:
        reads = "ready embeddings" if backbone == "none" else backbone
        raise InputError(
            f"--classes needs images and a frozen {TEXT_BACKBONE}, whose text tower reads names; not {reads}."
        )


def name_examples(names: Sequence[str], classes: Sequence[str], predictor: "Predictor") -> Examples:
    """In a joined encoder's embedding, the part that has no text tower is left at zero."""
    from dlstl.models.siglip import embed_names

    net = predictor.model.spec.net
    check_text_tower(net.backbone)
    if predictor.model.spec.source_classes:
        raise InputError("A RUN has its classes already. Give --classes without one.")
    keys = {name: digest_of(version("dlstl"), net.weights, name) for name in names}
    held = {} if net.weights else store.fetch(list(keys.values()))
    if missing := [name for name in names if keys[name] not in held]:
        rows = embed_names(missing, predictor.device, net.weights)
        store.keep(fresh := {keys[name]: row.tobytes() for name, row in zip(missing, rows, strict=True)})
        held |= fresh
    features = np.stack([np.frombuffer(held[keys[name]], np.float32) for name in names])
    places = {name: place for place, name in enumerate(classes)}
    padding = (0, 0), (0, predictor.model.width - features.shape[1])
    return Examples(np.pad(features, padding), np.array([places[name] for name in names]), are_names=True)
