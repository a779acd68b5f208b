"""Decoding every file once, to learn which can be read, their sizes and depths, and which are copies."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import PIL

from dlstl.blocks import blocks, map_blocks
from dlstl.data import store
from dlstl.data.cache import stamp
from dlstl.data.decode import Unreadable, load_picture, opened, upright_size
from dlstl.data.scale import Scale, range_in_use, range_of_set, scale_for
from dlstl.data.table import Data, file_and_box
from dlstl.errors import InputError, some
from dlstl.progress import bar, log

MOST_UNREADABLE = 0.05
_CHUNK = 32
_SAVE_EVERY = 2048  # files, or a tenth of them: an interruption loses little, and each save rewrites the index
_LEAST_SIDE = 64  # enough of a JPEG to tell it from any other


class Facts(NamedTuple):
    fault: str = ""  # why it cannot be read
    height: int = 0
    width: int = 0
    depth: str = ""
    digest: str = ""  # of the pixels, so that a copy is known whatever its tags
    low: float | None = None  # the range in use, past 8 bits
    high: float | None = None


def survey(data: Data) -> dict[str, Facts]:
    """The facts of each row that is a file. Those of an unchanged file are remembered."""
    if data.features is not None:
        return {}
    paths = [path for path in dict.fromkeys(data.column("path")) if path.rpartition("#")[0] not in data.pixels]
    if not paths:
        return {}
    keys = {path: _key(path) for path in paths}
    remembered = {}
    with suppress(InputError):  # remembering only saves time, so a cache that cannot be used is no failure here
        remembered = store.fetch([key for key in keys.values() if key])
    facts = {path: Facts(*json.loads(remembered[key])) for path, key in keys.items() if key in remembered}
    new = [path for path in paths if path not in facts]
    with bar(f"Checking {data.name}", len(new)) as advance:
        for batch in (new[rows] for rows in blocks(len(new), max(_SAVE_EVERY, len(new) // 10))):
            for part in map_blocks(partial(_look_at, batch), len(batch), _CHUNK):
                facts |= part
                advance(len(part))
            with suppress(InputError):
                store.keep({keys[path]: json.dumps(facts[path]).encode() for path in batch if not facts[path].fault})
    return {path: facts[path] for path in paths}


def readable(data: Data) -> Data:
    """The rows that can be decoded, with their sizes, and their set's scale if they have more than 8 bits."""
    facts = survey(data)
    faults = {path: each.fault for path, each in facts.items() if each.fault}
    if faults:
        listed = some((f"{path} ({fault})" for path, fault in faults.items()), 3)
        if len(facts) == 1:
            raise Unreadable(*faults.popitem())
        if len(faults) > MOST_UNREADABLE * len(facts):
            raise InputError(
                f"{data.name}: {len(faults):,} of {len(facts):,} images cannot be read, which is over a twentieth: "
                f"{listed}. Replace or remove them. `dlstl data` names them all."
            )
        log.warning("%s: going on without %d that cannot be read: %s", data.name, len(faults), listed)
    ranges = ranges_by_depth(facts.values())
    for used in ranges.values():
        log.info("%s: pixels of more than 8 bits run from %g to %g", data.name, *used)
    paths = data.column("path")
    checked = replace(
        data,
        listed=tuple(paths) if facts else (),
        unreadable={path: split for path, split in zip(paths, data.column("split"), strict=True) if path in faults},
        sizes={path: (each.height, each.width) for path, each in facts.items() if not each.fault},
        scales={path: scale_for(ranges[each.depth]) for path, each in facts.items() if each.depth in ranges},
        ranges={path: ranges[each.depth] for path, each in facts.items() if each.depth in ranges},
    )
    return checked.take(np.array([path not in faults for path in paths])) if faults else checked


def ranges_by_depth(facts: Iterable[Facts]) -> dict[str, Scale]:
    """The range in use past 8 bits. Floats and integers in one set are not on one scale."""
    ranges: dict[str, list[Scale]] = {}
    for each in facts:
        if each.low is not None and each.high is not None:
            ranges.setdefault(each.depth, []).append((each.low, each.high))
    return {depth: range_of_set(ranges[depth]) for depth in sorted(ranges)}


def _facts(path: str) -> Facts:
    file, box = file_and_box(path)
    try:
        picture = load_picture(path, _LEAST_SIDE)
        pixels = np.ascontiguousarray(picture)
        height, width = pixels.shape[:2]
        if box is None and min(height, width) >= _LEAST_SIDE:  # it may have been reduced
            with opened(file) as image:
                height, width = upright_size(image)
    except Unreadable as error:
        return Facts(error.cause or "it is damaged")
    digest = hashlib.sha256(f"{height} {width} ".encode() + pixels.tobytes()).hexdigest()[:24]
    if not isinstance(picture, np.ndarray):
        return Facts("", height, width, "8-bit", digest)
    return Facts("", height, width, "float" if pixels.dtype.kind == "f" else "integer", digest, *range_in_use(pixels))


def _look_at(paths: list[str], rows: slice) -> dict[str, Facts]:
    return {path: _facts(path) for path in paths[rows]}


def _key(path: str) -> str:
    file, box = file_and_box(path)
    try:
        return f"facts {stamp(file)} {box or ''} {PIL.__version__}"
    except InputError:
        return ""
