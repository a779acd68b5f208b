from typing import Annotated

from typer import Argument

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_table
from dlstl.errors import some

EXAMPLE = "dlstl data handwritten"


def command(
    data: Annotated[str | None, Argument(metavar="[DATA]", help=f"What to look at: {o.DATA}.")] = None,
    data_root: o.DataRoot = None,
    as_json: o.Json = False,
) -> None:
    """Show what a set holds and what was skipped; or list the known sets."""
    if data is None:
        _list_known(dlstl.known_sets(data_root=data_root), as_json)
        return
    found = dlstl.describe(data, data_root=data_root)
    if as_json:
        print_json(found.to_dict())
        return
    whole = {"images": found.images, "labels": len(found.labels), "cameras": len(found.cameras)}
    rows = [[split, *(f"{n:,}" for n in counts.values())] for split, counts in {**found.splits, "all": whole}.items()]
    notes = [
        f"{kind}: {some((f'{name} ({count:,})' for name, count in counts.items()), 12)}"
        for kind, counts in (("Labels", found.labels), ("Cameras", found.cameras))
        if counts
    ]
    notes += [f"Unlabelled: {found.unlabelled:,}"] if found.unlabelled else []
    notes += [f"Embeddings, {found.width} wide"] if found.width else []
    notes += [f"Skipped {len(paths):,}, {reason}: {some(paths, 2)}" for reason, paths in found.skipped.items()]
    print_table(["Split", "Images", "Labels", "Cameras"], rows, found.name, notes)


def _list_known(sets: dict[str, dict], as_json: bool) -> None:
    if as_json:
        print_json(sets)
        return
    rows = [
        [
            name,
            known["task"],
            "yes" if known["present"] else "downloads" if known["downloads"] else "no",
            known["folder"] or "built in",
        ]
        for name, known in sets.items()
    ]
    print_table(["Name", "Task", "Present", "Folder"], rows)
