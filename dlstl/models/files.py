"""Tensors on disk. Always safetensors, which cannot carry code."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from dlstl.data.cache import digest_of
from dlstl.errors import InputError
from dlstl.models.model import Model
from dlstl.models.spec import Spec
from dlstl.runs.atomic import remove, write
from dlstl.runs.folder import FORMAT


def save_tensors(file: Path, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write(file, save(plain, {"dlstl": json.dumps({"format": FORMAT, **notes})}))


def load_tensors(file: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(file, "pt") as stored:
            names = stored.keys()
            tensors, notes = {name: stored.get_tensor(name) for name in names}, json.loads(stored.metadata()["dlstl"])
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is missing, cut off or not written by dlstl ({error}).") from None
    return (tensors, notes) if "format" in notes else _from_format_1(tensors, notes)


def _from_format_1(tensors: dict[str, Tensor], notes: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """There, the model itself held every head's tensors, the unused ones empty."""
    moved = {}
    for name, tensor in tensors.items():
        new, in_head = re.subn(
            r"^((model/)?(0\.)?)(?=target_classifier\.|references$|reference_labels$)", r"\1head.", name
        )
        if tensor.numel() or not in_head:
            moved[new] = tensor
    if isinstance(notes.get("spec"), dict) and notes["spec"].get("references"):
        notes["spec"]["head"] = "votes"
    return moved, notes


def save_model(file: Path, model: Model, **notes: Any) -> None:
    save_tensors(file, model.state_dict(), {"spec": model.spec.model_dump(mode="json"), **notes})


def remove_if_damaged(file: Path) -> None:
    """For a file of tensors in the cache, which can be made again."""
    try:
        load_tensors(file)
    except InputError:
        remove(file)


def load_model(file: Path) -> Model:
    return load_model_and_notes(file)[0]


def load_model_and_notes(file: Path) -> tuple[Model, dict[str, Any]]:
    tensors, notes = load_tensors(file)
    try:
        spec = Spec.model_validate(notes.get("spec"))
    except ValidationError:
        raise InputError(f"{file} does not describe a model that this dlstl can build.") from None
    model = Model(spec, pretrained=False)
    load_weights(model, tensors, file)
    return model.eval(), notes


def weights_digest(module: nn.Module) -> str:
    return digest_of(*(tensor.cpu().numpy() for tensor in module.state_dict().values()))


def load_weights(model: nn.Module, tensors: dict[str, Tensor], file: Path) -> None:
    try:
        model.load_state_dict(tensors)
    except RuntimeError:
        raise InputError(f"{file} holds the weights of another model than the one that it belongs to.") from None
