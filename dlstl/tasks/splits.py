"""Which rows are trained on, and which are scored."""

import numpy as np
import pandas as pd

from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.progress import log
from dlstl.tasks.bursts import shots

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
    """The rows' own query and gallery; or else a seeded fifth of each identity's images, against the rest.

    Near copies stay on one side. Where there are cameras, the same-camera rule sees to them.
    """
    if "query" in rows.distinct("split"):
        return rows.split("query"), rows.split("gallery")
    rows = rows.labelled()
    shot = np.arange(len(rows)) if rows.distinct("camera") or not len(rows) else shots(rows)
    labels = rows.column("label")[np.unique(shot, return_index=True)[1]]
    order = np.random.default_rng(seed).permutation(len(labels))
    identities = pd.Series(labels[order]).groupby(labels[order])
    size = identities.transform("size").to_numpy()
    is_query = np.empty(len(labels), dtype=bool)
    is_query[order] = (size > 1) & (identities.cumcount().to_numpy() < size / 5)
    is_query = is_query[shot]
    return rows.take(is_query).with_column("split", "query"), rows.take(~is_query).with_column("split", "gallery")


def with_identities_held_out(data: Data, seed: int) -> Data:
    """A set with nothing to score but its training rows, with a seeded fifth of its identities as a test split."""
    counts = data.labelled().table["label"].value_counts()
    matchable = sorted(counts.index[counts > 1])
    count = max(2, len(matchable) // 5)
    if set(data.column("split")) - {*TRAINING, "val"} or len(matchable) < count + 2:
        return data
    held = pd.Index(data.column("label")).isin(np.random.default_rng(seed).permutation(matchable)[:count])
    log.info("%s: %d identities are held out to be scored. To train on all, pass --split all", data.name, count)
    return data.with_column("split", np.where(held, "test", data.column("split")))


def a_few(data: Data, count: int = 96) -> Data:
    """Rows for a smoke run, chosen without their labels: short stretches from all over the table."""
    starts = np.linspace(0, max(0, len(data) - 8), count // 8).astype(int)
    return data if len(data) <= count else data.take(np.unique(starts[:, None] + np.arange(8)))


def a_few_of_each(data: Data, labels: list[str], count: int = 6) -> Data:
    """Rows for a smoke run: the first of each camera's images of these labels."""
    data = data.take(pd.Index(data.column("label")).isin(labels))
    return data.take(data.table.groupby(["label", "camera"]).cumcount().to_numpy() < count)
