"""Where each true match ranks, found by counting the gallery rows ahead of it. The gallery is never sorted."""

import numpy as np
from numba import njit

# Up to this many matches, one vectorised count for each beats one binary search for each gallery row.
FEW_MATCHES = 128


def candidates(query: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the gallery, and the span (queries, 2) of it that shares each query's value. -1 shares nothing."""
    order = np.argsort(gallery, kind="stable")
    spans = np.column_stack([np.searchsorted(gallery[order], query, side) for side in ("left", "right")])
    spans[query < 0] = 0
    return order, spans


@njit(cache=True, nogil=True)
def rank_matches(
    similarities: np.ndarray,
    first_query: int,
    query: np.ndarray,
    gallery: np.ndarray,
    same_label: tuple[np.ndarray, np.ndarray],
    same_file: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Write to `out` (queries, 3) the first match's rank, AP and INP of each query in a block of similarities.

    `query` and `gallery` are (3, rows): label, camera and id. `same_label` and `same_file` are from `candidates`.
    A query with no match is left alone, and one with a NaN or infinite similarity gets NaN.
    """
    wrong, found = np.empty(similarities.shape[1], np.float32), np.empty(similarities.shape[1], np.float32)
    for offset in range(len(similarities)):
        q, row, finite = first_query + offset, similarities[offset], True
        for j in range(len(row)):
            wrong[j] = row[j]
            finite &= abs(row[j]) < np.float32(np.inf)
        if not finite:
            out[q, 0] = np.nan
            continue
        for at in range(same_file[1][q, 0], same_file[1][q, 1]):
            wrong[same_file[0][at]] = -np.inf
        count, camera = 0, query[1, q]
        for at in range(same_label[1][q, 0], same_label[1][q, 1]):
            j = same_label[0][at]
            if wrong[j] > -np.inf and (camera < 0 or gallery[1, j] != camera):
                found[count] = row[j]
                count += 1
            wrong[j] = -np.inf
        if count == 0:
            continue
        ahead = _wrong_ahead(wrong, np.sort(found[:count]))
        precision = 0.0
        for hit in range(1, count + 1):
            precision += hit / (hit + ahead[count - hit])
        out[q, 0] = 1 + ahead[count - 1]
        out[q, 1] = precision / count
        out[q, 2] = count / (count + ahead[0])


@njit(cache=True, nogil=True)
def _wrong_ahead(wrong: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """For each of the ascending `matches`, how many of `wrong` are at least as similar. Ties count against it."""
    ahead = np.zeros(len(matches), np.int64)
    if len(matches) <= FEW_MATCHES:
        for m in range(len(matches)):
            level, count = matches[m], np.int32(0)
            for j in range(len(wrong)):
                count = np.int32(count + np.int32(wrong[j] >= level))
            ahead[m] = count
        return ahead
    for value in wrong:
        if value >= matches[0]:
            low, span = 0, len(matches)
            while span > 1:
                half = span // 2
                low += half * (matches[low + half] <= value)
                span -= half
            ahead[low] += 1
    for m in range(len(matches) - 2, -1, -1):
        ahead[m] += ahead[m + 1]
    return ahead
