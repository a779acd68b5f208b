"""Exact search on an accelerator: with FAISS where that works, and otherwise with torch."""

import logging
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from dlstl.blocks import blocks
from dlstl.graph.exact import Found
from dlstl.graph.heaps import pack, unpack

log = logging.getLogger("dlstl")

FAISS_LARGEST_K = 2048  # GPU_MAX_SELECTION_K in faiss/gpu/utils/DeviceDefs.cuh
FAISS_ROOM = 2**31  # bytes. FAISS aborts the process if it cannot make its cuBLAS handle.
BLOCK_BYTES = 2**29  # the card is shared with a model in training

TRIAL_SECONDS = 60.0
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
    if sys.platform == "darwin":  # FAISS and torch each bundle libomp there, and two copies can crash the process
        return False
    try:
        import faiss  # noqa: F401
    except Exception as error:  # a broken install raises ImportError, OSError or RuntimeError
        log.info("FAISS does not load (%s), so neighbours are searched exactly without it.", error)
        return False
    return True


@cache
def faiss_works(card: int) -> bool:
    """Whether FAISS can search on this card. Tried in a child process, as FAISS aborts if it lacks the kernels."""
    if not faiss_loads():
        return False
    command = [sys.executable, "-P", "-c", TRIAL, str(card)]
    try:
        trial = subprocess.run(command, capture_output=True, text=True, timeout=TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        reason = f"no answer in {TRIAL_SECONDS:g} s"
    else:
        if not trial.returncode:
            return True
        reason = (trial.stderr.strip().splitlines() or [f"exit status {trial.returncode}"])[-1]
    log.info("FAISS cannot search on GPU %d (%s), so torch does.", card, reason)
    return False


def search(queries: np.ndarray, base: np.ndarray, k: int, device: str) -> tuple[Found, str] | None:
    """The neighbours and the search's name, or None if the device has no room for it."""
    import torch

    from dlstl.accelerator import free_memory, is_out_of_memory

    place = torch.device(device)
    card = place.index or 0
    if place.type == "cuda" and k <= FAISS_LARGEST_K and free_memory(place) >= FAISS_ROOM and faiss_works(card):
        torch.cuda.empty_cache()  # FAISS cannot use what torch has set aside
        try:
            return _in_blocks(partial(_by_faiss, card=card), queries, base, k), "exact (FAISS, GPU)"
        except RuntimeError as error:
            log.info("FAISS failed on GPU %d (%s), so torch takes this search.", card, error)
    try:
        return _in_blocks(partial(_by_torch, device=device), queries, base, k), "exact (torch, GPU)"
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    log.info("The device %s is out of memory, so this search runs on the CPU.", device)
    return None


def _in_blocks(
    best_of: Callable[[np.ndarray, np.ndarray, int], Found], queries: np.ndarray, base: np.ndarray, k: int
) -> Found:
    """With a bounded part of the queries and of the base on the card at a time."""
    keys = np.empty((len(queries), k), np.int64)
    for rows in blocks(len(queries), BLOCK_BYTES // (4 * base.shape[1] + 12 * k)):
        best = keys[rows, :0]
        for part in blocks(len(base), BLOCK_BYTES // (4 * base.shape[1])):
            indices, scores = best_of(queries[rows], base[part], min(k, part.stop - part.start))
            best = np.sort(np.hstack([best, pack(indices + part.start, scores)]), axis=1)[:, -k:]
        keys[rows] = best
    return unpack(keys)


def _by_faiss(queries: np.ndarray, base: np.ndarray, k: int, card: int) -> Found:
    import faiss

    scores, indices = faiss.knn_gpu(_resources(), queries, base, k, metric=faiss.METRIC_INNER_PRODUCT, device=card)
    return indices, scores


@cache
def _resources() -> Any:
    """FAISS's streams and cuBLAS handles, made once. They hold no scratch memory, which training needs."""
    import faiss

    resources = faiss.StandardGpuResources()
    resources.noTempMemory()
    resources.setPinnedMemory(0)
    return resources


def _by_torch(queries: np.ndarray, base: np.ndarray, k: int, device: str) -> Found:
    import torch

    from dlstl.accelerator import exact_float32

    asking, asked = torch.tensor(queries, device=device), torch.tensor(base, device=device)
    with exact_float32():
        tiles = [(asking[rows] @ asked.T).topk(k) for rows in blocks(len(queries), BLOCK_BYTES // (4 * len(base)))]
    scores, indices = (torch.cat(parts).cpu().numpy() for parts in zip(*tiles, strict=True))
    return indices, scores
