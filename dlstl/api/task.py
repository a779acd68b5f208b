"""Which task is meant. A wrong guess would be a silent wrong result, so when in doubt this asks."""

from collections.abc import Sequence
from typing import cast, get_args

from dlstl.data.table import Data
from dlstl.errors import InputError, suggestion
from dlstl.recipes.settings import Task

_CHOICES = """Say what the target's labels would be, with --task:
  --task classify   the source's classes
  --task retrieve   new identities, to be matched with one another
  --task few-shot   new classes, with a few images of each labelled (--labels or --shots)"""


def checked_task(name: str) -> Task:
    name = name.lower()
    if name not in get_args(Task):
        raise InputError(f"There is no task {name}.{suggestion(name, get_args(Task))} {_CHOICES}")
    return cast(Task, name)


def infer_task(sources: Sequence[Data], targets: Sequence[Data]) -> Task:
    """The task that the data alone implies."""
    sets = [*sources, *targets]
    known = {data.task for data in sets}
    source_labels = {label for data in sources for label in data.distinct("label")}
    target_labels = {label for data in targets for label in data.distinct("label")}
    if None not in known:
        if known == {"retrieve"}:
            return "retrieve"
        if known == {"classify"} and (not sources or not targets or source_labels & target_labels):
            return "classify"
    elif any(data.distinct("camera") or "query" in data.distinct("split") for data in sets):
        return "retrieve"
    elif target_labels and target_labels <= source_labels and not all(map(_is_number, target_labels)):
        return "classify"
    raise InputError(f"The task cannot be told from {' and '.join(data.name for data in sets)}. {_CHOICES}")


def _is_number(label: str) -> bool:
    return label.lstrip("+-").replace(".", "", 1).isdecimal()
