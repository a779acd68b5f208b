import os
from pathlib import Path

import pytest
from made import save

from dlstl import InputError
from dlstl.data.read import read


def tree(text):
    """Make `folder/name.png` for each `folder=…` in the text. Returns the label and split that each should get."""
    expected = {}
    for number, item in enumerate(text.split()):
        folder, _, cells = item.partition("=")
        file = save(f"f/{folder}/{number}.png")
        if cells != "-":
            expected[file] = tuple((cells + ",").split(",")[:2])
    return expected


def found(spec="f"):
    return {path: (label, split) for path, label, _, split in read(spec).table.to_numpy()}


@pytest.mark.parametrize(
    "text",
    [
        "training_set/cat=cat,train training_set/dog=dog,train test_set/cat=cat,test test_set/dog=dog,test",
        "train/cat=cat,train train/dog=dog,train dev/cat=cat,val dev/dog=dog,val",
        "train/cat=cat,train train/dog=dog,train annotations=-",
        "train/cat=cat,train train/dog=dog,train annotations/cat=- annotations/dog=-",
        "train/cat=cat,train train/dog=dog,train to_predict=-",
        "train/cat/images=cat,train train/dog/images=dog,train val/images=,val",
        "seg_train/seg_train/a=a,train seg_train/seg_train/b=b,train seg_test/seg_test/a=a,test seg_pred/seg_pred=-",
        "Training/a=a,train Training/b=b,train my_test/a=a,test my_test/b=b,test",
        "train2017=,train val2017=,val",
        "train/a=a,train train/b=b,train test/test=,test",
        "cat/train=cat,train cat/test=cat,test dog/train=dog,train dog/test=dog,test",
        "north/cat=cat north/dog=dog south/cat=cat south/dog=dog",
        "2023/cat=cat 2023/dog=dog 2024/cat=cat 2024/dog=dog 2024/owl=owl",
        "web/images/mug=mug web/images/pen=pen shop/images/mug=mug shop/images/pen=pen",
        "cat/images=cat cat/masks=- dog/images=dog dog/masks=-",
        "cat/siamese=cat cat/tabby=cat dog/pug=dog dog/collie=dog",
        "images= masks=-",
        "images/cat=cat images/dog=dog .=",
        "masks=masks no_masks=no_masks",
        "train=train bus=bus gallery=gallery test_tube=test_tube train_station=train_station",
        "cat=cat dog=dog unlabeled=",
        "A=A a=a B=B",
    ],
)
def test_a_trees_shape_gives_labels_and_splits(text):
    expected = tree(text)
    assert found() == expected


def test_a_folder_without_images_is_no_sibling():
    expected = tree("train/cat=cat,train train/dog=dog,train")
    Path("f/notes").mkdir()
    Path("f/notes/a.txt").write_text("x")
    assert found() == expected


@pytest.mark.parametrize(
    "text",
    [
        "mug/front mug/side pen/front pen/side cup/front cup/side",
        "Greek/character01 Greek/character02 Latin/character01 Latin/character02",
        "catalogue/mug catalogue/pen shelves/train shelves/test",
        "train/cat train/dog more/cat more/dog",
    ],
)
def test_an_ambiguous_tree_is_refused_with_choices_that_work(text):
    files = tree(text)
    with pytest.raises(InputError, match=r"(?s)several ways.*f:label=1 .*f:label=2 .*f:label=1\+2 .*f:label=none"):
        read("f")
    for choice, label in {"1": "{0}", "2": "{1}", "1+2": "{0}/{1}", "none": ""}.items():
        labels = {path: cells[0] for path, cells in found(f"f:label={choice}").items()}
        assert labels == {file: label.format(*Path(file).parts[-3:-1]) for file in files}


@pytest.mark.parametrize("place", ["{split}/{identity}/{name}", "{split}/{name}", "{split}/person {identity}/{name}"])
def test_cameras_are_those_of_the_same_files_in_markets_layout(place):
    names = {
        "query": ["0001_c1s1_000151_01.jpg", "0002_c2s1_000151_01.jpg"],
        "gallery": ["0001_c1s1_000251_01.jpg", "0001_c3s1_000251_01.jpg", "0002_c1s1_0_0.jpg", "-1_c1s1_0_0.jpg"],
    }
    for split, files in names.items():
        for name in files:
            save("own/" + place.format(split=split, identity=name.split("_")[0], name=name))
            save(f"market/{split.replace('gallery', 'bounding_box_test')}/{name}")
    own, market = (
        sorted((Path(path).name, label[-4:], *rest) for path, label, *rest in read(folder).table.to_numpy())
        for folder in (Path("own"), Path("market"))
    )
    assert own == market
    assert [row[2] for row in own] == ["1", "1", "3", "1", "2"]


def test_names_that_only_look_like_markets_give_no_cameras():
    for name in ("cat/1_c1.png", "cat/2_c2.png", "dog/3_c1.png"):
        save(f"f/{name}")
    assert read("f").distinct("camera") == []


def test_camera_folders_are_cameras():
    for name in ("ann/cam1", "ann/cam2", "bob/cam1", "bob/cam2"):
        save(f"f/{name}/a.png")
        save(f"g/{name[4:]}/{name[:3]}/a.png")
    for folder in "fg":
        assert (read(folder).distinct("label"), read(folder).distinct("camera")) == (["ann", "bob"], ["cam1", "cam2"])


def test_links_are_followed_but_never_in_a_circle():
    expected = tree("a=a b=b")
    save("elsewhere/c/x.png")
    for link, target in {"a/self": "self", "a/to_b": "../b", "b/to_a": "../a", "c": "../elsewhere/c"}.items():
        Path("f", link).symlink_to(target)
    Path("elsewhere/c/back").symlink_to("../../f/a")
    assert found() == {**expected, str(Path("f").resolve() / "c/x.png"): ("c", "")}


def test_splits_may_be_links_into_the_same_tree():
    tree("all/cat all/dog")
    for split, label in (("train", "cat"), ("test", "dog")):
        Path("f", split).mkdir()
        Path("f", split, label).symlink_to(f"../all/{label}")
    assert sorted(found().values()) == [("cat", "train"), ("dog", "test")]


def test_a_folder_name_that_is_not_utf8_is_spelled_out():
    save(os.fsdecode(b"f/caf\xe9/a.png"))
    assert read("f").distinct("label") == ["caf\\xe9"]


def test_the_reading_is_stated_in_one_line(caplog):
    tree("train/cat train/dog dev/cat")
    with caplog.at_level("INFO", "dlstl"):
        read("f")
    assert caplog.messages == ["f: 3 images, 2 labels (dev, train: splits, by their names; subfolders are labels)"]
