"""`dlstl data`, and the same check as other commands make it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from made import save

import dlstl
from dlstl.data.read import read


def noise(seed, shape=(24, 24, 3)):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def with_broken(count):
    """Four unreadable files among `count`."""
    files = [save(f"f/{number:03}.jpg", noise(number)) for number in range(count)]
    for file, kept in zip(files[5:9], (0, 700, 800, -100), strict=True):
        Path(file).write_bytes(Path(file).read_bytes()[:kept])
    return files


def test_every_unreadable_file_is_named(cli):
    files = with_broken(20)
    code, out, _ = cli("data f")
    assert (code, [file for file in files if file in out]) == (0, files[5:9])
    assert list(json.loads(cli("data f --json")[1])["unreadable"]) == files[5:9]


def test_up_to_a_twentieth_may_be_unreadable(caplog):
    files = with_broken(80)
    assert read("f").column("path").tolist() == files[:5] + files[9:]
    assert [message for message in caplog.messages if "cannot be read" in message and "without 4" in message]
    Path(files[0]).unlink()
    with pytest.raises(dlstl.InputError, match="4 of 79 images cannot be read"):
        read("f")


def test_a_file_that_breaks_later_is_noticed_and_so_is_a_damaged_memory():
    files = [save(f"f/{number}.png", noise(number)) for number in range(3)]
    assert dlstl.describe("f").unreadable == {}
    Path(files[1]).write_bytes(b"")
    assert list(dlstl.describe("f").unreadable) == [files[1]]
    Path(os.environ["DLSTL_CACHE"], "dlstl.sqlite").write_bytes(b"damaged" * 1000)
    assert list(dlstl.describe("f").unreadable) == [files[1]]


def test_copies_within_and_across_sets(cli):
    places = ["a/train/cat/1.png", "a/train/cat/2.bmp", "a/train/cat/3.png", "a/train/dog/4.png", "a/train/dog/5.png"]
    files = [save(place, noise(seed)) for place, seed in zip(places, (0, 0, 1, 1, 2), strict=True)]
    tested, alone, other = save("a/test/dog/6.png", noise(2)), save("a/test/cat/7.png", noise(3)), save("b/8.png")
    shutil.copy(alone, other)
    found = dlstl.compare(["a", "b"])
    assert sorted(found.sets[0].copies) == [[tested, files[4]], files[:2], files[2:4]]
    assert (found.sets[0].copies_across_labels, found.sets[0].copies_across_splits) == (
        [files[2:4]],
        [[tested, files[4]]],
    )
    assert (found.sets[1].copies, found.copies_across_sets) == ([], [[alone, other]])
    assert f"1 image is in more than one set:\n  {alone}, {other}" in cli("data a b")[1]


def test_odd_sizes_and_depths():
    for number in range(5):
        save(f"f/{number}.png", noise(number, (24, 30, 3)))
    tiny, wide = save("f/tiny.png", noise(0, (2, 2))), save("f/wide.png", noise(0, (24, 100)))
    save("f/deep.png", 7500 + np.arange(24 * 30, dtype=np.uint16).reshape(24, 30) // 10)
    found = dlstl.describe("f")
    assert (found.size, found.odd_sizes) == ((24, 30), {tiny: (2, 2), wide: (24, 100)})
    assert (found.depths, found.scales) == ({"8-bit": 7, "integer": 1}, {"integer": (7500, 7571)})


def test_json_stays_json_with_a_name_that_is_not_utf8(cli):
    Path("f").mkdir()
    (file := Path(os.fsdecode(b"f/caf\xe9.png"))).touch()
    assert list(json.loads(cli("data f --json")[1])["unreadable"]) == [str(file.resolve())]


def test_notices_into_a_closed_pipe_stop_nothing():
    script = "from dlstl.cli.printing import *; print_notice('a'); print_notice('b'); open('done', 'w').close()"
    reader, writer = os.pipe()
    os.close(reader)
    code = subprocess.run([sys.executable, "-c", script], stdout=writer, stderr=writer).returncode
    os.close(writer)
    assert (code, Path("done").exists()) == (0, True)
