"""`few-shot`: the target has classes of its own, with a few labelled images of each."""

from collections.abc import Collection

from dlstl.errors import InputError
from dlstl.tasks.task import Task


class FewShot(Task):
    name = "few-shot"
    meaning = "new classes, with a few images of each labelled (--labels or --shots)"

    def classes(self, source: Collection[str], labelled: Collection[str]) -> tuple[str, ...]:
        """Until a target is given, as in pretraining, those of the source stand in."""
        return tuple(sorted(set(labelled)) or source)

    def check_target_labels(self, labelled: Collection[str]) -> None:
        if len(set(labelled)) < 2:
            raise InputError("few-shot needs labelled target images of two or more classes: pass --labels or --shots.")
