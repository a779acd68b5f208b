"""The state between two rounds, and within a long one: enough to go on as if nothing had stopped."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from dlstl.methods.method import Method, Signs
from dlstl.models.files import load_tensors, load_weights, save_tensors
from dlstl.runs.atomic import remove
from dlstl.runs.folder import Record

Tensors = dict[str, Tensor]


@dataclass
class PartOfRound:
    """The steps that a round has taken so far."""

    done: float = 0.0  # their share of the round, which still holds if the batch changes
    losses: Tensor = field(default_factory=lambda: torch.empty(0))  # (steps, terms)
    seconds: float = 0.0


class Checkpoint:
    """`file` holds the state after the last finished round. A second file holds the steps taken since.

    To go on from those, the round is started again, which rebuilds its pseudo-labels and batches.
    """

    def __init__(self, file: Path, method: Method, optimiser: torch.optim.Optimizer) -> None:
        self.file, self.steps_file = file, file.with_suffix(f".steps{file.suffix}")
        self.method, self.optimiser = method, optimiser
        self.good: Tensors = {}  # the weights to return to after a collapse

    def keep_as_good(self) -> None:
        self.good = {name: tensor.to("cpu", copy=True) for name, tensor in self._weights().items()}

    def return_to_good(self) -> None:
        load_weights(self.method.trained, self._frozen() | self.good, self.file)

    def save_round(self, rounds: list[Record]) -> None:
        memory = {name: torch.tensor(value) for name, value in self.method.memory.items()}
        self._save(self.file, {"method": memory, "good": self.good}, {"rounds": rounds})
        remove(self.steps_file)

    def restore_rounds(self) -> list[Record]:
        """Load the last finished round, if there is one, and return the log up to it."""
        if not self.file.exists():
            return []
        parts, notes = _read(self.file)
        self._restore(parts, self.file)
        self.method.memory = {name: tensor.numpy() for name, tensor in parts.get("method", {}).items()}
        self.good = parts.get("good", {})
        return notes["rounds"]

    def save_steps(self, index: int, signs: Signs, part: PartOfRound) -> None:
        parts = {"method": self.method.round_state(), "steps": {"losses": part.losses, "rng": torch.get_rng_state()}}
        self._save(self.steps_file, parts, {"index": index, "signs": signs, "done": part.done, "seconds": part.seconds})

    def restore_steps(self, index: int, signs: Signs) -> PartOfRound:
        """Load what round `index`, which has just been started, had done before it was stopped."""
        if not self.steps_file.exists():
            return PartOfRound()
        parts, notes = _read(self.steps_file)
        if notes["index"] != index:  # stopped between saving a round and removing this file
            return PartOfRound()
        self._restore(parts, self.steps_file)
        torch.set_rng_state(parts["steps"]["rng"])
        if notes["signs"] != signs:  # a GPU may cluster a little differently the second time
            return PartOfRound(notes["done"], seconds=notes["seconds"])
        for name, tensor in self.method.round_state().items():
            tensor.copy_(parts["method"][name])
        return PartOfRound(notes["done"], parts["steps"]["losses"], notes["seconds"])

    def _frozen(self) -> Tensors:
        """A frozen backbone is nearly all of a model, and never changes."""
        method = self.method
        name = next(name for name, module in method.trained.named_modules() if module is method.model.backbone)
        return method.model.backbone.state_dict(prefix=f"{name}.") if method.config.model.frozen else {}

    def _weights(self) -> Tensors:
        frozen = self._frozen()
        return {name: tensor for name, tensor in self.method.trained.state_dict().items() if name not in frozen}

    def _save(self, file: Path, parts: dict[str, Tensors], notes: Record) -> None:
        moments = {f"optimiser{index}": state for index, state in self.optimiser.state_dict()["state"].items()}
        parts = {"model": self._weights(), **moments, **parts}
        save_tensors(file, {f"{part}/{k}": v for part, state in parts.items() for k, v in state.items()}, notes)

    def _restore(self, parts: dict[str, Tensors], file: Path) -> None:
        load_weights(self.method.trained, self._frozen() | parts.get("model", {}), file)
        state = {int(k.removeprefix("optimiser")): v for k, v in parts.items() if k.startswith("optimiser")}
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        for parameter, moments in self.optimiser.state.items():
            for name, value in moments.items():
                if value.shape == parameter.shape:  # a fused step pairs values by their place in memory
                    moments[name] = torch.empty_like(parameter).copy_(value)


def _read(file: Path) -> tuple[dict[str, Tensors], Record]:
    tensors, notes = load_tensors(file)
    tensors = {key: tensor.clone() for key, tensor in tensors.items()}  # Windows cannot replace a file that is mapped
    parts: dict[str, Tensors] = {}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    return parts, notes
