"""Fit the weights that turn label-free evidence into probabilities: python benchmarks/fit_evidence.py FOLDER

It uses only the suite's tuned half, under the default encoder and each of its two parts, and made-up embeddings.
"""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from suite_cases import SHRUNK, TUNED, cases, made_up_cases
from suite_images import TEXT_WIDTH, Embedded, from_names

from dlstl.pseudo_labels import evidence
from dlstl.pseudo_labels.self_training import self_train
from dlstl.recipes.settings import Alignments

ROWS = 400  # of each case


@dataclass(frozen=True)
class Sample:
    name: str
    weight: float
    evidence: evidence.Evidence
    truth: np.ndarray  # -1 for unknown
    guess: np.ndarray


def samples(folder: Path) -> Iterator[Sample]:
    joined, pairs = Embedded(folder), [*TUNED, SHRUNK[True]]
    first, second = Embedded(folder, slice(TEXT_WIDTH)), Embedded(folder, slice(TEXT_WIDTH, None))
    first.reads_names = False  # as when it is given as ready embeddings
    for name, weight, sets, chosen in (
        ("joined", 1, joined, [case for seed in (1, 2) for case in cases(joined.images, pairs, seed)]),
        ("names", 0.5, joined, filter(None, map(from_names, cases(joined.images, pairs, 3)))),
        ("first", 0.5, first, cases(first.images, pairs, 4)),
        ("second", 0.3, second, cases(second.images, pairs, 5)),
        ("made", 0.15, joined, made_up_cases(240, 0)),
    ):
        for case in chosen:
            sources, target, truth = sets.problem(case, images=name != "names")
            unlabelled = np.full(len(target), -1)
            found = self_train(sources, target, unlabelled, len(case.source.classes), Alignments(), unlabelled < 0)
            gathered = evidence.gather_evidence(sources, [], target, found)
            yield Sample(f"{name} {case.name}", weight, gathered, truth, found.top.guess)


def regression(
    found: list[Sample], goal: Callable[[Sample], np.ndarray], weigh: Callable[[Sample], np.ndarray]
) -> dict[str, float]:
    """Each case counts alike, apart from the smallest."""
    rng, names, parts = np.random.default_rng(0), list(found[0].evidence), []
    for each in found:
        weights = weigh(each) * np.ones(len(each.truth))
        rows = rng.permutation(np.flatnonzero(weights))[:ROWS]
        columns = np.column_stack([np.broadcast_to(each.evidence[name], len(weights))[rows] for name in names])
        parts.append((columns, goal(each)[rows], each.weight * min(100 / max(1, len(rows)), 3) * weights[rows]))
    model = LogisticRegression(max_iter=1000).fit(*(np.concatenate(part) for part in zip(*parts, strict=True)))
    return {
        "bias": round(float(model.intercept_[0]), 3),
        **dict(zip(names, model.coef_[0].round(3).tolist(), strict=True)),
    }


def fit(found: list[Sample], unknown_weight: float = 1.5, wrong_weight: float = 0.3) -> dict[str, dict[str, float]]:
    def unknown(each: Sample) -> np.ndarray:
        return each.truth < 0

    def right(each: Sample) -> np.ndarray:
        return each.truth == each.guess

    def cost(each: Sample) -> np.ndarray:
        """Calling an image unknown costs little if its guess was wrong anyway."""
        return np.select(
            [unknown(each), right(each)], [unknown_weight if unknown(each).mean() < 0.3 else 1, 1], wrong_weight
        )

    alone = regression(found, unknown, cost)
    found = [replace(each, evidence=evidence.with_unknown_share(each.evidence, alone)) for each in found]
    return {
        "unknown, alone": alone,
        "unknown": regression(found, unknown, cost),
        "right, if known": regression(found, right, lambda each: ~unknown(each)),
        "right": regression(found, right, lambda _: np.ones(1)),
    }


if __name__ == "__main__":
    evidence.WEIGHTS_FILE.write_text(json.dumps(fit(list(samples(Path(sys.argv[1])))), indent=2) + "\n")
