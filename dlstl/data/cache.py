"""Arrays that are made once and then read from disk: decoded images and frozen embeddings."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from dlstl.data.decode import Size, decode
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.processes import by_leader, locked
from dlstl.progress import bar
from dlstl.runs.atomic import atomic, write

_CHUNK = 32


@dataclass(frozen=True)
class Inputs:
    """What a model reads, a row for each image, and a fingerprint of its content."""

    array: np.ndarray  # (N, height, width, 3) uint8 pixels, or (N, D) float32 embeddings
    digest: str


def cache_folder(kind: str) -> Path:
    folder = Path(os.environ.get("DLSTL_CACHE") or user_cache_path("dlstl")).expanduser() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest_of(*parts: object) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            hasher.update(repr(part.shape).encode())
            hasher.update(np.ascontiguousarray(part).data)
        else:
            hasher.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return hasher.hexdigest()[:24]


def cached(
    kind: str,
    key: str,
    shape: tuple[int, ...],
    dtype: type,
    chunks: Callable[[], Iterable[np.ndarray]],
    *,
    shared: bool = False,
) -> Inputs:
    """The array stored under `key`, mapped from disk. If it is missing, it is first written a chunk at a time.

    With `shared`, every process helps to make the chunks.
    """
    file = cache_folder(kind) / f"{key}.bin"
    digest = file.with_suffix(".digest")
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize

    def fill() -> None:
        if not (digest.exists() and file.exists() and file.stat().st_size == size):
            write(digest, digest_of(shape, _store(file, dtype, chunks())))

    with locked(file.with_suffix(".lock")):
        if shared:
            fill()
        else:
            by_leader(fill)
    return Inputs(np.memmap(file, dtype=dtype, mode="r", shape=shape), digest.read_text())


def _store(file: Path, dtype: type, chunks: Iterable[np.ndarray]) -> str:
    """Returns a hash of the content."""
    hasher = hashlib.sha256()
    with atomic(file) as stream:
        for chunk in chunks:
            content = np.ascontiguousarray(chunk, dtype=dtype).data
            hasher.update(content)
            stream.write(content)
    return hasher.hexdigest()


def load_inputs(data: Data, size: Size) -> Inputs:
    """The rows' embeddings if that is what they are, or else their pixels at `size`, decoded once."""
    if data.features is not None:
        features = data.embeddings()
        return Inputs(features, digest_of(features))
    paths = data.column("path")
    stamps = [_stamp(path) for path in paths if path.rpartition("#")[0] not in data.pixels]
    key = digest_of(size, paths, stamps, data.origin)
    return cached("images", key, (len(data), *size, 3), np.uint8, lambda: _decoded(data, size))


def _stamp(path: str) -> tuple[int, int, int]:
    """Enough to notice any rewrite: a copy can keep the old file's modification time, but not its change time."""
    try:
        status = os.stat(path)  # noqa: PTH116  (a third of the time of Path's, over every image of every command)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _decoded(data: Data, size: Size) -> Iterator[np.ndarray]:
    paths = data.column("path")
    workers = min(32, os.cpu_count() or 1)

    def chunk(start: int) -> np.ndarray:
        return np.stack([decode(data, path, size) for path in paths[start : start + _CHUNK]])

    starts = range(0, len(paths), _CHUNK)
    with bar(f"Reading {data.name}", len(paths)) as advance, ThreadPoolExecutor(workers) as pool:
        for first in range(0, len(starts), 4 * workers):  # a few chunks at a time, so that none pile up in memory
            for pixels in pool.map(chunk, starts[first : first + 4 * workers]):
                yield pixels
                advance(len(pixels))
