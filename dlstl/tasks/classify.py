"""`classify`: the target shows the source's classes, and perhaps others."""

from collections.abc import Collection

from dlstl.tasks.task import Task


class Classify(Task):
    name = "classify"
    meaning = "the source's classes"
    shares_classes = True

    def classes(self, source: Collection[str], labelled: Collection[str]) -> tuple[str, ...]:
        """A class that only labelled target images have is added to the source's."""
        return (*source, *sorted(set(labelled) - set(source)))
