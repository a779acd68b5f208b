"""How runs of format 1 knew their data: by its decoded pixels. They are resumed and scored by the same."""

import hashlib
from collections.abc import Iterator

import numpy as np

from dlstl.data.cache import digest_of
from dlstl.data.decode import Size, decode
from dlstl.data.table import Data


def pixel_digest(data: Data, size: Size) -> str:
    hasher = hashlib.sha256()
    for pixels in _rows(data, size):
        hasher.update(pixels.data)
    return digest_of((len(data), *size, 3), hasher.hexdigest())


def row_digests(data: Data, size: Size) -> list[str]:
    return [digest_of(row) for row in (_rows(data, size) if data.features is None else data.embeddings())]


def _rows(data: Data, size: Size) -> Iterator[np.ndarray]:
    return (decode(data, path, size, whole=True) for path in data.column("path"))
