"""From what the user typed as DATA to a table."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from dlstl.data.archives import ARCHIVE_SUFFIXES, unpacked
from dlstl.data.boxes import is_coco, read_coco
from dlstl.data.cells import TABLE_SUFFIXES
from dlstl.data.choices import check_choices, without_choices
from dlstl.data.decode import is_image
from dlstl.data.embeddings import read_embeddings
from dlstl.data.folders import read_folder
from dlstl.data.locate import Locator
from dlstl.data.manifest import read_manifest
from dlstl.data.named import KNOWN, read_named
from dlstl.data.names import one_spelling
from dlstl.data.survey import readable
from dlstl.data.table import Data, table_of
from dlstl.errors import InputError, some, suggestion
from dlstl.progress import log

DataSpec = str | os.PathLike[str]


def data_root(given: DataSpec | None) -> Path:
    return Path(given or os.environ.get("DLSTL_DATA") or "data").expanduser()


def read(spec: DataSpec, root: DataSpec | None = None, seed: int = 0) -> Data:
    """A set's rows that can be decoded. Says how it was read and what was left out."""
    data = read_unchecked(spec, root, seed)
    if data.reading:
        counts = [(len(data), "images"), *((len(data.distinct(kind)), f"{kind}s") for kind in ("label", "camera"))]
        held = ", ".join(f"{count:,} {kind[:-1] if count == 1 else kind}" for count, kind in counts if count)
        log.info("%s: %s (%s)", data.name, held, data.reading)
    for reason, paths in data.skipped.items():
        log.info("%s: skipped %d, %s: %s", data.name, len(paths), reason, some((Path(p).name for p in paths), 3))
    return readable(data)


def read_unchecked(spec: DataSpec, root: DataSpec | None = None, seed: int = 0) -> Data:
    """Read a known name (`svhn`, `svhn:0-4`), a folder, an archive, a label file, an `.npz` file or one image."""
    name, _, classes = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if name.lower() in KNOWN and not without_choices(os.fspath(spec))[1]:
        data = _read_known(name, data_root(root))
        data = _some_classes(data, classes, seed) if classes else data
    else:
        data = _read_path(os.fspath(spec))
    if not len(data):
        skipped = "".join(
            f" Skipped {len(paths):,}, {reason}: {some((Path(path).name for path in paths), 3)}."
            for reason, paths in data.skipped.items()
        )
        raise InputError(f"{data.name} holds no images.{skipped}")
    spellings = one_spelling(data.column("label"))
    if merged := sorted(label for label, spelling in spellings.items() if label != spelling and spelling in spellings):
        data = replace(
            data, reading=f"{data.reading}; {merged[0]!r} is the label {spellings[merged[0]]!r}".lstrip("; ")
        )
    return data.relabelled(spellings)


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


def _read_path(spec: str) -> Data:
    typed, choices = without_choices(spec)
    if typed == "-":
        return read_manifest(spec)
    path = existing(typed)
    if path is None:
        raise InputError(f"{typed!r} is not a file, a folder or a known set.{suggestion(typed, KNOWN)}")
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_folder(path, choices)
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return read_folder(unpacked(path), choices, typed)
    if suffix in (".yaml", ".yml"):  # YOLO's, which lies at the top of its set
        return replace(read_folder(path.parent, choices), name=typed)
    if is_coco(str(path)):
        check_choices(typed, choices, "folder")
        return read_coco(typed, [str(path)], choices.get("folder", ""))
    if suffix in TABLE_SUFFIXES:
        return read_manifest(str(path) + spec[len(typed) :])
    check_choices(typed, choices)
    if suffix == ".npz":
        return read_embeddings(path)
    if is_image(path.name):
        return Data(typed, table_of([(str(path.resolve()), "", "", "")]), reading="one image")
    raise InputError(
        f"{typed}: DATA is a known name, a folder, a zip or tar file, a manifest (CSV, .xlsx, Parquet or JSON Lines), "
        "a COCO or YOLO set, an .npz file or an image."
    )


def existing(typed: str) -> Path | None:
    """The file or folder that DATA names, as the disk spells it."""
    path = os.path.expanduser(without_choices(typed)[0])  # noqa: PTH111  (unlike Path's, it never raises)
    if os.path.exists(path):  # noqa: PTH110
        return Path(path)
    found = None if path.isascii() else Locator(Path.cwd()).respelled(str(Path(path).absolute()))
    return Path(found) if found and os.path.exists(found) else None  # noqa: PTH110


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
