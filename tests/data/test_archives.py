import bz2
import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from made import save

from dlstl import InputError
from dlstl.data import digits
from dlstl.data.read import read


def contents(data):
    return [(Path(path).read_bytes(), *cells) for path, *cells in data.table.to_numpy().tolist()]


def folder():
    for number, place in enumerate(("train/café", "train/dog", "test/dog")):
        save(f"f/{place}/a.png", np.full((8, 8), number, np.uint8))
    return contents(read("f"))


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("inside", [("f",), (".", "f")])
def test_an_archive_reads_as_its_folder(format, inside):
    expected = folder()
    Path("out").mkdir()
    assert contents(read(shutil.make_archive("out/a", format, *inside))) == expected


def test_the_folder_at_an_archives_top_is_no_label():
    save("holiday/a.png")
    assert read(shutil.make_archive("a", "zip", ".", "holiday")).distinct("label") == []


def test_a_damaged_copy_is_unpacked_again():
    expected = folder()
    first, second, _ = read(shutil.make_archive("a", "zip", "f")).column("path")
    Path(first).unlink()
    Path(second).write_bytes(b"x")
    assert contents(read("a.zip")) == expected


@pytest.mark.parametrize(("format", "kept"), [("zip", 300), ("gztar", 200), ("tar", 6144), ("tar", 7000)])
def test_an_archive_that_is_cut_off_is_refused(format, kept):
    folder()
    file = Path(shutil.make_archive("a", format, "f"))
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match="cannot be unpacked"):
        read(file)


@pytest.mark.parametrize("name", ["../../../../escaped.png", "{here}/escaped.png", "a\\..\\..\\escaped.png"])
def test_nothing_is_written_outside_the_cache(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DLSTL_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(name.format(here=tmp_path), b"x")
    with pytest.raises(InputError, match="outside its folder"):
        read("a.zip")
    assert not list(tmp_path.rglob("*.png"))


def test_links_are_not_unpacked(tmp_path):
    Path("outside").mkdir()
    content = Path(save("a.png")).read_bytes()
    with tarfile.open("a.tar", "w") as archive:
        link, member = tarfile.TarInfo("link"), tarfile.TarInfo("link/b.png")
        link.type, link.linkname, member.size = tarfile.SYMTYPE, str(tmp_path / "outside"), len(content)
        archive.addfile(link)
        archive.addfile(member, io.BytesIO(content))
    (path,) = read("a.tar").column("path")
    assert (Path(path).resolve().is_relative_to(os.environ["DLSTL_CACHE"]), list(Path("outside").iterdir())) == (
        True,
        [],
    )


def test_an_archive_past_the_limit_is_refused_by_its_headers():
    member = tarfile.TarInfo("a.png")
    member.size = 10**11
    Path("a.tar").write_bytes(member.tobuf() + bytes(1024))
    with pytest.raises(InputError, match="past the limit"):
        read("a.tar")


def usps(root, *names):
    (root / "usps").mkdir(parents=True, exist_ok=True)
    for name in names:
        (root / "usps" / name).write_bytes(bz2.compress(b"1 1:1 256:-1"))


def test_a_download_that_is_cut_leaves_nothing_and_is_made_again(monkeypatch):
    def cut(_, root):
        usps(root, "usps.bz2")
        raise OSError

    monkeypatch.setattr(digits, "_fetch", cut)
    with pytest.raises(InputError, match="download failed"):
        read("usps")
    assert list(Path("data").iterdir()) == []
    monkeypatch.setattr(digits, "_fetch", lambda _, root: usps(root, "usps.bz2", "usps.t.bz2"))
    assert read("usps").distinct("split") == ["test", "train"]
    Path("data/usps/usps.t.bz2").write_bytes(b"BZh9")
    assert read("usps").distinct("split") == ["test", "train"]


def test_a_missing_test_file_is_fetched_or_named(monkeypatch, caplog):
    monkeypatch.setattr(digits, "_fetch", lambda _, root: usps(root, "usps.bz2", "usps.t.bz2"))
    usps(Path("data"), "usps.bz2")
    assert (read("usps").distinct("split"), "usps has no test file" in caplog.text) == (["train"], True)
    monkeypatch.setattr(digits, "is_the_publishers", lambda *_: True)
    assert read("usps").distinct("split") == ["test", "train"]
