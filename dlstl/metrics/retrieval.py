"""CMC, mAP and mINP under the re-identification protocol.

A query ignores gallery rows of its own label and camera, and its own file. A query left with no match is not scored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict, Unpack

import numpy as np

from dlstl.array_checks import checked_codes, checked_pair
from dlstl.blocks import blocks, for_blocks
from dlstl.errors import InputError
from dlstl.metrics.ranks import candidates, rank_matches

Similarities = Callable[[slice], np.ndarray]
"""From a slice of query rows to their (rows, gallery) similarities. Larger is closer."""

CMC_RANKS = 50
BLOCK_ENTRIES = 2**25  # 128 MB of float32, and enough rows for the matrix product to run at full speed

NO_LABEL = "no label"
NOT_IN_GALLERY = "label not in the gallery"
ONLY_ITSELF = "only match is the same file"
SAME_CAMERA = "all matches are from the same camera"


class Protocol(TypedDict, total=False):
    """Cameras and file ids, one for each row. None, or -1 on a row, turns that rule off."""

    query_cameras: np.ndarray | None
    gallery_cameras: np.ndarray | None
    query_ids: np.ndarray | None
    gallery_ids: np.ndarray | None


@dataclass(frozen=True)
class RetrievalScores:
    """Percentages over the `queries` that were scored. `left_out` counts the others by reason."""

    r1: float
    r5: float
    r10: float
    map: float
    minp: float
    queries: int
    left_out: dict[str, int]
    cmc: list[float]


def score_retrieval(
    query: np.ndarray,
    gallery: np.ndarray,
    query_labels: np.ndarray,
    gallery_labels: np.ndarray,
    **protocol: Unpack[Protocol],
) -> RetrievalScores:
    """Score unit rows by their inner product."""
    query, gallery = checked_pair(query, gallery, ("query", "gallery"))
    checked_codes(query_labels, "query labels", len(query))
    checked_codes(gallery_labels, "gallery labels", len(gallery))
    return score_similarities(lambda rows: query[rows] @ gallery.T, query_labels, gallery_labels, **protocol)


def score_similarities(
    similarities: Similarities, query_labels: np.ndarray, gallery_labels: np.ndarray, **protocol: Unpack[Protocol]
) -> RetrievalScores:
    """Score any similarity, a block of queries at a time. A wrong row that ties with a match ranks ahead of it."""
    query, gallery = _sides(query_labels, gallery_labels, protocol)
    left_out = {reason: int(rows.sum()) for reason, rows in _reasons(query, gallery).items() if rows.any()}
    if sum(left_out.values()) == len(query_labels):
        why = "; ".join(f"{reason}: {count}" for reason, count in left_out.items()) or "there are none"
        advice = " Leave out the cameras to score without the same-camera rule." if SAME_CAMERA in left_out else ""
        raise InputError(f"No query can be scored ({why}).{advice}")

    results = np.zeros((len(query_labels), 3))
    tables = query, gallery, candidates(query[0], gallery[0]), candidates(query[2], gallery[2]), results

    def rank(rows: slice) -> None:
        block = np.ascontiguousarray(similarities(rows), np.float32)
        if block.shape != (expected := (rows.stop - rows.start, len(gallery_labels))):
            raise InputError(f"Expected similarities of shape {expected}, got {block.shape}.")
        for_blocks(lambda part: rank_matches(block[part], rows.start + part.start, *tables), len(block), 128)
        if len(broken := np.flatnonzero(np.isnan(results[rows, 0]))):
            raise InputError(f"similarities, row {rows.start + broken[0]}: holds a NaN or infinite value.")

    for rows in blocks(len(query_labels), BLOCK_ENTRIES // len(gallery_labels)):
        rank(rows)
    first, precision, penalty = results[results[:, 0] > 0].T
    cmc = [float(100 * np.mean(first <= place)) for place in range(1, CMC_RANKS + 1)]
    return RetrievalScores(
        r1=cmc[0],
        r5=cmc[4],
        r10=cmc[9],
        map=float(100 * precision.mean()),
        minp=float(100 * penalty.mean()),
        queries=len(first),
        left_out=left_out,
        cmc=cmc,
    )


def scorable(query_labels: np.ndarray, gallery_labels: np.ndarray, **protocol: Unpack[Protocol]) -> np.ndarray:
    """Which queries have a match that counts: bool (queries,). Needs no features."""
    return ~np.any(list(_reasons(*_sides(query_labels, gallery_labels, protocol)).values()), axis=0)


def ignored_pairs(query_labels: np.ndarray, gallery_labels: np.ndarray, **protocol: Unpack[Protocol]) -> np.ndarray:
    """Which gallery rows count neither for nor against each query: bool (queries, gallery), so for a few queries."""
    query, gallery = _sides(query_labels, gallery_labels, protocol)
    label, camera, file = (query[:, :, None] == gallery[:, None]) & (gallery[:, None] >= 0)
    return (label & camera) | file


def _sides(query_labels: np.ndarray, gallery_labels: np.ndarray, protocol: Protocol) -> tuple[np.ndarray, np.ndarray]:
    """Label, camera and id of the queries and of the gallery, each (3, rows)."""
    if unknown := protocol.keys() - Protocol.__optional_keys__:
        raise TypeError(f"Unexpected keyword arguments: {', '.join(sorted(unknown))}")

    def side(name: str, labels: np.ndarray, cameras: np.ndarray | None, ids: np.ndarray | None) -> np.ndarray:
        labels = checked_codes(labels, f"{name} labels")
        table = np.full((3, len(labels)), -1, np.int64)
        table[0] = labels
        if cameras is not None:
            table[1] = checked_codes(cameras, f"{name} cameras", len(labels))
        if ids is not None:
            table[2] = checked_codes(ids, f"{name} ids", len(labels))
        return table

    return (
        side("query", query_labels, protocol.get("query_cameras"), protocol.get("query_ids")),
        side("gallery", gallery_labels, protocol.get("gallery_cameras"), protocol.get("gallery_ids")),
    )


def _reasons(query: np.ndarray, gallery: np.ndarray) -> dict[str, np.ndarray]:
    """For each reason to leave a query out, the queries that it is the first to apply to."""
    label, camera, file = range(3)

    def agreeing(*fields: int) -> np.ndarray:
        """How many gallery rows agree with each query on all of `fields`. Nothing agrees with -1."""
        values = np.hstack([query[list(fields)], gallery[list(fields)]])
        known = values.min(axis=0) >= 0
        key = np.zeros(known.sum(), np.int64)
        for field in values[:, known]:
            key = np.unique(key * len(key) + np.unique(field, return_inverse=True)[1], return_inverse=True)[1]
        asking = known[: query.shape[1]]
        counts = np.zeros(len(asking), np.int64)
        counts[asking] = np.bincount(key[asking.sum() :], minlength=len(key))[key[: asking.sum()]]
        return counts

    matches = agreeing(label)
    in_other_files = matches - agreeing(label, file)
    in_other_cameras = in_other_files - agreeing(label, camera) + agreeing(label, camera, file)
    return {
        NO_LABEL: query[label] < 0,
        NOT_IN_GALLERY: (query[label] >= 0) & (matches == 0),
        ONLY_ITSELF: (matches > 0) & (in_other_files == 0),
        SAME_CAMERA: (in_other_files > 0) & (in_other_cameras == 0),
    }
