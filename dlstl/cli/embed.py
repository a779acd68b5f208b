from typing import Annotated

from typer import Argument, Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_text

EXAMPLE = "dlstl embed runs/digits handwritten --out handwritten.npz"


def command(
    inputs: Annotated[
        list[str], Argument(metavar="[RUN] DATA", help=f"A run, unless --backbone is given; then {o.DATA}.")
    ],
    out: Annotated[str, Option(metavar="FILE.npz", help="Where to save the embeddings.")],
    split: o.TakenSplit = None,
    data_root: o.DataRoot = None,
    backbone: o.Backbone = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Save unit-length embeddings, with their paths, labels and cameras."""
    if len(inputs) > 2:
        raise dlstl.InputError("embed takes one RUN and one DATA. Put several images in a folder or a manifest.")
    run = inputs[0] if len(inputs) == 2 else None
    made = dlstl.embed(run, inputs[-1], out=out, backbone=backbone, split=split, device=device, data_root=data_root)
    rows, width = made.features.shape
    if as_json:
        print_json({"out": out, "rows": rows, "width": width})
    else:
        print_text(f"{out}: {rows:,} embeddings, {width} wide\n")
