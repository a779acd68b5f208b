import json
from pathlib import Path

import numpy as np
import pytest
from made import save

from dlstl import InputError
from dlstl.data.decode import decode
from dlstl.data.read import read
from dlstl.runs.spreadsheet import as_csv

SCENE = np.random.default_rng(0).integers(256, size=(40, 80, 3), dtype=np.uint8)
CROPS = [SCENE[10:30, 20:60], SCENE[0:8, 72:80]]


def coco(**changes):
    save("set/val2017/a.png", SCENE)
    content = {
        "images": [{"id": 7, "file_name": "a.png", "width": 80, "height": 40}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"image_id": 7, "category_id": 1, "bbox": [20, 10, 40, 20]},
            {"image_id": 7, "category_id": 2, "bbox": [72.2, -3, 30, 11]},
            {"image_id": 7, "category_id": 2, "bbox": [5, 5, 0, 0]},
            {"image_id": 7, "category_id": 2, "bbox": [0, 0, 80, 40], "iscrowd": 1},
        ],
    }
    Path("set/annotations").mkdir(exist_ok=True)
    Path("set/annotations/instances_val2017.json").write_text(json.dumps(content | changes))
    return "set/annotations/instances_val2017.json"


def yolo(lines, image="set/images/val/a.png", text="set/labels/val/a.txt"):
    save(image, SCENE)
    Path(text).parent.mkdir(parents=True, exist_ok=True)
    Path(text).write_text(lines)
    Path("set/data.yaml").write_text("names:\n  0: cat\n  1: dog\n")


def assert_crops(data, labels, split="val"):
    assert (data.column("label").tolist(), set(data.column("split"))) == (labels, {split})
    for path, crop in zip(data.column("path"), CROPS, strict=True):
        assert np.array_equal(decode(data, path, crop.shape[:2]), crop)


def test_coco_boxes_are_crops_that_a_manifest_can_name():
    data = read(coco())
    assert_crops(data, ["cat", "dog"])
    assert_crops(read("set"), ["cat", "dog"])
    assert sorted(map(len, data.skipped.values())) == [1, 1]
    Path("m.csv").write_text(as_csv(list(data.table), data.table.to_numpy().tolist()))
    assert_crops(read("m.csv"), ["cat", "dog"])


@pytest.mark.parametrize(("more", "labels"), [({}, ["", ""]), ({"attributes": {"track_id": 0}}, ["0", "0"])])
def test_a_detectors_one_category_is_no_label_but_a_track_is(more, labels):
    boxes = [{"image_id": 7, "category_id": 1, "bbox": box, **more} for box in ([20, 10, 40, 20], [72, 0, 8, 8])]
    assert_crops(read(coco(annotations=boxes)), labels)


def test_boxes_follow_an_image_that_was_shrunk_but_not_one_that_was_turned():
    boxes = [{"image_id": 7, "bbox": box} for box in ([40, 20, 80, 40], [144, 0, 16, 16])]
    image = {"id": 7, "file_name": "a.png"}
    assert_crops(read(coco(annotations=boxes, images=[{**image, "width": 160, "height": 80}])), ["", ""])
    with pytest.raises(InputError, match="80 × 40 when upright, but its boxes were drawn on 40 × 80"):
        read(coco(images=[{**image, "width": 40, "height": 80}]))


@pytest.mark.parametrize(
    ("lines", "labels"),
    [
        ("0 0.5 0.5 0.5 0.5\n\n1 0.95 0.1 0.1 0.2\n", ["cat", "dog"]),
        ("0 0.5 0.5 0.5 0.5 0.91\n1 0.95 0.1 0.1 0.2 1\n", ["cat", "dog"]),
        ("0 0.5 0.5 0.5 0.5 0.91 12\n0 0.95 0.1 0.1 0.2 0.8 1\n", ["12", "1"]),
        ("0 0.5 0.5 0.5 0.5 12\n0 0.95 0.1 0.1 0.2 1\n", ["12", "1"]),
        ("0 0.25 0.25 0.75 0.25 0.5 0.75\n1 0.9 0 1 0 1 0.2 0.9 0.2\n", ["cat", "dog"]),
        ("0 0.25 0.25 0.75 0.25 0.5 0.75\n1 0.9 0.2 0.95 0 1 0\n", ["cat", "dog"]),
    ],
)
def test_yolo_boxes_are_crops(lines, labels):
    yolo(lines)
    assert_crops(read("set"), labels)
    assert_crops(read("set/data.yaml"), labels)


@pytest.mark.parametrize(
    ("image", "text", "split"),
    [("set/valid/images/a.png", "set/valid/labels/a.txt", "val"), ("set/a.png", "set/a.txt", "")],
)
def test_yolos_other_layouts(image, text, split):
    yolo("0 0.5 0.5 0.5 0.5\n1 0.95 0.1 0.1 0.2\n", image, text)
    assert_crops(read("set"), ["cat", "dog"], split)


def test_captions_are_not_boxes_and_pixels_are_not_fractions():
    yolo("a cat on a mat, at home", "set/a.png", "set/a.txt")
    assert read("set").column("path").tolist() == [str(Path("set/a.png").resolve())]
    Path("set/a.txt").write_text("0 40 20 40 20\n")
    with pytest.raises(InputError, match=r"a\.txt, line 1: not a YOLO box"):
        read("set")
