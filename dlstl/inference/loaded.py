"""A model held in memory, for services and notebooks. It writes nothing to disk."""

import io
import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image

from dlstl.blocks import map_blocks
from dlstl.data.decode import decode_file
from dlstl.errors import InputError
from dlstl.inference.cameras import CameraOffsets
from dlstl.inference.loaded_gallery import LoadedGallery
from dlstl.inference.predictions import prediction_table
from dlstl.inference.predictor import Predictor

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class LoadedModel:
    """`images` are paths, the bytes of image files, PIL images, or arrays of (height, width[, channels]).

    A model that was trained on embeddings takes those instead. Each image is treated alone.
    """

    def __init__(self, predictor: Predictor, offsets: CameraOffsets | None = None) -> None:
        self.predictor, self.offsets = predictor, offsets
        self.classes = list(predictor.model.spec.classes)

    def embed(self, images: Sequence[Picture] | Picture) -> np.ndarray:
        """(N, D) rows of unit length."""
        pooled, faults = self._pooled(self._listed(images))
        if faults:
            raise next(iter(faults.values()))
        return self.predictor.of_pooled(pooled).features

    def predict(self, images: Sequence[Picture] | Picture) -> pd.DataFrame:
        """The columns of `predictions.csv`. An unreadable image gets an empty row."""
        if not self.classes:
            raise InputError("This model matches identities, and has no classes to predict. Use embed.")
        listed = self._listed(images)
        pooled, faults = self._pooled(listed)
        paths = [os.fspath(image) if isinstance(image, str | os.PathLike) else "" for image in listed]
        decisions = self.predictor.of_pooled(pooled).decide()
        return prediction_table(paths, self.classes, decisions.without(list(faults)))

    def gallery(self, file: str | os.PathLike[str]) -> LoadedGallery:
        """An `.npz` file that `embed` saved with this model, ready to `search`."""
        return LoadedGallery(self, file)

    def _listed(self, images: Sequence[Picture] | Picture) -> list[Picture]:
        if isinstance(images, np.ndarray):
            is_one = images.ndim == 1 if self.predictor.model.spec.width else images.ndim == 2
            is_one |= images.ndim == 3 and images.shape[2] <= 4
            images = [images] if is_one else list(images)
        listed = [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else list(images)
        if not listed:
            raise InputError("The list of images is empty.")
        return listed  # type: ignore[return-value]

    def _pooled(self, images: list[Picture]) -> tuple[np.ndarray, dict[int, InputError]]:
        spec, encoders = self.predictor.model.spec, self.predictor.encoders
        faults: dict[int, InputError] = {}
        if spec.width:
            if any(np.shape(row) != (spec.width,) or not np.isfinite(row).all() for row in images):  # type: ignore[arg-type]
                raise InputError(f"This run was trained on embeddings. Give rows of {spec.width} finite numbers.")
            return np.array(images, np.float32), faults

        def pixels(row: int) -> np.ndarray:
            image = _openable(images[row], row, bool(spec.scales))
            try:
                return decode_file(image, spec.net.size, f"Image {row}", spec.scales)
            except InputError as fault:
                faults[row] = fault
                return np.zeros((*spec.net.size, 3), np.uint8)

        numbers = range(len(images))
        batches = map_blocks(lambda rows: np.stack([*map(pixels, numbers[rows])]), len(images), encoders[0].batch)
        return np.vstack([np.hstack([each.of_pixels(batch) for each in encoders]) for batch in batches]), faults


def _openable(image: Picture, row: int, deep: bool) -> str | io.BytesIO | Image.Image | np.ndarray:
    """`deep` is whether the run's images had more than 8 bits."""
    if isinstance(image, bytes | bytearray | memoryview):
        return io.BytesIO(image)
    if isinstance(image, str | os.PathLike):
        return os.fspath(image)
    if isinstance(image, Image.Image):
        return image
    array = np.asarray(image)
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if deep and array.size and array.dtype.kind in "fiu" and array.ndim > 1 and array.shape[2:] in ((), (3,)):
        return array
    if array.size and array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    try:
        return Image.fromarray(array)
    except (TypeError, ValueError):
        raise InputError(
            f"Image {row} is {array.dtype} {array.shape}. Give (height, width[, channels]) of uint8, or floats up to 1."
        ) from None
