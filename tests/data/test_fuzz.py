"""Whatever a reader is given, it returns a sound table or raises InputError."""

import io
import json
import os
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
from made import save

from dlstl import InputError
from dlstl.data.read import read_unchecked
from dlstl.data.survey import survey
from dlstl.data.table import SPLITS, file_and_box

ROUNDS = int(os.environ.get("DLSTL_FUZZ_ROUNDS", "100"))
PIECES = [
    *(bytes([byte]) for byte in b",;\t|\"' \n\r\0\\/.-01{}[]:\xff"),
    *(
        b"path",
        b"label",
        b"id",
        b"split",
        b"NaN",
        b"1e999",
        b"null",
        b"-1",
        b"a.png",
        b"..",
        b"#xywh=0,0,9,9",
        b"x" * 300,
    ),
]


def is_read(spec):
    try:
        data = read_unchecked(spec)
    except InputError:
        return False
    assert all(isinstance(cell, str) for cell in data.table.to_numpy().ravel())
    assert set(data.distinct("split")) <= set(SPLITS)
    assert all(os.path.lexists(file_and_box(path)[0]) for path in data.column("path"))
    assert survey(data).keys() == set(data.column("path"))
    return True


def mutated(content, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        content = content[:at] + rng.choice([b"", rng.choice(PIECES)]) + content[at + rng.choice([0, 1, 1, 4, 40]) :]
    return content


def assert_survives(file, content, spec=None):
    """Some of the mutations must be read and some refused, or they try too little."""
    rng, outcomes = random.Random(file), set()
    for changed in [content, *(mutated(content, rng) for _ in range(ROUNDS))]:
        Path(file).write_bytes(changed)
        outcomes.add(is_read(spec or file))
    assert outcomes == {True, False}


@pytest.fixture(autouse=True)
def images(own_folder):
    return [save(f"set/images/{name}.png") for name in "abc"]


COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 8}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4], "track_id": 2}],
    "categories": [{"id": 1, "name": "cat"}],
}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "path,label,camera,split\nimages/a.png,x,1,train\nimages/b.png,y,2,test\n"),
        ("b.csv", "id;cat;dog\na;1;0\nb;0;1\nc;0;1\n"),
        ("c.csv", "a,x\nb,y\n"),
        ("a.txt", "images/a.png 3\nimages/b.png 4\n"),
        ("a.jsonl", '{"file_name": "a.png", "label": 1}\n{"file_name": "b.png", "label": [2]}\n'),
        ("a.json", '[{"file": "a.png", "class": "x"}]'),
        ("coco.json", json.dumps(COCO)),
    ],
)
def test_label_files(name, content):
    assert_survives(f"set/{name}", content.encode())


def test_workbooks():
    pd.DataFrame({"path": ["images/a.png"], "label": [1]}).to_excel(content := io.BytesIO())
    assert_survives("set/a.xlsx", content.getvalue())


@pytest.mark.parametrize("changed", ["labels/a.txt", "data.yaml"])
def test_yolo(changed):
    files = {"labels/a.txt": b"0 0.5 0.5 0.5 0.5\n1 0.4 0.4 0.2 0.2 0.9 3\n", "data.yaml": b"names: [cat, dog]\n"}
    Path("set/labels").mkdir()
    for name, content in files.items():
        Path("set", name).write_bytes(content)
    assert_survives(f"set/{changed}", files[changed], "set")


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_archives(format):
    file = Path(shutil.make_archive("a", format, "set"))
    assert_survives(file.name, file.read_bytes())


def test_trees(images):
    names = ["train", "test", "query", "bounding_box_test", "images", "masks", "cam1", "cam2", "cat", "Cat ", "1", " "]
    names += ["-", ".x", "a.png", os.fsdecode(b"\xe9")]
    rng, outcomes = random.Random(0), set()
    for number in range(ROUNDS):
        few = rng.sample(names, 4)
        folders = [Path(str(number), *rng.choices(few, k=rng.randrange(4))) for _ in range(rng.randint(1, 10))]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        for place, folder in enumerate(folders):
            name = rng.choice([f"{place}.png", f"{place % 2}_c{place}.png", f"{place}.txt"])
            shutil.copy(images[0], folder / name)
            if rng.random() < 0.2:
                (folder / f"link{place}").symlink_to(rng.choice([*map(Path.resolve, folders), f"link{place}", "gone"]))
        outcomes.add(is_read(str(number)))
    assert outcomes == {True, False}
