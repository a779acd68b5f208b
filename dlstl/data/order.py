"""Rows in an order that no renaming can change, and results back in the order of the user's files."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from dlstl.data.cache import content_keys
from dlstl.data.table import Data


def by_content(data: Data) -> Data:
    """Whatever is drawn or trained from these rows is the same, however their files are named or listed."""
    if data.features is not None or data.pixels:
        return data
    keys = content_keys(data)
    return data.take(np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64))


def listed_rows(paths: Iterable[str], data: Data) -> tuple[np.ndarray, list[str]]:
    """The order in which to show results for these paths of `data`, and the paths in that order.

    Its unreadable images are among them, each as -1.
    """
    splits = set(data.column("split"))
    paths = list(paths)
    if not data.listed:
        return np.arange(len(paths)), paths
    every = [*paths, *(path for path, split in data.unreadable.items() if split in splits)]
    places = {each: place for place, each in enumerate(_numbered(data.listed))}
    order = np.argsort([places.get(each, len(places)) for each in _numbered(every)], kind="stable")
    return np.where(order < len(paths), order, -1), [every[row] for row in order]


def as_listed(table: pd.DataFrame, data: Data) -> pd.DataFrame:
    """A table of results by path, in the user's order, with an empty row for each image that could not be read."""
    rows, paths = listed_rows(table["path"], data)
    empty = {name: "" if table[name].dtype == object else 0 for name in table}
    cells = {name: np.append(table[name].to_numpy(), empty[name])[rows] for name in table}
    cells["path"] = np.array(paths, dtype=object)
    return pd.DataFrame({name: pd.Series(cells[name], dtype=table[name].dtype) for name in table})


def _numbered(paths: Iterable[str]) -> list[tuple[str, int]]:
    """A path may be listed several times."""
    seen: Counter[str] = Counter()
    numbered = []
    for path in paths:
        seen[path] += 1
        numbered.append((path, seen[path]))
    return numbered
