"""What `transduce` writes beside its table, if asked: sorted folders, and tasks for Label Studio."""

from collections.abc import Callable
from pathlib import Path

from dlstl.data.read import DataSpec
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.inference.predictions import Labelling
from dlstl.reporting.label_studio import TaskWriter
from dlstl.reporting.sorting import Sorter


def hand_over(
    target: Data, sort: DataSpec | None, link: bool, label_studio: DataSpec | None, *, sample: bool
) -> Callable[[Labelling], Labelling]:
    """Check the places now, and return the function that fills them. `sample` is whether only some rows will come."""
    if link and sort is None:
        raise InputError("--link says how to fill the folder of --sort. Give that too.")
    if sample and sort is not None:
        raise InputError("--sort needs a label for every image, and --ask and --audit give none.")
    sorter = None if sort is None else Sorter(Path(sort).expanduser(), target, link)
    tasks = None if label_studio is None else TaskWriter(Path(label_studio), target)

    def write(labelling: Labelling) -> Labelling:
        if sorter:
            sorter.sort(labelling.table)
        if tasks:
            tasks.write(labelling.table, labelling.classes)
        return labelling

    return write
