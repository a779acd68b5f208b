"""Embeddings held ready to be searched. Needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dlstl.blocks import blocks
from dlstl.errors import InputError
from dlstl.inference.cameras import CameraOffsets
from dlstl.inference.match_confidence import SHORTLIST, background_of, log_ratios, match_confidence
from dlstl.progress import log
from dlstl.runs.spreadsheet import as_csv

MAX_TOP = 2000
_CELLS = 2**24  # of similarities, at a time
_MANY_QUERIES = 64  # from which the tiled search, or a GPU's, repays its start
_RERANKED = 500  # of each query's nearest

Files = tuple[np.ndarray, np.ndarray]  # a number for each query and gallery row, equal for the same file; or -1
Found = tuple[np.ndarray, np.ndarray]  # rows and scores, (queries, k), best first. An excluded row scores -inf.


@dataclass(frozen=True)
class Matches:
    """`table` has the columns query, rank (from 1), match, score and confidence."""

    table: pd.DataFrame

    def to_csv(self) -> str:
        return as_csv(list(self.table.columns), self.table.itertuples(index=False))


def check_top(top: int) -> None:
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"--top must be from 1 to {MAX_TOP:,}, not {top}.")


class Gallery:
    """`features` are unit rows. `offsets` are a run's, and are used if the gallery has the run's cameras."""

    def __init__(
        self, features: np.ndarray, paths: np.ndarray, cameras: np.ndarray, offsets: CameraOffsets | None = None
    ) -> None:
        if offsets is not None and not offsets.suit(features, cameras):
            log.info("The gallery's cameras are not those that the run learned, so they are left as they are")
            offsets = None
        self.features = features if offsets is None else offsets.removed(features, cameras)
        self.paths, self.offsets, self._background = paths, offsets, background_of(self.features)

    def search(
        self,
        features: np.ndarray,
        names: np.ndarray,
        cameras: np.ndarray,
        top: int,
        *,
        files: Files | None = None,
        rerank: bool = False,
        device: str = "cpu",
    ) -> Matches:
        """Without `rerank`, a query's answer does not depend on the other queries."""
        queries = features if self.offsets is None else self.offsets.removed(features, cameras)
        files = files or (np.full(len(queries), -1), np.full(len(self.paths), -1))
        near, cosines = self._nearest(queries, max(top, SHORTLIST, _RERANKED * rerank), files, device)
        found, scores = self._reranked(queries, near, top, files, device) if rerank else (near, cosines)
        found, scores = found[:, :top], scores[:, :top]
        ratios = log_ratios(queries, self.features, found, near, cosines, self._background)
        confidence = match_confidence(ratios, len(self.features))
        rows, ranks = np.nonzero(np.isfinite(scores))
        table = {
            "query": names[rows],
            "rank": ranks + 1,
            "match": self.paths[found[rows, ranks]],
            "score": scores[rows, ranks].astype(float).round(6),
            "confidence": confidence[rows, ranks].astype(float).round(4),
        }
        return Matches(pd.DataFrame(table))

    def _nearest(self, queries: np.ndarray, count: int, files: Files, device: str) -> Found:
        if len(queries) < _MANY_QUERIES:
            return _best(lambda rows: queries[rows] @ self.features.T, count, files)
        # Its compiled kernels take longer to load than one photo takes to search.
        from dlstl.graph.other_files import nearest_other_files

        found, cosines = nearest_other_files(queries, self.features, *files, count, device)
        return np.maximum(found, 0), np.where(found < 0, -np.inf, cosines)

    def _reranked(self, queries: np.ndarray, near: np.ndarray, count: int, files: Files, device: str) -> Found:
        """Among the rows that are near some query, so that one photo does not cost a graph of the whole gallery."""
        from dlstl.graph.rerank import reranked

        rows = np.unique(near)
        found, scores = _best(reranked(queries, self.features[rows], device=device), count, (files[0], files[1][rows]))
        return rows[found], scores


def _best(similarities: Callable[[slice], np.ndarray], count: int, files: Files) -> Found:
    own, others = files
    count, parts = min(count, len(others)), []
    for rows in blocks(len(own), _CELLS // len(others)):
        block = similarities(rows)
        block[_same(own[rows], others)] = -np.inf
        found = np.sort(np.argpartition(-block, count - 1, axis=1)[:, :count], axis=1)
        found = np.take_along_axis(found, np.argsort(-np.take_along_axis(block, found, 1), axis=1, kind="stable"), 1)
        parts.append((found, np.take_along_axis(block, found, 1)))
    return np.vstack([found for found, _ in parts]), np.vstack([scores for _, scores in parts])


def _same(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (own[:, None] == others) & (own[:, None] >= 0)
