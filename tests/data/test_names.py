from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
from made import save

from dlstl import InputError
from dlstl.data.copies import file_codes
from dlstl.data.names import given_spelling, known_spelling
from dlstl.data.read import read
from dlstl.data.table import merge


@pytest.mark.parametrize("word", ["café", "사과"])
@pytest.mark.parametrize(("on_disk", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_composed_and_decomposed_names_are_one_class_and_one_file(word, on_disk, typed):
    file = save(normalize(on_disk, f"{word} 1/{word}/{word}.png"))
    Path("m.csv").write_text(normalize(typed, f"path,label\n{word} 1/{word}/{word}.png,{word}\n"), encoding="utf-8")
    for spec in ("m.csv", normalize(typed, f"{word} 1")):
        assert read(spec).table.to_numpy().tolist() == [[file, word, "", ""]]


def test_case_and_stray_spaces_make_no_second_class():
    for name in ("f/Dog/a.png", "f/Dog/b.png", "f/dog /c.png", "g/DOG/a.png"):
        save(name)
    assert read("f").column("label").tolist() == ["Dog"] * 3
    assert read("g").spelled_as(["cat", "dog"]).distinct("label") == ["dog"]
    assert merge([read("f"), read("g")], shared_labels=True).distinct("label") == ["Dog"]


def test_numbers_as_pandas_saves_them():
    assert known_spelling(["1.0", "-1", "-1.0", "3.0", "1.5"], ["1", "2"]) == {
        **{"1.0": "1", "-1": "", "-1.0": ""},
        **{"3.0": "3", "1.5": "1.5"},
    }
    assert known_spelling(["-1.0", "1"], ["-1", "1.0"]) == {"-1.0": "-1", "1": "1.0"}


KNOWN = ["red fox", "cat", "bike", "type A", "A+", "007", "class_1", "male", "crème"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[(typed, "red fox") for typed in ("red fxo", "red_fox", "redfox", "red fix", "rd fox", "Red Foxx")],
        *[("cta", "cat"), ("catt", "cat"), ("bikes", "bike"), ("7", "007"), ("class 1", "class_1"), ("creme", "crème")],
    ],
)
def test_a_near_miss_is_refused(typed, meant):
    with pytest.raises(InputError, match=f"l.csv has the label {typed}.*Did you mean {meant}"):
        given_spelling([typed], KNOWN, "l.csv")


def test_a_new_class_is_allowed():
    new = ["grey fox", "car", "cart", "bat", "type B", "A-", "8", "class_11", "class_2", "female", "狐"]
    assert given_spelling([*new, "Cat"], KNOWN, "l.csv") == {**dict(zip(new, new, strict=True)), "Cat": "cat"}


def test_a_bare_name_is_the_same_file_only_with_the_same_embedding():
    np.savez("a", features=np.eye(3), paths=["1.jpg", "2.jpg", "/x/3.jpg"])
    np.savez("b", features=np.eye(3)[[1, 1, 0]], paths=["1.jpg", "2.jpg", "/x/3.jpg"])
    assert np.equal(*file_codes(read("a.npz"), read("b.npz"))).tolist() == [False, True, True]


@pytest.mark.parametrize("paths", [{}, {"paths": ["1.jpg", "2.jpg"]}])
def test_merged_embeddings_have_distinct_ids(paths):
    for site in "ab":
        Path(site).mkdir()
        np.savez(f"{site}/emb", features=np.eye(2), **paths)
    assert len(merge([read("a/emb.npz"), read("b/emb.npz")], shared_labels=True).distinct("path")) == 4
