"""A saved gallery held in memory beside its model, for a service that searches it again and again."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dlstl.data.read import DataSpec, read
from dlstl.errors import InputError
from dlstl.inference.cameras import known_camera
from dlstl.inference.gallery import Gallery, check_top
from dlstl.inference.provenance import is_embedded_by

if TYPE_CHECKING:
    from dlstl.inference.loaded import LoadedModel, Picture


class LoadedGallery:
    def __init__(self, model: "LoadedModel", file: DataSpec) -> None:
        saved = read(file) if os.fspath(file).lower().endswith(".npz") else None
        if saved is None or not is_embedded_by(saved, model.predictor):
            raise InputError(f"{file} is not a gallery of this model. Save one with embed.")
        self.model = model
        self.gallery = Gallery(saved.embeddings(), saved.column("path"), saved.column("camera"), model.offsets)

    def search(
        self, images: "Sequence[Picture] | Picture", top: int = 10, *, camera: str | None = None, rerank: bool = False
    ) -> pd.DataFrame:
        """The columns of `search`, with each image's place in `images` as the query. `camera` took the images."""
        check_top(top)
        name = "" if camera is None else known_camera(self.model.offsets, camera)
        features = self.model.embed(images)
        count = len(features)
        return self.gallery.search(features, np.arange(count), np.full(count, name, object), top, rerank=rerank).table
