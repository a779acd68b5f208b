"""From the data, the hardware and the user's options to one complete config."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from dlstl.data.decode import is_tall, typical_size
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.methods.registry import method_for
from dlstl.models.backbones import check_backbone
from dlstl.models.small_nets import SMALL_NETS
from dlstl.progress import log
from dlstl.recipes.load import Layer, defaults, merged, under, validated
from dlstl.recipes.settings import Config
from dlstl.runs.folder import Run
from dlstl.tasks.splits import TRAINING

_SMALL_SIDE = 64  # images up to this size get a small net
_TARGET_SIZES = {"modest-target": 3000, "small-target": 1000}  # fewer images to adapt to than these
_LARGE_SOURCE = 20_000  # images, enough to train a deeper net from scratch
_FEW_IMAGES = 8  # of each identity, below which CFSM pairs images and does not group them


@dataclass(frozen=True)
class Overrides:
    """What the user asked for: a recipe, and options laid over it."""

    recipe: Layer
    options: Layer

    def get(self, key: str, default: Any = None) -> Any:
        value: Any = merged(self.recipe, self.options)
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return default if value is None else value

    @property
    def method_name(self) -> str:
        return str(self.get("method_name", "selftrain")).lower()


def as_begun(overrides: Overrides, run: Run) -> Overrides:
    """Defaults change between releases, so a run that an earlier one began keeps those that it had."""
    description = run.description() if run.description_file.is_file() else {}
    release = description.get("versions", {}).get("dlstl", version("dlstl"))
    if release == version("dlstl"):
        return overrides
    then = validated(Config, description["config"])
    if then.method_name != overrides.method_name:
        return overrides
    log.info("%s keeps the settings that dlstl %s chose", run.folder, release)
    options = validated(method_for(then.method_name, then.task).Options, then.method, "method.")
    kept = {**then.model_dump(include={"model", "augment", "pretrain", "adapt"}), "method": options.model_dump()}
    return Overrides(merged(kept, overrides.recipe), overrides.options)


def configure(overrides: Overrides, task: str, source: Data, target: Data, device_type: str) -> Config:
    name = overrides.method_name
    method = method_for(name, task)
    kind, conditions = _kind_of_data(overrides, task, source, target)
    conditions |= {
        size for size, most in _TARGET_SIZES.items() if np.isin(target.column("split"), TRAINING).sum() < most
    }
    conditions |= {task, name, device_type, str(overrides.get("method.variant", "full"))}
    layer = merged(under(defaults(kind), conditions), under(overrides.recipe, conditions))
    if method.stage == "pretrain":
        layer.pop("method", None)  # a recipe for another method may still be run as its source-only baseline
    layer = merged(layer, defaults("smoke") if overrides.get("smoke") else {}, overrides.options)
    if source.features is not None:
        layer = merged(layer, {"model": {"backbone": "none", "frozen": True}})
    layer = {"pretrain_seed": layer.get("seed", 0), **layer, "task": task, "method_name": name}
    config = validated(Config, layer)
    config = config.model_copy(update={"method": validated(method.Options, config.method, "method.").model_dump()})
    check_backbone(config.model.backbone)
    if config.model.frozen and config.model.backbone in SMALL_NETS:
        raise InputError(f"The net {config.model.backbone} starts from random weights, so it cannot be frozen.")
    if fault := method.fault(config):
        raise InputError(fault)
    return config


def _kind_of_data(overrides: Overrides, task: str, source: Data, target: Data) -> tuple[str, set[str]]:
    """Which file of defaults applies, and which of its conditions hold. The target's labels play no part."""
    backbone = overrides.get("model.backbone")
    conditions = {"large-source"} if len(source) >= _LARGE_SOURCE else set()
    if task == "retrieve" and np.median(np.bincount(source.codes("label"))) < _FEW_IMAGES:
        conditions.add("few-images")
    if (source.features is None) != (target.features is None):
        raise InputError(f"{source.name} and {target.name} must both be images, or both be embeddings.")
    if source.features is not None:
        if backbone not in (None, "none"):
            raise InputError(f"{source.name} holds embeddings, so there is nothing for the backbone {backbone} to do.")
        return "retrieve" if task == "retrieve" else "photos", conditions
    if backbone == "none":
        raise InputError(f"{source.name} holds images, and this model reads embeddings.")
    size = typical_size(target)
    small = max(*size, *typical_size(source)) <= _SMALL_SIDE and not is_tall(size)
    if backbone in SMALL_NETS or (small and backbone is None):
        return "small", conditions
    conditions |= {"tall"} if is_tall(size) else set()
    conditions |= {"fine-tune"} if overrides.get("model.frozen") is False else set()
    return "retrieve" if task == "retrieve" else "photos", conditions
