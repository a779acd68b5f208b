"""Discovering identities with the user's settings, for training and for `transduce` alike. Needs no torch."""

import numpy as np

from dlstl.graph.cluster import Identities, find_identities
from dlstl.graph.features import centre
from dlstl.recipes.settings import Clustering


def discover(features: np.ndarray, cameras: np.ndarray, settings: Clustering, device: str) -> Identities:
    return find_identities(
        centre(features, cameras) if settings.centre else features,
        cameras,
        k1=settings.k1,
        k2=settings.k2,
        eps=settings.eps,
        min_samples=settings.min_samples,
        camera_aware=settings.camera_aware and bool(cameras.min() < cameras.max()),
        device=device,
    )
