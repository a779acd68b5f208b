"""`embed` and `search`: putting a model to use."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dlstl.data.embeddings import write_embeddings
from dlstl.data.read import DataSpec, read
from dlstl.errors import InputError
from dlstl.graph.features import unit
from dlstl.graph.other_files import nearest_other_files
from dlstl.inference.features import Features, config_of
from dlstl.runs.atomic import checked_output
from dlstl.runs.spreadsheet import as_csv
from dlstl.tasks.retrieval_split import RetrievalSplit

MAX_TOP = 2000


@dataclass(frozen=True)
class Embeddings:
    """`features` is (N, D), unit rows, in the order of `table` (path, label, camera, split)."""

    features: np.ndarray
    table: pd.DataFrame


@dataclass(frozen=True)
class Matches:
    """`table` has the columns query, rank (from 1), match and score (cosine similarity)."""

    table: pd.DataFrame

    def to_csv(self) -> str:
        return as_csv(list(self.table.columns), self.table.itertuples(index=False))


def embed(
    run: DataSpec | None,
    data: DataSpec,
    *,
    out: DataSpec | None = None,
    backbone: str | None = None,
    split: str | None = None,
    device: str = "auto",
    data_root: DataSpec | None = None,
) -> Embeddings:
    """Embed every image with a run's model, or with a timm `backbone`, and save them if `out` is given."""
    file = None if out is None else checked_output(Path(out), ".npz", inputs=[data])
    rows = read(data, data_root, config_of(run).get("seed", 0)).split(split)
    features = unit(Features.choose(run, backbone, device, rows).of(rows))
    if file is not None:
        write_embeddings(file, rows, features)
    return Embeddings(features, rows.table.reset_index(drop=True))


def search(
    run: DataSpec | None = None,
    *,
    query: DataSpec,
    gallery: DataSpec,
    top: int = 10,
    backbone: str | None = None,
    split: str | None = None,
    query_split: str | None = None,
    gallery_split: str | None = None,
    device: str = "auto",
    data_root: DataSpec | None = None,
) -> Matches:
    """Each query's `top` nearest gallery images. A file never matches itself."""
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"--top must be from 1 to {MAX_TOP:,}, not {top}.")
    seed = config_of(run).get("seed", 0)
    queries = read(query, data_root, seed).split(query_split or split)
    base = read(gallery, data_root, seed).split(gallery_split or split)
    features = Features.choose(run, backbone, device, queries, base)
    files, base_files = RetrievalSplit(queries, base).codes("path")
    asking, asked = map(unit, features.of_both(queries, base))
    found, similarities = nearest_other_files(asking, asked, files, base_files, top, features.device)
    rows, columns = np.nonzero(found >= 0)
    table = {
        "query": queries.column("path")[rows],
        "rank": columns + 1,
        "match": base.column("path")[found[rows, columns]],
        "score": similarities[rows, columns].astype(float).round(6),
    }
    return Matches(pd.DataFrame(table))
