"""From what the user typed as DATA to a table."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from dlstl.data.embeddings import read_embeddings
from dlstl.data.folders import IMAGE_SUFFIXES, read_folder
from dlstl.data.manifest import read_manifest
from dlstl.data.named import KNOWN, read_named
from dlstl.data.table import Data, table_of
from dlstl.errors import InputError, some, suggestion
from dlstl.progress import log

DataSpec = str | os.PathLike[str]


def data_root(given: DataSpec | None) -> Path:
    return Path(given or os.environ.get("DLSTL_DATA") or "data").expanduser()


def read(spec: DataSpec, root: DataSpec | None = None, seed: int = 0) -> Data:
    """Read a known name (`svhn`, `svhn:0-4`), a folder, a manifest, an `.npz` file or one image."""
    name, _, classes = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if name.lower() in KNOWN:
        data = _read_known(name, data_root(root))
        data = _some_classes(data, classes, seed) if classes else data
    else:
        data = _read_path(os.fspath(spec))
    for reason, paths in data.skipped.items():
        log.info("%s: skipped %d, %s: %s", data.name, len(paths), reason, some((Path(p).name for p in paths), 3))
    if not len(data):
        raise InputError(f"{data.name} holds no images.")
    return data


def _read_known(name: str, root: Path) -> Data:
    known, here = KNOWN[name.lower()], Path(name)
    if here.is_dir():
        found = known.find(root) if known.folders else None
        if found is None and len(own := read_folder(here)):
            log.info("%s means the folder of that name here", name)
            return own
        if found is not None and not found.resolve().is_relative_to(here.resolve()):
            log.info("%s means the known set. For the folder of that name, write ./%s", name, name)
    return read_named(name.lower(), root)


def _read_path(typed: str) -> Data:
    path = Path(typed).expanduser()
    if typed == "-":
        return read_manifest(typed)
    if not typed or not path.exists():
        raise InputError(f"{typed!r} is not a file, a folder or a known set.{suggestion(typed, KNOWN)}")
    if path.is_dir():
        return read_folder(path)
    if path.suffix.lower() == ".npz":
        return read_embeddings(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Data(typed, table_of([(str(path.resolve()), "", "", "")]))
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ""):
        raise InputError(f"{typed}: DATA is a known name, a folder, a .csv manifest, an .npz file or an image.")
    return read_manifest(str(path))


def _some_classes(data: Data, typed: str, seed: int) -> Data:
    """Keep the classes in a list such as `0-4,7` or `mug,pen`. Sketchy's labels start with their class.

    `source` and `target` are the two sides of a seeded split of the classes, three to two.
    """
    classes = np.array([label.partition("/")[0] for label in data.column("label")], dtype=object)
    present = set(classes)
    wanted: set[str] = set()
    for item in map(str.strip, typed.split(",")):
        if span := re.fullmatch(r"(\d+)-(\d+)", item):
            found = {name for name in present if name.isdecimal() and int(span[1]) <= int(name) <= int(span[2])}
        elif item in ("source", "target"):
            order = np.random.default_rng(seed).permutation(sorted(present)).tolist()
            found = set(order[: round(0.6 * len(order))] if item == "source" else order[round(0.6 * len(order)) :])
        else:
            found = present & {item}
        if not found:
            raise InputError(f"{data.name} has no class {item}. It has: {some(sorted(present), 10)}.")
        wanted |= found
    return replace(data.take(np.array([name in wanted for name in classes])), name=f"{data.name}:{typed}")
