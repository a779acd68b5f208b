"""The searches that FAISS runs: exact on a GPU, and an inverted file for sets too large to search exactly on a CPU."""

import logging
import subprocess
import sys
from functools import cache

import numpy as np

from dlstl.graph.exact import Found, search_float32
from dlstl.graph.heaps import pack, unpack
from dlstl.metrics.blocks import blocks

log = logging.getLogger("dlstl")

GPU_LARGEST_K = 2048  # GPU_MAX_SELECTION_K in faiss/gpu/utils/DeviceDefs.cuh
GPU_BLOCK_BYTES = 2**29  # the card is shared with a model in training
RECALL = 0.95
RECALL_SAMPLE = 500
QUERY_BLOCK = 2**15

GPU_TRIAL = """
import sys, faiss, numpy
rows = numpy.eye(4, dtype="float32")
resources = faiss.StandardGpuResources()
resources.setTempMemory(2**26)
found = faiss.knn_gpu(resources, rows, rows, 2, metric=faiss.METRIC_INNER_PRODUCT, device=int(sys.argv[1]))[1]
sys.exit(found[:, 0].tolist() != [0, 1, 2, 3])
"""


@cache
def faiss_loads() -> bool:
    """Whether FAISS can be imported. Says so, once, if not."""
    try:
        import faiss  # noqa: F401
    except Exception as error:  # a broken install raises ImportError, OSError or RuntimeError
        log.info("FAISS does not load (%s), so neighbours are searched exactly on the CPU.", error)
        return False
    return True


@cache
def gpu_works(card: int) -> bool:
    """Whether FAISS can search on this card. Tried in a child process, as FAISS aborts if it lacks the kernels."""
    if not faiss_loads():
        return False
    trial = subprocess.run([sys.executable, "-P", "-c", GPU_TRIAL, str(card)], capture_output=True, text=True)
    if trial.returncode:
        reason = (trial.stderr.strip().splitlines() or [f"exit status {trial.returncode}"])[-1]
        log.info("FAISS cannot search on GPU %d (%s), so neighbours are searched on the CPU.", card, reason)
    return trial.returncode == 0


def search_gpu(queries: np.ndarray, base: np.ndarray, k: int, card: int) -> Found:
    """Exact search, with a bounded part of the queries and of the base on the card at a time."""
    import faiss

    resources = faiss.StandardGpuResources()
    resources.setTempMemory(GPU_BLOCK_BYTES)
    keys = np.empty((len(queries), k), np.int64)
    for rows in blocks(len(queries), GPU_BLOCK_BYTES // (4 * base.shape[1] + 12 * k)):
        best = keys[rows, :0]
        for part in blocks(len(base), GPU_BLOCK_BYTES // (4 * base.shape[1])):
            wanted = min(k, part.stop - part.start)  # asked for more, FAISS pads with -1
            scores, indices = faiss.knn_gpu(
                resources, queries[rows], base[part], wanted, metric=faiss.METRIC_INNER_PRODUCT, device=card
            )
            best = np.sort(np.hstack([best, pack(indices + part.start, scores)]), axis=1)[:, -k:]
        keys[rows] = best
    return unpack(keys)


def search_inverted_file(queries: np.ndarray, base: np.ndarray, k: int) -> tuple[Found, str]:
    """Approximate search, and its name. It probes as many lists as a sample of queries needs to reach RECALL."""
    import faiss

    lists = max(1, min(int(2 * np.sqrt(len(base))), len(base) // 64))
    index = faiss.index_factory(base.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid, index.cp.spherical = 64, True
    index.train(base)
    index.add(base)

    sample = queries[np.random.default_rng(0).permutation(len(queries))[:RECALL_SAMPLE]]
    # Judged by similarity and not by row, since any of several equal rows is a right answer.
    bar = search_float32(sample, base, k)[1][:, -1:] - 1e-6
    free = int(queries is base and k > 1)  # finding itself earns a query nothing
    index.nprobe = 1
    while (recall := np.mean((index.search(sample, k)[0] >= bar)[:, free:])) < RECALL and index.nprobe < lists:
        index.nprobe = min(lists, index.nprobe + max(1, index.nprobe // 4))
    log.info(
        "Comparing %s rows with %s is too much for an exact search. An approximate index finds %.1f%% of the true "
        "neighbours of a sample.",
        f"{len(queries):,}",
        f"{len(base):,}",
        100 * recall,
    )

    indices, similarities = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
    # Queries that probe the same lists, taken together, find those lists in the processor's cache.
    order = np.argsort(index.quantizer.assign(queries, 1)[:, 0], kind="stable")
    for part in blocks(len(queries), QUERY_BLOCK):
        rows = order[part]
        scores, found = index.search(queries[rows], k)
        indices[rows], similarities[rows] = unpack(pack(found.clip(0), scores))
        short = rows[(found < 0).any(axis=1)]  # their lists held fewer than k rows
        if len(short):
            indices[short], similarities[short] = search_float32(queries[short], base, k)
    return (indices, similarities), f"approximate (FAISS IVF{lists}, {index.nprobe} probes, recall {recall:.3f})"
