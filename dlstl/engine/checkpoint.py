"""The state between two rounds: enough to go on as if nothing had stopped."""

from pathlib import Path

import torch
from torch import Tensor

from dlstl.methods.method import Method
from dlstl.models.files import load_tensors, load_weights, save_tensors
from dlstl.runs.folder import Record


def _frozen(method: Method) -> dict[str, Tensor]:
    """A frozen backbone is nearly all of a model, and never changes."""
    name = next(name for name, module in method.trained.named_modules() if module is method.model.backbone)
    return method.model.backbone.state_dict(prefix=f"{name}.") if method.config.model.frozen else {}


def save_checkpoint(file: Path, method: Method, optimiser: torch.optim.Optimizer, rounds: list[Record]) -> None:
    frozen = _frozen(method)
    parts: dict[str, dict[str, Tensor]] = {
        "model": {k: v for k, v in method.trained.state_dict().items() if k not in frozen},
        "method": {name: torch.tensor(value) for name, value in method.memory.items()},
        **{f"optimiser{index}": state for index, state in optimiser.state_dict()["state"].items()},
    }
    tensors = {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
    save_tensors(file, tensors, {"rounds": rounds})


def restore_checkpoint(file: Path, method: Method, optimiser: torch.optim.Optimizer) -> list[Record]:
    """Load the checkpoint, if there is one, and return the log of its finished rounds."""
    if not file.exists():
        return []
    tensors, notes = load_tensors(file)
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    load_weights(method.trained, _frozen(method) | parts.pop("model", {}), file)
    method.memory = {name: tensor.numpy() for name, tensor in parts.pop("method", {}).items()}
    state = {int(part.removeprefix("optimiser")): values for part, values in parts.items()}
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    for parameter, moments in optimiser.state.items():
        for name, value in moments.items():
            if value.shape == parameter.shape:  # a fused step pairs values by their place in memory
                moments[name] = torch.empty_like(parameter).copy_(value)
    return notes["rounds"]
