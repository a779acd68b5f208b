import json
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from made import save

import dlstl
from dlstl.data.read import read
from dlstl.pipeline.given import read_given
from dlstl.runs.atomic import write


def annotation(*choices, **more):
    result = {"from_name": "choice", "to_name": "image", "type": "choices", "value": {"choices": list(choices)}}
    return {"id": 1, "result": [result], "was_cancelled": False, **more}


def labels_of(tasks):
    for name in ("a b.png", "sub/c.png", "d.png"):
        save(f"photos/{name}")
    write(Path("downloads/export.json"), json.dumps(tasks))
    return {Path(path).name: label for path, label in read_given("downloads/export.json", read("photos")).items()}


def test_predictions_go_out_and_corrections_come_back(run, digits, cli, monkeypatch):
    monkeypatch.delenv("LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT", raising=False)
    shutil.copytree(digits[1], "my #1 & co")
    table = dlstl.transduce(run.run, target="my #1 & co", label_studio="tasks.json").table
    assert cli(f"transduce {run.run} --label-studio tasks.json --target", "my #1 & co")[0] == 0  # replaces its own
    tasks, view = json.loads(Path("tasks.json").read_text()), ElementTree.parse("tasks.xml").getroot()
    addresses = [task["data"]["image"].removeprefix("/data/local-files/?d=") for task in tasks]
    assert [str(Path(unquote(address)).resolve()) for address in addresses] == table.path.tolist()
    assert not set("# &") & set(addresses[0])
    row = table.index[table.group == ""][0]
    ((result,),) = [prediction["result"] for prediction in tasks[row]["predictions"]]
    assert (result["value"], tasks[row]["predictions"][0]["score"]) == (
        {"choices": [table.guess[row]]},
        table.confidence[row],
    )
    assert (result["from_name"], result["to_name"]) == (
        view.find("Choices").get("name"),
        view.find("Image").get("name"),
    )
    assert [choice.get("value") for choice in view.iter("Choice")] == ["one", "seven", "zero"]

    tasks[0]["annotations"] = [annotation("zero")]
    Path("export.json").write_text(json.dumps(tasks))
    assert dlstl.transduce(run.run, target="my #1 & co", labels="export.json").table.label[0] == "zero"
    with pytest.raises(dlstl.InputError, match=r"export\.json exists"):
        dlstl.transduce(run.run, target="my #1 & co", label_studio="export.json")


def test_an_export_of_a_project_that_was_made_in_label_studio():
    tasks = [
        {"data": {"image": "/data/upload/3/0a1b2c3d-d.png"}, "annotations": [annotation("x", was_cancelled=True)]},
        {"data": {"image": "/data/local-files/?d=photos/a%20b.png"}, "annotations": [annotation("=1+1")] * 2},
        {"data": {"image": "s3://shop/c.png"}, "annotations": [annotation("x"), annotation("y", ground_truth=True)]},
    ]
    assert labels_of(tasks) == {"a b.png": "=1+1", "c.png": "y"}


def test_a_minimal_export():
    common = {"annotator": 1, "annotation_id": 7, "created_at": "2025-01-01", "lead_time": 2.5}
    tasks = [
        {"id": 1, "image": "/data/upload/3/0a1b2c3d-d.png", "kind": "x", **common},
        {"id": 2, "image": "/data/upload/3/0a1b2c3e-c.png", "kind": {"choices": ["y"]}, **common},
    ]
    assert labels_of(tasks) == {"d.png": "x", "c.png": "y"}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"annotations": [annotation("x"), annotation("y")]}, "task 1 has several labels"),
        ({"annotations": [annotation("x", "y")]}, "task 1 has several labels"),
        ({"annotations": [], "predictions": [annotation("x")]}, "gives no labels"),
        ({"annotations": [{"result": 3}]}, "annotations.0.result"),
        ({"annotations": [annotation("x")], "data": {"text": "hello"}}, "has no image"),
    ],
)
def test_what_is_not_one_label_is_refused(task, message):
    with pytest.raises(dlstl.InputError, match=message):
        labels_of([{"data": {"image": "/data/local-files/?d=photos/d.png"}, **task}])
