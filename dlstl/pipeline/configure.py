"""From the data, the hardware and the user's options to one complete config."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, cast

import numpy as np
import torch

from dlstl.data.decode import is_tall, typical_size
from dlstl.data.table import Data
from dlstl.engine.device import ACCELERATORS
from dlstl.errors import InputError, some
from dlstl.inference.examples import check_text_tower
from dlstl.methods.method import Method
from dlstl.methods.registry import METHODS, method_for, method_names
from dlstl.models.backbones import check_backbone
from dlstl.models.sizes import suitable_size
from dlstl.models.small_nets import SMALL_NETS
from dlstl.pipeline import probe
from dlstl.pipeline.budget import Workload, within_budget
from dlstl.progress import log
from dlstl.recipes import presets
from dlstl.recipes.load import Layer, flattened, merged, recipe, recipe_names, under, validated
from dlstl.recipes.presets import Kind, Preset, Situation
from dlstl.recipes.settings import Config
from dlstl.runs.folder import Run
from dlstl.tasks.registry import TASKS, task_named
from dlstl.tasks.splits import TRAINING
from dlstl.tasks.task import Task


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

    def under(self, conditions: dict[str, bool]) -> "Overrides":
        """With the recipe's `[when.X]` tables resolved."""
        return Overrides(under(self.recipe, conditions), self.options)


def as_begun(overrides: Overrides, run: Run) -> Overrides:
    """Defaults change between releases, and under `--minutes` with the speed. A run keeps those that it began with."""
    description = run.description() if run.description_file.is_file() else {}
    release = description.get("versions", {}).get("dlstl", version("dlstl"))
    if release == version("dlstl") and not description.get("config", {}).get("minutes"):
        return overrides
    then = validated(Config, description["config"])
    if then.method_name != overrides.method_name:
        return overrides
    log.info("%s keeps the settings that dlstl %s chose", run.folder, release)
    options = validated(method_for(then.method_name, then.task).Options, then.method, "method.")
    kept = {**then.model_dump(include={"model", "augment", "pretrain", "adapt"}), "method": options.model_dump()}
    if description.get("recipe") in recipe_names() and overrides.recipe == recipe(description["recipe"]):
        return Overrides(merged(overrides.recipe, kept), overrides.options)  # the papers' recipes change too
    return Overrides(merged(kept, overrides.recipe), overrides.options)


def configure(
    overrides: Overrides, task: str, source: Data, target: Data, device_type: str
) -> tuple[Config, list[Preset]]:
    """The config, and the presets that went into it."""
    name = overrides.method_name
    method = method_for(name, task)
    conditions = _conditions(overrides, task_named(task), source, target, device_type)
    overrides = overrides.under(conditions)
    kind, why = _kind_of_data(overrides, method, task_named(task), source, target, torch.device(device_type))
    situation = _situation(overrides, conditions, method, task_named(task), kind, source)
    chosen = [Preset("choice", why)] * bool(why) + defaults(situation, method)
    if overrides.get("presets") is False:
        chosen = []
    layer = merged(*(preset.layer() for preset in chosen), overrides.recipe)
    if method.stage == "pretrain":
        layer.pop("method", None)  # a recipe for another method may still be run as its source-only baseline
    if overrides.get("smoke"):
        chosen, layer = [*chosen, presets.SMOKE], merged(layer, presets.SMOKE.layer())
    layer = merged(layer, overrides.options)
    if source.features is not None:
        layer = merged(layer, {"model": {"backbone": "none", "frozen": True}})
    layer = {"pretrain_seed": layer.get("seed", 0), **layer, "task": task, "method_name": name}
    if isinstance(layer.get("presets"), bool):
        del layer["presets"]
    config = validated(Config, layer)
    config = config.model_copy(update={"method": validated(method.Options, config.method, "method.").model_dump()})
    check_backbone(config.model.backbone)
    if overrides.get("model.backbone", "none") not in ("none", *SMALL_NETS) and overrides.get("model.size") is None:
        net = config.model.model_copy(update={"size": suitable_size(config.model.backbone, config.model.size)})
        config = config.model_copy(update={"model": net})
    if config.model.frozen and config.model.backbone in SMALL_NETS:
        raise InputError(f"The net {config.model.backbone} starts from random weights, so it cannot be frozen.")
    if fault := method.fault(config) or _closed_form_fault(config, method, source):
        raise InputError(fault)
    unused = [key for key in ("pretrain", "adapt", "method", "augment") if overrides.options.get(key)]
    if config.model.aligned and unused:
        log.info(
            "Nothing is trained, so the %s settings have no effect. To train, set model.aligned=false.", some(unused)
        )
    if config.minutes and not config.smoke:
        fixed = flattened(merged(overrides.recipe, overrides.options))
        config, cut = within_budget(config, method, fixed, _workload(source, target), torch.device(device_type))
        chosen = [*chosen, cut]
    return config, chosen


def defaults(situation: Situation, method: type[Method]) -> list[Preset]:
    return [*presets.data_presets(situation), *(() if situation.closed_form else method.presets(situation))]


def _closed_form_fault(config: Config, method: type[Method], source: Data) -> str | None:
    net = config.model
    if net.aligned and not (net.frozen and method.closed_form and not net.factors and not net.projection):
        return (
            "model.aligned needs a frozen backbone, the method selftrain or source-only, and no factors or projection."
        )
    if net.weights and "+" in net.backbone:
        return f"model.weights is for one backbone, and {net.backbone} joins several. Name its own with --backbone."
    if config.classes:
        if not (net.aligned and task_named(config.task).shares_classes):
            return "--classes is for the task classify, with the default method on a frozen backbone."
        check_text_tower(net.backbone)
    if not len(source) and (
        config.method_name != "selftrain" or (task_named(config.task).has_classes and not net.aligned)
    ):
        return f"{config.method_name} with this model needs a --source."
    return None


def _workload(source: Data, target: Data) -> Workload:
    adapted = int(np.isin(target.column("split"), TRAINING).sum()) or len(target)
    width = None if source.features is None else source.features.shape[1]
    return Workload(len(source), adapted, len(target) + (len(target) - adapted or adapted), width)


def _conditions(overrides: Overrides, task: Task, source: Data, target: Data, device_type: str) -> dict[str, bool]:
    """Every name that `[when.NAME]` may have in a recipe, and whether it holds. The target's labels play no part."""
    if (source.features is None) != (target.features is None):
        raise InputError(f"{source.name} and {target.name} must both be images, or both be embeddings.")
    adapted = int(np.isin(target.column("split"), TRAINING).sum())
    variants = [variant for method in METHODS for variant in method.variants()]
    conditions = {
        **dict.fromkeys([*TASKS, *method_names(), *variants, "cpu", *ACCELERATORS, "fine-tune"], False),
        **dict.fromkeys([task.name, overrides.method_name, device_type], True),
        "tall": target.features is None and is_tall(typical_size(target)),
        "large-source": len(source) >= presets.LARGE_SOURCE,
        "few-images": not task.has_classes
        and bool(len(source))
        and bool(np.median(np.bincount(source.codes("label"))) < presets.FEW_IMAGES),
        "modest-target": adapted < presets.MODEST_TARGET,
        "small-target": adapted < presets.SMALL_TARGET,
    }
    asked = overrides.under(conditions)  # the last two depend on settings, which other tables may hold
    conditions |= {variant: variant == asked.get("method.variant", "full") for variant in variants}
    return conditions | {"fine-tune": asked.get("model.frozen") is False}


def _situation(
    overrides: Overrides, conditions: dict[str, bool], method: type[Method], task: Task, kind: Kind, source: Data
) -> Situation:
    trains = source.features is None and overrides.get("model.frozen") is False
    trains = trains or overrides.get("model.factors") or overrides.get("model.projection")
    return Situation(
        kind=kind,
        closed_form=method.closed_form and overrides.get("model.aligned", kind == "photos" and not trains),
        has_source=bool(len(source)),
        backbone=overrides.get("model.backbone", ""),
        has_classes=task.has_classes,
        shares_classes=task.shares_classes,
        gpu=not conditions["cpu"],
        tall=conditions["tall"],
        fine_tune=source.features is None and overrides.get("model.frozen") is False,
        large_source=conditions["large-source"],
        few_images=conditions["few-images"],
        modest_target=conditions["modest-target"],
        small_target=conditions["small-target"],
        variant=str(overrides.get("method.variant", "full")),
    )


def _kind_of_data(
    overrides: Overrides, method: type[Method], task: Task, source: Data, target: Data, device: torch.device
) -> tuple[Kind, str]:
    """And why, where the source's labels were asked."""
    backbone, usual = overrides.get("model.backbone"), "photos" if task.has_classes else "identities"
    if source.features is not None and backbone not in (None, "none"):
        raise InputError(f"{target.name} holds embeddings, so there is nothing for the backbone {backbone} to do.")
    if source.features is None and backbone == "none":
        raise InputError(f"{target.name} holds images, and this model reads embeddings.")
    if backbone in SMALL_NETS:
        return "small", ""
    if backbone is not None or source.features is not None or overrides.get("classes"):
        return cast(Kind, usual), ""
    size = typical_size(target)
    is_free = method.closed_form and overrides.get("model.frozen") is not False and not overrides.get("smoke")
    is_free = is_free and not overrides.get("model.weights")
    if len(source) and max(*size, *typical_size(source)) <= presets.SMALL_SIDE and not is_tall(size):
        choice = probe.for_small_images(source, device) if is_free else probe.Choice(False, "")
        return "photos" if choice.frozen else "small", choice.why
    if task.has_classes or not is_free:
        return cast(Kind, usual), ""
    found = probe.for_identities(source, device) if len(source) else None
    choice = found or probe.Choice(
        not is_tall(size), "No source identities can choose the model, so the images' shape does."
    )
    return "photos" if choice.frozen else "identities", choice.why
