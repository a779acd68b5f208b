"""Prepare embeddings for a graph: unit length, and no offset between domains or cameras."""

import numpy as np

from dlstl.array_checks import checked_codes, checked_matrix

SMALLEST_GROUP = 8  # the mean of fewer rows says more about what they show than about their camera


def unit(features: np.ndarray) -> np.ndarray:
    """float32 rows of length one. Zero rows stay zero."""
    features = checked_matrix(features, "features")
    # Squares of very large or very small float32 values leave its range.
    lengths = np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float64))
    lengths[lengths == 0] = 1
    return np.divide(features, lengths[:, None], out=np.empty_like(features), casting="same_kind")


def centre(features: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Subtract each group's mean, then scale rows to length one.

    Rows in no group (-1), or in one of fewer than SMALLEST_GROUP rows, lose the mean of all rows instead. With fewer
    rows than that in all, nothing is subtracted.
    """
    features = checked_matrix(features, "features")
    groups = np.full(len(features), -1) if groups is None else checked_codes(groups, "groups", len(features))
    if len(features) < SMALLEST_GROUP:
        return unit(features)
    centred = features - _mean(features)
    for rows in _large_groups(groups):
        members = features[rows]
        centred[rows] = members - _mean(members)
    return unit(centred)


def group_axes(features: np.ndarray, groups: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal rows that span the differences between the groups' means, the largest first.

    There are at most `most`, and one fewer than the groups that `centre` would use.
    """
    parts = _large_groups(groups)
    if len(parts) < 2:
        return np.empty((0, features.shape[1]), np.float32)
    means, sizes = np.stack([_mean(features[rows]) for rows in parts]), np.array([len(rows) for rows in parts])
    offsets = np.sqrt(sizes)[:, None] * (means - np.average(means, axis=0, weights=sizes))
    return np.linalg.svd(offsets, full_matrices=False).Vh[: min(most, len(parts) - 1)].astype(np.float32)


def rows_by_group(groups: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def _large_groups(groups: np.ndarray) -> list[np.ndarray]:
    return [rows for rows in rows_by_group(groups) if groups[rows[0]] >= 0 and len(rows) >= SMALLEST_GROUP]


def _mean(features: np.ndarray) -> np.ndarray:
    # Summed in float64, so that equal rows centre to zero and not to rounding noise that `unit` would blow up.
    return features.mean(axis=0, dtype=np.float64).astype(np.float32)
