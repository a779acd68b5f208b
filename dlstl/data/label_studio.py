"""Label Studio's JSON and JSON-MIN exports of an image classification project, as a label file's rows."""

import json
import re
from typing import Any
from urllib.parse import unquote

import pandas as pd
from pydantic import BaseModel, ValidationError

from dlstl.errors import InputError, some

_LOCAL, _UPLOADED = "/data/local-files/?d=", "/data/upload/"
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}


class _Result(BaseModel):
    type: str = ""
    value: dict[str, Any] = {}


class _Annotation(BaseModel):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def exported_labels(text: str, name: str) -> pd.DataFrame | None:
    """The columns path and label, or None if this JSON is something else. Predictions are no labels."""
    if not re.search(r'"(annotations|predictions|annotation_id)"', text):
        return None
    tasks = json.loads(text)
    if not (isinstance(tasks, list) and all(isinstance(task, dict) for task in tasks)):
        return None
    if all(isinstance(task.get("data"), dict) for task in tasks):
        rows = [_whole(task, f"{name}, task {number}") for number, task in enumerate(tasks, 1)]
    elif any("annotation_id" in task for task in tasks):
        rows = [_minimal(task, f"{name}, task {number}") for number, task in enumerate(tasks, 1)]
    else:
        return None
    return pd.DataFrame(rows, columns=["path", "label"], dtype=object)


def _whole(record: dict[str, Any], where: str) -> tuple[str, str]:
    try:
        task = _Task.model_validate(record)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{where}: {place} is not as Label Studio writes it. Export the project as JSON.") from None
    done = [annotation for annotation in task.annotations if not annotation.was_cancelled]
    done = [annotation for annotation in done if annotation.ground_truth] or done
    chosen = [result.value.get("choices") for each in done for result in each.result if result.type == "choices"]
    return _path(task.data, where), _one(chosen, where)


def _minimal(task: dict[str, Any], where: str) -> tuple[str, str]:
    """Here the task's data and its answer stand side by side, so the answer is known by its control's name."""
    controls = [key for key in ("choice", "label") if key in task]
    others = [key for key in task if key not in {*_BOOKKEEPING, "image", "path", "group"}]
    if not controls and len(others) > 1:
        raise InputError(f"{where}: the label could be any of {some(others)}. Export as JSON, not JSON-MIN.")
    answer = task[(controls or others)[0]] if controls or others else None
    return _path(task, where), _one([answer.get("choices") if isinstance(answer, dict) else answer], where)


def _one(answers: list[Any], where: str) -> str:
    lists = [answer if isinstance(answer, list) else [answer] for answer in answers if answer is not None]
    if not all(isinstance(choice, str | int) for choices in lists for choice in choices):
        raise InputError(f"{where}: its answer is not a class. Only Choices are read.")
    labels = sorted({str(choice) for choices in lists for choice in choices})
    if len(labels) > 1:
        raise InputError(f"{where} has several labels ({some(labels)}). Keep one, or mark one as the ground truth.")
    return labels[0] if labels else ""


def _path(data: dict[str, Any], where: str) -> str:
    """dlstl's own tasks keep the file's path. For others, as much of it as the image's address holds."""
    if isinstance(data.get("path"), str):
        return data["path"]
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    address = next((text for text in texts if text == data.get("image") or text.startswith("/data/")), None)
    if address is None:
        raise InputError(f"{where} has no image. Its data should hold one called image.")
    if _LOCAL in address:
        return unquote(address.partition(_LOCAL)[2])
    name = unquote(address.partition("?")[0].rpartition("/")[2])
    if _UPLOADED in address:  # an upload's name gets eight hexadecimal digits in front
        return re.sub(r"^[0-9a-f]{8}-", "", name)
    return name if "://" in address else address
