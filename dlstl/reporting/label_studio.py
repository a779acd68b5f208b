"""Predictions as Label Studio's tasks, with the labelling interface that shows them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import pandas as pd

from dlstl.data.table import Data, file_and_box
from dlstl.errors import InputError
from dlstl.progress import log
from dlstl.reporting.thumbnails import readable_text
from dlstl.runs.atomic import checked_output, write

ROOT = "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT"


class TaskWriter:
    """Made before the work, so that what Label Studio could not show is refused at once."""

    def __init__(self, file: Path, target: Data) -> None:
        self.file = checked_output(file, ".json")
        self.interface = checked_output(file.with_suffix(".xml"), ".xml")
        paths = target.column("path")
        if others := [path for path in paths if not os.path.isabs(path) or file_and_box(path)[1]]:  # noqa: PTH117
            raise InputError(f"Label Studio shows whole files, and {others[0]} is none. Use review, or --sort first.")
        self.storage = Path(os.path.commonpath({path.rpartition(os.sep)[0] or os.sep for path in paths}))
        self.root = Path(os.environ.get(ROOT) or self.storage.parent).resolve()
        if not self.storage.is_relative_to(self.root):
            raise InputError(f"{ROOT} is {self.root}, so Label Studio cannot serve the images in {self.storage}.")

    def write(self, table: pd.DataFrame, classes: Sequence[str]) -> None:
        """An image of a new group gets no prediction, and nor does one of an audit."""
        rows = [row for row in table.to_dict("records") if Path(row["path"]).is_relative_to(self.storage)]
        write(self.file, "[\n" + ",\n".join(json.dumps(self._task(row)) for row in rows) + "\n]\n")
        write(self.interface, _interface(sorted({*classes, *table["guess"]} - {""})))
        log.info("In Label Studio, paste %s as the labelling interface, and import %s", self.interface, self.file)
        log.info("It needs %s=%s, and %s as a local storage", ROOT, self.root, self.storage)

    def _task(self, row: dict[str, Any]) -> dict[str, Any]:
        place = quote(os.fsencode(Path(row["path"]).relative_to(self.root).as_posix()))
        data = {"image": f"/data/local-files/?d={place}", "path": readable_text(row["path"]), "group": row["group"]}
        if row["group"] or not row["guess"]:
            return {"data": data}
        result = {"from_name": "choice", "to_name": "image", "type": "choices", "value": {"choices": [row["guess"]]}}
        return {
            "data": data,
            "predictions": [{"model_version": "dlstl", "score": row["confidence"], "result": [result]}],
        }


def _interface(classes: Sequence[str]) -> str:
    choices = "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in classes)
    return (
        '<View idAttr="dlstl">\n  <Image name="image" value="$image"/>\n'
        f'  <Choices name="choice" toName="image" choice="single">\n{choices}  </Choices>\n</View>\n'
    )
