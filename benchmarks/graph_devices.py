"""k-NN, clustering and scoring of synthetic identities on the best device, checked against the CPU on a sample.

usage: python benchmarks/graph_devices.py ROWS WIDTH
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from graph_inputs import load, write_synthetic
from sklearn.metrics import adjusted_rand_score

from dlstl.engine.device import choose_device
from dlstl.graph.cluster import find_identities
from dlstl.graph.knn import nearest
from dlstl.metrics.retrieval import score_retrieval

SAMPLE = 13_000  # rows that the CPU searches exactly


def timed(name: str, work: Callable[[], Any]) -> Any:
    started = time.perf_counter()
    result = work()
    print(f"{name}: {time.perf_counter() - started:.2f} s {getattr(result, 'search', '')}", flush=True)
    return result


def main(rows: int, width: int) -> int:
    device = str(choose_device("auto"))
    with tempfile.TemporaryDirectory() as scratch:
        write_synthetic(Path(scratch), {"train": rows}, width, rows // 17)
        features, labels, _ = load(Path(scratch), "train")

    sample = features[np.argsort(labels)[:SAMPLE]]  # whole identities; this also warms everything up
    one, other = (nearest(sample, k=30, device=where).indices for where in (device, "cpu"))
    shared = (one[:, :, None] == other[:, None]).any(2).mean()
    agreement = adjusted_rand_score(*(find_identities(sample, device=where).labels for where in (device, "cpu")))
    print(f"{device} against cpu: {shared:.4%} of the same neighbours, clusters' adjusted Rand index {agreement:.4f}")

    timed("k-NN", lambda: nearest(features, k=30, device=device))
    timed("Clustering", lambda: find_identities(features, device=device))
    queries = min(3368, rows // 5)
    sides = features[:queries], features[queries:], labels[:queries], labels[queries:]
    timed("Scoring, which is always on the CPU", lambda: score_retrieval(*sides))
    return int(shared < 0.999 or agreement < 0.99)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*map(int, sys.argv[1:])))
