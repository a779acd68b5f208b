"""Fit the weights that turn label-free evidence into probabilities: python benchmarks/fit_evidence.py FOLDER

It uses only the suite's tuned half, under the default encoder and each of its two parts, and made-up embeddings.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from suite_cases import SHRUNK, TUNED, cases, made_up_cases
from suite_images import TEXT_WIDTH, Embedded, from_names

from dlstl.pseudo_labels import evidence
from dlstl.pseudo_labels.frozen import fit_frozen
from dlstl.recipes.settings import Alignments

ROWS = 400  # of each case


@dataclass(frozen=True)
class Sample:
    name: str
    weight: float
    evidence: evidence.Evidence
    truth: np.ndarray  # -1 for unknown
    guess: np.ndarray
    unknown: np.ndarray  # as it was judged


def samples(folder: Path) -> Iterator[Sample]:
    joined, pairs = Embedded(folder), [*TUNED, SHRUNK[True]]
    first, second = Embedded(folder, slice(TEXT_WIDTH)), Embedded(folder, slice(TEXT_WIDTH, None))
    first.reads_names = False  # as when it is given as ready embeddings
    for name, weight, sets, chosen in (
        ("joined", 1, joined, cases(joined.images, pairs, 1)),
        ("names", 0.5, joined, filter(None, map(from_names, cases(joined.images, pairs, 3)))),
        ("first", 0.5, first, cases(first.images, pairs, 4)),
        ("second", 0.3, second, cases(second.images, pairs, 5)),
        ("made", 0.15, joined, made_up_cases(240, 0)),
    ):
        for case in chosen:
            sources, target, truth = sets.problem(case, images=name != "names")
            fitted = fit_frozen(
                sources, target, np.full(len(target), -1), len(case.source.classes), Alignments(), closed=False
            )
            decisions = fitted.predicted.decide()
            yield Sample(f"{name} {case.name}", weight, fitted.evidence, truth, decisions.guess, decisions.group >= 0)


def fit(found: list[Sample]) -> dict[str, float]:
    """On the images that were not taken for unknown. Each case counts alike, apart from the smallest."""
    rng, names, parts = np.random.default_rng(0), list(found[0].evidence), []
    for each in found:
        rows = rng.permutation(np.flatnonzero(~each.unknown))[:ROWS]
        columns = np.column_stack([np.broadcast_to(each.evidence[name], len(each.truth))[rows] for name in names])
        weights = np.full(len(rows), each.weight * min(100 / max(1, len(rows)), 3))
        parts.append((columns, (each.truth == each.guess)[rows], weights))
    model = LogisticRegression(max_iter=1000).fit(*(np.concatenate(part) for part in zip(*parts, strict=True)))
    return dict(zip(["bias", *names], np.r_[model.intercept_, model.coef_[0]].round(3).tolist(), strict=True))


if __name__ == "__main__":
    evidence.WEIGHTS_FILE.write_text(json.dumps(fit(list(samples(Path(sys.argv[1])))), indent=2) + "\n")
