"""The default beside the baselines, on real pairs cut as users' data comes: python benchmarks/suite.py FOLDER

FOLDER keeps the embeddings and the baselines' scores, and gets a row for each case in suite.csv. It needs skada.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from suite_baselines import PLAIN, baselines
from suite_cases import BY_CLASS, OFFICE, Case, cases
from suite_images import Embedded, from_names
from suite_loop import audits, identities, labelling

from dlstl.metrics.classification import open_set_scores, score_classification
from dlstl.pseudo_labels.calibration import estimate_of
from dlstl.pseudo_labels.frozen import fit_frozen
from dlstl.pseudo_labels.predicted import Decisions
from dlstl.recipes.settings import Alignments


def accuracy(case: Case, truth: np.ndarray, guess: np.ndarray) -> float:
    scores = score_classification(truth, guess, len(case.source.classes))
    return scores.mean_class_accuracy if case.pair[0] in BY_CLASS else scores.accuracy


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """In points, over ten bins of equal width."""
    return 100 * np.abs(np.bincount((confidence * 9.999).astype(int), confidence - right)).sum() / len(right)


def decided(sets: Embedded, case: Case, *, images: bool = True, closed: bool = False) -> tuple[Decisions, np.ndarray]:
    sources, target, truth = sets.problem(case, images=images)
    fitted = fit_frozen(
        sources, target, np.full(len(target), -1), len(case.source.classes), Alignments(), closed=closed
    )
    return fitted.predicted.decide(), truth


def row_of(sets: Embedded, case: Case, held: dict[str, dict[str, float]]) -> dict[str, object]:
    decisions, truth = decided(sets, case)
    right, new, count = decisions.guess == truth, decisions.group >= 0, len(case.source.classes)
    row = {"case": case.name, "cut": case.cut, "half": "tuned" if case.tuned else "held out", "open": case.is_open}
    row |= {"office": case.pair[0] in OFFICE, "true": 100 * right.mean(), **estimate_of(decisions)}
    row |= {"calibration": calibration_error(decisions.confidence, right), "labelled": 100 * decisions.reliable.mean()}
    row |= {"labels right": 100 * right[decisions.reliable].mean() if decisions.reliable.any() else np.nan}
    if case.is_open:
        found = new & (truth < 0)
        row["ARI"] = adjusted_rand_score(case.target.labels[found], decisions.group[found]) if found.any() else np.nan
        return row | open_set_scores(np.where(truth < 0, count, truth), decisions.guess, new, count)
    if case.name not in held:
        (source, names), target, _ = sets.problem(case)
        held[case.name] = {
            name: accuracy(case, truth, guess) for name, guess in baselines(source, names, target).items()
        }
    row |= held[case.name] | {"dlstl": accuracy(case, truth, decisions.guess)}
    row["--closed"] = (
        accuracy(case, truth, decided(sets, case, closed=True)[0].guess) if new.mean() >= 0.1 else row["dlstl"]
    )
    row["unknown as wrong"] = accuracy(case, truth, np.where(new, -1, decisions.guess))
    if case.cut == "whole" and from_names(case):
        row["names alone"] = accuracy(case, truth, decided(sets, case, images=False)[0].guess)
    if case.cut == "whole" and len(truth) > 1000:
        row |= audits(decisions, right)
    return row


def summary(half: pd.DataFrame) -> dict[str, float]:
    closed, opened = half[~half["open"]], half[half["open"]]
    rivals = [*PLAIN, "Centred", "Spreading", "CORAL", "Transport"]
    plain, error = closed[list(PLAIN)].max(axis=1), half["accuracy"] - half["true"]
    cost = closed["--closed"] - closed["unknown as wrong"]
    return {
        "Closed cases": len(closed),
        **{f"Accuracy: {name}": closed[name].mean() for name in rivals},
        "Accuracy: the best plain baseline of each case": plain.mean(),
        "Accuracy: dlstl": closed["dlstl"].mean(),
        "Cases over 2 points below the best plain baseline": (closed["dlstl"] < plain - 2).sum(),
        "Cases over 2 points below the best of all seven": (closed["dlstl"] < closed[rivals].max(axis=1) - 2).sum(),
        "Points lost to calling images unknown": cost.mean(),
        "Cases that lose over 1 point so": (cost > 1).sum(),
        "Open cases": len(opened),
        "H-score": opened["h_score"].mean(),
        "Calibration error": half["calibration"].mean(),
        "Error of the estimate": error.abs().mean(),
        "Its range holds the truth, % of cases": 100 * half["true"].between(half["low"], half["high"]).mean(),
        "Cases in which it is 15 too hopeful": (error >= 15).sum(),
        "Images that get a label, %": half["labelled"].mean(),
        "Of those, right, %": half["labels right"].mean(),
    }


def main(folder: Path) -> None:
    sets, file = Embedded(folder), folder / "baselines.json"
    held, rows = json.loads(file.read_text()) if file.exists() else {}, []
    for case in cases(sets.images):
        rows.append(row_of(sets, case, held))
        file.write_text(json.dumps(held))
    table = pd.DataFrame(rows)
    table.to_csv(folder / "suite.csv", index=False)
    pd.set_option("display.width", 200, "display.max_columns", 30, "display.precision", 1)
    print(pd.DataFrame({half: summary(part) for half, part in table.groupby("half")}), "\n")
    whole = table[table["cut"] == "whole"].set_index("case")
    print(whole[[*PLAIN, "Centred", "dlstl", "names alone", "accuracy", "covered", "narrower"]], "\n")
    office = table[table["office"] & table["cut"].isin(["whole", "open", "open-partial"])]
    print(
        "Office-31",
        office.groupby("cut")[[*PLAIN, "dlstl", "names alone", "h_score", "ARI"]].mean().round(2).to_string(),
        "\n",
    )
    print(table[table["open"]].pivot_table("h_score", "cut", "half"), "\n")
    print(labelling(sets), "\n")
    print(identities(sets))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
