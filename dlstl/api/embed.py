"""`embed`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dlstl.data.embeddings import write_embeddings
from dlstl.data.read import DataSpec, read
from dlstl.graph.features import unit
from dlstl.inference.features import Features, config_of
from dlstl.inference.provenance import Provenance
from dlstl.runs.atomic import checked_output


@dataclass(frozen=True)
class Embeddings:
    """`features` is (N, D), unit rows, in the order of `table` (path, label, camera, split)."""

    features: np.ndarray
    table: pd.DataFrame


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
    chosen = Features.choose(run, backbone, device, rows)
    features = unit(chosen.of(rows))
    if file is not None:
        model = chosen.predictor and Provenance.of_model(chosen.predictor, str(backbone if run is None else run))
        write_embeddings(file, rows, features, str(model or rows.embedded_by))
    return Embeddings(features, rows.table.reset_index(drop=True))
