"""Where each true match ranks, found by counting the gallery rows ahead of it. The gallery is never sorted."""

import numpy as np
from numba import njit

# Up to this many matches, one vectorised count for each beats one binary search for each gallery row.
FEW_MATCHES = 96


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


@njit(cache=True, nogil=True)
def rank_matches(similarities: np.ndarray, query: np.ndarray, gallery: np.ndarray, out: np.ndarray) -> None:
    """Write the first match's rank, AP and INP of each query to `out` (queries, 3). Rows with no match are left alone.

    `query` is (3, queries) and `gallery` (3, gallery rows): label, camera and id.
    """
    wrong = np.empty(similarities.shape[1], np.float32)
    found = np.empty(similarities.shape[1], np.float32)
    labels, cameras, ids = gallery[0], gallery[1], gallery[2]
    for q in range(len(similarities)):
        label, camera, file = query[0, q], query[1, q], query[2, q]
        if label < 0:
            continue
        row, count = similarities[q], 0
        for j in range(len(row)):
            wrong[j] = row[j]
            same_file = file >= 0 and ids[j] == file
            if labels[j] == label or same_file:
                wrong[j] = -np.inf
                if not same_file and (camera < 0 or cameras[j] != camera):
                    found[count] = row[j]
                    count += 1
        if count == 0:
            continue
        ahead = _wrong_ahead(wrong, np.sort(found[:count]))
        precision = 0.0
        for hit in range(1, count + 1):
            precision += hit / (hit + ahead[count - hit])
        out[q, 0] = 1 + ahead[count - 1]
        out[q, 1] = precision / count
        out[q, 2] = count / (count + ahead[0])
