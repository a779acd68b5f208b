"""Which rows are trained on, and which are scored."""

import numpy as np
import pandas as pd

from dlstl.data.table import Data
from dlstl.errors import InputError

TRAINING = ("train", "")


def training_rows(data: Data) -> Data:
    """The `train` rows, with those that name no split."""
    rows = data.take(np.isin(data.column("split"), TRAINING))
    if not len(rows):
        raise InputError(f"{data.name} has no train rows, only {', '.join(data.distinct('split'))}.")
    return rows


def scoring_rows(data: Data, split: str | None) -> tuple[Data, str]:
    """The rows to score, and what to call them: `split`, or query and gallery, or `test`, or those trained on."""
    splits = data.distinct("split")
    if split:
        return data.split(split), split
    if "query" in splits:
        if "gallery" not in splits:
            raise InputError(f"{data.name} has query rows, but no gallery rows to search.")
        return data.take(np.isin(data.column("split"), ("query", "gallery"))), "query/gallery"
    if "test" in splits:
        return data.split("test"), "test"
    return (training_rows(data), "train") if "train" in splits else (data, "all")


def queries_and_gallery(rows: Data, seed: int) -> tuple[Data, Data]:
    """The rows' own query and gallery; or else a seeded fifth of each identity's images, against the rest."""
    if "query" in rows.distinct("split"):
        return rows.split("query"), rows.split("gallery")
    rows = rows.labelled()
    order = np.random.default_rng(seed).permutation(len(rows))
    identities = pd.Series(rows.column("label")[order]).groupby(rows.column("label")[order])
    size = identities.transform("size").to_numpy()
    is_query = np.empty(len(rows), dtype=bool)
    is_query[order] = (size > 1) & (identities.cumcount().to_numpy() < size / 5)
    return rows.take(is_query).with_column("split", "query"), rows.take(~is_query).with_column("split", "gallery")


def a_few(data: Data, count: int = 96) -> Data:
    """Rows for a smoke run, chosen without their labels: short stretches from all over the table."""
    starts = np.linspace(0, max(0, len(data) - 8), count // 8).astype(int)
    return data if len(data) <= count else data.take(np.unique(starts[:, None] + np.arange(8)))


def a_few_of_each(data: Data, labels: list[str], count: int = 6) -> Data:
    """Rows for a smoke run: the first of each camera's images of these labels."""
    data = data.take(pd.Index(data.column("label")).isin(labels))
    return data.take(data.table.groupby(["label", "camera"]).cumcount().to_numpy() < count)
