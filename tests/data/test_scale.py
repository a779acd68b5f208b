import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dlstl.data.decode import decode
from dlstl.data.read import read

RAMP = np.arange(256).repeat(4).reshape(32, 32)
LEVELS = [RAMP, RAMP // 4, 192 + RAMP // 4]  # all greys, a dark image and a bright one


def made(folder, images):
    Path(folder).mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"{folder}/{number}.{'png' if image.dtype == np.uint16 else 'tif'}")
    return read(folder)


def pixels(data):
    return np.stack([decode(data, path, (32, 32)) for path in data.column("path")]).astype(int)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        *[(np.uint16, 0, 1020), (np.uint16, 7500, 7755), (np.uint16, 0, 65535), (np.int32, 0, 255)],
        *[(np.int32, -1000, 3080), (np.float32, 0, 1.02), (np.float32, 300, 3300), (np.float32, 0, 1)],
    ],
)
def test_a_set_has_one_scale(dtype, low, high):
    data = made("f", [(low + levels * ((high - low) / 255)).astype(dtype) for levels in LEVELS])
    assert np.abs(pixels(data)[..., 0] - LEVELS).max() <= 1


@pytest.mark.parametrize(("dtype", "odd"), [(np.float32, np.nan), (np.float32, -np.inf), (np.uint16, 65535)])
def test_one_bad_pixel_or_blank_frame_changes_nothing_else(dtype, odd):
    images = [(7500 + levels).astype(dtype) for levels in LEVELS]
    images[0][16, 16] = odd
    wrong = pixels(made("f", [*images, np.zeros((32, 32), dtype)]))[:3, ..., 0] != LEVELS
    assert np.argwhere(wrong).tolist() == [[0, 16, 16]]


def test_16_bit_colour_keeps_its_low_bits():
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    colours = np.stack(LEVELS, axis=-1)
    rows = b"".join(b"\0" + (4 * row).astype(">u2").tobytes() for row in colours)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 32, 32, 16, 2, 0, 0, 0))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))
    assert np.array_equal(pixels(read("a.png"))[0], colours)


def test_a_saved_scale_is_used_unless_the_sensor_is_another():
    dark = made("dark", [(7500 + LEVELS[1]).astype(np.uint16)])
    assert np.array_equal(pixels(dark.on_scales([(7500, 7755)], saved=True))[0, ..., 0], LEVELS[1])
    assert np.ptp(pixels(dark.on_scales([(0, 1020)], saved=True))) == 255
