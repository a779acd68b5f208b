"""The sets known by name: where each lies under the data root, and which reader takes it."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

from dlstl.data import builtin, digits, listed
from dlstl.data.folders import read_folder
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.processes import by_leader
from dlstl.progress import log


@dataclass(frozen=True)
class Known:
    task: str
    read: Callable[[Path], Data]
    folders: tuple[str, ...] = ()  # the first that exists is read; a built-in set has none
    layout: str = "built in"
    downloads: bool = False

    def find(self, root: Path) -> Path | None:
        if not self.folders:
            return root
        return next((root / name for name in self.folders if any((root / name).glob("*"))), None)


def _reid(*folders: str, example: str) -> Known:
    layout = f"bounding_box_train, query and bounding_box_test, with names like {example}"
    return Known("retrieve", read_folder, folders, layout)


def _office(domain: str) -> Known:
    return Known("classify", read_folder, (f"office31/{domain}",), "images/<class>/*.jpg")


KNOWN = {
    "printed": Known("classify", lambda _: digits.from_arrays("printed", {"": builtin.printed()})),
    "handwritten": Known("classify", lambda _: digits.from_arrays("handwritten", {"": builtin.handwritten()})),
    "mnist": Known("classify", digits.read_mnist, ("MNIST/raw",), "the four idx-ubyte files", downloads=True),
    "svhn": Known("classify", digits.read_svhn, ("svhn",), "train_32x32.mat and test_32x32.mat", downloads=True),
    "usps": Known("classify", digits.read_usps, ("usps",), "usps.bz2 and usps.t.bz2", downloads=True),
    "mnist-m": Known(
        "classify", listed.read_mnist_m, ("mnist_m",), "mnist_m_train and mnist_m_test, each with its _labels.txt"
    ),
    "amazon": _office("amazon"),
    "webcam": _office("webcam"),
    "dslr": _office("dslr"),
    "market": _reid("Market-1501-v15.09.15", example="0002_c1s1_000451_03.jpg"),
    "duke": _reid("DukeMTMC-reID", example="0005_c2_f0046985.jpg"),
    "cuhk03": _reid("cuhk03-np/labeled", "cuhk03-np/detected", example="0001_c1_1.png"),
    "msmt17": Known(
        "retrieve",
        listed.read_msmt17,
        ("MSMT17_V1", "MSMT17_V2"),
        "list_{train,val,query,gallery}.txt beside train and test (V2: mask_train_v2 and mask_test_v2)",
    ),
    "veri": Known(
        "retrieve",
        read_folder,
        ("VeRi", "VeRi-776", "veri"),
        "image_train, image_query and image_test, with names like 0002_c002_00030600_0.jpg",
    ),
    "sketchy": Known(
        "retrieve", listed.read_sketchy, ("sketchy",), "256x256/{photo,sketch}/tx_000000000000/<class> and info/*.txt"
    ),
}


def read_named(name: str, root: Path) -> Data:
    known, root = KNOWN[name], root.resolve()
    expected = (
        f"Expected {' or '.join(str(root / folder) for folder in known.folders)} to hold {known.layout}. "
        "Set the data root with --data-root or DLSTL_DATA."
    )

    loaded: list[Data] = []

    def fetch_if_needed() -> None:
        try:
            loaded.append(_load(name, root))
        except InputError as fault:
            if not known.downloads:
                raise
            _download(name, root, str(fault))
        if loaded and known.downloads and _lacks_test(loaded[0]) and digits.is_the_publishers(name, root):
            loaded.clear()
            _download(name, root, f"{name} lacks its test file")

    try:
        by_leader(fetch_if_needed)
        data = loaded[0] if loaded else _load(name, root)
    except InputError as error:
        raise InputError(f"{error}. {expected}") from None
    if known.downloads and _lacks_test(data):
        log.warning("%s has no test file, so any score on it is of its train rows. %s", name, expected)
    if not len(data) or not data.distinct("label"):
        raise InputError(f"{name} has no labelled images. {expected}")
    return replace(data, name=name, task=known.task, reading="")


def _load(name: str, root: Path) -> Data:
    folder = KNOWN[name].find(root)
    if folder is None:
        raise InputError(f"{name} was not found")
    try:
        return KNOWN[name].read(folder)
    except MemoryError:
        raise
    except Exception as error:  # gzip, bz2, SciPy and scikit-learn each fail in ways of their own
        raise InputError(f"{name} cannot be read: {str(error).rstrip('.')}") from None


def _lacks_test(data: Data) -> bool:
    return "test" not in data.distinct("split")


def _download(name: str, root: Path, fault: str) -> None:
    log.info("%s, so it is downloaded to %s", fault, root)
    try:
        with redirect_stdout(sys.stderr):
            digits.download(name, root)
    except (OSError, RuntimeError, EOFError, HTTPException):
        raise InputError(f"{fault}, and its download failed") from None
