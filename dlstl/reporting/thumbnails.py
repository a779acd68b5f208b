"""Small pictures that a page carries inside itself."""

import base64
import io
import os

import numpy as np
from PIL import Image

from dlstl.blocks import map_blocks
from dlstl.data.decode import Unreadable, as_rgb, load_picture
from dlstl.data.table import Data
from dlstl.progress import bar

_LOSSLESS_UP_TO = 48  # pixels a side, where JPEG's blocks would show


def picture_of(data: Data, path: str, least: int | None = None) -> Image.Image:
    """A row's image, upright and in its own shape. A JPEG may come reduced, to no less than `least` a side."""
    name, _, row = path.rpartition("#")
    if name in data.pixels:
        return Image.fromarray(data.pixels[name][int(row)])
    return as_rgb(load_picture(path, least), data.scales.get(path))


def thumbnails(data: Data, paths: np.ndarray, side: int) -> list[str]:
    """A data URL for each path. It is empty where there is no picture, as for most embeddings."""

    def thumbnail(path: str) -> str:
        if data.features is not None and not os.path.isabs(path):  # noqa: PTH117
            return ""
        try:
            image = picture_of(data, path, side)
        except Unreadable:
            return ""
        image.thumbnail((side, side))
        return data_url(image)

    urls: list[str] = []
    with bar("Making thumbnails", len(paths)) as advance:
        for part in map_blocks(lambda rows: [*map(thumbnail, paths[rows])], len(paths), 32):
            urls += part
            advance(len(part))
    return urls


def data_url(image: Image.Image) -> str:
    """Only the pixels are kept: no tag of the original, such as where it was taken."""
    kind, content = "png" if max(image.size) <= _LOSSLESS_UP_TO else "jpeg", io.BytesIO()
    Image.fromarray(np.asarray(image)).save(content, kind, quality=75, optimize=kind == "jpeg")
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def readable_text(text: str) -> str:
    """With the bytes of a file name that are not UTF-8 spelled out."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def file_name(path: str) -> str:
    return readable_text(path.rpartition(os.sep)[2])
