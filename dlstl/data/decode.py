"""From a table's row to the pixels that a viewer would show."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from dlstl.data.table import Data
from dlstl.errors import InputError

Size = tuple[int, int]  # height, width


def decode(data: Data, path: str, size: Size, *, whole: bool = False) -> np.ndarray:
    """One row's image as (height, width, 3) uint8, upright, stretched to `size`. `whole` skips no JPEG detail."""
    with _opened(data, path) as image:
        return as_pixels(image if whole else _reduced(image, size), size)


def decode_file(file: str | BinaryIO | Image.Image, size: Size, name: str) -> np.ndarray:
    """The same, of an image that is in no table. `name` is what to call it if it has no path."""
    with _readable(file if isinstance(file, str) else name):
        if isinstance(file, Image.Image):
            return as_pixels(file, size)
        with Image.open(file) as image:
            return as_pixels(_reduced(image, size), size)


def _reduced(image: Image.Image, size: Size) -> Image.Image:
    """A JPEG can be decoded at a half, a quarter or an eighth of its size. Twice the pixels needed are kept."""
    image.draft(None, (2 * max(size), 2 * max(size)))
    return image


def as_pixels(image: Image.Image, size: Size) -> np.ndarray:
    height, width = size
    image = _as_rgb(ImageOps.exif_transpose(image))
    # One axis at a time, because Pillow's own order, and so its rounding, changes with its version.
    across = image.resize((width, image.height), Image.Resampling.BILINEAR)
    return np.asarray(across.resize((width, height), Image.Resampling.BILINEAR))


def typical_size(data: Data, sample: int = 64) -> Size:
    """The median height and width of images spread over the table."""
    sizes = []
    for path in data.column("path")[:: max(1, len(data) // sample)]:
        with _opened(data, path) as image:
            on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes.append(image.size if on_its_side else image.size[::-1])
    height, width = np.median(sizes, axis=0)
    return int(height), int(width)


def is_tall(size: Size) -> bool:
    """Shaped like a standing person."""
    return size[0] >= 1.5 * size[1]


@contextmanager
def _opened(data: Data, path: str) -> Iterator[Image.Image]:
    name, _, row = path.rpartition("#")
    if name in data.pixels:
        yield Image.fromarray(data.pixels[name][int(row)])
        return
    with _readable(path), Image.open(path) as image:
        yield image


@contextmanager
def _readable(path: str) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise InputError(f"{path} is not an image. Replace or remove it.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read ({error}). Replace or remove it.") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these, not scale them
        values = np.asarray(image, dtype=np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
