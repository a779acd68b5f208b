"""Queries and their gallery, and how their ranking is scored."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from dlstl.data.copies import file_codes
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.graph.features import unit
from dlstl.graph.rerank import reranked
from dlstl.metrics.retrieval import Protocol, scorable, score_retrieval, score_similarities
from dlstl.recipes.settings import Reranking
from dlstl.tasks.scores import Scores
from dlstl.tasks.splits import a_few_of_each, queries_and_gallery


@dataclass(frozen=True)
class RetrievalSplit:
    """Queries, and the gallery that they are ranked against."""

    query: Data
    gallery: Data

    def codes(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """One numbering for both sides. Paths agree only if they are the very same file."""
        if column == "path":
            return file_codes(self.query, self.gallery)
        query, gallery = self.query, self.gallery
        if column == "label":
            gallery = gallery.spelled_as(())
            query = query.spelled_as(gallery.distinct("label"))
        values = np.concatenate([query.column(column), gallery.column(column)])
        codes = np.where(values == "", -1, pd.factorize(values)[0])
        return codes[: len(self.query)], codes[len(self.query) :]

    def protocol(self) -> Protocol:
        (query_cameras, gallery_cameras), (query_ids, gallery_ids) = self.codes("camera"), self.codes("path")
        return Protocol(
            query_cameras=query_cameras, gallery_cameras=gallery_cameras, query_ids=query_ids, gallery_ids=gallery_ids
        )

    def check(self) -> None:
        """Refuse, before any long work, a search in which no query has a match that counts."""
        if len(self.gallery) and len({*self.query.column("label"), *self.gallery.column("label")}) < 2:
            raise InputError(f"Every image in {self.gallery.name} has the same label, so any ranking would be right.")
        if len(self.query) and len(self.gallery):
            if scorable(*self.codes("label"), **self.protocol()).any():
                return
            query_ids, gallery_ids = self.codes("path")
            if scorable(*self.codes("label"), query_ids=query_ids, gallery_ids=gallery_ids).any():
                raise InputError(
                    f"In {self.query.name}, every match is from its query's own camera, and the same-camera rule "
                    "leaves none to score. To score without the rule, pass --ignore-cameras."
                )
        raise InputError(f"No query in {self.query.name} has another image with its label in {self.gallery.name}.")

    def smaller(self) -> "RetrievalSplit":
        """A few identities that can be scored, for a smoke run."""
        usable = self.query.take(scorable(*self.codes("label"), **self.protocol()))
        labels = usable.distinct("label")[:6]
        return RetrievalSplit(a_few_of_each(usable, labels, 1), a_few_of_each(self.gallery, labels, 2))

    def score(
        self, query: np.ndarray, gallery: np.ndarray, *, rerank: Reranking | None = None, device: str = "cpu"
    ) -> Scores:
        query, gallery = unit(query), unit(gallery)
        if rerank:
            scores = score_similarities(
                reranked(query, gallery, **rerank.model_dump(), device=device), *self.codes("label"), **self.protocol()
            )
        else:
            scores = score_retrieval(query, gallery, *self.codes("label"), **self.protocol())
        metrics = asdict(scores)
        details = {key: metrics.pop(key) for key in ("left_out", "cmc")}
        labels = self.query.distinct("label")
        return Scores(metrics, details | {"labels": len(labels), "some_labels": labels[:5]})


def retrieval_split(rows: Data, seed: int) -> RetrievalSplit | None:
    """The search that scores these rows, or None if they have no labels to score by."""
    search = RetrievalSplit(*queries_and_gallery(rows, seed))
    if not search.query.distinct("label") or len(set(rows.column("label"))) < 2:
        return None
    search.check()
    return search
