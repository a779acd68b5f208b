"""Settings come in layers, each over the last: presets, a recipe, then options and `--set`."""

import json
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dlstl.errors import InputError, suggestion

Layer = dict[str, Any]
Assignments = Iterable[str] | Mapping[str, Any]
S = TypeVar("S", bound=BaseModel)

_HERE = Path(__file__).parent


def recipe_names() -> list[str]:
    return sorted(file.stem for file in _HERE.glob("papers/*.toml"))


def recipe(name: str | Path | None) -> Layer:
    """A paper's experiment by its name, a TOML file, or the settings of the run in a folder."""
    if name is None:
        return {}
    if str(name).lower() in recipe_names():
        return _read(_HERE / "papers" / f"{str(name).lower()}.toml")
    path = Path(name).expanduser()
    if path.is_dir() or path.name == "run.json":
        return _of_run(path / "run.json" if path.is_dir() else path)
    if not path.is_file():
        raise InputError(
            f"The recipe {name} is neither a file, a run nor a known name.{suggestion(str(name), recipe_names())}"
        )
    return _read(path)


def settings_file(name: str | Path | None) -> Layer:
    """The recipe of a command that trains nothing, and so has no use for a paper's or a run's."""
    layer = recipe(name)
    if "method_name" in layer:
        raise InputError(
            f"The recipe {name} is for adapt. Here, --recipe takes a TOML file of this command's settings."
        )
    return layer


def _of_run(file: Path) -> Layer:
    try:
        config = dict(json.loads(file.read_bytes())["config"])
    except FileNotFoundError:
        raise InputError(f"The recipe {file.parent} is not a run: it has no {file.name}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged: it should hold a run's config.") from None
    if config.get("pretrain_seed") == config.get("seed"):  # so that it follows another --seed
        config.pop("pretrain_seed", None)
    return config | {"presets": False}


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


def under(layer: Layer, conditions: Mapping[str, bool]) -> Layer:
    """The layer with each `[when.CONDITION]` table that holds laid over it, in the order written."""
    cases = layer.get("when", {})
    if not isinstance(cases, dict) or not all(isinstance(case, dict) for case in cases.values()):
        raise InputError("In a recipe, `when` holds tables, such as [when.cuda.adapt].")
    for name, case in cases.items():
        _check_case(name, case, conditions)
    resolved = {name: under(case, conditions) for name, case in cases.items()}
    plain = {key: value for key, value in layer.items() if key != "when"}
    return merged(plain, *(case for name, case in resolved.items() if conditions[name]))


def _check_case(name: str, case: Layer, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(
            f"[when.{name}] in the recipe: there is no condition {name}.{suggestion(name, known)} "
            f"The conditions are {', '.join(known)}."
        )
    if early := sorted(case.keys() & {"task", "method_name"}):
        raise InputError(f"[when.{name}] in the recipe cannot set {early[0]}, which the conditions depend on.")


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
