"""Time dlstl's graph and scoring functions beside their peers, and print a Markdown table. See docs/graph.md."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import graph_inputs as inputs
import graph_ours as ours
import graph_peers as peers
import numpy as np
from measure import Measured, Prepare, apart, bytecode_cache, measure_command, measure_function

from dlstl.blocks import cores
from dlstl.graph.swap import energy

HEADER = ("Job", "Peer", "Peer's function", "dlstl's function", "Speed-up", "Whole command", "Result")
LABEL_COUNTS = (10, 31, 126, 751)
MOST_LABELS_FOR_GCO = 126  # its time grows with the square of the labels


@dataclass(frozen=True)
class Row:
    job: str
    function: Measured | None = None
    command: Measured | None = None
    peer_name: str = ""
    peer: Measured | None = None
    result: str = ""

    def cells(self) -> tuple[str, ...]:
        def cell(run: Measured | None) -> str:
            return f"{run.seconds:.3g} s, {run.gigabytes:.2f} GB" if run else ""

        gain = f"{self.peer.seconds / self.function.seconds:.1f}×" if self.peer and self.function else ""
        return self.job, self.peer_name, cell(self.peer), cell(self.function), gain, cell(self.command), self.result


def ranking(folder: Path, scratch: Path) -> Iterator[Row]:
    mine, theirs = measure_function(ours.ranking, folder), _peer(peers.ranking, folder)
    yield Row("Ranking from similarities", mine, None, "fast-reid, Cython", theirs, _scores(mine, theirs))


def scoring(folder: Path, scratch: Path) -> Iterator[Row]:
    mine, theirs = measure_function(ours.scoring, folder), _peer(peers.scoring, folder)
    yield Row("Scoring from embeddings", mine, _evaluate(folder), "fast-reid, Cython", theirs, _scores(mine, theirs))


def clustering(folder: Path, scratch: Path) -> Iterator[Row]:
    mine, theirs = measure_function(ours.clustering, folder), _peer(peers.clustering, folder)
    result = f"{mine.result.max() + 1} clusters"
    if theirs:
        result += f"; peer {theirs.result.max() + 1}; {np.sum(mine.result != theirs.result)} rows labelled differently"
    yield Row("Jaccard and DBSCAN", mine, _discover(folder / "train.npz"), "fast-reid, scikit-learn", theirs, result)


def reranking(folder: Path, scratch: Path) -> Iterator[Row]:
    mine, theirs = measure_function(ours.reranking, folder), _peer(peers.reranking, folder)
    yield Row("Re-ranking and scoring", mine, _evaluate(folder, "--rerank"), "fast-reid", theirs, _scores(mine, theirs))


def knn(folder: Path, scratch: Path) -> Iterator[Row]:
    theirs = _peer(peers.knn, folder)
    for torch_loaded, job in (False, "Exact k-NN, k = 30"), (True, "The same with torch loaded, as in training"):
        mine = measure_function(ours.knn, folder, torch_loaded)
        result = f"{ours.shared_neighbours(mine.result, theirs.result):.3%} of neighbours shared" if theirs else ""
        yield Row(job, mine, None, "FAISS flat", theirs, result)


def swap(folder: Path, scratch: Path) -> Iterator[Row]:
    apart(inputs.write_swap_problems, folder, scratch, LABEL_COUNTS)
    for count in LABEL_COUNTS:
        terms, source = scratch / f"terms{count}.npz", scratch / f"source{count}.npz"
        mine = measure_function(ours.swap, terms)
        theirs = _peer(peers.swap, terms) if count <= MOST_LABELS_FOR_GCO else None
        reached = energy(**np.load(terms), labels=mine.result)
        result = f"energy {reached:.1f}"
        if theirs:
            result += f", {reached / energy(**np.load(terms), labels=theirs.result) - 1:+.3%} against the peer"
        command = measure_command(
            "transduce", "--source", source, "--target", folder / "train.npz", "--task", "classify", "--solver", "swap"
        )
        yield Row(f"α-β swap, {count} labels", mine, command, "GCO" if theirs else "", theirs, result)


def large_gallery(folder: Path, scratch: Path) -> Iterator[Row]:
    apart(inputs.write_synthetic, scratch, {"query": 11_659, "gallery": 82_161}, 2048, 3060)
    yield Row("Scoring 11,659 × 82,161, synthetic", command=_evaluate(scratch))


def million(folder: Path, scratch: Path) -> Iterator[Row]:
    runs = []
    for rows in 100_000, 1_000_000:
        apart(inputs.write_synthetic, scratch, {"target": rows}, 64, rows // 20)
        runs.append(_discover(scratch / "target.npz"))
        result = f"{runs[1].seconds / runs[0].seconds:.1f}× the time of 100,000" if len(runs) > 1 else ""
        yield Row(f"`transduce`, {rows:,} × 64, synthetic", command=runs[-1], result=result)


def recall(folder: Path, scratch: Path) -> Iterator[Row]:
    apart(inputs.write_synthetic, scratch, {"target": 200_000}, 64, 10_000)
    for job, where, name in ("Market (forced)", folder, "train"), ("200,000 × 64, synthetic", scratch, "target"):
        mine = measure_function(ours.recall, where, name)
        yield Row(f"Approximate k-NN, {job}", mine, result="recall {:.3f} by brute force; {}".format(*mine.result))


def small(folder: Path, scratch: Path) -> Iterator[Row]:
    apart(inputs.write_synthetic, scratch, {"query": 200, "gallery": 500}, 128, 25)
    files = "--source", scratch / "query.npz", "--target", scratch / "gallery.npz"
    yield Row("Small files: `evaluate`", command=_evaluate(scratch))
    yield Row("Small files: `evaluate --rerank`", command=_evaluate(scratch, "--rerank"))
    yield Row("Small files: `transduce`, retrieve", command=_discover(scratch / "gallery.npz"))
    yield Row("Small files: `transduce`, classify", command=measure_command("transduce", *files, "--task", "classify"))


def _evaluate(folder: Path, *options: str) -> Measured:
    files = "--query", folder / "query.npz", "--gallery", folder / "gallery.npz"
    return measure_command("evaluate", *files, *options, "--json")


def _discover(target: Path) -> Measured:
    return measure_command("transduce", "--target", target, "--task", "retrieve", "--set", "shrink=false")


def _peer(prepare: Prepare, *args: Path) -> Measured | None:
    try:
        return measure_function(prepare, *args)
    except ImportError as error:
        print(f"No peer for {prepare.__name__}: {error}", file=sys.stderr)
        return None


def _scores(mine: Measured, theirs: Measured | None) -> str:
    result = "R1 {:.3f}, mAP {:.3f}, mINP {:.3f}".format(*mine.result)
    return result + ("; peer {:.3f}, {:.3f}, {:.3f}".format(*theirs.result) if theirs else "")


JOBS: dict[str, Callable[[Path, Path], Iterator[Row]]] = {
    job.__name__.replace("_", "-"): job
    for job in (ranking, scoring, clustering, reranking, knn, swap, large_gallery, million, recall, small)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings", type=Path, help="a folder with Market's train.npz, query.npz and gallery.npz")
    parser.add_argument("--only", choices=JOBS, action="append", help="run this job alone; may be repeated")
    options = parser.parse_args()
    for name in "train.npz", "query.npz", "gallery.npz":
        if not (options.embeddings / name).is_file():
            parser.error(f"{options.embeddings / name} does not exist; docs/graph.md says how to make it")

    with bytecode_cache(), tempfile.TemporaryDirectory() as warm_up:
        list(small(options.embeddings, Path(warm_up)))  # compiles the kernels and the bytecode
        print(f"Threads: {cores()}. BLAS: {apart(peers.blas_kernels)}.")
        print("Each cell gives a time and the peak memory of its process.\n")
        print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
        for name in options.only or JOBS:
            with tempfile.TemporaryDirectory() as scratch:
                for row in JOBS[name](options.embeddings, Path(scratch)):
                    print("|", " | ".join(row.cells()), "|", flush=True)


if __name__ == "__main__":
    main()
