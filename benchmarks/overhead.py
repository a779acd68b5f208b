"""Where the time of a whole `dlstl adapt` goes, from its imports to its table.

usage: python benchmarks/overhead.py --source DATA --target DATA [any other option of adapt]
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name

NET = "The net's passes, forward and back"
PARTS = {
    NET: ["dlstl.models.model:Model.forward", "dlstl.models.model:Model.pool", "torch:Tensor.backward"],
    "The optimiser": ["torch.amp:GradScaler.step"],
    "Augmentation": ["dlstl.methods.method:augment"],
    "Reading images": ["dlstl.api.adapt:describe_data"],
    "Labelling, embedding aside": ["dlstl.engine.loop:_start_round"],
    "Checkpoints": ["dlstl.engine.loop:save_checkpoint"],
}
spent: Counter[str] = Counter()


def timed(part: str, function: Callable) -> Callable:
    """Time that is spent in another part within this one counts for that part alone."""
    import torch

    @wraps(function)
    def wrapper(*args: object, **kwargs: object) -> object:
        started, before = time.perf_counter(), spent.total()
        result = function(*args, **kwargs)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        own = time.perf_counter() - started - (spent.total() - before)
        spent[part] += own
        return result

    return wrapper


def main() -> None:
    started = time.perf_counter()
    for part, places in PARTS.items():
        for place in places:
            module, _, path = place.partition(":")
            holder, _, name = path.rpartition(".")
            owner = resolve_name(f"{module}:{holder}")
            setattr(owner, name, timed(part, getattr(owner, name)))
    sys.argv.insert(1, "adapt")
    resolve_name("dlstl.cli:app")(standalone_mode=False)
    total = time.perf_counter() - started
    spent["All else"] = total - spent.total()
    print("\n| Part | Seconds | Share |\n|---|--:|--:|")
    for part, seconds in spent.most_common():
        print(f"| {part} | {seconds:.1f} | {seconds / total:.1%} |")
    print(f"\nOf {total:.0f} s, {1 - spent[NET] / total:.1%} is not the net's own arithmetic.")


if __name__ == "__main__":
    main()
