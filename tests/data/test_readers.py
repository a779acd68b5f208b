import bz2
import gzip
from pathlib import Path

import numpy as np
import pytest
from made import save
from scipy.io import savemat

from dlstl import InputError
from dlstl.data.decode import decode
from dlstl.data.read import read
from dlstl.data.table import merge


def cells(data):
    return [(Path(path).name, *rest) for path, *rest in data.table.to_numpy().tolist()]


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def test_subfolders_are_labels_and_strays_are_counted():
    for name in ("f/cat/a.JPG", "f/cat/deeper/b.png", "f/dog/c.jpeg", "f/loose.png"):
        save(name)
    for name in ("f/cat/Thumbs.db", "f/cat/._a.jpg", "f/.DS_Store", "f/__MACOSX/x.jpg"):
        write(name, "")
    Path("f/dog/loop").symlink_to("..")
    data = read("f")
    assert [row[:2] for row in cells(data)] == [
        ("loose.png", ""),
        ("a.JPG", "cat"),
        ("b.png", "cat"),
        ("c.jpeg", "dog"),
    ]
    counts = {reason: len(paths) for reason, paths in data.skipped.items()}
    assert counts == {"hidden": 3, "not an image": 1, "a link to a folder above": 1}


def test_wrappers_and_split_folders_are_not_labels():
    for name in ("f/images/Train/cat/a.png", "f/images/test/cat/b.png"):
        save(name)
    assert sorted(cells(read("f"))) == [("a.png", "cat", "", "train"), ("b.png", "cat", "", "test")]


def test_split_folders_by_other_names_and_a_class_called_train():
    for name in ("f/train/cat/a.png", "f/valid/cat/b.png", "f/annotations/c.png", "g/train/a.png", "g/bus/b.png"):
        save(name)
    assert cells(read("f")) == [("a.png", "cat", "", "train"), ("b.png", "cat", "", "val")]
    assert read("g").distinct("label") == ["bus", "train"]


def test_a_folder_of_ones_own_comes_before_a_built_in_set():
    save("printed/a/b.png")
    assert cells(read("printed")) == [("b.png", "a", "", "")]


def test_cameras_come_from_the_file_name_alone():
    for name in ("0002_c12_f01.jpg", "0003_C6_F0099.JPG", "holiday.jpg", "-1_c1s1_0_0.jpg", "0000_c2s1_0_0.jpg.jpg"):
        save(f"2020_c3/bounding_box_test/{name}")
    data = read("2020_c3")
    assert [row[1:3] for row in cells(data)] == [("0000", "2"), ("0002", "12"), ("0003", "6")]
    reasons = {Path(path).name: reason for reason, paths in data.skipped.items() for path in paths}
    assert "IDENTITY_cCAMERA" in reasons["holiday.jpg"]
    assert "junk" in reasons["-1_c1s1_0_0.jpg"]


@pytest.mark.parametrize(
    ("name", "file", "expected"),
    [
        ("market", "Market-1501-v15.09.15/query/0002_c1s1_000451_03.jpg", ("0002", "1", "query")),
        ("duke", "DukeMTMC-reID/bounding_box_train/0005_c2_f0046985.jpg", ("0005", "2", "train")),
        ("cuhk03", "cuhk03-np/detected/bounding_box_test/0001_c1_1.png", ("0001", "1", "gallery")),
        ("veri", "VeRi/image_test/0002_c017_00030600_0.jpg", ("0002", "17", "gallery")),
        ("Webcam", "office31/webcam/images/mug/frame_0001.jpg", ("mug", "", "")),
    ],
)
def test_known_layouts(name, file, expected):
    save(Path("root", file))
    if name == "market":
        save("root/Market-1501-v15.09.15/bounding_box_test/-1_c1s1_0_0.jpg")
    assert cells(read(name, "root")) == [(Path(file).name, *expected)]


@pytest.mark.parametrize(("folder", "test"), [("MSMT17_V1", "test"), ("MSMT17_V2", "mask_test_v2")])
def test_msmt17_keeps_train_and_test_identities_apart(folder, test):
    file = save(f"data/{folder}/{test}/0000/0000_001_14_0303noon_0015_0.jpg")
    save(file.replace(f"/{test}/", f"/{test.replace('test', 'train')}/"))
    for listed in ("train", "val", "query", "gallery"):
        write(f"data/{folder}/list_{listed}.txt", "0000/0000_001_14_0303noon_0015_0.jpg 0\n")
    data = read("msmt17")
    assert data.column("label").tolist() == ["train-0", "train-0", "test-0", "test-0"]
    assert (data.distinct("camera"), data.split("query").column("path")[0]) == (["14"], file)


def test_sketchy_pairs_sketches_with_photos_and_splits_classes_by_seed():
    classes = ["ant", "bee", "car_(sedan)", "hot-air_balloon", "owl"]
    for number, name in enumerate(classes):
        for photo in (1, 2):
            save(f"data/sketchy/256x256/photo/tx_000000000000/{name}/n{number}_{photo}.jpg")
            save(f"data/sketchy/256x256/sketch/tx_000000000000/{name}/n{number}_{photo}-1.png")
    write("data/sketchy/info/testset.txt", "hot-air_balloon/n3_2.jpg\n")
    write("data/sketchy/info/invalid-pose.txt", "n3_1-1\n")
    assert cells(read("sketchy:hot-air_balloon")) == [
        ("n3_1.jpg", "hot-air_balloon/n3_1", "photo", "train"),
        ("n3_2.jpg", "hot-air_balloon/n3_2", "photo", "gallery"),
        ("n3_2-1.png", "hot-air_balloon/n3_2", "sketch", "query"),
    ]

    def side(name, seed):
        return frozenset(label.partition("/")[0] for label in read(f"sketchy:{name}", seed=seed).distinct("label"))

    assert all(len(side("source", seed)) == 3 for seed in range(4))
    assert all(side("source", seed) ^ side("target", seed) == set(classes) for seed in range(4))
    assert len({side("source", seed) for seed in range(4)}) > 1


def test_digit_files():
    pixels = np.arange(2 * 784).astype(np.uint8).reshape(2, 28, 28)
    for prefix in ("train", "t10k"):
        write(f"data/MNIST/raw/{prefix}-images-idx3-ubyte.gz", gzip.compress(bytes(16) + pixels.tobytes()))
        write(f"data/MNIST/raw/{prefix}-labels-idx1-ubyte", bytes(8) + bytes([3, 8]))
    mnist = read("mnist:5-9")
    assert cells(mnist) == [("mnist#1", "8", "", "train"), ("mnist#3", "8", "", "test")]
    assert np.array_equal(decode(mnist, "mnist#3", (28, 28))[..., 0], pixels[1])

    Path("data/svhn").mkdir()
    colour = np.random.default_rng(0).integers(256, size=(32, 32, 3, 2), dtype=np.uint8)
    savemat("data/svhn/train_32x32.mat", {"X": colour, "y": [[10], [4]]})
    assert read("svhn").column("label").tolist() == ["0", "4"]
    assert np.array_equal(decode(read("svhn"), "svhn#1", (32, 32)), colour[..., 1])

    write(
        "data/usps/usps.bz2",
        bz2.compress(b"1 " + b" ".join(b"%d:%d" % (i + 1, 1 if i == 1 else -1) for i in range(256))),
    )
    assert cells(read("usps")) == [("usps#0", "0", "", "train")]
    assert decode(read("usps"), "usps#0", (16, 16))[0, :3, 0].tolist() == [0, 255, 0]

    for split in ("train", "test"):
        save(f"data/mnist_m/mnist_m_{split}/0.png")
        write(f"data/mnist_m/mnist_m_{split}_labels.txt", "0.png 5\n")
    assert cells(read("mnist-m")) == [("0.png", "5", "", "train"), ("0.png", "5", "", "test")]


def test_built_in_sets():
    assert len(read("handwritten")) == 1797
    assert read("printed:0-2,9").distinct("label") == ["0", "1", "2", "9"]


def test_a_missing_set_says_where_it_looked(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=f"{tmp_path.name}.*Market-1501.*bounding_box_train"):
        read("market")
    with pytest.raises(InputError, match="Did you mean market"):
        read("markte")

    def offline(*_):
        raise OSError

    monkeypatch.setattr("dlstl.data.digits.download", offline)
    with pytest.raises(InputError, match=r"download failed.*train_32x32"):
        read("svhn")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": [[1.0], [np.nan]]}, "e.npz, row 1"),
        ({"features": [[1.0], [1.0], [1e300]]}, "e.npz, row 2"),
        ({"features": np.empty((0, 4))}, "empty"),
        ({"features": [1.0, 2.0]}, "a row for each image"),
        ({"features": np.zeros((1, 70_000))}, "the limit is 65,536"),
        ({"features": np.eye(2), "labels": [1, 2], "paths": ["a", "a"]}, "row 1: a has two labels"),
        ({"feats": [[1.0]]}, "It has: feats"),
        ({"features": [[1.0]], "labels": [1, 2]}, "labels has the shape"),
        ({"features": [[1.0]], "label": [1]}, "Call it labels"),
        ({"features": [[1.0]], "labels": np.array([print], dtype=object)}, "plain arrays"),
    ],
)
def test_bad_embeddings_are_refused(arrays, message):
    np.savez("e.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read("e.npz")


def test_embeddings_spell_their_labels_plainly():
    np.savez("e.npz", features=np.eye(3), labels=[7.0, -1, np.nan], cameras=[b"a", b"b", b"a"])
    assert cells(read("e.npz")) == [("e#0", "7", "a", ""), ("e#1", "", "b", ""), ("e#2", "", "a", "")]
    write("e.npz", Path("e.npz").read_bytes()[:-30])
    with pytest.raises(InputError, match="cut off"):
        read("e.npz")


def test_merged_sets_keep_their_identities_and_cameras_apart():
    for name in "ab":
        np.savez(name, features=np.eye(2), labels=[1, -1], cameras=[1, 1])
    both = merge([read("a.npz"), read("b.npz")], shared_labels=False)
    assert (both.codes("label").tolist(), both.codes("camera").tolist()) == ([0, -1, 1, -1], [0, 0, 1, 1])
    assert merge([read("a.npz"), read("b.npz")], shared_labels=True).distinct("label") == ["1"]
