"""Exact search on a GPU with FAISS, and the checks that FAISS can be used at all."""

import logging
import subprocess
import sys
from functools import cache

import numpy as np

from dlstl.blocks import blocks
from dlstl.graph.exact import Found
from dlstl.graph.heaps import pack, unpack

log = logging.getLogger("dlstl")

LARGEST_K = 2048  # GPU_MAX_SELECTION_K in faiss/gpu/utils/DeviceDefs.cuh
BLOCK_BYTES = 2**29  # the card is shared with a model in training

TRIAL = """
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
def works(card: int) -> bool:
    """Whether FAISS can search on this card. Tried in a child process, as FAISS aborts if it lacks the kernels."""
    if not faiss_loads():
        return False
    trial = subprocess.run([sys.executable, "-P", "-c", TRIAL, str(card)], capture_output=True, text=True)
    if trial.returncode:
        reason = (trial.stderr.strip().splitlines() or [f"exit status {trial.returncode}"])[-1]
        log.info("FAISS cannot search on GPU %d (%s), so neighbours are searched on the CPU.", card, reason)
    return trial.returncode == 0


def search(queries: np.ndarray, base: np.ndarray, k: int, card: int) -> Found:
    """Exact search, with a bounded part of the queries and of the base on the card at a time."""
    import faiss

    resources = faiss.StandardGpuResources()
    resources.setTempMemory(BLOCK_BYTES)
    keys = np.empty((len(queries), k), np.int64)
    for rows in blocks(len(queries), BLOCK_BYTES // (4 * base.shape[1] + 12 * k)):
        best = keys[rows, :0]
        for part in blocks(len(base), BLOCK_BYTES // (4 * base.shape[1])):
            wanted = min(k, part.stop - part.start)  # asked for more, FAISS pads with -1
            scores, indices = faiss.knn_gpu(
                resources, queries[rows], base[part], wanted, metric=faiss.METRIC_INNER_PRODUCT, device=card
            )
            best = np.sort(np.hstack([best, pack(indices + part.start, scores)]), axis=1)[:, -k:]
        keys[rows] = best
    return unpack(keys)
