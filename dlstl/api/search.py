"""`search`."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dlstl.data.copies import file_codes
from dlstl.data.read import DataSpec, read
from dlstl.data.table import Data, check_same_width
from dlstl.errors import InputError
from dlstl.graph.features import unit
from dlstl.inference.cameras import CameraOffsets, known_camera
from dlstl.inference.features import Features, config_of
from dlstl.inference.gallery import Files, Gallery, Matches, check_top
from dlstl.inference.provenance import check_same_model, is_embedded_by
from dlstl.runs.folder import Run


def search(
    run: DataSpec | None = None,
    *,
    query: DataSpec,
    gallery: DataSpec,
    top: int = 10,
    rerank: bool = False,
    camera: str | None = None,
    ignore_cameras: bool = False,
    backbone: str | None = None,
    split: str | None = None,
    query_split: str | None = None,
    gallery_split: str | None = None,
    device: str = "auto",
    data_root: DataSpec | None = None,
) -> Matches:
    """Each query's `top` nearest gallery images, and how likely each is to show the same identity.

    Either side may be a file that `embed` saved with this model. `camera` names the one that took the queries.
    A file never matches itself.
    """
    check_top(top)
    seed = config_of(run).get("seed", 0)
    offsets = None if run is None or ignore_cameras else CameraOffsets.read(Run(run).cameras_file)
    if camera is not None and ignore_cameras:
        raise InputError("Give --camera or --ignore-cameras, not both.")
    queries = read(query, data_root, seed).split(query_split or split)
    queries = queries if camera is None else queries.with_column("camera", known_camera(offsets, camera))
    if run is not None and os.fspath(gallery).lower().endswith(".npz"):
        with ThreadPoolExecutor(1) as pool:  # a large gallery takes as long to read as torch takes to load
            reading = pool.submit(read, gallery)
            features = Features.choose(run, backbone, device)
            base = reading.result().split(gallery_split or split)
    else:
        base = read(gallery, data_root, seed).split(gallery_split or split)
        saved_first = sorted((queries, base), key=lambda data: not data.embedded_by)
        features = Features.choose(run, backbone, device, *saved_first)
    asking, asked = _embedded(features, queries, base)
    return Gallery(asked, base.column("path"), base.column("camera"), offsets).search(
        asking,
        queries.column("path"),
        queries.column("camera"),
        top,
        files=_files(queries, base),
        rerank=rerank,
        device=features.device,
    )


def _embedded(features: Features, queries: Data, base: Data) -> tuple[np.ndarray, np.ndarray]:
    predictor = features.predictor
    done = [predictor is not None and is_embedded_by(data, predictor) for data in (queries, base)]
    if not any(done):
        check_same_model(queries, base)
    # What `embed` saved has unit length already, and a large gallery is not worth copying.
    asking, asked = (
        data.embeddings() if saved else unit(features.of(data))
        for data, saved in zip((queries, base), done, strict=True)
    )
    check_same_width(queries, asking, base, asked)
    return asking, asked


def _files(queries: Data, base: Data) -> Files:
    """Only the gallery's rows that are named as a query is can be the same file."""
    names = {path.rpartition(os.sep)[2] for path in queries.column("path")}
    alike = np.array([path.rpartition(os.sep)[2] in names for path in base.column("path")])
    codes = np.full(len(base), -1)
    own, codes[alike] = file_codes(queries, base.take(alike))
    return own, codes
