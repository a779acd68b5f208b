from typing import TYPE_CHECKING, Annotated

from typer import Argument

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_table
from dlstl.errors import some

if TYPE_CHECKING:
    from dlstl.api.describe import Contents

EXAMPLE = "dlstl data handwritten"
_SHOWN = 5


def command(
    data: Annotated[list[str] | None, Argument(metavar="[DATA]...", help=f"What to check: {o.DATA}.")] = None,
    data_root: o.DataRoot = None,
    as_json: o.Json = False,
) -> None:
    """Check sets before using them: their layout, classes, unreadable files and copies. Or list the known sets."""
    if not data:
        _list_known(dlstl.known_sets(data_root=data_root), as_json)
    elif len(data) == 1:
        found = dlstl.describe(data[0], data_root=data_root)
        print_json(found.to_dict()) if as_json else _show(found)
    elif as_json:
        print_json(dlstl.compare(data, data_root=data_root).to_dict())
    else:
        compared = dlstl.compare(data, data_root=data_root)
        *others, last = compared.sets
        for found in others:
            _show(found)
        _show(last, "", *_copies("in more than one set", compared.copies_across_sets) or ["The sets share no image."])


def _show(found: "Contents", *more: str) -> None:
    whole = {"images": found.images, "labels": len(found.labels), "cameras": len(found.cameras)}
    rows = [[split, *(f"{n:,}" for n in counts.values())] for split, counts in {**found.splits, "all": whole}.items()]
    notes = [f"Layout: {found.reading}"] if found.reading else []
    notes += [
        f"{kind}: {some((f'{name} ({count:,})' for name, count in counts.items()), 12)}"
        for kind, counts in (("Labels", found.labels), ("Cameras", found.cameras), ("Depths", found.depths))
        if counts
    ]
    if len(found.labels) > 12:
        notes.append(f"Images of a label: {min(found.labels.values()):,} to {max(found.labels.values()):,}")
    notes += [f"Unlabelled: {found.unlabelled:,}"] if found.unlabelled else []
    notes += [f"Embeddings, {found.width} wide"] if found.width else []
    notes += [f"Scale of the {depth} images: {low:g} to {high:g}" for depth, (low, high) in found.scales.items()]
    notes += [f"Median size: {found.size[1]:,} wide, {found.size[0]:,} high"] if found.size else []
    if found.odd_sizes:
        odd = (f"{path} ({width:,} × {height:,})" for path, (height, width) in found.odd_sizes.items())
        notes.append(f"Odd sizes, {len(found.odd_sizes):,}: {some(odd, 3)}")
    notes += [f"Skipped {len(paths):,}, {reason}: {some(paths, 2)}" for reason, paths in found.skipped.items()]
    notes += _copies("there more than once", found.copies)
    notes += _copies("under two labels", found.copies_across_labels)
    notes += _copies("in two splits", found.copies_across_splits)
    notes += [f"Unreadable, {len(found.unreadable):,}:"] if found.unreadable else []
    notes += [f"  {path} ({fault})" for path, fault in found.unreadable.items()]
    print_table(["Split", "Images", "Labels", "Cameras"], rows, found.name, [*notes, *more])


def _copies(where: str, groups: list[list[str]]) -> list[str]:
    if not groups:
        return []
    heading = f"Copies: {len(groups):,} {'image is' if len(groups) == 1 else 'images are'} {where}"
    shown = [f"  {some(paths, 3)}" for paths in groups[:_SHOWN]]
    return [heading + (" (--json lists them all):" if len(groups) > _SHOWN else ":"), *shown]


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
