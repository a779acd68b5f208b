"""`sample.npz`: the few embeddings and thumbnails that a report draws on, so that it needs neither data nor model."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from dlstl.errors import InputError
from dlstl.runs.atomic import atomic

Sample = dict[str, np.ndarray]


def write_sample(file: Path, sample: Sample) -> None:
    with atomic(file) as stream:
        np.savez(stream, allow_pickle=False, **sample)


def read_sample(file: Path) -> Sample:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, BadZipFile, EOFError, ValueError) as error:
        raise InputError(f"{file} is missing or damaged ({error}).") from None
