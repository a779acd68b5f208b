"""Settings come in layers, each over the last: defaults, a recipe, then options and `--set`."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dlstl.errors import InputError, suggestion

Layer = dict[str, Any]
Assignments = Iterable[str] | Mapping[str, Any]
S = TypeVar("S", bound=BaseModel)

_HERE = Path(__file__).parent


def defaults(name: str) -> Layer:
    return _read(_HERE / "defaults" / f"{name}.toml")


def recipe_names() -> list[str]:
    return sorted(file.stem for file in _HERE.glob("papers/*.toml"))


def recipe(name: str | Path | None) -> Layer:
    if name is None:
        return {}
    if str(name).lower() in recipe_names():
        return _read(_HERE / "papers" / f"{str(name).lower()}.toml")
    if not Path(name).is_file():
        raise InputError(
            f"The recipe {name} is neither a file nor a known name.{suggestion(str(name), recipe_names())}"
        )
    return _read(Path(name))


def _read(file: Path) -> Layer:
    try:
        return _tidy(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None


def _tidy(layer: Layer) -> Layer:
    return {key.strip().lower(): _tidy(value) if isinstance(value, dict) else value for key, value in layer.items()}


def assignments(given: Assignments) -> Layer:
    """A layer from `section.key=value` texts, or from a mapping with such keys."""
    pairs = given.items() if isinstance(given, Mapping) else map(_assignment, given)
    layer: Layer = {}
    for key, value in pairs:
        for part in reversed(key.split(".")):
            value = {part: value}
        layer = merged(layer, _tidy(value))
    return layer


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write key=value, as in --set adapt.lr=0.001")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value.strip()  # text needs no quotes


def merged(*layers: Layer) -> Layer:
    result: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


def under(layer: Layer, conditions: set[str]) -> Layer:
    """The layer with each `[when.CONDITION]` table that holds laid over it, in the order written."""
    cases = layer.get("when", {})
    if not isinstance(cases, dict) or not all(isinstance(case, dict) for case in cases.values()):
        raise InputError("In a recipe, `when` holds tables, such as [when.cuda.adapt].")
    plain = {key: value for key, value in layer.items() if key != "when"}
    return merged(plain, *(under(case, conditions) for name, case in cases.items() if name in conditions))


def flattened(layer: Mapping[str, Any], prefix: str = "") -> Layer:
    flat: Layer = {}
    for key, value in layer.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def validated(kind: type[S], layer: Layer, prefix: str = "") -> S:
    try:
        return kind.model_validate(layer)
    except ValidationError as error:
        fault = error.errors()[0]
    key = prefix + ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        raise InputError(f"The setting {key} cannot be {fault['input']!r}. {fault['msg']}.")
    known = list(flattened({name: _names(field.default) for name, field in kind.model_fields.items()}, prefix))
    elsewhere = [name for name in known if name.rpartition(".")[2] == key]
    hint = f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else suggestion(key, known)
    raise InputError(f"There is no setting {key}.{hint}")


def _names(default: object) -> Layer | None:
    return default.model_dump() if isinstance(default, BaseModel) else None
