"""Embedding, the store and a loaded model, timed: python benchmarks/store.py PHOTOS [PART ...]

PHOTOS is a folder with at least 48 JPEG files under it. The parts are embed, renamed, killed, predict and classes.
"""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

import dlstl

VIT = "vit_base_patch14_dinov2.lvd142m"
COUNT = 48


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*words: object) -> list[str]:
    return [sys.executable, "-m", "dlstl", *map(str, words)]


def run(*words: object) -> float:
    return seconds(lambda: subprocess.run(command(*words), check=True, capture_output=True))


def copied(photos: list[Path], folder: str, count: int) -> str:
    """In two classes. Bytes after a JPEG's end make each file a new one, with the same picture."""
    for number in range(count):
        file = Path(folder, "ab"[number % 2], f"{number}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(photos[number % len(photos)].read_bytes() + f"{folder}{number}".encode())
    return folder


def embed(photos: list[Path]) -> str:
    """Both sides load their model first. Plain timm stretches the images as dlstl does."""
    import timm
    import torch
    from torchvision.transforms import v2

    from dlstl.data.read import read
    from dlstl.inference.predictor import Predictor

    data = read(copied(photos, "embed", COUNT))
    net, found = timm.create_model(VIT, pretrained=True, img_size=224).eval(), []
    statistics = net.pretrained_cfg["mean"], net.pretrained_cfg["std"]
    prepare = v2.Compose(
        [v2.Resize((224, 224)), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(*statistics)]
    )

    @torch.inference_mode()
    def plain() -> None:
        for paths in np.array_split(data.column("path"), COUNT // 16):
            found.append(net(torch.stack([prepare(Image.open(path).convert("RGB")) for path in paths])))

    predictor = Predictor.of_backbone(VIT, data, "cpu")
    theirs, ours = seconds(plain), seconds(lambda: predictor(data))
    cosine = (torch.nn.functional.normalize(torch.cat(found)).numpy() * predictor(data).features).sum(1).min()
    return f"{COUNT / ours:.1f} a second, against {COUNT / theirs:.1f}: {theirs / ours:.2f}x; least cosine {cosine:.5f}"


def renamed(photos: list[Path]) -> str:
    """With a light net, since only the first pass depends on it."""
    options = "--backbone", "resnet18.tv_in1k", "--out", "e.npz"
    first = run("embed", copied(photos, "before", 2000), *options)
    Path("before").rename("after")
    shutil.copy(photos[0], "after/a/new.jpg")
    again, alone = run("embed", "after", *options), run("embed", photos[1], *options)
    return f"{first:.1f} s at first, {again:.1f} s with one more photo, and {alone:.1f} s for one photo alone"


def killed(photos: list[Path]) -> str:
    """What a kill can lose is the longest wait between two saves."""
    words, saves, count = ("embed", copied(photos, "killed", 200), "--backbone", VIT, "--out", "e.npz"), [], None
    with subprocess.Popen(command(*words), stderr=subprocess.DEVNULL) as process:
        while len(saves) < 8 and process.poll() is None:
            time.sleep(0.1)
            if Path("cache/dlstl.sqlite").exists():
                with closing(sqlite3.connect("cache/dlstl.sqlite")) as database:
                    tables = database.execute("SELECT count(*) FROM sqlite_master WHERE name = 'uses'").fetchone()[0]
                    now = tables and database.execute("SELECT count(*) FROM uses WHERE bytes > 3000").fetchone()[0]
                saves += [time.perf_counter()] * (count is not None and now > count)
                count = now
        process.kill()
    return f"at most {np.diff(saves).max():.1f} s between saves"


def predict(photos: list[Path]) -> str:
    import onnxruntime

    result = dlstl.adapt(copied(photos, "s", 8), copied(photos[8:], "t", 8), task="classify", device="cpu")
    dlstl.export(result.run, "m.onnx")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or its idle threads slow torch down
    model, session = dlstl.load(result.run, device="cpu"), onnxruntime.InferenceSession("m.onnx", options)
    ours = [seconds(lambda photo=photo: model.predict(photo)) for photo in photos[:11]]
    theirs = [
        seconds(lambda photo=photo: session.run(None, {"images": np.asarray(Image.open(photo).convert("RGB"))[None]}))
        for photo in photos[:11]
    ]
    return f"{1000 * np.median(ours):.0f} ms, against {1000 * np.median(theirs):.0f} for the export"


def classes(_photos: list[Path]) -> str:
    """Made-up embeddings, 128 wide: 300,000 rows in 5,000 classes, and a tenth of both."""
    lines, rng = [], np.random.default_rng(0)
    for count in 500, 5000:
        centres = rng.normal(size=(count, 128)).astype(np.float32)
        for name, each in ("s", 5), ("t", 60):
            labels = np.repeat(range(count), each)
            noise = rng.standard_normal((len(labels), 128), np.float32)
            np.savez(name, features=centres[labels] + noise + 0.3 * (name == "t"), labels=labels)
        taken = run("transduce", "--source", "s.npz", "--target", "t.npz", "--task", "classify")
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        lines.append(f"{len(labels):,} rows: {taken:.0f} s, {peak:.2f} GB")
    return "; ".join(lines)


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).resolve().rglob("*.jpg"))
    parts = {part.__name__: part for part in (classes, embed, renamed, killed, predict)}  # the first reads peak memory
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["DLSTL_CACHE"] = str(Path("cache").resolve())
        for name in sys.argv[2:] or parts:
            print(f"{name}: {parts[name](files[:: max(1, len(files) // COUNT)])}", flush=True)
