"""A run on disk. Nothing in it names its own place, so it can be moved."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from filelock import Timeout

from dlstl.errors import InputError, some
from dlstl.processes import locked
from dlstl.recipes.load import flattened
from dlstl.runs.atomic import remove, write
from dlstl.runs.tensorboard import write_events

FORMAT = 2

Record = dict[str, Any]


class Run:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.description_file = self.folder / "run.json"
        self.model_file = self.folder / "model.safetensors"
        self.log_file = self.folder / "log.jsonl"
        self.results_file = self.folder / "results.json"
        self.predictions_file = self.folder / "predictions.csv"
        self.split_file = self.folder / "split.csv"
        self.sample_file = self.folder / "sample.npz"
        self.cameras_file = self.folder / "cameras.npz"
        self.checkpoint_file = self.folder / "checkpoint.safetensors"

    @classmethod
    def finished(cls, folder: str | os.PathLike[str]) -> Self:
        run = cls(folder)
        run.description()
        if not run.results_file.exists():
            raise InputError(f"{folder} has not finished. Give the command that started it again, and it will go on.")
        return run

    def description(self) -> Record:
        """The format, the versions, the resolved config and the data's fingerprints."""
        if not self.description_file.is_file():
            raise InputError(f"{self.folder} is not a run: it has no {self.description_file.name}.")
        description = _parse(self.description_file, self.description_file.read_bytes(), "format")
        if description["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{self.folder} is in run format {description['format']}, and this dlstl reads up to {FORMAT}. "
                "Upgrade dlstl to open it."
            )
        return _parse(self.description_file, self.description_file.read_bytes(), "config", "data")

    def results(self) -> Record:
        return _parse(self.results_file, self.results_file.read_bytes(), "task", "method", "metrics")

    def log(self) -> list[Record]:
        return [_parse(self.log_file, line, "stage", "round") for line in self.log_file.read_bytes().splitlines()]

    def write_log(self, rounds: list[Record]) -> None:
        write(self.log_file, "".join(json.dumps(entry) + "\n" for entry in rounds))
        write_events(self.folder / "tensorboard", rounds)

    def finish(self, results: Record) -> None:
        """Results are written last: a run that has them is whole."""
        write(self.results_file, _pretty(results))
        remove(self.checkpoint_file)

    @contextmanager
    def claimed(self, config: Record, data: Record, notes: Record) -> Iterator[None]:
        """Hold the folder for one command: a new run, or the same run again. `notes` need not match."""
        occupied = self.folder.is_file() or any(self.folder.glob("[!.]*"))
        if occupied and not self.description_file.exists():
            raise InputError(f"{self.folder} already exists and is not a run. Choose another --out.")
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            try:
                held.enter_context(locked(self.folder / ".lock", wait=False))
            except Timeout:
                raise InputError(f"Another command is using {self.folder}. Wait, or choose another --out.") from None
            if self.description_file.exists():
                self._refuse_another(config, data)
                self._record_batches(config)
            else:
                versions = {package: version(package) for package in ("dlstl", "torch", "timm", "numpy", "pillow")}
                description = {"format": FORMAT, "versions": versions, **notes, "config": config, "data": data}
                write(self.description_file, _pretty(description))
            yield

    def _unfinished_stages(self) -> list[str]:
        """Their batch may still change, so that a run can go on after it ran out of memory."""
        if self.results_file.exists():
            return []
        return ["adapt"] if any(self.folder.glob("checkpoint.*")) else ["pretrain", "adapt"]

    def _record_batches(self, config: Record) -> None:
        description = self.description()
        for stage in self._unfinished_stages():
            if description["config"][stage]["batch"] != config[stage]["batch"]:
                description["config"][stage]["batch"] = config[stage]["batch"]
                write(self.description_file, _pretty(description))

    def _refuse_another(self, config: Record, data: Record) -> None:
        description = self.description()
        before, now = flattened(description["config"]), flattened(config)
        fixed = [key for key in now if key not in [f"{stage}.batch" for stage in self._unfinished_stages()]]
        changes = [f"{key} was {before[key]}, now {now[key]}" for key in fixed if before.get(key, now[key]) != now[key]]
        unrecorded = {"backbone's"} - description["data"].keys()  # by dlstl 0.1.0; the config still names the file
        for role in sorted((data.keys() | description["data"].keys()) - unrecorded):
            if data.get(role, {}).get("fingerprint") != description["data"].get(role, {}).get("fingerprint"):
                changes.append(f"the {role} data differ")
        if changes:
            raise InputError(f"{self.folder} holds a different run ({some(changes)}). Choose another --out.")


def _pretty(record: Record) -> str:
    return json.dumps(record, indent=2) + "\n"


def _parse(file: Path, content: bytes, *keys: str) -> Record:
    try:
        record = json.loads(content)
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}.") from None
    if not isinstance(record, dict) or not record.keys() >= set(keys):
        raise InputError(f"{file} is damaged: it should hold {', '.join(keys)}.")
    return record
