"""Runs that differ only in their seed are one row of a report. Any others stay apart."""

import json
import math
import statistics
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from dlstl.recipes.load import flattened
from dlstl.runs.folder import Record, Run
from dlstl.runs.results import Result

_SHOWN_ANYWAY = ("method_name", "method.variant", "model.backbone", "shots")


@dataclass(frozen=True)
class Estimate:
    mean: float
    standard_error: float | None  # None for a single run

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
        return cls(statistics.fmean(values), error)

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.standard_error is None else f" ± {self.standard_error:.1f}")


@dataclass(frozen=True)
class Group:
    runs: list[str]
    source: str
    target: str
    task: str
    split: str
    method: str  # with its variant and shots
    backbone: str
    differs: dict[str, Any]  # from other groups that agree in all of the above
    metrics: dict[str, Estimate]
    source_only: dict[str, Estimate]
    baseline: dict[str, Estimate]  # of the untrained encoder
    published: dict[str, Any] | None
    seconds: float  # the mean of a run


def grouped(runs: Sequence[Run]) -> list[Group]:
    members: dict[str, dict[tuple[int, int], Result]] = {}
    for run in runs:
        description, result = run.description(), Result.from_dict(run.results(), str(run.folder))
        settings = _settings(description, result)
        seeds = settings.pop("seed"), settings.pop("pretrain_seed")
        members.setdefault(json.dumps(settings), {}).setdefault(seeds, result)  # a copy of a run is no second trial
    found = [(json.loads(key), list(results.values())) for key, results in members.items()]
    return [_group(settings, results, [other for other, _ in found]) for settings, results in found]


def _settings(description: Record, result: Result) -> Record:
    """The config, and as much of the data's identity as does not follow from the seed."""
    settings, data = flattened(description["config"]), description["data"]
    settings |= {"source": result.source, "target": result.target, "split": result.split}
    if not any(side in f"{result.source} {result.target}" for side in (":source", ":target")):
        source = (data.get("source") or {}).get("fingerprint", "")
        settings |= {"source data": source[:8], "target data": data["target"]["content"][:8]}
    if not settings["shots"]:
        settings["given labels"] = data["target"]["given"] and data["target"]["fingerprint"][:8]
    start = data.get("starting run's") or data.get("backbone's", {})
    return settings | {"from": start.get("fingerprint", "")[:8]}


def _group(settings: Record, results: list[Result], everyone: list[Record]) -> Group:
    alike = [
        o for o in everyone if all(o.get(key) == settings.get(key) for key in (*_SHOWN_ANYWAY, "source", "target"))
    ]
    differs = {key: value for key, value in settings.items() if any(other.get(key) != value for other in alike)}
    method = [settings["method_name"], settings.get("method.variant", "full"), f"k={settings['shots']}"]
    collapsed = sum("collapsed" in result.signs for result in results)
    remarks = " (smoke)" * settings["smoke"] + f" ({collapsed} collapsed)" * bool(collapsed)
    return Group(
        runs=[str(result.run) for result in results],
        source=settings["source"] or "",
        target=settings["target"],
        task=settings["task"],
        split=settings["split"],
        method=" ".join(word for word in method if word not in ("full", "k=0")) + remarks,
        backbone=settings["model.backbone"],
        differs=differs,
        metrics=_estimates([result.metrics for result in results]),
        source_only=_estimates([result.source_only for result in results]),
        baseline=_estimates([result.baseline for result in results]),
        published=_published_for(settings),
        seconds=statistics.fmean(result.seconds or 0 for result in results),
    )


def _estimates(scores: list[dict[str, float] | None]) -> dict[str, Estimate]:
    known = [each for each in scores if each]
    keys = dict.fromkeys(key for each in known for key in each)
    return {key: Estimate.of([each[key] for each in known if key in each]) for key in keys}


@cache
def _published() -> list[Record]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))["experiment"]


def _published_for(settings: Record) -> Record | None:
    """A paper's figure, where the sets, the scored split and the labels given are the paper's."""
    if settings["smoke"] or settings.get("given labels"):
        return None
    method = "/".join([settings["method_name"], *filter(None, [settings.get("method.variant")])])
    for experiment in _published():
        same = all(experiment.get(key, 0) == settings[key] for key in ("source", "target", "split", "shots"))
        if same and method in experiment["scores"]:
            scores = dict(zip(experiment["metrics"], experiment["scores"][method], strict=True))
            return {"paper": experiment["paper"], "net": experiment["net"], "metrics": scores}
    return None
