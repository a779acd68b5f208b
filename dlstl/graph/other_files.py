"""A search in which no file matches itself."""

import numpy as np

from dlstl.graph.knn import nearest

_FEW = 64  # rows of one file, which are cheaper to find and drop than to leave out beforehand


def nearest_other_files(
    queries: np.ndarray, gallery: np.ndarray, files: np.ndarray, gallery_files: np.ndarray, k: int, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """(queries, up to k) gallery rows and similarities. A list that runs out ends in -1. A file of -1 is unknown."""
    sizes = np.bincount(gallery_files[gallery_files >= 0], minlength=files.max(initial=0) + 1)
    own = np.where(files >= 0, sizes[files], 0)
    shape = len(queries), min(k, len(gallery))
    indices, similarities = np.full(shape, -1), np.zeros(shape, np.float32)
    if len(rows := np.flatnonzero(own <= _FEW)):
        near = nearest(queries[rows], gallery, k=k + int(own[rows].max()), device=device)
        same = (gallery_files[near.indices] == files[rows, None]) & (files[rows, None] >= 0)
        kept = np.argsort(same, axis=1, kind="stable")[:, :k]
        indices[rows] = np.take_along_axis(np.where(same, -1, near.indices), kept, axis=1)
        similarities[rows] = np.take_along_axis(near.similarities, kept, axis=1)
    for file in np.unique(files[own > _FEW]):
        rows, others = np.flatnonzero(files == file), np.flatnonzero(gallery_files != file)
        if len(others):
            near = nearest(queries[rows], gallery[others], k=k, device=device)
            found = near.indices.shape[1]
            indices[rows, :found], similarities[rows, :found] = others[near.indices], near.similarities
    return indices, similarities
