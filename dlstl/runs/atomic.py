"""Writing a file so that a reader, or a crash, finds either the old one or the new one."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dlstl.errors import InputError
from dlstl.processes import leads


@contextmanager
def atomic(file: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `file` once the block ends without an error, if this process leads."""
    if not leads():
        with tempfile.TemporaryFile() as nowhere:
            yield nowhere
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in file.parent.glob(f".{glob.escape(file.name)}.*.draft"):  # by a killed process
        abandoned.unlink(missing_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write(file: Path, content: str | bytes) -> None:
    with atomic(file) as stream:
        stream.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


def remove(file: Path) -> None:
    if leads():
        file.unlink(missing_ok=True)


def checked_output(file: Path, *suffixes: str) -> Path:
    """Refuse a place that cannot be written to before the work, not after."""
    file = file.expanduser()
    if suffixes and file.suffix.lower() not in suffixes:
        raise InputError(f"--out {file}: the name must end in {' or '.join(suffixes)}.")
    nearest = next(folder for folder in file.absolute().parents if folder.exists())
    if file.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out {file}: a file cannot be written there.")
    return file
