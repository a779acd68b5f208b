"""Writing a file safely: over nothing of the user's, and so that a crash leaves either the old one or the new."""

import glob
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dlstl.errors import InputError
from dlstl.processes import leads

RUN_FILES = {"run.json", "results.json", "log.jsonl", "predictions.csv", "split.csv", "sample.npz", "cameras.npz"}
RUN_FILES |= {"model.safetensors", "checkpoint.safetensors", "checkpoint.steps.safetensors", ".lock", ".names"}

_STARTS = {  # of a model, and of Label Studio's tasks and interface
    ".onnx": re.compile(rb"\x08.\x12", re.DOTALL),
    ".json": re.compile(rb'\[\n\{"data": \{"image": "[^"]*", "path": '),
    ".xml": re.compile(rb'<View idAttr="dlstl">'),
}
_REPORT = re.compile(  # how each format begins: page, table, Markdown, LaTeX, CSV and JSON
    (
        r"(?is:<!doctype html>.*dlstl</title>)|╭.*\s│ Data |\| Data \| Method |\\begin\{tabular\}.*\s.*\sData & Method "
        r'|source,target,task,|\{"groups": '
    ).encode()
)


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


def checked_output(file: Path, *suffixes: str, inputs: Iterable[str | os.PathLike[str] | None] = ()) -> Path:
    """The file to write, which for a link is the one that it leads to. An unsafe place is refused before the work.

    No input is replaced, no file of a run, and no file but an earlier output of the same kind.
    """
    typed, file = file, Path(os.path.realpath(os.path.expanduser(file)))  # noqa: PTH111  (Path's may raise)
    if suffixes and typed.suffix.lower() not in suffixes:
        raise InputError(f"--out {typed}: the name must end in {' or '.join(suffixes)}.")
    nearest = next((folder for folder in file.parents if os.path.lexists(folder)), file)
    exists = os.path.lexists(file)
    if exists and not file.is_file():
        raise InputError(f"{typed}: a file cannot be written there, as it is a folder or a device.")
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{typed}: a file cannot be written there.")
    if any(os.path.realpath(os.path.expanduser(each)) == str(file) for each in inputs if each):  # noqa: PTH111
        raise InputError(f"{typed} is the input, and would replace it. Choose another name.")
    if file.name.lower() in RUN_FILES and file.with_name("run.json").exists():
        raise InputError(f"{typed} is one of the run's own files. Choose another name.")
    if exists and file.stat().st_size and not _is_earlier_output(file, typed.suffix.lower() if suffixes else ""):
        raise InputError(f"{typed} exists, and is not what this command writes. Choose another name, or remove it.")
    return file


def _is_earlier_output(file: Path, suffix: str) -> bool:
    if suffix == ".npz":
        try:
            with zipfile.ZipFile(file) as arrays:
                return "features.npy" in arrays.namelist()
        except zipfile.BadZipFile:
            return False
    if suffix in (".png", ".pdf"):
        return b"Matplotlib v" in file.read_bytes()
    with file.open("rb") as stream:
        return bool(_STARTS.get(suffix, _REPORT).match(stream.read(4096)))
