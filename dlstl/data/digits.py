"""MNIST, SVHN and USPS, whose publishers pack all images into a few files."""

import bz2
import filecmp
import gzip
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dlstl.data.builtin import Part
from dlstl.data.cache import digest_of
from dlstl.data.table import Data, table_of

_TRAINING_FILES = {  # with torchvision's checksums
    "svhn": ("train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
    "usps": ("usps.bz2", "ec16c51db3855ca6c91edd34d0e9b197"),
}


def from_arrays(name: str, parts: dict[str, Part]) -> Data:
    """One set from the images and digits of each split."""
    cells = [(str(digit), split) for split, (_, digits) in parts.items() for digit in digits.tolist()]
    rows = ((f"{name}#{row}", label, "", split) for row, (label, split) in enumerate(cells))
    pixels = np.ascontiguousarray(np.concatenate([images for images, _ in parts.values()]))
    return Data(name, table_of(rows), pixels={name: pixels}, origin=digest_of(pixels))


def read_mnist(folder: Path) -> Data:
    def idx(stem: str, header: int) -> np.ndarray:
        plain = folder / stem
        content = plain.read_bytes() if plain.exists() else gzip.decompress((folder / f"{stem}.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    def part(prefix: str) -> Part:
        digits = idx(f"{prefix}-labels-idx1-ubyte", 8)
        return idx(f"{prefix}-images-idx3-ubyte", 16).reshape(len(digits), 28, 28), digits

    return from_arrays("mnist", {"train": part("train"), "test": part("t10k")})


def read_svhn(folder: Path) -> Data:
    from scipy.io import loadmat

    def part(file: Path) -> Part:
        with file.open("rb") as stream:
            arrays = loadmat(stream)
        return arrays["X"].transpose(3, 0, 1, 2), arrays["y"].ravel() % 10  # the format writes zero as 10

    return from_arrays("svhn", _parts(part, folder / "train_32x32.mat", folder / "test_32x32.mat"))


def read_usps(folder: Path) -> Data:
    from sklearn.datasets import load_svmlight_file

    def part(file: Path) -> Part:
        with bz2.open(file) as stream:
            values, digits = load_svmlight_file(stream, n_features=256, zero_based=False)
        images = ((values.toarray() + 1) * 127.5).round().astype(np.uint8)  # from [-1, 1]
        return images.reshape(-1, 16, 16), digits.astype(int) - 1

    return from_arrays("usps", _parts(part, folder / "usps.bz2", folder / "usps.t.bz2"))


def _parts(read: Callable[[Path], Part], train: Path, test: Path) -> dict[str, Part]:
    return {"train": read(train), **({"test": read(test)} if test.exists() else {})}


def is_the_publishers(name: str, root: Path) -> bool:
    """Whether the training file is the published one, and so came from a download, and is not the user's own."""
    file, checksum = _TRAINING_FILES[name]
    with (root / name / file).open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == checksum


def download(name: str, root: Path) -> None:
    """Files come into place only once all are whole. One that was there and differs is kept, as `.old`."""
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as draft:
        _fetch(name, Path(draft))
        for file in [file for file in Path(draft).rglob("*") if file.is_file()]:
            place = root / file.relative_to(draft)
            place.parent.mkdir(parents=True, exist_ok=True)
            if place.exists() and not filecmp.cmp(file, place, shallow=False):
                place.replace(place.with_name(f"{place.name}.old"))
            file.replace(place)


def _fetch(name: str, root: Path) -> None:
    from torchvision import datasets

    if name == "mnist":
        datasets.MNIST(root, download=True)
    elif name == "svhn":
        for split in ("train", "test"):
            datasets.SVHN(root / name, split, download=True)
    else:
        for train in (True, False):
            datasets.USPS(root / name, train, download=True)
