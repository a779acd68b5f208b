"""Reproduce the tables of docs/results.md.

usage: python benchmarks/results.py RUNS [TABLE ...] [--print]

Runs are kept under RUNS, so the script goes on where it stopped, and several copies of it share the work.
With --print it trains nothing, and prints what has finished.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import dlstl
from dlstl.runs.folder import Run

FEW_SHOT = ("svhn:0-4", "mnist:5-9")
DIGIT_TASKS = [("mnist-m", "mnist"), ("mnist", "mnist-m"), ("svhn", "mnist"), ("mnist", "svhn")]
OFFICE_TASKS = list(permutations(("amazon", "dslr", "webcam"), 2))
SENER_VARIANTS = ("knn-only", "no-reject", "full")
BASELINES = {"dann": ("dann", {}), "mmd": ("mmd", {}), "control": ("mmd", {"method.weight": 0})}
FRESH_SEED, PRETRAININGS = 201, 3  # no setting was chosen on these seeds


@dataclass(frozen=True)
class Row:
    name: str
    source: str | None
    target: str
    options: dict[str, Any] = field(default_factory=dict)
    seeds: int = 1
    fresh: bool = False  # otherwise the seeds start at 0, and share one pretraining


def variant(method: str, name: str, source: str, target: str, seeds: int = 1, **options: Any) -> Row:
    folder = "-".join([source, target, *([f"k{options['shots']}"] if "shots" in options else []), name])
    return Row(
        Path(folder).name.replace(":", ""),
        source,
        target,
        {"method": method, "settings": {"method.variant": name}, **options},
        seeds,
    )


def varied(row: Row, name: str, settings: dict[str, Any]) -> Row:
    options = row.options | {"settings": row.options["settings"] | settings}
    return replace(row, name=f"{row.name}-{name}", options=options)


def changed(row: Row, **changes: dict[str, Any]) -> list[Row]:
    return [row, *(varied(row, name, settings) for name, settings in changes.items())]


def resnet18(*size: int) -> dict[str, Any]:
    return {"model.backbone": "resnet18.tv_in1k", "model.size": size}


def default(source: str, target: str, seeds: int = 1, **options: Any) -> Row:
    return Row(f"{Path(source).stem}-{Path(target).stem}".replace(":", ""), source, target, options, seeds)


def baselines(source: str, target: str, **options: Any) -> Iterator[Row]:
    for name, (method, settings) in BASELINES.items():
        yield Row(f"{source}-{target}-{name}", source, target, {"method": method, "settings": settings, **options})


def tables(root: Path) -> dict[str, list[Row]]:
    chairs = str(root / "chairs/chairs.csv")
    brief, pretrained = {"adapt.rounds": 4, "adapt.steps": 40}, {"method.pretrain": True, "pretrain.steps": 600}
    to_mnist_m = variant("transductive", "full", "mnist", "mnist-m", split="train")
    longer = {"adapt.steps": 100, "adapt.lr": 2e-3}
    return {
        "default-reid": [default("cuhk03", "market"), Row("market-alone", None, "market", {"task": "retrieve"})],
        "default-retrieval": [
            default("market", "cuhk03"),
            default(str(root / "omniglot/a"), str(root / "omniglot/b"), task="retrieve"),
            default("sketchy", chairs),
        ],
        "default-digits": [
            default("printed", "handwritten"),
            default("svhn", "mnist", 3),
            default("mnist", "mnist-m", 3),
            default("mnist", "svhn", 3),
        ],
        "default-open": [default("svhn:0-6", "mnist")],
        "default-few-shot": [default(*FEW_SHOT, 10, shots=2)],
        "default-office": [default(*task) for task in OFFICE_TASKS],
        "cfsm-digits": [variant("cfsm", name, "svhn", "mnist", 3) for name in ("joint-ft", "control", "full")],
        "cfsm-few-shot": [
            variant("cfsm", name, *FEW_SHOT, 10, shots=shots)
            for shots in (2, 3, 4, 5)
            for name in ("train-target", "ft-target", *["control"] * (shots == 2), "full")
        ],
        "cfsm-reid": [
            *(
                variant("cfsm", name, "cuhk03", "market")
                for name in ("control", "full", "classic-graph", "source-regs")
            ),
            *(
                varied(variant("cfsm", name, "cuhk03", "market"), "any-camera", {"method.across_cameras": False})
                for name in ("control", "full", "no-graph", "autoencoder")
            ),
        ],
        "cfsm-sketches": [
            Row(name, "sketchy", chairs, {"method": "cfsm", "settings": {"method.variant": name}})
            for name in ("control", "full")
        ],
        "sener-digits": [
            variant("transductive", name, *task, split="train") for task in DIGIT_TASKS for name in SENER_VARIANTS
        ]
        + [varied(to_mnist_m, "texture", {"augment.texture": 0.3})],
        "sener-office": [
            variant("transductive", name, *task, backbone="resnet50.tv_in1k")
            for task in OFFICE_TASKS
            for name in SENER_VARIANTS
        ],
        "sener-solvers": [
            Row(name, "printed", "handwritten", {"method": "transductive", "settings": {"method.solver": name}})
            for name in ("swap", "icm")
        ],
        "fresh-few-shot": [
            replace(variant("cfsm", "full", *FEW_SHOT, 9, shots=shots), fresh=True) for shots in (2, 3, 4, 5)
        ],
        "fresh-transductive": [replace(varied(to_mnist_m, "longer", longer), seeds=3, fresh=True)],
        "baselines-digits": [row for task in DIGIT_TASKS for row in baselines(*task, split="train")],
        "baselines-office": [row for task in OFFICE_TASKS for row in baselines(*task, backbone="resnet50.tv_in1k")],
        "literal-cfsm": [
            Row("as-written", "svhn", "mnist", {"recipe": "cfsm-svhn-mnist"}),
            *changed(
                Row("4-rounds", "svhn", "mnist", {"recipe": "cfsm-svhn-mnist", "settings": {"adapt.rounds": 4}}),
                weak_entropy={"method.target_entropy": 0.1},
                joint_ft={"method.variant": "joint-ft"},
                spread={"method.spread": 1},
                spread_control={"method.spread": 1, "method.variant": "control"},
            ),
        ],
        "literal-sener": changed(
            Row("160-steps", "mnist", "mnist-m", {"recipe": "sener-mnist", "split": "test", "settings": brief}),
            cosines={"method.normalise": True, "method.variant": "no-reject"},
            pretrained=pretrained,
            pretrained_cosines=pretrained | {"method.normalise": True, "method.scale": 8},
            pretrained_neck=pretrained | {"model.neck": True},
            pretrained_invert=pretrained | {"augment.invert": 0.5},
        ),
        "literal": [
            Row("cfsm-few-shot", *FEW_SHOT, {"recipe": "cfsm-few-shot"}),
            Row("sener-mnist", "mnist", "mnist-m", {"recipe": "sener-mnist"}),
            Row("sener-office", "amazon", "webcam", {"recipe": "sener-office"}),
            # These three are cut down to what a CPU can afford.
            Row("cfsm-reid", "cuhk03", "market", {"recipe": "cfsm-reid", "settings": resnet18(128, 64)}),
            Row("cfsm-sketchy", "sketchy", chairs, {"recipe": "cfsm-sketchy", "settings": resnet18(96, 96)}),
            Row("sener-svhn", "svhn", "mnist", {"recipe": "sener-svhn", "settings": {"adapt.rounds": 2}}),
        ],
    }


def runs_of(row: Row, folder: Path) -> Iterator[tuple[int, Run]]:
    first = FRESH_SEED if row.fresh else 0
    return ((seed, Run(folder / row.name / f"seed-{seed}")) for seed in range(first, first + row.seeds))


def train(row: Row, folder: Path) -> None:
    for seed, run in runs_of(row, folder):
        if run.results_file.exists():
            continue
        pretraining = FRESH_SEED + (seed - FRESH_SEED) % PRETRAININGS if row.fresh else 0
        options = row.options | {
            "settings": {"pretrain_seed": pretraining, "predictions": False, **row.options.get("settings", {})}
        }
        try:
            result = dlstl.adapt(row.source, row.target, out=run.folder, seed=seed, **options)
            print(f"{run.folder}: {result.metrics}", file=sys.stderr)
        except (dlstl.InputError, dlstl.RunError) as error:  # a missing set, or a run that another copy holds
            print(f"{run.folder}: {error}", file=sys.stderr)


def main() -> None:
    from dlstl.data.read import data_root

    known = tables(data_root(None))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(known))
    parser.add_argument("--print", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(known):
        parser.error(f"there is no table {min(unknown)}")
    for name in arguments.tables or known:
        folder = arguments.runs / name
        for row in [] if arguments.print else known[name]:
            train(row, folder)
        finished = [run for row in known[name] for _, run in runs_of(row, folder) if run.results_file.exists()]
        minutes = sum(run.results()["seconds"] for run in finished) / 60
        print(f"\n{name}: {len(finished)} of {sum(row.seeds for row in known[name])} runs, {minutes:.1f} minutes\n")
        if finished:
            print(dlstl.report([run.folder for run in finished]).render("md"))


if __name__ == "__main__":
    main()
