"""A report on some runs, in any format."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from dlstl.errors import InputError, suggestion
from dlstl.reporting.formats import latex_table, markdown_table, terminal_table
from dlstl.reporting.groups import Estimate, Group
from dlstl.reporting.summary import METRICS, sets_of
from dlstl.runs.spreadsheet import as_csv

FORMATS = {".txt": "table", ".md": "md", ".csv": "csv", ".json": "json", ".tex": "latex", ".html": "html"}
_HEADLINE = ("accuracy", "h_score", "r1", "map")


def checked_format(name: str) -> str:
    if name.lower() not in FORMATS.values():
        choices = FORMATS.values()
        raise InputError(f"There is no format {name}: choose {', '.join(choices)}.{suggestion(name, choices)}")
    return name.lower()


@dataclass(frozen=True)
class Report:
    groups: list[Group]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def render(self, format: str = "table") -> str:
        match checked_format(format):
            case "table":
                return terminal_table(*self.cells(), styled=False)
            case "md":
                return markdown_table(*self.cells())
            case "latex":
                return latex_table(*self.cells())
            case "csv":
                return self._csv()
            case "json":
                return json.dumps(self.to_dict(), ensure_ascii=False) + "\n"
        from dlstl.reporting.page import page  # matplotlib and scikit-learn take seconds to load

        return page(self.groups, *self.cells())

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """The header and rows for a reader: mean ± standard error, without the columns that are empty."""
        rows = [
            {
                "Data": sets_of(group.source, group.target),
                "Method": group.method,
                "Backbone": group.backbone,
                "Differs in": _differences(group),
                "Runs": str(len(group.runs)),
                "Untrained": _headline(group.baseline),
                "Source only": _headline(group.source_only) if group.method != "source-only" else "",
                **{METRICS[key]: str(group.metrics.get(key, "")) for key in _HEADLINE},
                "Published": f"{_headline(group.published['metrics'])} ({group.published['net']})"
                if group.published
                else "",
                "Scores": "" if group.metrics else "unavailable",
            }
            for group in self.groups
        ]
        header = [name for name in rows[0] if any(row[name] for row in rows)]
        return header, [[row[name] for name in header] for row in rows]

    def _csv(self) -> str:
        """For a program: every score, and each number in a cell of its own."""
        keys = [key for key in METRICS if any(key in group.metrics for group in self.groups)]
        words = ("source", "target", "task", "split", "method", "backbone")
        header = [*words, "differs", "runs"]
        header += [name for key in keys for name in (key, f"{key}_error", f"source_only_{key}", f"published_{key}")]
        header += [f"baseline_{key}" for key in keys]
        rows = []
        for group in self.groups:
            row = [*(getattr(group, word) for word in words), _differences(group), len(group.runs)]
            for key in keys:
                ours, before = group.metrics.get(key), group.source_only.get(key)
                numbers = [ours and ours.mean, ours and ours.standard_error, before and before.mean]
                numbers.append(group.published["metrics"].get(key) if group.published else None)
                row += [round(number, 4) if isinstance(number, float) else None for number in numbers]
            rows.append(row + [round(group.baseline[key].mean, 4) if key in group.baseline else None for key in keys])
        return as_csv(header, rows)


def _differences(group: Group) -> str:
    return ", ".join(
        f"{key}={value or 'none' if isinstance(value, str | dict) else value}" for key, value in group.differs.items()
    )


def _headline(scores: dict[str, Estimate] | dict[str, float]) -> str:
    return " / ".join(str(scores[key]) for key in _HEADLINE if key in scores)
