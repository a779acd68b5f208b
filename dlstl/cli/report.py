import sys
from typing import Annotated

from typer import Argument, Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_table, print_text

EXAMPLE = "dlstl report runs/digits --out report.html"


def command(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Runs, folders of runs, or - to read paths from stdin.")
    ],
    form: Annotated[
        str | None,
        Option("--format", metavar="NAME", help="table, md, csv, json, latex or html. By default, as --out ends."),
    ] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="Write the report here, not to stdout.")] = None,
    figures: Annotated[str | None, Option(metavar="DIR", help="Also save each figure here, as PDF and PNG.")] = None,
    as_json: o.Json = False,
) -> None:
    """Compare runs in a table, or look at one in a page."""
    paths = [path for run in runs for path in (sys.stdin.read().splitlines() if run == "-" else [run]) if path.strip()]
    form = "json" if as_json else form
    report = dlstl.report(paths, format=form, out=out, figures=figures)
    if out is None and form in (None, "table"):
        print_table(*report.cells())
    elif out is None:
        print_text(report.render(str(form)))
