from typing import Annotated

from typer import Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_text

EXAMPLE = "dlstl search runs/digits --query handwritten --gallery printed --top 3"


def command(
    query: Annotated[str, Option(metavar="DATA", help=f"What to look for: one image, {o.DATA}.")],
    gallery: Annotated[str, Option(metavar="DATA", help="Where to look: images, or an .npz file that embed saved.")],
    run: o.OptionalRun = None,
    top: Annotated[int, Option(metavar="K", help="Matches for each query.")] = 10,
    rerank: Annotated[bool, Option("--rerank", help="Order the matches by k-reciprocal re-ranking.")] = False,
    camera: Annotated[str | None, Option(metavar="NAME", help="The run's camera that took the queries.")] = None,
    ignore_cameras: Annotated[bool, Option("--ignore-cameras", help="Do not correct for the cameras.")] = False,
    split: o.TakenSplit = None,
    query_split: Annotated[str | None, Option(metavar="NAME", help="The same, for the queries alone.")] = None,
    gallery_split: Annotated[str | None, Option(metavar="NAME", help="The same, for the gallery alone.")] = None,
    data_root: o.DataRoot = None,
    backbone: o.Backbone = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Find each query's nearest gallery images, as CSV: query,rank,match,score,confidence."""
    matches = dlstl.search(
        run,
        query=query,
        gallery=gallery,
        top=top,
        rerank=rerank,
        camera=camera,
        ignore_cameras=ignore_cameras,
        backbone=backbone,
        split=split,
        query_split=query_split,
        gallery_split=gallery_split,
        device=device,
        data_root=data_root,
    )
    if as_json:
        print_json({"matches": matches.table.to_dict("records")})
    else:
        print_text(matches.to_csv())
