"""Approximate search with an inverted file: each query is compared with the rows of its nearest k-means cells.

FAISS trains the cells. Its own IVF index then scans them one query at a time; here all the queries that probe a cell
meet it in one matrix product, which is several times faster for the same answer.
"""

import logging

import numpy as np

from dlstl.blocks import blocks, for_blocks
from dlstl.graph.exact import Found, search_float32
from dlstl.graph.heaps import Heaps, pack, unpack

log = logging.getLogger("dlstl")

RECALL = 0.95
RECALL_SAMPLE = 1000
ROWS_TO_TRAIN_A_CELL = 40
PROBES_AT_ONCE = 2**21
TILE_ENTRIES = 2**19


def search_inverted_file(queries: np.ndarray, base: np.ndarray, k: int) -> tuple[Found, str]:
    """The neighbours and the search's name. It probes as many cells as a sample of queries needs to reach RECALL."""
    from threadpoolctl import threadpool_limits

    centres = _train_cells(base)
    home = search_float32(base, centres, 1)[0][:, 0]
    probes, recall = _choose_probes(queries, base, k, centres, home)
    log.info(
        "Comparing %s rows with %s is too much for an exact search, so it is approximate. On a sample it finds %.1f%% "
        "of the true neighbours.",
        f"{len(queries):,}",
        f"{len(base):,}",
        100 * recall,
    )
    members, cells = _grouped(home, len(centres))
    stored = [np.ascontiguousarray(base[members[cell]].T) for cell in cells]
    indices, similarities = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)

    def search(rows: slice) -> None:
        block = queries[rows]
        heaps, probed = Heaps(len(block), k), search_float32(block, centres, probes)[0]
        # The nearest cell goes first: it sets a floor that few rows of the others pass.
        for stage in probed[:, :1], probed[:, 1:]:
            entries, groups = _grouped(stage.ravel(), len(centres))
            for cell, columns, group in zip(cells, stored, groups, strict=True):
                asking = entries[group] // max(1, stage.shape[1])
                for part in blocks(len(asking), TILE_ENTRIES // max(1, columns.shape[1])):
                    heaps.offer_to(asking[part], block.take(asking[part], axis=0) @ columns, cell.start)
        places, scores = heaps.ranked()
        found, scores = unpack(pack(members[places], scores))
        short = places[:, -1] < 0  # their cells held fewer than k rows
        if short.any():
            found[short], scores[short] = search_float32(block[short], base, k)
        indices[rows], similarities[rows] = found, scores

    # The products are too small for BLAS to share out, so each thread takes its own queries.
    with threadpool_limits(1, "blas"):
        for_blocks(search, len(queries), min(PROBES_AT_ONCE // probes, 2**15))
    return (indices, similarities), f"approximate ({probes} of {len(centres)} cells, recall {recall:.3f})"


def _train_cells(base: np.ndarray) -> np.ndarray:
    import faiss

    count = max(1, min(int(2 * np.sqrt(len(base))), len(base) // ROWS_TO_TRAIN_A_CELL))
    kmeans = faiss.Kmeans(
        base.shape[1],
        count,
        niter=10,
        spherical=True,
        min_points_per_centroid=1,
        max_points_per_centroid=ROWS_TO_TRAIN_A_CELL,
    )
    kmeans.train(base)
    return np.asarray(kmeans.centroids)


def _choose_probes(
    queries: np.ndarray, base: np.ndarray, k: int, centres: np.ndarray, home: np.ndarray
) -> tuple[int, float]:
    """The fewest cells in which a sample of queries finds RECALL of its true neighbours, and the share it finds."""
    sample = queries[np.random.default_rng(0).permutation(len(queries))[:RECALL_SAMPLE]]
    truth = search_float32(sample, base, k)[0]
    if queries is base and k > 1:
        truth = truth[:, 1:]  # finding itself earns a query nothing
    turn = np.argsort(search_float32(sample, centres, len(centres))[0], axis=1)
    needed = np.take_along_axis(turn, home[truth], axis=1) + 1
    probes = int(np.quantile(needed, RECALL, method="higher"))
    return probes, float(np.mean(needed <= probes))


def _grouped(values: np.ndarray, count: int) -> tuple[np.ndarray, list[slice]]:
    """The order that sorts `values`, and the slice of it that each of 0 to count - 1 fills."""
    ends = np.concatenate([[0], np.bincount(values, minlength=count).cumsum()]).tolist()
    # NumPy sorts 16-bit integers by radix.
    return np.argsort(values.astype(np.min_scalar_type(count)), kind="stable"), list(map(slice, ends, ends[1:]))
