"""COCO and YOLO annotations. Each box is a row, whose image is that part of the file."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from dlstl.data.cells import as_text
from dlstl.data.decode import Size, Unreadable, opened, upright_size
from dlstl.data.locate import Locator
from dlstl.data.names import split_within
from dlstl.data.table import Data, Row, Skipped, crop_path, table_of
from dlstl.errors import InputError, some

_IDENTITY_KEYS = ("identity", "individual_id", "person_id", "track_id")
_YOLO_NAME_FILES = ("classes.txt", "obj.names", "classes.names")


@dataclass(frozen=True)
class _Found:
    """One box, with its left, top, right and bottom as fractions of the image."""

    file: str
    edges: tuple[float, float, float, float]
    category: str
    split: str
    identity: str = ""


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


class _Annotation(BaseModel, extra="allow"):
    image_id: int | str
    category_id: int | str | None = None
    bbox: Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]
    iscrowd: int | None = 0
    attributes: Any = None

    def identity(self) -> str:
        fields = {**(self.attributes if isinstance(self.attributes, dict) else {}), **(self.model_extra or {})}
        return next((str(fields[key]) for key in _IDENTITY_KEYS if fields.get(key) not in (None, -1)), "")


class _Category(BaseModel):
    id: int | str
    name: str | int


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def is_coco(file: str) -> bool:
    if not (file.lower().endswith(".json") and Path(file).is_file()):
        return False
    content = Path(file).read_bytes()
    return all(key in content for key in (b'"images"', b'"annotations"', b'"image_id"'))


def read_coco(name: str, files: list[str], folder: str = "") -> Data:
    skipped: Skipped = {}
    sizes = cache(_size)
    found = []
    for file in files:
        try:
            coco = _Coco.model_validate_json(as_text(Path(file).read_bytes(), file))
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "the file"
            raise InputError(f"{file} is not a COCO file of boxes: {place}: {fault['msg']}.") from None
        categories = {str(category.id): str(category.name) for category in coco.categories}
        images = _coco_images(file, folder, coco)
        for annotation in coco.annotations:
            if str(annotation.image_id) not in images:
                raise InputError(f"{file}: a box is in the image {annotation.image_id}, which `images` does not list.")
            path, image = images[str(annotation.image_id)]
            if annotation.iscrowd:
                skipped.setdefault("a box around a crowd", []).append(path)
                continue
            height, width = _annotated_size(file, image, sizes(path))
            left, top, across, down = annotation.bbox
            edges = (left / width, top / height, (left + across) / width, (top + down) / height)
            category = "" if annotation.category_id is None else str(annotation.category_id)
            split = split_within(Path(file).stem)[0] or split_within(Path(path).parent.name)[0]
            found.append(_Found(path, edges, categories.get(category, category), split, annotation.identity()))
    return _crops(name, found, skipped, f"COCO boxes in {some((Path(file).name for file in files), 3)}")


def _coco_images(file: str, folder: str, coco: _Coco) -> dict[str, tuple[str, _Image]]:
    """The path of each image that has a box, by its id."""
    used = {str(annotation.image_id) for annotation in coco.annotations}
    images = [image for image in coco.images if str(image.id) in used]
    if len({str(image.id) for image in images}) < len(images):
        raise InputError(f"{file} gives two images the same id.")
    locator = Locator(Path(os.path.normpath(Path(file).resolve().parent / folder)), file)
    paths = locator.all([image.file_name for image in images])
    for image, found in zip(images, paths, strict=True):
        if len(found) != 1:
            fault = f"could be any of {some(found, 3)}" if found else "is not in a folder near it"
            raise InputError(f"{file}: {image.file_name} {fault}. Name the images' folder: {file}:folder=FOLDER")
    return {str(image.id): (found[0], image) for image, found in zip(images, paths, strict=True)}


def _annotated_size(file: str, image: _Image, size: Size | None) -> tuple[float, float]:
    """The size that the boxes were drawn at. The image may have been shrunk since, but not turned."""
    if size is None or not (image.width and image.height and image.width > 0 and image.height > 0):
        return size or (1, 1)
    if abs(image.width / image.height * size[0] - size[1]) > 2 + 0.02 * size[1]:
        raise InputError(
            f"{file}: {image.file_name} is {size[1]} × {size[0]} when upright, but its boxes were drawn on "
            f"{image.width:g} × {image.height:g}. Export the boxes again, from the images as they are now."
        )
    return image.height, image.width


def boxes_in(name: str, root: Path, rows: list[Row], others: list[str]) -> Data | None:
    """The boxes that a folder's other files draw on its images, if there are any."""
    if coco := [file for file in others if is_coco(file) and b'"bbox"' in Path(file).read_bytes()]:
        return read_coco(name, coco)
    listed = set(others)
    texts = {row: text for row in rows if (text := next(filter(listed.__contains__, _yolo_files(row[0])), None))}
    lines = (line for text in texts.values() if Path(text).is_file() for line in Path(text).read_bytes().splitlines())
    if _numbers(next(filter(bytes.strip, lines), b"").decode(errors="replace")) is None:  # captions, perhaps
        return None
    classes = _yolo_classes(root, others)
    found = [box for row, text in texts.items() for box in _yolo_boxes(row, text, classes)]
    if {box.identity for box in found} <= {"", "1"} or any("." in box.identity for box in found):  # confidences
        found = [replace(box, identity="") for box in found]
    boxed = {box.file for box in found}
    skipped = {"an image with no box": [path for path, *_ in rows if path not in boxed]}
    return _crops(name, found, skipped, "YOLO boxes in the .txt files")


def _yolo_files(image: str) -> list[str]:
    """Where YOLO looks for an image's boxes: under `labels` in place of the last `images`, or beside it."""
    beside = image.rpartition(".")[0] + ".txt"
    return [f"{os.sep}labels{os.sep}".join(beside.rsplit(f"{os.sep}images{os.sep}", 1)), beside]


def _yolo_classes(root: Path, others: list[str]) -> dict[str, str]:
    """The classes' names by number, from `data.yaml` or `classes.txt`."""
    for file in map(Path, others):
        if file.parent == root and file.suffix in (".yaml", ".yml") and file.is_file():
            try:
                settings = yaml.load(
                    as_text(file.read_bytes(), str(file)), yaml.BaseLoader
                )  # which leaves text as text
            except (yaml.YAMLError, RecursionError) as error:
                raise InputError(f"{file} is not YAML: {' '.join(str(error).split())}.") from None
            if isinstance(settings, dict) and isinstance(names := settings.get("names"), list | dict):
                pairs = enumerate(names) if isinstance(names, list) else names.items()
                return {str(number): name for number, name in pairs if isinstance(name, str)}
    for file in map(Path, others):
        if file.name in _YOLO_NAME_FILES and file.is_file():
            return {str(n): line for n, line in enumerate(as_text(file.read_bytes(), str(file)).splitlines())}
    return {}


def _numbers(line: str) -> list[float] | None:
    try:
        numbers = [float(cell) for cell in line.split()]
    except ValueError:
        return None
    return numbers if len(numbers) >= 5 and all(map(math.isfinite, numbers)) and numbers[0].is_integer() else None


def _yolo_boxes(row: Row, file: str, classes: dict[str, str]) -> Iterator[_Found]:
    """A line is a class and a box, then perhaps a confidence and a track; or a class and an outline."""
    for place, line in enumerate(as_text(Path(file).read_bytes(), file).splitlines(), 1):
        if not line.strip():
            continue
        number, *values = _numbers(line) or [-1]
        is_outline = len(values) > 6 or (len(values) == 6 and not (values[5] >= 1 and line.split()[-1].isdecimal()))
        track = f"{values.pop():.15g}" if len(values) > 4 and not is_outline else ""
        if number < 0 or not all(-0.5 <= value <= 1.5 for value in values) or (len(values) > 5 and len(values) % 2):
            raise InputError(f"{file}, line {place}: not a YOLO box, which is `class x y width height`, from 0 to 1.")
        if len(values) <= 5:
            x, y, width, height = values[:4]
            edges = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            edges = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
        category = str(int(number))
        if classes and category not in classes:
            raise InputError(f"{file}, line {place}: there is no class {category}. Only {len(classes)} have names.")
        yield _Found(row[0], edges, classes.get(category, category), row[3], track)


def _size(file: str) -> Size | None:
    try:
        with opened(file) as image:
            return upright_size(image)
    except Unreadable:
        return None


def _crops(name: str, found: list[_Found], skipped: Skipped, source: str) -> Data:
    if any(box.identity for box in found):
        found, labels = [replace(box, category=box.identity) for box in found], "labelled by identity or track"
    elif len({box.category for box in found}) == 1:  # a detector's `person` tells no two apart
        found, labels = [replace(box, category="") for box in found], "unlabelled, since all are of one category"
    else:
        labels = "labelled by category"
    sizes = cache(_size)
    rows: dict[Row, None] = {}
    for box in found:
        if (size := sizes(box.file)) is None:  # the row stays, to be reported as unreadable
            rows[box.file, box.category, "", box.split] = None
            continue
        sides = (size[1], size[0]) * 2
        left, top, right, bottom = (round(min(max(e, 0), 1) * side) for e, side in zip(box.edges, sides, strict=True))
        if right > left and bottom > top:
            rows[crop_path(box.file, (left, top, right - left, bottom - top)), box.category, "", box.split] = None
        else:
            skipped.setdefault("a box that is empty or outside its image", []).append(box.file)
    skipped = {reason: paths for reason, paths in skipped.items() if paths}
    return Data(name, table_of(rows), skipped=skipped, reading=f"{source} are read as crops, {labels}")
