"""The accuracy of each of `transduce`'s solvers, over every ordered pair of some labelled embedding files.

usage: python benchmarks/solvers.py A.npz B.npz [C.npz ...]
"""

import sys
from itertools import permutations

import numpy as np

import dlstl
from dlstl.pseudo_labels.graph_labels import SOLVERS


def main(*files: str) -> None:
    print("| Solver | Accuracy, `--no-reject` | Rejected, % | Accuracy of the rest |\n|---|--:|--:|--:|")
    for solver in SOLVERS:
        figures = []
        for source, target in permutations(files, 2):
            every, some = (
                dlstl.transduce(source=source, target=target, task="classify", solver=solver, reject=reject)
                for reject in (False, True)
            )
            assert every.metrics is not None and some.metrics is not None
            kept = (some.table.label != "").mean()
            figures.append([every.metrics["accuracy"], 100 * (1 - kept), some.metrics["accuracy"] / kept])
        print(f"| `{solver}` | " + " | ".join(f"{mean:.1f}" for mean in np.mean(figures, axis=0)) + " |")


if __name__ == "__main__":
    main(*sys.argv[1:])
