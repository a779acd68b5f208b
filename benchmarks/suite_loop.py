"""The suite's other parts: audits, answers from a person, a rare class, and products as identities."""

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from suite_cases import Case, Images, cases
from suite_images import TEXT_WIDTH, Embedded

from dlstl.graph.features import unit
from dlstl.metrics.retrieval import score_retrieval
from dlstl.pseudo_labels.alignment import Examples
from dlstl.pseudo_labels.audit import Audit
from dlstl.pseudo_labels.frozen import Fitted, fit_frozen
from dlstl.pseudo_labels.identity_space import identity_space
from dlstl.pseudo_labels.predicted import Decisions
from dlstl.pseudo_labels.questions import worth_asking
from dlstl.recipes.settings import Alignments

SEEDS = 3


def audits(decisions: Decisions, right: np.ndarray, size: int = 100, draws: int = 1000) -> dict[str, float]:
    """In percent: how often the interval holds the truth, and how much narrower it is than a simple sample's Wilson."""
    rng, found, simple = np.random.default_rng(0), [], []
    widths = [np.ptp(binomtest(hits, size).proportion_ci(method="wilson")) for hits in range(size + 1)]
    for _ in range(draws):
        audit = Audit.draw(decisions.confidence.round(3), rng.random(len(right)), size)
        found.append(audit.accuracy(audit.rows, right[audit.rows])[1:])
        simple.append(100 * widths[rng.choice(right, size, replace=False).sum()])
    low, high = np.transpose(found)
    covered = (low <= 100 * right.mean()) & (100 * right.mean() <= high)
    return {"covered": 100 * covered.mean(), "narrower": 100 * (1 - (high - low).mean() / np.mean(simple))}


def labelling(sets: Embedded) -> pd.DataFrame:
    rows = {}
    for pair in ("catalogue", "shelves"), ("amazon", "webcam"), ("webcam", "amazon"):
        case = next(cases(sets.images, [pair]))
        rows[case.name] = pd.DataFrame(
            [_with_labels(sets, case, seed) | _rare(sets, case, seed) for seed in range(SEEDS)]
        ).mean()
    return pd.DataFrame(rows)


def _fit(sources: list[Examples], target: np.ndarray, labels: np.ndarray, count: int) -> Fitted:
    return fit_frozen(sources, target, labels, count, Alignments(), closed=False)


def _with_labels(sets: Embedded, case: Case, seed: int) -> dict[str, float]:
    (sources, target, truth), count, rng = sets.problem(case), len(case.source.classes), np.random.default_rng(seed)
    nothing = np.full(len(target), -1)
    first = _fit(sources, target, nothing, count).predicted
    asked = worth_asking(first.features, 1 - first.decide().confidence, nothing, 40, count, seed, "cpu")
    answers = np.where(np.isin(np.arange(len(target)), asked), truth, -1)
    errors = [(each.decide().guess != truth).sum() for each in (first, _fit(sources, target, answers, count).predicted)]

    new, labels = rng.permutation(count)[: count // 4], nothing.copy()
    for label in new:
        labels[rng.permutation(np.flatnonzero(truth == label))[:3]] = label
    kept = [(each, ~np.isin(each.labels, new)) for each in sources]
    lacking = [Examples(each.features[rows], each.labels[rows], each.are_names) for each, rows in kept]
    added = _fit(lacking, target, labels, count).predicted
    return {
        "Errors removed by 40 answers, %": 100 * (1 - errors[1] / errors[0]),
        "Accuracy with a whole source": 100 * (first.decide().guess == truth)[labels < 0].mean(),
        "Without a quarter of its classes, and 3 labels of each": 100
        * (added.decide().guess == truth)[labels < 0].mean(),
    }


def _rare(sets: Embedded, case: Case, seed: int) -> dict[str, float]:
    """Five images of one class among 205 of a few others, five times."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(5):
        rare, *others = rng.permutation(case.target.classes)
        common = others[: 1 + np.searchsorted(np.cumsum([(case.target.labels == name).sum() for name in others]), 205)]
        target = case.target.of([rare]).some(5, rng) + case.target.of(common).some(205, rng)
        sources, features, truth = sets.problem(Case(case.pair, "rare", case.source.of([rare, *common]), target))
        decisions = _fit(sources, features, np.full(len(truth), -1), len(common) + 1).predicted.decide()
        found.append(((decisions.guess == truth) & (decisions.group < 0))[:5].sum())
    return {"Trials that find 4 of a rare class's 5 images, %": 100 * np.mean(np.array(found) >= 4)}


def identities(sets: Embedded) -> pd.DataFrame:
    """mAP. Half of the classes are the source's identities, and the others the target's, with a camera for each set."""
    rows = {}
    for pair in ("webcam", "amazon"), ("shelves", "catalogue"), ("dslr", "amazon"), ("amazon48", "webcam48"):
        one, other = map(sets.images, pair)
        old, new = np.array_split(np.random.default_rng(1).permutation(one.classes), 2)
        source, query, gallery = one.of(old) + other.of(old), one.of(new), other.of(new)
        examples = Examples(source.features, np.unique(source.labels, return_inverse=True)[1])
        target, cameras = (query + gallery).features, np.repeat([0, 1], [len(query.labels), len(gallery.labels)])
        views = {
            "SigLIP 2": lambda rows: rows[:, :TEXT_WIDTH],
            "DINOv2-S": lambda rows: rows[:, TEXT_WIDTH:],
            "Joined": lambda rows: rows,
            "dlstl": identity_space(examples, target, cameras, 2, "cpu"),
            "No source or cameras": identity_space(None, target, np.full(len(target), -1), 2, "cpu"),
        }
        rows[" against ".join(pair)] = {name: _map(query, gallery, view) for name, view in views.items()}
    return pd.DataFrame(rows).T


def _map(query: Images, gallery: Images, view: object) -> float:
    codes = np.unique((query + gallery).labels, return_inverse=True)[1]
    features = (unit(view(each.features)) for each in (query, gallery))
    return score_retrieval(*features, codes[: len(query.labels)], codes[len(query.labels) :]).map
