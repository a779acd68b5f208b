import io
import random
from pathlib import Path

import pytest
from made import save

from dlstl import InputError
from dlstl.data.read import read
from dlstl.data.table import COLUMNS
from dlstl.runs.spreadsheet import as_csv

FOLDER = Path("résultats 数据")
CLEAN = "path,label,camera,split\na/b c.jpg,007,1,train\na/d.jpg,,2,query\n"


def rows_of(content):
    files = [save(FOLDER / "a" / name) for name in ("b c.jpg", "d.jpg")]
    (FOLDER / "m.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return files, read(FOLDER / "m.csv").table.to_numpy().tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeffPath;LABEL;Camera;Split\r\na\\b c.jpg;007;1;Train\r\na\\d.jpg;;2;QUERY\r\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",1,", ",1.0,").replace(",2,", ",02,"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        "My photos, March; draft\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'split,"note, with; marks",camera,label,"path"\ntrain,"x\ny",1,"007", "a/b c.jpg"\nquery,,2,,./a/d.jpg',
    ],
)
def test_a_manifest_as_people_save_it_reads_like_the_clean_one(content):
    files, rows = rows_of(content)
    assert rows == [[files[0], "007", "1", "train"], [files[1], "", "2", "query"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("thing,label\nnowhere,x\n", "no header with a path column"),
        ("", "no header with a path column"),
        ("path,label\n", "holds no images"),
        ("path,lable\na/d.jpg,x\n", "has lable but no label"),
        ("path,camra\na/d.jpg,x\n", "has camra but no camera"),
        ("path,label,label\na/d.jpg,x,y\n", "two columns called label"),
        ("path,label\n\na/e.jpg,x\n", "row 3: a/e.jpg does not exist"),
        ("path,label\n,x\n", "row 2: the path is empty"),
        ("path,label\na/d.jpg,x,y\n", "row 2: more cells"),
        ('path,label\na/d.jpg,"x\na/b c.jpg,y\n', "quote left open"),
        ("path,split\na/d.jpg,trian\n", "Did you mean train"),
        ("path,label\na/d.jpg,x\na/d.jpg,y\n", "row 3: a/d.jpg is labelled y, but x in row 2"),
        ("path,label\na/d.jpg,café\n".encode("cp1252"), "row 2: not UTF-8.*cp1252.*CSV UTF-8"),
        ("path,label\na/d.jpg,x\n".encode("utf-16"), "UTF-16.*CSV UTF-8"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        rows_of(content)


def test_other_columns_are_left_alone():
    files, rows = rows_of("path,name,site\na/d.jpg,x,y\n")
    assert rows == [[files[1], "", "", ""]]


def test_labels_are_text():
    labels = ["7", "1000", "007", "NA", "anna", "7.0", "null"]
    Path("m.csv").write_text("path,label\n" + "".join(f"{save(f'{i}.png')},{x}\n" for i, x in enumerate(labels)))
    assert read("m.csv").column("label").tolist() == labels


@pytest.mark.parametrize("seed", range(20))
def test_any_table_round_trips(seed):
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices("ab0,;\"'=+-@|é数 \\", k=rng.randrange(6))).strip()

    rows = [[save(f"{i}.png"), word(), word().strip("0 "), rng.choice(["", "train", "test"])] for i in range(8)]
    Path("m.csv").write_text(as_csv(COLUMNS, rows), encoding="utf-8")
    assert read("m.csv").table.to_numpy().tolist() == rows


def test_formulas_are_guarded_and_numbers_are_not():
    assert as_csv(["a"], [["=1+1"], ["-1"], ["@x"], ["-1+1"], [-0.5]]) == "a\n'=1+1\n-1\n'@x\n'-1+1\n-0.5\n"


def test_stdin_is_relative_to_the_working_folder(monkeypatch):
    file = save("a.png")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"path\na.png\n")))
    assert read("-").column("path").tolist() == [file]
