import os
from pathlib import Path

import numpy as np
import pytest
from made import save

from dlstl import InputError
from dlstl.runs.atomic import RUN_FILES, checked_output, write
from dlstl.runs.folder import Run


@pytest.mark.parametrize(
    ("out", "suffixes", "message"),
    [
        ("labels.csv", (), "is not what this command writes"),
        ("photos/0.png", (), "is not what this command writes"),
        ("link.csv", (), "is not what this command writes"),
        ("other.npz", (".npz",), "is not what this command writes"),
        ("notes.onnx", (".onnx",), "is not what this command writes"),
        ("input.npz", (".npz",), "is the input"),
        ("photos/../input.npz", (".npz",), "is the input"),
        ("b/model.safetensors", (), "run's own files"),
        ("b/sample.npz", (".npz",), "run's own files"),
        ("pipe", (), "a folder or a device"),
        ("circle", (), "a folder or a device"),
        ("photos", (), "a folder or a device"),
        ("labels.csv/a.csv", (), "cannot be written there"),
    ],
)
def test_unsafe_places_are_refused(out, suffixes, message):
    save("photos/0.png")
    for name in ("labels.csv", "notes.onnx", "b/run.json"):
        write(Path(name), "path,label\n")
    np.savez("input", features=np.eye(2))
    np.savez("other", weights=np.eye(2))
    Path("link.csv").symlink_to("labels.csv")
    Path("circle").symlink_to("circle")
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=message):
        checked_output(Path(out), *suffixes, inputs=["input.npz", None])


def test_an_earlier_output_is_replaced_through_its_link():
    np.savez("earlier", features=np.eye(2))
    Path("latest.npz").symlink_to("earlier.npz")
    write(checked_output(Path("latest.npz"), ".npz"), "new")
    assert (Path("latest.npz").is_symlink(), Path("earlier.npz").read_text()) == (True, "new")


def test_every_file_of_a_run_is_protected():
    assert {file.name for file in vars(Run("run")).values()} - {"run"} <= RUN_FILES
