"""From a table's row to the pixels that a viewer would show."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from dlstl.data.scale import Scale, chosen_scale, range_in_use, to_8_bits
from dlstl.data.table import Box, Data, file_and_box
from dlstl.errors import InputError

Size = tuple[int, int]  # height, width
Picture = Image.Image | np.ndarray  # an array if it has more than 8 bits a channel: (H, W) or (H, W, 3)

# Pillow names these, but cannot decode them, or would start another program to do so.
_NOT_IMAGES = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
MOST_STRETCH = 3
_NOT_AN_IMAGE = "not an image"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Unreadable(InputError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        fault = f"is {self.cause}" if self.cause == _NOT_AN_IMAGE else f"cannot be read ({self.cause})"
        return f"{self.name} {fault}. Replace or remove it."


@cache
def _formats() -> list[str]:
    from pi_heif import register_heif_opener

    Image.preinit()  # the common formats are then tried first
    register_heif_opener()
    Image.init()
    return [name for name in Image.ID if name not in _NOT_IMAGES]


@cache
def image_suffixes() -> tuple[str, ...]:
    formats = {*_formats(), "MPO"}  # which the JPEG plug-in opens
    return tuple(suffix for suffix, name in Image.registered_extensions().items() if name in formats)


def is_image(name: str) -> bool:
    return name.lower().endswith(image_suffixes())


def decode(data: Data, path: str, size: Size, *, whole: bool = False) -> np.ndarray:
    """One row's image as (height, width, 3) uint8, upright. `whole` skips no JPEG detail, and never folds."""
    name, _, row = path.rpartition("#")
    if name in data.pixels:
        return as_pixels(Image.fromarray(data.pixels[name][int(row)]), size)
    if whole:
        return stretched(as_rgb(load_picture(path), data.scales.get(path)), size)
    return as_pixels(load_picture(path, least_side(size)), size, data.scales.get(path))


def least_side(size: Size) -> int:
    """A JPEG can be decoded at a half, a quarter or an eighth of its size. Twice the pixels needed are kept."""
    return 2 * max(size)


def decode_file(file: str | IO[bytes] | Picture, size: Size, name: str, scales: Sequence[Scale] = ()) -> np.ndarray:
    """The same, of an image that is in no table. `name` is what to call it if it has no path. `scales` are a run's."""
    if isinstance(file, Image.Image):
        with _readable(name):
            picture = _deep_as_array(_upright(file))
    else:
        picture = file if isinstance(file, np.ndarray) else load_picture(file, least_side(size), name)
    is_deep = isinstance(picture, np.ndarray) and picture.dtype != np.uint8
    return as_pixels(
        picture, size, chosen_scale(range_in_use(np.asarray(picture)), scales, saved=True) if is_deep else None
    )


def as_pixels(image: Picture, size: Size, scale: Scale | None = None) -> np.ndarray:
    """Stretched to `size`; or, if that would squash it too far, folded.

    A panorama's halves are then put one above the other. They overlap by its height, so that any square of it is whole
    in one of them. A very tall image's halves stand side by side.
    """
    height, width = size
    image = as_rgb(image, scale)
    if not may_fold(size) or max(image.size) <= MOST_STRETCH * min(image.size):
        return stretched(image, size)
    half = (image.width + image.height) // 2
    if image.width > image.height:
        boxes = [(left, 0, left + half, image.height) for left in (0, image.width - half)]
        sizes = [(height // 2, width), (height - height // 2, width)]
    else:
        boxes = [(0, top, image.width, top + half) for top in (0, image.height - half)]
        sizes = [(height, width // 2), (height, width - width // 2)]
    return np.concatenate(list(map(stretched, map(image.crop, boxes), sizes)), axis=int(image.width < image.height))


def may_fold(size: Size) -> bool:
    """Only for the large, square inputs of photo encoders. Other shapes were chosen to suit their images."""
    return size[0] == size[1] >= 128


def stretched(image: Image.Image, size: Size) -> np.ndarray:
    height, width = size
    # One axis at a time, because Pillow's own order, and so its rounding, changes with its version.
    across = image.resize((width, image.height), Image.Resampling.BILINEAR)
    return np.asarray(across.resize((width, height), Image.Resampling.BILINEAR))


def as_rgb(image: Picture, scale: Scale | None = None) -> Image.Image:
    """Upright, in 8 bits, with transparency on white."""
    if isinstance(image, Image.Image):
        image = _deep_as_array(_upright(image))
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image if image.dtype == np.uint8 else to_8_bits(image, scale))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def load_picture(file: str | IO[bytes], least: int | None = None, name: str = "") -> Picture:
    """A file, or the box in it that a path names. A JPEG may come reduced, to no less than `least` a side."""
    source, box = file_and_box(file) if isinstance(file, str) else (file, None)
    with opened(source, name) as image:
        if least and box is None:
            image.draft(None, (least, least))
        low_bytes = _low_byte_tiles(image)
        picture = _cropped(_upright(image), box)
        if not low_bytes:
            deep = _deep_as_array(picture)
            return deep if isinstance(deep, np.ndarray) else as_rgb(picture)
    with opened(source, name) as image:
        image.tile = low_bytes
        high, low = (np.asarray(half)[..., :3] for half in (picture, _cropped(_upright(image), box)))
    opaque = picture.mode == "RGB" or picture.getchannel("A").getextrema() == (255, 255)
    return high.astype(np.uint16) << 8 | low if opaque else as_rgb(picture)


def upright_size(image: Image.Image) -> Size:
    turned = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)  # Pillow turns a TIFF itself
    return image.size if turned else (image.height, image.width)


def typical_size(data: Data, sample: int = 64) -> Size:
    """The median height and width: of all images if the set has been checked, or else of a sample."""
    paths = data.column("path")
    sizes = [data.sizes[path] for path in paths if path in data.sizes]
    height, width = np.median(sizes or [_size(data, path) for path in paths[:: max(1, len(data) // sample)]], axis=0)
    return int(height), int(width)


def _size(data: Data, path: str) -> Size:
    name, (file, box) = path.rpartition("#")[0], file_and_box(path)
    if name in data.pixels:
        return data.pixels[name].shape[1:3]
    if box is not None:
        return box[3], box[2]
    with opened(file) as image:
        return upright_size(image)


def is_tall(size: Size) -> bool:
    """Shaped like a standing person."""
    return size[0] >= 1.5 * size[1]


@contextmanager
def opened(file: str | IO[bytes], name: str = "") -> Iterator[ImageFile.ImageFile]:
    """Whatever goes wrong with the image inside this block is raised as `Unreadable`."""
    with _readable(file if isinstance(file, str) else name), Image.open(file, formats=_formats()) as image:
        yield image


@contextmanager
def _readable(name: str) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise Unreadable(name, _NOT_AN_IMAGE) from None
    except MemoryError:
        raise
    except Exception as error:  # each of Pillow's plug-ins fails in ways of its own
        raise Unreadable(name, getattr(error, "strerror", None) or str(error).strip().rstrip(".")) from None


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # a viewer, too, shows an image whose tags are damaged
        return None


def _upright(image: Image.Image) -> Image.Image:
    """Turned by its EXIF tag. Pillow's `exif_transpose` also writes the other tags again, and fails on a bad one."""
    image.load()
    orientation = _orientation(image)
    if orientation not in _TURNS:
        return image
    turned = image.transpose(_TURNS[orientation])
    turned.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return turned


def _cropped(image: Image.Image, box: Box | None) -> Image.Image:
    if box is None:
        return image
    left, top, width, height = box
    if not (width and height and left < image.width and top < image.height):
        raise ValueError("the box lies outside the image")
    return image.crop((left, top, min(left + width, image.width), min(top + height, image.height)))


def _deep_as_array(image: Image.Image) -> Picture:
    """Pillow would clip these modes to 8 bits, not scale them."""
    return np.asarray(image) if image.mode.startswith("I") or image.mode == "F" else image


def _low_byte_tiles(image: ImageFile.ImageFile) -> list:
    """Pillow keeps the high bytes of 16-bit colour. Told that the byte order is the other, it gives the low ones."""
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    tiles = []
    for tile in image.tile:
        mode, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
        if not (isinstance(mode, str) and re.fullmatch("RGBA?;16[BLN]", mode)):
            return []
        mode = mode[:-1] + other[mode[-1]]
        tiles.append(tile._replace(args=(mode, *rest) if rest else mode))
    return tiles
