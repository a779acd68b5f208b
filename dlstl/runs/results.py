"""What `pretrain`, `adapt` and `evaluate` return, and `results.json` holds."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True)
class Result:
    """Scores are percentages, and None where the target has no labels."""

    run: str | None
    task: str
    method: str | None
    metrics: dict[str, float] | None
    source_only: dict[str, float] | None = None
    source: str | None = None
    target: str | None = None
    split: str | None = None
    seconds: float | None = None
    signs: dict[str, Any] = field(default_factory=dict)  # label-free, from the last round
    details: dict[str, Any] = field(default_factory=dict)  # the confusion matrix, the CMC curve, what was left out
    baseline: dict[str, float] | None = None  # `metrics` of the untrained encoder
    estimate: dict[str, float] | None = None  # from no target label

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, record: dict[str, Any], run: str) -> Self:
        return cls(**{**{each.name: record[each.name] for each in fields(cls) if each.name in record}, "run": run})
