"""`.npz` files of embeddings: `features`, and optionally `labels`, `cameras`, `paths` and `splits`."""

import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from dlstl.data.table import COLUMNS, SPLITS, Data
from dlstl.errors import InputError
from dlstl.runs.atomic import atomic

MAX_WIDTH = 65_536
_MODEL = "dlstl_model"


def read_embeddings(file: Path) -> Data:
    arrays = _load(file)
    features = _features(file, arrays["features"])
    columns = {column: _text(file, f"{column}s", arrays.get(f"{column}s"), len(features)) for column in COLUMNS}
    if "paths" not in arrays:
        columns["path"] = np.array([f"{file.stem}#{row}" for row in range(len(features))], dtype=object)
    if "paths" in arrays:
        pairs = pd.DataFrame(columns, dtype=object).query("label != ''").drop_duplicates(["path", "label"])
        if len(twice := pairs.path[pairs.path.duplicated()]):
            raise InputError(
                f"{file}, row {twice.index[0]}: {twice.iloc[0]} has two labels. Give each image its own path."
            )
    if unknown := set(columns["split"]) - {"", *SPLITS}:
        raise InputError(f"{file}: the split {min(unknown)} is none of {', '.join(SPLITS)}.")
    origin = "" if "paths" in arrays else str(file.resolve())
    embedded_by = str(arrays.get(_MODEL, ""))
    return Data(
        str(file), pd.DataFrame(columns, dtype=object), features=features, origin=origin, embedded_by=embedded_by
    )


def write_embeddings(file: Path, data: Data, features: np.ndarray, embedded_by: str = "") -> None:
    columns = {f"{column}s": data.column(column).astype(str) for column in COLUMNS if data.distinct(column)}
    columns |= {_MODEL: np.array(embedded_by)} if embedded_by else {}
    with atomic(file) as stream:
        np.savez(stream, allow_pickle=False, features=features, **columns)


def _load(file: Path) -> dict[str, np.ndarray]:
    wanted = ["features", _MODEL, *(f"{column}s" for column in COLUMNS)]
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            names = {name.lower(): name for name in archive.files}
            arrays = {key: np.asarray(archive[names[key]]) for key in wanted if key in names}
    except (BadZipFile, EOFError, zlib.error):
        raise InputError(f"{file} is cut off, or is not an .npz file. Write it with numpy.savez.") from None
    except MemoryError as error:
        raise InputError(f"{file} is damaged, or too large for this machine's memory. {error}.") from None
    except ValueError as error:
        raise InputError(f"{file}: {error}. Save plain arrays of numbers or text: array.astype(str).") from None
    if "features" not in arrays:
        raise InputError(f"{file} has no array called features. It has: {', '.join(names) or 'nothing'}.")
    for column in COLUMNS:
        if column in names and f"{column}s" not in names:
            raise InputError(f"{file} has an array called {column}. Call it {column}s.")
    return arrays


def _features(file: Path, array: np.ndarray) -> np.ndarray:
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise InputError(f"{file}: features must be numbers, a row for each image, not {array.dtype} {array.shape}.")
    if array.size == 0:
        raise InputError(f"{file}: features is empty (its shape is {array.shape}).")
    if array.shape[1] > MAX_WIDTH:
        raise InputError(f"{file}: features is {array.shape[1]:,} wide, and the limit is {MAX_WIDTH:,}.")
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(array, dtype=np.float32)
    broken = np.flatnonzero(~(np.isfinite(features.min(axis=1)) & np.isfinite(features.max(axis=1))))
    if len(broken):
        raise InputError(f"{file}, row {broken[0]}: features holds NaN or an infinite value (rows count from 0).")
    return features


def _text(file: Path, key: str, array: np.ndarray | None, count: int) -> np.ndarray:
    """An array as text. Among numbers, -1 and NaN mean unknown, as they do in scikit-learn."""
    if array is None:
        return np.full(count, "", dtype=object)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(f"{file}: {key} has the shape {array.shape}, but features has {count:,} rows.")
    values, places = np.unique(array.ravel(), return_inverse=True)
    return np.array([_spell(value) for value in values.tolist()], dtype=object)[places]


def _spell(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, int | float) and (value == -1 or np.isnan(value)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
