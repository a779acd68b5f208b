"""Adapt to awkward targets with the default settings, and see how the label-free signs follow the true score.

usage: python benchmarks/harm.py RUNS [digits] [photos] [people]

It goes on where it stopped. It exits with 1 if any case ends more than a point below source only.
"""

import json
import re
import sys
from pathlib import Path
from unittest.mock import patch

import harm_cases
import pandas as pd

import dlstl
from dlstl.data.cache import load_inputs
from dlstl.data.domain import Domain
from dlstl.data.read import read
from dlstl.data.table import Data
from dlstl.engine import loop
from dlstl.methods.method import Method, Signs
from dlstl.models.inference import Embedded, embed
from dlstl.runs.folder import Record, Run
from dlstl.tasks.retrieval_split import retrieval_split, score_classes
from dlstl.tasks.splits import scoring_rows

SIGNS = ["changed", "cut", "classes", "largest_class", "rejected", "clusters", "outliers", "cameras_per_cluster"]


def true_score(method: Method, target: Data) -> float:
    """Of the model that has just labelled the target. It is only written down."""

    def embedded(rows: Data) -> Embedded:
        return embed(method.model, Domain(load_inputs(rows, method.config.model.size).array, method.device))

    rows, _ = scoring_rows(target, None)
    if method.config.task == "classify":
        return score_classes(rows, embedded(rows).probabilities.argmax(1), method.model.spec.classes).metrics[
            "accuracy"
        ]
    search = retrieval_split(rows, 0)
    return search.score(embedded(search.query).features, embedded(search.gallery).features).metrics["map"]


def run(case: harm_cases.Case, folder: Path) -> tuple[Record, pd.DataFrame]:
    """The case's line of the table, and each round's signs beside its score."""
    target, start_round = case.saved(folder), loop._start_round

    def watched(method: Method, rounds: list[Record]) -> Signs:
        signs = start_round(method, rounds)
        if method.stage == "adapt" and (case.task == "classify" or len(rounds) % 2):  # people are slow to score
            score = true_score(method, read(target))
            (folder / f"round-{len(rounds):02}.json").write_text(json.dumps({**signs, "score": score}))
        return signs

    try:
        with patch.object(loop, "_start_round", watched):
            result = dlstl.adapt(case.source, target, task=case.task, out=folder / "run", settings=case.settings)
    except dlstl.RunError as error:
        return {"Data": case.sets, "Target": case.kind, "Stopped": str(error)}, pd.DataFrame({"score": []})
    key = "map" if case.task == "retrieve" else "accuracy"
    ending = next((word for word in ("settled", "collapsed") if word in result.signs), "")
    line = {
        "Data": case.sets,
        "Target": case.kind,
        "Images": Run(result.run).description()["data"]["target"]["rows"],
        "Source only": result.source_only[key],
        "Adapted": result.metrics[key],
        "Stopped": ending and f"{ending} in round {Run(result.run).log()[-1]['round']}",
    }
    return line, pd.DataFrame([json.loads(file.read_text()) for file in sorted(folder.glob("round-*.json"))])


def correlations(rounds: pd.DataFrame) -> pd.Series:
    return rounds.filter([*SIGNS, "score"]).corr("spearman", min_periods=4)["score"].drop("score")


def main(root: Path, groups: list[str]) -> int:
    makers = {"digits": harm_cases.digits, "photos": lambda: harm_cases.photos(root), "people": harm_cases.people}
    lines, tracked = [], {}
    for group in groups or makers:
        done = [run(case, root / re.sub(r"\W+", "-", f"{case.sets} {case.kind}")) for case in makers[group]()]
        lines += [line for line, _ in done]
        tracked[f"{group}, within a run"] = pd.DataFrame([correlations(rounds) for _, rounds in done]).median()
        tracked[f"{group}, across runs"] = correlations(pd.concat([rounds for _, rounds in done]))
    table = pd.DataFrame(lines)
    print(table.round(1).to_string(index=False))
    print("\nSpearman's correlation of each sign with the score: the median run's, and that of all runs' rounds\n")
    print(pd.DataFrame(tracked).round(2).to_string(na_rep=""))
    return int((table["Adapted"] < table["Source only"] - 1).any())


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
