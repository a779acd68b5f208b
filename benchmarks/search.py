"""Search: how well its confidence holds, and how long one photo takes.

    python benchmarks/search.py confidence SET...    # a SET is FILE.npz, or QUERIES.npz:GALLERY.npz, with labels
    python benchmarks/search.py fit SET...           # the weights in dlstl/inference/match_confidence.py
    python benchmarks/search.py cameras FILE.npz     # with labels, cameras, and the splits query and gallery
    python benchmarks/search.py speed RUN PHOTO

Each trial takes a third of the identities out of the gallery, and keeps their queries.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import dlstl
from dlstl.data.read import read
from dlstl.graph.features import unit
from dlstl.inference.cameras import CameraOffsets
from dlstl.inference.gallery import Gallery
from dlstl.inference.match_confidence import SHORTLIST, background_of, log_ratios, match_confidence
from dlstl.metrics.retrieval import score_retrieval

QUERIES, ROWS, TOP = 500, 100_000, 10
EACH = {"1": 1, "4": 4, "all": None}  # gallery images of an identity

Trial = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # the queries and their labels; the gallery and its


def sizes_for(name: str) -> dict[str, int | None]:
    gallery = read(name.split(":")[-1])
    return EACH if len(gallery) > len(gallery.distinct("label")) else {"1": 1}


def trials(name: str, each: int | None, count: int) -> Iterator[Trial]:
    sets = [read(file) for file in name.split(":")]
    for seed in range(count):
        rng, query, gallery = np.random.default_rng(seed), sets[0], sets[-1]
        if len(sets) == 1:
            asks = query.column("split") == "query"
            asks = asks if asks.any() else rng.random(len(query)) < 0.3
            query, gallery = query.take(asks), query.take(~asks)
        labels, present = gallery.column("label"), rng.permutation(gallery.distinct("label"))
        kept = [rng.permutation(np.flatnonzero(labels == label))[:each] for label in present[: 2 * len(present) // 3]]
        query, gallery = query.take(rng.permutation(len(query))[:QUERIES]), gallery.take(np.concatenate(kept))
        yield unit(query.embeddings()), query.column("label"), unit(gallery.embeddings()), gallery.column("label")


def confidence(*names: str) -> None:
    print("| Set | Images of each | First match right | At 0.9 or more | Of those, right | Any rank: right ", end="")
    print("| Under 0.2 | Of those, absent | Calibration error |\n|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in names:
        sets = " → ".join(Path(file).stem for file in name.split(":"))
        for title, each in sizes_for(name).items():
            found = []
            for queries, labels, gallery, gallery_labels in trials(name, each, 3):
                searched = Gallery(gallery, gallery_labels, np.full(len(gallery), ""))
                table = searched.search(queries, labels, np.full(len(queries), ""), TOP).table
                absent = ~table["query"].isin(gallery_labels)
                found.append([table["rank"] == 1, table["query"] == table["match"], absent, table["confidence"]])
            first, right, absent, sureness = (np.concatenate(column) for column in zip(*found, strict=True))
            sure, unlikely = sureness >= 0.9, sureness < 0.2
            error = (
                np.abs(np.bincount((sureness[first] * 10).astype(int), (sureness - right)[first])).sum() / first.sum()
            )
            shares = (
                right[first],
                sure[first],
                right[first & sure],
                right[sure],
                unlikely[first],
                absent[first & unlikely],
            )
            cells = [f"{100 * share.mean():.1f}" if len(share) else "none" for share in shares]
            print(f"| {sets} | {title} | {' | '.join(cells)} | {100 * error:.1f} |")


def fit(*names: str) -> None:
    from scipy.optimize import minimize

    ratios, sizes, right, weights = [], [], [], []
    for name in names:
        for each in sizes_for(name).values():
            for queries, labels, gallery, gallery_labels in trials(name, each, 1):
                cosines = queries @ gallery.T
                near = np.argsort(-cosines, axis=1)[:, :SHORTLIST]
                cosines, matches = np.take_along_axis(cosines, near, 1), near[:, :TOP]
                ratios.append(
                    log_ratios(queries, gallery, matches, near, cosines, background_of(gallery)).reshape(-1, 2)
                )
                sizes.append(np.full((matches.size, 1), len(gallery)))
                right.append((gallery_labels[matches] == labels[:, None]).ravel())
                weights.append(np.tile([TOP - 1, *[1] * (TOP - 1)], len(queries)))  # half goes to first matches
    ratios, sizes, right, weights = map(np.concatenate, (ratios, sizes, right, weights))

    def loss(numbers: np.ndarray) -> float:
        sureness = match_confidence(ratios, sizes, numbers.reshape(3, 2))
        return -np.average(np.log(np.where(right, sureness, 1 - sureness) + 1e-9), weights=weights)

    print(minimize(loss, [-15, -5, 0.5, 0.5, -5, -2]).x.reshape(3, 2).round(2).tolist())


def cameras(file: str) -> None:
    """The offsets are measured on half of the identities, and the others are scored."""
    data = read(file)
    features, names, labels = unit(data.embeddings()), data.column("camera"), data.codes("label")
    offsets = CameraOffsets.measure(features[labels % 2 == 0], names[labels % 2 == 0])
    query, gallery = ((data.column("split") == split) & (labels % 2 == 1) for split in ("query", "gallery"))
    codes = {"query_cameras": data.codes("camera")[query], "gallery_cameras": data.codes("camera")[gallery]}
    corrected = offsets.removed(features, names)
    for title, asking, asked in (
        ("as they are", features, features),
        ("the gallery corrected", features, corrected),
        ("both corrected", corrected, corrected),
    ):
        scores = score_retrieval(asking[query], asked[gallery], labels[query], labels[gallery], **codes)
        print(f"{title}: R1 {scores.r1:.1f}, mAP {scores.map:.1f}")


def speed(run: str, photo: str) -> None:
    """The gallery is made up, but has the model's width and its record."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "gallery.npz")
        width = dlstl.embed(run, photo, out=file).features.shape[1]
        record = np.load(file)["dlstl_model"]
        features = unit(np.random.default_rng(0).standard_normal((ROWS, width), np.float32))
        np.savez(file, features=features, paths=[f"/photos/{row:06}.jpg" for row in range(ROWS)], dlstl_model=record)
        command = [sys.executable, "-m", "dlstl", "search", run, "--query", photo, "--gallery", file]
        wall, cpu = fastest(lambda: subprocess.run(command, check=True, capture_output=True), 2)
        print(f"{ROWS:,} × {width}, the command: {wall:.2f} s, {cpu:.2f} s of CPU time")
        model = dlstl.load(run)
        gallery, query = model.gallery(file).gallery, model.embed(photo)
        wall, cpu = fastest(lambda: gallery.search(query, np.zeros(1), np.array([""]), TOP), 10)
        print(f"Loaded, beyond the embedding: {1000 * wall:.0f} ms, {1000 * cpu:.0f} ms of CPU time")


def fastest(work: Callable[[], object], repeats: int) -> np.ndarray:
    def clocks() -> np.ndarray:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime])

    taken = []
    for _ in range(repeats):
        started = clocks()
        work()
        taken.append(clocks() - started)
    return np.min(taken, axis=0)


if __name__ == "__main__":
    {"confidence": confidence, "fit": fit, "cameras": cameras, "speed": speed}[sys.argv[1]](*sys.argv[2:])
