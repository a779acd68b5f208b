"""`sample.npz`: the few embeddings and thumbnails that a report draws on, so that it needs neither data nor model."""

import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from dlstl.errors import InputError
from dlstl.runs.atomic import atomic

Sample = dict[str, np.ndarray]


def with_album(sample: Sample, album: dict[str, Any]) -> Sample:
    """The album is the part that is no array: galleries and lists of files, as JSON."""
    return sample | {"album": np.frombuffer(json.dumps(album).encode(), np.uint8)}


def album_of(sample: Sample) -> dict[str, Any]:
    """It is empty for a run of 0.2.0."""
    return json.loads(sample["album"].tobytes()) if "album" in sample else {}


def write_sample(file: Path, sample: Sample) -> None:
    with atomic(file) as stream:
        np.savez(stream, allow_pickle=False, **sample)


def read_sample(file: Path) -> Sample:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, BadZipFile, EOFError, zlib.error, ValueError) as error:
        raise InputError(f"{file} is missing or damaged ({error}).") from None
