from typing import Annotated

from typer import Argument, Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_text

EXAMPLE = "dlstl review runs/digits --target handwritten --ask 20 --out review.html"


def command(
    run: Annotated[str, Argument(metavar="RUN", help="The run whose predictions to look at.")],
    target: Annotated[str, Option(metavar="DATA", help=f"Images to show: {o.DATA}.")],
    out: Annotated[str, Option(metavar="FILE.html", help="Where to write the page.")],
    ask: Annotated[int | None, Option(metavar="N", help="Show only the N images whose labels would help most.")] = None,
    audit: Annotated[int | None, Option(metavar="N", help="Show only a drawn sample of N, with no guesses.")] = None,
    labels: Annotated[str | None, Option(metavar="FILE.csv", help="Earlier answers, to use and to save again.")] = None,
    closed: Annotated[bool, Option("--closed", help="Every image is of a known class.")] = False,
    split: o.TakenSplit = None,
    data_root: o.DataRoot = None,
    device: o.Device = "auto",
    seed: o.Seed = None,
    as_json: o.Json = False,
) -> None:
    """Write a page in which to check and correct the predictions, and save the answers."""
    page = dlstl.review(
        run,
        target=target,
        out=out,
        labels=labels,
        ask=ask,
        audit=audit,
        closed=closed,
        split=split,
        seed=seed,
        device=device,
        data_root=data_root,
    )
    if as_json:
        print_json({"out": out, "shown": page.shown, "left_out": page.left_out, "next": page.then})
    else:
        left_out = f", and leaves out {page.left_out:,}" * bool(page.left_out)
        print_text(f"{out} shows {page.shown:,} images{left_out}. Open it in a browser, and save {page.saves}.\n")
        print_text(f"Next: {page.then}\n")
