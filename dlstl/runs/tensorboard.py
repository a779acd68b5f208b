"""The log again as TensorBoard events, where that extra is installed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dlstl.processes import leads


def write_events(folder: Path, rounds: list[dict[str, Any]]) -> None:
    """Replace the events in `folder`, so that a resumed run shows no round twice."""
    if find_spec("tensorboard") is None or folder.is_symlink() or not leads():
        return
    from tensorboard.summary import Writer

    for earlier in folder.glob("events.out.tfevents.*"):
        earlier.unlink()
    writer = Writer(str(folder))
    for entry in rounds:
        for kind in ("signs", "losses"):
            for name, value in entry[kind].items():
                if not isinstance(value, str):
                    writer.add_scalar(f"{entry['stage']} {kind}/{name}", value, entry["round"])
    writer.close()
