import json
from pathlib import Path

import pandas as pd
import pytest
from made import save

from dlstl import InputError
from dlstl.data.manifest import read_manifest
from dlstl.data.read import read

IDS = ["a1", "b2", "c3", "d4"]
LABELS = ["pug", "fox", "pug", "fox"]


@pytest.fixture
def files():
    return [save(f"set/train/{name}.jpg") for name in IDS]


def written(name, header, line):
    rows = [
        line.format(id=name, label=label, code=int(label == "fox"), other=int(label == "pug"), row=row)
        for row, (name, label) in enumerate(zip(IDS, LABELS, strict=True))
    ]
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join([header, *rows] if header else rows) + "\n")
    return name


def pairs(data):
    return list(zip(data.column("path"), data.column("label"), strict=True))


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("set/labels.csv", "id,breed", "{id},{label}"),
        ("set/labels.csv", ",Image,Id", "{row},{id}.jpg,{label}"),
        ("set/labels.csv", "photo;animal;text", "{id}.JPG;{label};no. {row}"),
        ("set/labels.csv", "key,animal", "{id},{label}"),
        ("set/labels.csv", "filename,class_id,class_name", "train/{id},{code},{label}"),
        ("set/labels.csv", "path,label,campaign", "train/{id}.jpg,{label},spring"),
        ("set/labels.csv", "path,labels", "train/{id}.jpg,{label}"),
        ("set/labels.csv", "image,fox,pug", "{id},{code}.0,{other}.0"),
        ("set/labels.csv", "image,fox,pug", "{id},{code}E+00,{other}E+00"),
        ("set/labels.csv", "path,label_fox,label_pug", "train/{id}.jpg,{code},{other}"),
        ("set/labels.csv", "", "train/{id}.jpg,{label}"),
        ("set/labels.csv", "", "{label},{id}"),
        ("set/labels.txt", "", "train/{id}.jpg {label}"),
        ("set/labels.txt", "", "{id} {label}"),
        ("set/labels.txt", "path label", "{id}.jpg  {label}"),
        ("set/annotations/labels.tsv", "image_id\tclass", "{id}\t{label}"),
        ("set/train/metadata.csv", "file_name,label", "{id}.jpg,{label}"),
        ("set/train/metadata.jsonl", "", '{{"file_name": "{id}.jpg", "label": "{label}", "boxes": [1, 2]}}'),
    ],
)
def test_label_files_as_published(files, name, header, line):
    assert pairs(read(written(name, header, line))) == list(zip(files, LABELS, strict=True))


def test_lines_of_a_path_with_spaces_and_a_number():
    files = [save("back pack/a 1.jpg"), save("back pack/a 2.jpg")]
    Path("list.txt").write_text("back pack/a 1.jpg 3\nback pack/a 2.jpg 0\n")
    assert pairs(read("list.txt")) == [(files[0], "3"), (files[1], "0")]


def test_a_folder_reads_its_own_metadata(files):
    written("set/train/metadata.csv", "file_name,label", "{id}.jpg,{label}")
    extra = save("set/test/z.jpg")
    rows = [[extra, "", "", "test"], *([file, label, "", "train"] for file, label in zip(files, LABELS, strict=True))]
    assert read("set").table.to_numpy().tolist() == rows


def test_splits_and_cameras_by_their_usual_names(files):
    data = read(written("set/m.csv", "file,cam,subset", "{id}.jpg,{code},Validation"))
    assert (data.distinct("split"), data.distinct("camera"), data.distinct("label")) == (["val"], ["0", "1"], [])


def test_of_what_dlstl_prints_only_the_label_is_read(files):
    data = read(written("set/m.csv", "path,label,confidence,guess,group", "train/{id}.jpg,,0.5,{label},new-1"))
    assert (data.distinct("label"), data.reading) == ([], "read path, label")


def test_ambiguous_columns_are_listed_with_the_way_to_choose(files):
    written("set/m.csv", "id,colour,animal", "{id},c{code}x,{label}")
    with pytest.raises(InputError, match=r"columns colour, animal.*m\.csv:label=colour"):
        read("set/m.csv")
    assert read("set/m.csv:label=animal").column("label").tolist() == LABELS
    assert read_manifest("set/m.csv:path=id,label=none").distinct("label") == []


def test_ids_that_two_folders_hold(files):
    others = [save(f"set/test/{name}.jpg") for name in IDS]
    with pytest.raises(InputError, match=r"row 2: a1 could be any of.*folder="):
        read(written("set/labels.csv", "id,breed", "{id},{label}"))
    assert read("set/labels.csv:folder=test").column("path").tolist() == others
    assert read(written("set/trainLabels.csv", "id,breed", "{id},{label}")).column("path").tolist() == files


def test_a_stale_row_is_not_matched_with_a_namesake(files):
    save("set/b2.jpg")
    with pytest.raises(InputError, match=r"row 2: a1\.jpg does not exist"):
        read(written("set/m.csv", "path", "{id}.jpg"))


@pytest.mark.parametrize("first", ["gone.jpg,pug", "z9,pug"])
def test_a_first_row_whose_file_is_missing_is_no_header(files, first):
    with pytest.raises(InputError, match=r"row 1: .* does not exist"):
        read(written("set/m.csv", first, "{id},{label}"))


def test_two_marks_in_a_row_are_refused(files):
    written("set/m.csv", "image,fox,pug\na1,1,1", "{id},{code},{other}")
    with pytest.raises(InputError, match=r"row 2: several classes are marked \(fox, pug\)"):
        read("set/m.csv")


def test_a_mark_that_is_no_number_is_refused(files):
    save("set/train/e5.jpg")
    with pytest.raises(InputError, match="row 2: fox should be 0 or 1"):
        read(written("set/m.csv", "path,fox,pug\ntrain/e5.jpg,n/a,0", "train/{id}.jpg,{code},{other}"))


def test_given_labels_find_the_targets_images_by_name(files):
    written("elsewhere/deeper/m.csv", "id,breed", "{id},{label}")
    assert pairs(read_manifest("elsewhere/deeper/m.csv", known=set(files))) == list(zip(files, LABELS, strict=True))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "json"])
def test_other_formats(files, suffix):
    table = pd.DataFrame({"path": [f"train/{name}.jpg" for name in IDS], "label": [1, None, 2, 1]})
    table["camera"] = ["NA", "é", "NA", "x"]
    if suffix == "json":
        Path("set/m.json").write_text(json.dumps(json.loads(table.to_json(orient="records"))))
    else:
        getattr(table, "to_excel" if suffix == "xlsx" else "to_parquet")(f"set/m.{suffix}")
    expected = [[*row, ""] for row in zip(files, ["1", "", "2", "1"], table["camera"], strict=True)]
    assert read(f"set/m.{suffix}").table.to_numpy().tolist() == expected
