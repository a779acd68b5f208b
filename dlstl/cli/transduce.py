from typing import Annotated

from typer import Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_text

EXAMPLE = "dlstl transduce runs/digits --target handwritten > labels.csv"


def command(
    target: Annotated[str, Option(metavar="DATA", help=f"Images to label: {o.DATA}.")],
    run: o.OptionalRun = None,
    source: Annotated[str | None, Option(metavar="DATA", help="Labelled images to learn the classes from.")] = None,
    classes: o.Classes = None,
    labels: o.Labels = None,
    closed: o.Closed = False,
    solver: Annotated[str | None, Option(metavar="NAME", help="propagate (the default), swap or vote.")] = None,
    no_graph: Annotated[bool, Option("--no-graph", help="Label each image alone.")] = False,
    no_reject: Annotated[bool, Option("--no-reject", help="Label every image, however doubtful.")] = False,
    ask: Annotated[int | None, Option(metavar="N", help="List the N images whose labels would help most.")] = None,
    audit: Annotated[
        int | None, Option(metavar="N", help="List a sample of N images, by which to measure the accuracy.")
    ] = None,
    sort: Annotated[
        str | None, Option(metavar="FOLDER", help="Also copy the images into a subfolder for each label.")
    ] = None,
    link: Annotated[bool, Option("--link", help="With --sort, make symbolic links in place of copies.")] = False,
    label_studio: Annotated[
        str | None, Option(metavar="FILE.json", help="Also write tasks that Label Studio imports.")
    ] = None,
    split: o.TakenSplit = None,
    data_root: o.DataRoot = None,
    task: o.Task = None,
    backbone: o.Backbone = None,
    device: o.Device = "auto",
    seed: o.Seed = None,
    recipe: o.SettingsFile = None,
    settings: o.Set = None,
    smoke: o.Smoke = False,
    as_json: o.Json = False,
) -> None:
    """Label the target on its k-NN graph, as CSV: path,label,confidence,guess,group."""
    labelling = dlstl.transduce(
        run,
        target=target,
        source=source,
        labels=labels,
        task=task,
        solver=solver,
        graph=not no_graph,
        reject=not no_reject,
        ask=ask,
        audit=audit,
        classes=classes,
        closed=closed,
        sort=sort,
        link=link,
        label_studio=label_studio,
        backbone=backbone,
        recipe=recipe,
        settings=settings or (),
        split=split,
        seed=seed,
        smoke=smoke,
        device=device,
        data_root=data_root,
    )
    if as_json:
        print_json(labelling.to_dict())
    else:
        print_text(labelling.to_csv())
