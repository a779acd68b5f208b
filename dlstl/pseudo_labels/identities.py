"""Discovering identities with the user's settings, for training and for `transduce` alike. Needs no torch."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dlstl.graph.cluster import Identities, identities_in
from dlstl.graph.encoding import encode, find_ranks
from dlstl.graph.features import centre, unit
from dlstl.graph.near_copies import distinct_shots
from dlstl.graph.tracks import TRACK_K1, link_tracks
from dlstl.recipes.settings import Clustering

_SMALL_K1 = 8  # suits two or three images of each identity
_COVERAGE = 0.8  # the images that one way must put in clusters, as a share of another's
_CHANCE_COVERAGE = 0.5  # small neighbourhoods pair off up to this share of the images, whatever they show
ROWS_PER_NEIGHBOUR = 25  # in fewer rows than this many times k1, neighbourhoods overlap by chance
_TIGHTNESS, _SAMPLE = 0.7, 200


class Scale(NamedTuple):
    """How identities were found: the size of the neighbourhoods, and whether those made tracks that were linked."""

    k1: float = math.inf
    tracks: bool = False

    @classmethod
    def of(cls, signs: dict[str, Any]) -> "Scale":
        """That of a logged round. Runs of 0.4.0 logged only the tracks' k1."""
        k1 = signs.get("k1", math.inf)
        return cls(k1, signs["clustering"] == "tracks" if "clustering" in signs else k1 == TRACK_K1)

    def as_signs(self) -> dict[str, Any]:
        return {"k1": self.k1, "clustering": "tracks" if self.tracks else "jaccard"}


ANY_SCALE = Scale()


def discover(
    features: np.ndarray, cameras: np.ndarray, settings: Clustering, device: str, most: Scale = ANY_SCALE
) -> tuple[Identities, Scale]:
    """The identities, and the scale that found them. Copies count once; so do near ones, unless there are cameras."""
    first, places = distinct_shots(features, device, near=cameras.min() == cameras.max())
    if len(first) == len(places):
        return _discover(features, cameras, settings, device, most)
    found, scale = _discover(features[first], cameras[first], settings, device, most)
    return Identities(found.labels[places], found.confidence[places], found.search), scale


def _discover(
    features: np.ndarray, cameras: np.ndarray, settings: Clustering, device: str, most: Scale
) -> tuple[Identities, Scale]:
    """Across cameras at once; or by tracks, if that puts many more images in clusters or `most` holds it to them."""
    features = centre(features, cameras) if settings.centre else unit(features)
    at_once = cache(lambda: _at_best_scale(features, cameras, settings, device, most.k1))
    covered = 0 if most.tracks else np.mean(at_once()[0].labels >= 0) / _COVERAGE
    if settings.tracks and settings.shrink and covered < 1:
        tracks = link_tracks(features, cameras, device)
        if tracks and covered < np.mean(tracks.labels >= 0) and _several(tracks.labels):
            return tracks, Scale(TRACK_K1, tracks=True)
    found, k1 = at_once()
    return found, Scale(k1)


def _at_best_scale(
    features: np.ndarray, cameras: np.ndarray, settings: Clustering, device: str, most_k1: float
) -> tuple[Identities, int]:
    """With `shrink`, k1 is the largest that the data bears out.

    Neighbourhoods that are larger than an identity find little to agree on. So they are believed only if they put
    nearly as many images in clusters as small ones do, and in few rows, only if those clusters are tight. None is
    tried above `most_k1`. Under a weak model, most of what the small ones find is chance pairs, which `lenient`
    discounts.
    """
    ranks = find_ranks(
        features, cameras if settings.camera_aware else None, k1=settings.k1, k2=settings.k2, device=device
    )

    @cache
    def at(scale: Clustering) -> Identities:
        encoding = encode(features, ranks, k1=scale.k1, k2=scale.k2, columns=scale.k1)
        return identities_in(encoding, scale.eps, scale.min_samples, ranks.search)

    scales = [settings]
    while settings.shrink and scales[-1].k1 > _SMALL_K1:
        scales.append(_halved(scales[-1]))
    small = scales.pop()

    def covers_enough(scale: Clustering) -> bool:
        own = np.mean(at(scale).labels >= 0) / _COVERAGE
        if own >= 1:
            return True
        of_small = float(np.mean(at(small).labels >= 0))
        return own >= of_small * (max(_CHANCE_COVERAGE, of_small) if settings.lenient and scale is settings else 1)

    for scale in (scale for scale in scales if scale.k1 <= most_k1):
        labels = at(scale).labels
        plausible = len(labels) >= ROWS_PER_NEIGHBOUR * scale.k1 and _several(labels)
        if (plausible or (labels.max() >= 1 and _tight(features, labels))) and covers_enough(scale):
            return at(scale), scale.k1
    while settings.shrink and small.k1 > 3 and not _several(at(small).labels):
        small = _halved(small)
    return at(small), small.k1


def _halved(settings: Clustering) -> Clustering:
    k1, k2 = max(3, math.ceil(settings.k1 / 2)), math.ceil(settings.k2 / 2)
    fewest = min(settings.min_samples, 3 if k1 > _SMALL_K1 else 2)
    return settings.model_copy(update={"k1": k1, "k2": k2, "min_samples": fewest})


def _several(labels: np.ndarray) -> bool:
    """Whether there are clusters to tell apart, and no one of them has swallowed the rest."""
    sizes = np.bincount(labels[labels >= 0])
    return len(sizes) >= 2 and sizes.max() <= len(labels) / 2


def _tight(features: np.ndarray, labels: np.ndarray) -> bool:
    """Whether an image is, on average, nearly as like the rest of its cluster as it is like its nearest neighbour."""
    rows = np.flatnonzero(labels >= 0)
    rows = rows[:: math.ceil(len(rows) / _SAMPLE)]
    similarities, others = features[rows] @ features.T, rows[:, None] != np.arange(len(labels))
    mates = (labels[rows, None] == labels) & others
    within = (similarities * mates).sum(1) / np.maximum(1, mates.sum(1))
    return within.mean() >= _TIGHTNESS * similarities.max(1, where=others, initial=-1).mean()
