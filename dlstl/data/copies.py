"""Rows that show the same image."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from dlstl.data.survey import Facts, survey
from dlstl.data.table import Data


def image_digests(data: Data, facts: dict[str, Facts] | None = None) -> np.ndarray:
    """For each row, a digest of its pixels or its embedding. It is empty if the row cannot be read."""
    if data.features is not None:
        return np.array([_digest(row) for row in data.embeddings()], dtype=object)
    facts = survey(data) if facts is None else facts

    def digest(path: str) -> str:
        name, _, row = path.rpartition("#")
        return facts[path].digest if path in facts else _digest(data.pixels[name][int(row)])

    return np.array([digest(path) for path in data.column("path")], dtype=object)


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:24]


def copies_in(sets: Sequence[Data], facts: Sequence[dict[str, Facts]] | None = None) -> pd.DataFrame:
    """The rows that have a copy in any of the sets, with two more columns: `set`, by its place, and `image`."""
    tables = [
        data.with_column("image", image_digests(data, facts[place] if facts else None)).table.assign(set=place)
        for place, data in enumerate(sets)
    ]
    rows = pd.concat(tables, ignore_index=True)
    return rows[rows.duplicated("image", keep=False) & (rows["image"] != "")]


def differing_in(copies: pd.DataFrame, column: str) -> list[list[str]]:
    """The paths of each image whose copies differ in a column, such as `label`. An empty cell differs from none."""
    filled = copies[copies[column] != ""]
    return grouped(filled[filled.groupby("image")[column].transform("nunique") > 1])


def grouped(copies: pd.DataFrame) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for image, path in zip(copies["image"], copies["path"], strict=True):
        groups.setdefault(image, []).append(path)
    return [paths for paths in groups.values() if len(paths) > 1]


def file_codes(one: Data, other: Data) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row of two sets, equal where they are the very same file; -1 for a row with no path.

    Two files of embeddings may both have a `0001.jpg`. Such a name is one file only if its embedding is the same.
    """
    real = cache(os.path.realpath)  # one side may reach the other's folder through a link

    def identities(data: Data) -> list[str]:
        found = []
        for path, row in zip(data.column("path"), data.table.index, strict=True):
            folder, name = os.path.split(path)
            if os.path.isabs(path):  # noqa: PTH117
                found.append(real(folder) + os.sep + name)
            else:
                found.append(path if data.features is None or not path else f"{path} {_digest(data.features[row])}")
        return found

    values = np.array(identities(one) + identities(other), dtype=object)
    codes = np.where(values == "", -1, pd.factorize(values)[0])
    return codes[: len(one)], codes[len(one) :]
