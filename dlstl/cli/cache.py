from dataclasses import asdict
from typing import Annotated

from typer import Option

import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_json, print_table

EXAMPLE = "dlstl cache"


def command(
    clear: Annotated[bool, Option("--clear", help="Empty it. Runs and downloaded weights stay.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show what the cache holds, or clear it."""
    held = dlstl.cache(clear=clear)
    if as_json:
        print_json(asdict(held))
        return
    rows = [[kind, f"{size / 1e6:,.0f}"] for kind, size in {**held.sizes, "all": sum(held.sizes.values())}.items()]
    note = f"Past {held.limit / 1e9:g} GB, the least recently used is evicted. DLSTL_CACHE_GB sets that limit."
    print_table(["Kind", "MB"], rows, held.folder, [note])
