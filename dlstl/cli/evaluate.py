from typing import Annotated

from typer import Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_result

EXAMPLE = "dlstl evaluate runs/digits --target handwritten"


def command(
    run: o.OptionalRun = None,
    target: Annotated[str | None, Option(metavar="DATA", help=f"Labelled images: {o.DATA}.")] = None,
    query: Annotated[str | None, Option(metavar="DATA", help="Queries, in place of --target.")] = None,
    gallery: Annotated[str | None, Option(metavar="DATA", help="What the queries are ranked against.")] = None,
    audit: Annotated[
        str | None, Option(metavar="FILE.csv", help="The sample of transduce --audit, with its labels filled in.")
    ] = None,
    rerank: Annotated[bool, Option("--rerank", help="Re-rank by k-reciprocal neighbours.")] = False,
    split: o.ScoredSplit = None,
    ignore_cameras: o.IgnoreCameras = False,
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
    """Score a run, a backbone or ready embeddings."""
    result = dlstl.evaluate(
        run,
        target=target,
        query=query,
        gallery=gallery,
        audit=audit,
        rerank=rerank,
        task=task,
        backbone=backbone,
        recipe=recipe,
        settings=settings or (),
        split=split,
        ignore_cameras=ignore_cameras,
        seed=seed,
        smoke=smoke,
        device=device,
        data_root=data_root,
    )
    print_result(result, as_json)
