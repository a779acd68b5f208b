from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_text

EXAMPLE = "dlstl export runs/digits --out digits.onnx"


def command(
    run: Annotated[str, Argument(metavar="RUN", help="The run whose model to export.")],
    out: Annotated[str, Option(metavar="FILE.onnx", help="Where to save it.")],
    as_json: o.Json = False,
) -> None:
    """Save a run's model as ONNX, with its preprocessing inside."""
    exported = dlstl.export(run, out)
    if as_json:
        print_json(asdict(exported))
    else:
        outputs = ", ".join(exported.outputs)
        print_text(f"{out}: {exported.input} → {outputs}; within {exported.largest_difference:.1e} of embed\n")
