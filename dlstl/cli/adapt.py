from typing import Annotated, Any

from typer import Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_result, print_table

EXAMPLE = "dlstl adapt --source printed --target handwritten"


def command(
    target: Annotated[
        list[str], Option(metavar="DATA", help="Images to adapt to; any labels are only scored against.")
    ],
    source: Annotated[
        list[str] | None, Option(metavar="DATA", help=f"Labelled images: {o.DATA}. May be repeated.")
    ] = None,
    classes: o.Classes = None,
    closed: o.Closed = False,
    out: o.Out = None,
    from_run: Annotated[str | None, Option("--from", metavar="RUN", help="Start from this run's model.")] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="selftrain (the default), cfsm, transductive, dann, mmd or source-only."),
    ] = None,
    shots: Annotated[int | None, Option(metavar="K", min=1, help="Learn from K target labels of each class.")] = None,
    labels: o.Labels = None,
    minutes: Annotated[
        float | None, Option(metavar="N", min=0, help="Cut the net, size and schedule to take about this long at most.")
    ] = None,
    repeats: Annotated[int, Option(metavar="N", min=1, help="Run N seeds or splits from one pretraining.")] = 1,
    split: o.ScoredSplit = None,
    ignore_cameras: o.IgnoreCameras = False,
    data_root: o.DataRoot = None,
    task: o.Task = None,
    backbone: o.Backbone = None,
    device: o.Device = "auto",
    seed: o.Seed = None,
    recipe: o.Recipe = None,
    settings: o.Set = None,
    smoke: o.Smoke = False,
    as_json: o.Json = False,
) -> None:
    """Adapt a model from a labelled source to an unlabelled target."""
    options: dict[str, Any] = {
        "classes": classes,
        "closed": closed,
        "out": out,
        "from_run": from_run,
        "method": method,
        "task": task,
        "shots": shots,
        "labels": labels,
        "minutes": minutes,
        "backbone": backbone,
        "recipe": recipe,
        "settings": settings or (),
        "split": split,
        "ignore_cameras": ignore_cameras,
        "seed": seed,
        "smoke": smoke,
        "device": device,
        "data_root": data_root,
    }
    if repeats == 1:
        print_result(dlstl.adapt(source or None, target, **options), as_json, trained=True)
        return
    report = dlstl.report(
        [str(result.run) for result in dlstl.adapt_repeatedly(source or None, target, repeats, **options)]
    )
    if as_json:
        print_json(report.to_dict())
    else:
        print_table(*report.cells())
