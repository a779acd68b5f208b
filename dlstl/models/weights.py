"""A user's own weights for a timm backbone. They are loaded whole, or refused."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from dlstl.errors import InputError, some


def load_whole(model: Any, file: str, name: str) -> None:
    """The file may hold more, such as a classifier, and its keys may share a prefix, such as `backbone.`."""
    try:
        weights = _without_prefix(load_file(Path(file)), set(model.state_dict()), file)
    except (SafetensorError, OSError) as error:
        raise InputError(f"model.weights: {file} cannot be read ({error}).") from None
    # timm's own conversions: of older names, and of positions to another image size.
    convert = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", lambda weights, _: weights)
    try:
        missing, extra = model.load_state_dict(convert(weights, model), strict=False)
    except Exception as error:  # each model's conversion fails in ways of its own
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"model.weights: {file} is not of a {name} ({cause}).") from None
    if missing:
        raise InputError(
            f"model.weights: {file} lacks {len(missing)} of {name}'s weights: {some(missing)}. Its own keys are like "
            f"{some(weights, 2)}. Give the file of this backbone, or name the backbone of this file."
        )
    stages = {key.partition(".")[0] for key in model.state_dict()} - {"head"}
    if deeper := [key for key in extra if key.partition(".")[0] in stages and key.endswith(".weight")]:
        raise InputError(f"model.weights: {file} is of a larger net than {name}, which has no {some(deeper, 3)}.")


def _without_prefix(weights: dict[str, Tensor], wanted: set[str], file: str) -> dict[str, Tensor]:
    """The keys under the prefix that leaves the most of the wanted ones."""
    counts = Counter(
        key[:start]
        for key in weights
        for start in [0, *(at + 1 for at, letter in enumerate(key) if letter == ".")]
        if key[start:] in wanted
    )
    best = sorted(prefix for prefix, count in counts.items() if count == max(counts.values())) or [""]
    if len(best) > 1 and counts[best[0]] > len(wanted) / 2:
        raise InputError(f"model.weights: {file} holds several nets, under {some(best)} Save the one to use alone.")
    return {key.removeprefix(best[0]): tensor for key, tensor in weights.items() if key.startswith(best[0])}
