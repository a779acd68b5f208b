import os
import struct
from pathlib import Path

import numpy as np
import pytest
from made import save
from PIL import Image, ImageOps

from dlstl import InputError
from dlstl.data.cache import load_inputs
from dlstl.data.decode import decode, typical_size
from dlstl.data.read import read, read_unchecked


def pixels(path, size=(16, 16)):
    return np.array(load_inputs(read(path), size))


@pytest.mark.parametrize(
    ("image", "suffix", "colour"),
    [
        (Image.new("L", (9, 9), 90), "png", (90, 90, 90)),
        (Image.new("1", (9, 9), 1), "png", (255, 255, 255)),
        (Image.new("RGB", (9, 9), (255, 0, 0)).convert("P"), "png", (255, 0, 0)),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("LA", (9, 9), (0, 128)), "png", (127, 127, 127)),
        (Image.new("CMYK", (9, 9), (255, 0, 0, 0)), "jpg", (0, 255, 255)),
        (Image.fromarray(np.full((9, 9), 100 * 257, np.uint16)), "png", (100, 100, 100)),
        (Image.fromarray(np.full((9, 9), 0.2, np.float32)), "tif", (51, 51, 51)),
    ],
)
def test_every_mode_reads_as_a_viewer_shows_it(image, suffix, colour):
    image.save(f"a.{suffix}")
    assert np.abs(pixels(f"a.{suffix}").astype(int) - colour).max() <= 1


def test_exif_rotation_is_applied():
    stored = np.zeros((16, 16), np.uint8)
    stored[:, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view, so that the left becomes the top
    Image.fromarray(stored).save("a.jpg", exif=exif)
    assert (pixels("a.jpg")[0, :6].min() > 200, pixels("a.jpg")[0, 10:].max() < 50) == (True, True)


def test_a_broken_image_is_named():
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    save("f/a.jpg", noise)
    Path("f/cut.jpg").write_bytes(Path("f/a.jpg").read_bytes()[:1500])
    with pytest.raises(InputError, match=r"1 of 2 images cannot be read.*cut\.jpg"):
        pixels("f")


def test_an_image_past_the_limit_is_refused_unread():
    Path("huge.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(InputError, match=r"huge\.pgm.*limit"):
        pixels("huge.pgm")


def test_the_cache_notices_a_replaced_or_added_image():
    file = save("f/a.bmp")
    assert pixels("f").max() == 0
    before = Path(file).stat()
    save(file, np.full((8, 8, 3), 200, np.uint8))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and date, as `cp -p` could leave
    assert pixels("f").min() == 200
    save("f/b.bmp")
    assert pixels("f")[:, 0, 0, 0].tolist() == [200, 0]


def test_images_are_decoded_once(monkeypatch):
    save("f/a.png", np.full((8, 8, 3), 7, np.uint8))
    pixels("f")
    monkeypatch.delattr("dlstl.data.cache.decode")
    assert pixels("f").max() == 7


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_as_pillow_turns_it(suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 80, 3), dtype=np.uint8)).save(
        f"a.{suffix}", exif=exif
    )
    with Image.open(f"a.{suffix}") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    data = read(f"a.{suffix}")
    assert typical_size(data) == typical_size(read_unchecked(f"a.{suffix}")) == expected.shape[:2]
    assert np.array_equal(decode(data, data.column("path")[0], expected.shape[:2]), expected)


def test_a_mistyped_exif_tag_leaves_the_image_upright():
    stored = np.zeros((16, 16), np.uint8)
    stored[:, :8] = 255
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc")  # text for a number
    Image.fromarray(stored).save("a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))
    assert (pixels("a.jpg")[0, :6].min() > 200, pixels("a.jpg")[0, 10:].max() < 50) == (True, True)


@pytest.mark.parametrize("suffix", ["jp2", "pnm", "mpo", "tga"])
def test_whatever_pillow_reads_is_an_image(suffix):
    save(f"f/a.{suffix}", np.full((16, 16, 3), 90, np.uint8))
    assert np.abs(pixels("f").astype(int) - 90).max() <= 1


def test_heic_is_read_and_turned_once():
    file = Path(__file__).with_name("turned.heic")  # 96 × 64, red on the left and blue on the right; turn clockwise
    assert typical_size(read(file)) == (96, 64)
    image = pixels(file)[0].astype(int)
    assert np.abs(image[[0, -1]] - [[[220, 30, 30]], [[30, 30, 220]]]).max() < 8


@pytest.mark.parametrize("turned", [False, True])
def test_a_panorama_is_folded_and_nothing_is_cropped(turned):
    squares = np.array([10, 60, 110, 160, 210], np.uint8).repeat(64)[None].repeat(64, 0)
    save("a.png", squares.T if turned else squares)
    folded = pixels("a.png", (192, 192))[0, ..., 0]
    expected = np.array([[10, 60, 110], [110, 160, 210]]).repeat(96, 0).repeat(64, 1)
    assert np.array_equal(folded, expected.T if turned else expected)
