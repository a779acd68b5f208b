"""Discovering identities with the user's settings, for training and for `transduce` alike. Needs no torch."""

import numpy as np

from dlstl.graph.cluster import Identities, find_identities
from dlstl.graph.features import centre
from dlstl.progress import log
from dlstl.recipes.settings import Clustering


def discover(features: np.ndarray, cameras: np.ndarray, settings: Clustering, device: str) -> Identities:
    return find_identities(
        centre(features, cameras) if settings.centre else features,
        cameras,
        k1=settings.k1,
        k2=settings.k2,
        eps=settings.eps,
        min_samples=settings.min_samples,
        camera_aware=settings.camera_aware,
        device=device,
    )


def discover_several(features: np.ndarray, cameras: np.ndarray, settings: Clustering, device: str) -> Identities:
    """Cluster as set; or, while that leaves too little to tell apart, on smaller and smaller neighbourhoods."""
    while True:
        found = discover(features, cameras, settings, device)
        sizes = np.bincount(found.labels[found.labels >= 0])
        if len(sizes) >= 2 and sizes.max() <= len(features) / 2:
            return found
        log.info(
            "At k1=%d there are %d clusters, the largest of %d images", settings.k1, len(sizes), sizes.max(initial=0)
        )
        if settings.k1 <= 3:
            return found
        smaller = {"k1": max(3, settings.k1 // 2), "k2": max(1, settings.k2 // 2), "min_samples": 2}
        settings = settings.model_copy(update=smaller)
