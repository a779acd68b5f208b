"""What each camera adds to every embedding. A run measures it on the target, and a search takes it off again."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from dlstl.data.table import Data
from dlstl.errors import InputError, some
from dlstl.graph.features import unit
from dlstl.runs.sample import read_sample, write_sample

_FEWEST = 30  # images; the mean of fewer says more about what they show than about their camera
_SAMPLE = 2000


@dataclass(frozen=True)
class CameraOffsets:
    names: np.ndarray
    offsets: np.ndarray  # (cameras, D): each one's mean embedding, less the mean of all

    @classmethod
    def measure(cls, features: np.ndarray, cameras: np.ndarray) -> Self | None:
        """None unless two or more cameras have enough images."""
        names, counts = np.unique(cameras[cameras != ""].astype(str), return_counts=True)
        names = names[counts >= _FEWEST]
        if len(names) < 2:
            return None
        return cls(names, np.stack([features[cameras == name].mean(0) for name in names]) - features.mean(0))

    @classmethod
    def read(cls, file: Path) -> Self | None:
        if not file.exists():
            return None
        arrays = read_sample(file)
        if arrays.keys() != {"names", "offsets"}:
            raise InputError(f"{file} is damaged: it should hold names and offsets.")
        return cls(**arrays)

    def removed(self, features: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        """Unit rows. One from an unknown camera stays as it is."""
        places = self._places(cameras)
        if places.max() < 0:
            return features
        shifted = np.vstack([self.offsets, np.zeros_like(self.offsets[:1])])[places]
        return unit(np.subtract(features, shifted, out=shifted))

    def suit(self, features: np.ndarray, cameras: np.ndarray) -> bool:
        """Whether these rows do not contradict the offsets, as those of another set with a camera `1` would."""
        rows = np.flatnonzero(self._places(cameras) >= 0)
        rows = rows[:: 1 + len(rows) // _SAMPLE]
        if len(rows) < _FEWEST:
            return True
        offsets = self.offsets[self._places(cameras[rows])]
        offsets, spread = offsets - offsets.mean(0), features[rows] - features[rows].mean(0)
        return bool(np.square(spread - offsets).sum() <= 1.001 * np.square(spread).sum())

    def _places(self, cameras: np.ndarray) -> np.ndarray:
        return pd.Index(self.names, dtype=object).get_indexer(cameras)


def save_offsets(file: Path, target: Data, embed: Callable[[Data], np.ndarray]) -> None:
    """If the target has cameras."""
    if len(target.distinct("camera")) > 1 and (found := CameraOffsets.measure(embed(target), target.column("camera"))):
        write_sample(file, vars(found))


def known_camera(offsets: CameraOffsets | None, camera: str) -> str:
    """A camera that the user named, if the run learned it."""
    names = [] if offsets is None else offsets.names.tolist()
    if str(camera) not in names:
        raise InputError(f"The run learned no camera called {camera}. It has: {some(names, 12) or 'none'}.")
    return str(camera)
