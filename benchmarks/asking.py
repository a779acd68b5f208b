"""Do the labels that `transduce --ask` chooses beat as many random ones?

usage: python benchmarks/asking.py TARGET.npz COUNT [COUNT ...] [--source SOURCE.npz]

Each of 10 seeds takes a random four fifths of the target. Scores are on the rows whose label was not given.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import dlstl
from dlstl.data.embeddings import write_embeddings
from dlstl.data.read import read
from dlstl.reporting.groups import Estimate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target")
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--source")
    arguments = parser.parse_args()
    whole = read(arguments.target)
    print("| Labels | Random | Asked for | Seeds won |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        target, answers = Path(folder, "target.npz"), Path(folder, "answers.csv")
        for count in arguments.counts:
            scores = np.empty((10, 2))
            for seed in range(10):
                rng = np.random.default_rng(seed)
                rows = whole.take(rng.permutation(len(whole))[: len(whole) * 4 // 5])
                write_embeddings(target, rows, rows.embeddings())
                asked = dlstl.transduce(target=target, source=arguments.source, ask=count, seed=seed).table.path
                for way, paths in enumerate((rng.choice(rows.column("path"), count, replace=False), asked)):
                    rows.table[rows.table.path.isin(paths)].to_csv(answers, index=False)
                    result = dlstl.transduce(target=target, source=arguments.source, labels=answers, reject=False)
                    assert result.metrics is not None
                    scores[seed, way] = result.metrics["accuracy"]
            random, chosen = (Estimate.of(column.tolist()) for column in scores.T)
            print(f"| {count} | {random} | {chosen} | {(scores[:, 1] > scores[:, 0]).sum()} of 10 |")


if __name__ == "__main__":
    main()
