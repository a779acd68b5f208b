"""Knowing an image by its content, and decoding a set of them once for training."""

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from dlstl.blocks import blocks, map_blocks
from dlstl.data import store
from dlstl.data.decode import Size, decode
from dlstl.data.table import Data, file_and_box
from dlstl.errors import InputError
from dlstl.processes import by_leader, locked
from dlstl.progress import bar
from dlstl.runs.atomic import atomic

_CHUNK = 32


def digest_of(*parts: object) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            hasher.update(repr(part.shape).encode())
            hasher.update(np.ascontiguousarray(part).data)
        else:
            hasher.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return hasher.hexdigest()[:24]


def content_keys(data: Data) -> list[str]:
    """A hash of what each row holds, whatever its name. A file is read again only if it has changed."""
    if data.features is not None:
        return [digest_of(row) for row in data.embeddings()]
    rows = [(path, *path.rpartition("#")[::2]) for path in data.column("path")]
    files = _file_keys([file_and_box(path)[0] for path, name, _ in rows if name not in data.pixels])

    def of_file(path: str) -> str:
        (file, box), scale = file_and_box(path), data.scales.get(path)
        return digest_of(files[file], box, scale) if box or scale else files[file]

    return [
        digest_of(data.pixels[name][int(row)]) if name in data.pixels else of_file(path) for path, name, row in rows
    ]


def _file_keys(paths: Sequence[str]) -> dict[str, str]:
    stamps = {path: stamp(path) for path in paths}
    known = store.fetch(list(stamps.values()))
    new = [path for path, mark in stamps.items() if mark not in known]
    hashed = map_blocks(lambda rows: {stamps[path]: _hashed(path) for path in new[rows]}, len(new), _CHUNK)
    fresh = {mark: key for part in hashed for mark, key in part.items()}
    store.keep(fresh)
    known |= fresh
    return {path: known[mark].decode() for path, mark in stamps.items()}


def stamp(path: str) -> str:
    """Enough to notice any rewrite: a copy can keep the old file's modification time, but not its change time.

    The file's own name stands in it, for file systems that do not number their files, but not its folder's.
    """
    try:
        status = os.stat(path)  # noqa: PTH116  (a third of the time of Path's, over every image of every command)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    place = path.rpartition(os.sep)[2] if status.st_ino else path
    return digest_of(place, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _hashed(path: str) -> bytes:
    with open(path, "rb") as stream:  # noqa: PTH123
        return hashlib.file_digest(stream, "sha256").hexdigest()[:24].encode()


def decoded(data: Data, size: Size, batch: int = _CHUNK) -> Iterator[np.ndarray]:
    """The rows' pixels, a batch at a time. Other threads decode the next batches while this one is used."""
    paths = data.column("path")
    return map_blocks(lambda rows: np.stack([decode(data, path, size) for path in paths[rows]]), len(paths), batch)


def load_inputs(data: Data, size: Size) -> np.ndarray:
    """What a net trains on: the rows' embeddings, or their (N, height, width, 3) pixels, mapped from the cache."""
    if data.features is not None:
        return data.embeddings()
    shape = (len(data), *size, 3)
    file = store.cache_folder("images") / f"{digest_of(version('dlstl'), size, content_keys(data))}.bin"

    def fill() -> None:
        if not _is_whole(file, int(np.prod(shape))):
            checksum = 0
            with atomic(file) as stream, bar(f"Reading {data.name}", len(data)) as advance:
                for pixels in decoded(data, size):
                    stream.write(pixels.data)
                    checksum = zlib.crc32(pixels.data, checksum)
                    advance(len(pixels))
                stream.write(checksum.to_bytes(4))
        os.utime(file)

    with locked(file.with_suffix(".lock")):
        by_leader(fill)
        return np.memmap(file, dtype=np.uint8, mode="r", shape=shape)


def _is_whole(file: Path, size: int) -> bool:
    """Whether it holds `size` bytes, and then their checksum."""
    if not (file.exists() and file.stat().st_size == size + 4):
        return False
    checksum = 0
    with file.open("rb") as stream:
        for part in blocks(size, 2**24):
            checksum = zlib.crc32(stream.read(part.stop - part.start), checksum)
        return stream.read() == checksum.to_bytes(4)
