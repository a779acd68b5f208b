"""Sets whose publishers give labels or splits in text lists beside the images."""

from collections.abc import Iterator
from pathlib import Path

from dlstl.data.table import Data, Row, Skipped, table_of
from dlstl.data.tree import list_tree


def _pairs(file: Path) -> Iterator[list[str]]:
    return (line.split() for line in file.read_text(encoding="utf-8").splitlines() if line.strip())


def read_mnist_m(folder: Path) -> Data:
    rows = [
        (str(folder / f"mnist_m_{split}" / name), label, "", split)
        for split in ("train", "test")
        for name, label in _pairs(folder / f"mnist_m_{split}_labels.txt")
    ]
    return Data("mnist-m", table_of(rows))


def read_msmt17(folder: Path) -> Data:
    """Identities restart at 0 in the test lists, so a label says which half it is from."""
    rows: list[Row] = []
    for listed, split in {"train": "train", "val": "val", "query": "query", "gallery": "gallery"}.items():
        half = "train" if listed in ("train", "val") else "test"
        images = folder / half if (folder / half).is_dir() else folder / f"mask_{half}_v2"
        for name, identity in _pairs(folder / f"list_{listed}.txt"):
            rows.append((str(images / name), f"{half}-{identity}", str(int(name.split("_")[2])), split))
    return Data("msmt17", table_of(rows))


def read_sketchy(folder: Path) -> Data:
    """A label is `class/photo`. Test photos are the gallery, and their sketches the queries."""
    test = {Path(name).stem for name in (folder / "info/testset.txt").read_text(encoding="utf-8").splitlines()}
    invalid = {name for file in folder.glob("info/invalid-*.txt") for name, *_ in _pairs(file)}
    rows: list[Row] = []
    skipped: Skipped = {}
    for kind, test_split in (("photo", "gallery"), ("sketch", "query")):
        for image in map(Path, list_tree(folder / "256x256" / kind / "tx_000000000000", skipped).all_images()):
            photo = image.stem.partition("-")[0]
            if image.stem in invalid:
                skipped.setdefault("listed as invalid", []).append(str(image))
            else:
                rows.append(
                    (str(image), f"{image.parent.name}/{photo}", kind, test_split if photo in test else "train")
                )
    return Data("sketchy", table_of(rows), skipped=skipped)
