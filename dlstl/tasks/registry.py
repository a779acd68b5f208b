"""The tasks by name, and which one is meant. A wrong guess would be a silent wrong result, so in doubt this asks."""

from collections.abc import Sequence

from dlstl.data.table import Data
from dlstl.errors import InputError, suggestion
from dlstl.tasks.classify import Classify
from dlstl.tasks.few_shot import FewShot
from dlstl.tasks.retrieve import Retrieve
from dlstl.tasks.task import Task

TASKS: dict[str, Task] = {task.name: task for task in (Classify(), Retrieve(), FewShot())}

_CHOICES = "Say what the target's labels would be, with --task:" + "".join(
    f"\n  --task {task.name:10} {task.meaning}" for task in TASKS.values()
)


def task_named(name: str) -> Task:
    if name.lower() not in TASKS:
        raise InputError(f"There is no task {name}.{suggestion(name, TASKS)} {_CHOICES}")
    return TASKS[name.lower()]


def infer_task(
    sources: Sequence[Data],
    targets: Sequence[Data],
    *,
    named: str | None = None,
    of_run: str | None = None,
    shots: bool = False,
    labels: bool = False,
    class_names: bool = False,
) -> Task:
    """The first that says: `--task`, `--shots`, `--classes`, `--labels` with a source, a run's task, the data."""
    if named:
        return task_named(named)
    if shots or (labels and of_run == Retrieve.name and not sources):
        return FewShot()
    if class_names or (labels and sources):
        return Classify()
    if of_run:
        return task_named(of_run)
    if labels:
        return FewShot()
    sets = [*sources, *targets]
    known = {data.task for data in sets}
    source_labels = {label for data in sources for label in data.distinct("label")}
    target_labels = {label for data in targets for label in data.spelled_as(source_labels).distinct("label")}
    if None not in known:
        if known == {Retrieve.name}:
            return Retrieve()
        if known == {Classify.name} and (not sources or not targets or source_labels & target_labels):
            return Classify()
    elif any(data.distinct("camera") or "query" in data.distinct("split") for data in sets):
        return Retrieve()
    elif _mostly_among(target_labels, source_labels):
        return Classify()
    raise InputError(f"The task cannot be told from {' and '.join(data.name for data in sets)}. {_CHOICES}")


def _mostly_among(target_labels: set[str], source_labels: set[str]) -> bool:
    """Numbers do not count, since two sets may well number different identities alike."""
    shared = target_labels & source_labels
    return 2 * len(shared) > len(target_labels) and not all(map(_is_number, shared))


def _is_number(label: str) -> bool:
    return label.lstrip("+-").replace(".", "", 1).isdecimal()
