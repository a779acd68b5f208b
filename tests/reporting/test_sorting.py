from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made import save

import dlstl
from dlstl.data.read import read
from dlstl.reporting.sorting import Sorter


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("link", [False, True])
def test_no_name_escapes_or_replaces_another(link):
    labels = ["../up", "/root", "..", "a/b", "a_b", "A_B", "doubtful", "new-1", "CON", "x" * 300, "a_b", "", ""]
    paths = [save(f"in/{row}/same.png", np.full((4, 4, 3), row, np.uint8)) for row in range(len(labels))]
    table = pd.DataFrame(
        {"path": paths, "label": labels, "confidence": 0.5, "guess": "a", "group": [""] * 12 + ["new-1"]}
    )
    before = files_in("in")
    Sorter(Path("out"), read("in"), link).sort(table)
    found = files_in("out")
    assert files_in("in") == before
    assert sorted(file.name for file in Path().iterdir()) == ["in", "out"]
    assert sorted(found.values()) == sorted(before.values())
    assert len({str(Path(name).parent).casefold() for name in found}) == 12
    assert not any(part.startswith(".") or len(Path(name).parts) != 2 for name in found for part in Path(name).parts)
    for name, row in {"doubtful/same.png": 11, "new-1/same.png": 12, "a_b/same (2).png": 10}.items():
        assert found[name] == before[f"{row}/same.png"]
    assert Path("out/doubtful/same.png").is_symlink() == link


def test_transduce_sorts_as_it_prints(run, digits, cli):
    code, out, _ = cli(f"transduce {run.run} --target {digits[1]} --no-reject --sort sorted")
    rows = [line.split(",") for line in out.splitlines()[1:]]
    assert (code, files_in("sorted")) == (
        0,
        {f"{row[1]}/{Path(row[0]).name}": Path(row[0]).read_bytes() for row in rows},
    )


def test_a_built_in_set_is_saved_as_png(run):
    dlstl.transduce(run.run, target="handwritten:0-1", smoke=True, sort="sorted")
    assert all(Path(path).name.startswith("handwritten#") for path in read("sorted").column("path"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sort": "in"}, "not an empty folder"),
        ({"sort": "in/a.png"}, "not an empty folder"),
        ({"sort": "in/a.png/b"}, "cannot be made"),
        ({"sort": "in/sorted"}, "inside the target"),
        ({"sort": "out", "ask": 1}, "--ask"),
        ({"link": True}, "--sort"),
    ],
)
def test_an_unfit_folder_is_refused(options, message, run):
    save("in/a.png")
    with pytest.raises(dlstl.InputError, match=message):
        dlstl.transduce(run.run, target="in", **options)
    assert list(files_in(".")) == ["in/a.png"]
