"""The HTML page, which holds everything that it shows; and the same figures as files."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from dlstl.recipes.load import flattened
from dlstl.reporting import summary
from dlstl.reporting.counts import Counts, counts_of
from dlstl.reporting.figures import STYLE
from dlstl.reporting.formats import Cells
from dlstl.reporting.galleries import title_of
from dlstl.reporting.groups import Group
from dlstl.reporting.next_steps import next_steps
from dlstl.reporting.sections import sections
from dlstl.reporting.templates import TEMPLATES
from dlstl.runs.atomic import checked_output, write
from dlstl.runs.folder import Record, Run
from dlstl.runs.results import Result
from dlstl.runs.sample import album_of, read_sample

_MOST_IN_DETAIL = 8  # groups; the table above them lists every one
_MOST_BARS = 200
_DPI = 150


def page(groups: Sequence[Group], header: Sequence[str], rows: Cells) -> str:
    with _drawing():
        runs = [_in_detail(group, groups) for group in groups[:_MOST_IN_DETAIL]]
    several = len(groups) > 1 or len(groups[0].runs) > 1
    return TEMPLATES.get_template("report.html").render(
        header=header, rows=rows, runs=runs, several=several, left_out=len(groups) - len(runs)
    )


def save_figures(groups: Sequence[Group], folder: Path) -> None:
    """Of each group's first run; in numbered subfolders if there are several."""
    with _drawing():
        for number, group in enumerate(groups, 1):
            run = Run(group.runs[0])
            place = folder / f"{number}-{run.folder.name}" if len(groups) > 1 else folder
            for section in sections(run, _source_regs(group, groups)):
                for kind in ("pdf", "png"):
                    write(
                        checked_output(place / f"{section.name}.{kind}", f".{kind}"), _saved(section.figure, kind, 300)
                    )


@contextmanager
def _drawing() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _saved(figure: Figure, kind: str, dpi: int) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=dpi, **({"pil_kwargs": {"quality": 90}} if kind == "webp" else {}))  # type: ignore[arg-type]
    return content.getvalue()


def _source_regs(group: Group, groups: Sequence[Group]) -> Run | None:
    for other in groups:
        if (
            other is not group
            and "source-regs" in other.method
            and (other.source, other.target) == (group.source, group.target)
        ):
            return Run(other.runs[0])
    return None


def _in_detail(group: Group, groups: Sequence[Group]) -> Record:
    run = Run(group.runs[0])
    result, description = Result.from_dict(run.results(), group.runs[0]), run.description()
    counts, album, identities = counts_of(run), album_of(read_sample(run.sample_file)), result.task == "retrieve"
    for gallery in album.get("galleries", []):
        gallery["title"] = title_of(gallery["kind"], gallery["name"], identities=identities)
    headline = next((key for key in ("accuracy", "r1") if key in (result.metrics or {})), None)
    return {
        "group": group,
        "title": summary.sets_of(result.source, result.target),
        "result": result,
        "identities": identities,
        "warnings": summary.warnings_of(result),
        "lines": [
            *([summary.count_line(counts, identities=identities)] if counts else []),
            *summary.accuracy_lines(result),
        ],
        "remarks": summary.remarks(result),
        "headline": headline,
        "earlier": summary.earlier_scores(result),
        "scores": summary.score_cells(result) if result.metrics else None,
        "counts": counts,
        "bars": _bars(counts)[:_MOST_BARS] if counts and not identities else [],
        "album": album,
        "steps": next_steps(result, new_groups=bool(counts and counts.groups)),
        "classes": _by_class(result.details),
        "sections": [
            (section, base64.b64encode(_saved(section.figure, "webp", _DPI)).decode())
            for section in sections(run, _source_regs(group, groups))
        ],
        "hardware": description["hardware"],
        "settings": flattened({**description["config"], "versions": description["versions"]}),
    }


def _bars(counts: Counts) -> list[tuple[str, str, int]]:
    """The kind, name and size of each part of the target, largest first."""
    bars = [("label", name, count) for name, count in counts.labels.items()]
    bars += [("group", name, count) for name, count in counts.groups.items()]
    bars += [("doubtful", "Doubtful", counts.doubtful), ("unreadable", "Unreadable", counts.unreadable)]
    return sorted((bar for bar in bars if bar[2]), key=lambda bar: -bar[2])


def _by_class(details: Record) -> list[tuple[str, int, float | None]]:
    """Each class's name, its number of scored images, and its accuracy."""
    rows = zip(details.get("classes", []), details.get("confusion", []), strict=True)
    return [(name, sum(row), 100 * row[i] / sum(row) if sum(row) else None) for i, (name, row) in enumerate(rows)]
