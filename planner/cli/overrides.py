"""From Hydra overrides to a command's typed options.

Hydra composes the recipes. Values stay as they were typed until the type of their key is known, because
Hydra's own grammar refuses a path such as epoch=9.pt and reads a token such as 1e00123456789012 as a number.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import planner
from planner.planners import OFFICIAL_TRAFFIC
from planner.support.errors import InputError, did_you_mean
from planner.support.files import exists
from planner.support.settings import convert, from_mapping, is_null
from planner.support.text import read_yaml

Options = TypeVar("Options")

# `data=x` stands for `data.name=x`.
_CHOICES = ("data", "features", "model", "policy", "planner", "traffic", "augmentation")
_FILTER = "scenario_filter"
_MOST_REFERENCES = 200
_REFERENCE = re.compile(r"\$\{\s*([^${}:\s]*)")
OVERRIDE = re.compile(r"\+{0,2}([A-Za-z_][\w-]*(?:\.[\w-]+)*)=(.*)", re.DOTALL)
FOR_HYDRA = re.compile(r"[+~]*hydra[./]")
_LIST_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,]+)\s*,?""")


def parse(kind: type[Options], arguments: Sequence[str]) -> Options:
    keys = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    typed: dict[str, Any] = {}
    for argument in arguments:
        match = OVERRIDE.fullmatch(argument)
        unsets = argument.startswith("~") and re.split("[.=]", argument[1:])[0] in keys  # else a home folder
        if "paths" in keys and (exists(argument) or not (match or unsets or argument.startswith("-"))):
            typed.setdefault("paths", []).append(argument)
        elif FOR_HYDRA.match(argument):
            raise InputError(f"{argument}: Hydra's own keys are for a sweep. Add -m.")
        elif match:
            typed[match[1]] = parse_value(match[2])
        elif argument.startswith("~"):
            typed[argument[1:].partition("=")[0]] = None
        else:
            key = argument.lstrip("-").partition("=")[0].replace("-", "_")
            hint = did_you_mean(key, [f"{known}=" for known in (*keys, "config")])
            raise InputError(
                f"{argument}: options are written key=value, with no dashes and no spaces around =.{hint}"
            )
    return options_from(kind, typed)


def options_from(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """From values by dotted key. In rising precedence: the defaults, a recipe, the file of `config`, and the rest."""
    typed, keys = dict(given), {field.name for field in fields(kind)}  # type: ignore[arg-type]
    recipe = _read_recipe(typed.pop("recipe", None))
    values = {key: value for key, value in recipe.items() if key in keys}  # a recipe serves all commands
    if "ppo" in keys and "ppo" not in recipe:  # but imitation's learning rate would undo what is fine-tuned
        values.pop("trainer", None)
    from_file: dict[str, Any] = {}
    if path := typed.pop("config", None):
        saved = read_yaml(convert(Path, path, "config"))
        if not isinstance(saved, dict):
            raise InputError(f"config={path}: expected keys and values.")
        _merge(values, saved)
        _outrank_planner_tables(values, typed)
        traffic = values.get("traffic", {}).get("name") or OFFICIAL_TRAFFIC
        if typed.get("traffic", typed.get("traffic.name", traffic)) != traffic:
            values.pop("traffic", None)  # those keys were another planner's
        _merge(from_file, saved)
    _merge(values, typed)
    values = _interpolated(values, values)
    _unset_over_filter_file(values, from_file.get(_FILTER), typed)
    kind = kind.kind_for(values) if hasattr(kind, "kind_for") else kind  # type: ignore[attr-defined]
    return from_mapping(kind, values)


def canonical(key: str) -> str:
    return f"{key}.name" if key in _CHOICES else key


def parse_value(text: str) -> str | list[str]:
    """Text, or a list of texts if it is in brackets."""
    if text.startswith("[") and text.endswith("]"):
        return [_unquoted(item.strip()) for item in _LIST_ITEM.findall(text[1:-1].strip())]
    return _unquoted(text)


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    return re.sub(r"\\([=, \[\]():{}])", r"\1", text)


def configs_dir() -> Path:
    package = Path(planner.__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def recipes() -> list[str]:
    return sorted(path.stem for path in (configs_dir() / "recipe").glob("*.yaml"))


def _read_recipe(name: object) -> dict[str, Any]:
    if name is None:
        return {}
    if name not in (known := recipes()):
        hint = did_you_mean(str(name), known) or " For a file of your own, write config=FILE."
        raise InputError(f"recipe={name}: must be one of {', '.join(known)}.{hint}")
    from hydra import compose, initialize_config_dir
    from omegaconf import OmegaConf

    with initialize_config_dir(str(configs_dir()), version_base=None):
        composed: Any = OmegaConf.to_container(compose("planner", [f"recipe={name}"]))
    return dict(composed)


def _merge(values: dict[str, Any], changes: Mapping[str, Any], prefix: str = "") -> None:
    for dotted, value in changes.items():
        if isinstance(value, Mapping):
            _merge(values, value, f"{prefix}{dotted}.")
            continue
        key = prefix + dotted
        *parents, name = canonical(key).split(".")
        table = values
        for depth, parent in enumerate(parents, 1):
            if table.get(parent, "") == "":  # absent, or a heading left empty
                table[parent] = {}
            table = table[parent]
            if not isinstance(table, dict):
                raise InputError(f"{key}: {'.'.join(parents[:depth])} is a value, and has no keys.")
        table[name] = value


def _outrank_planner_tables(values: dict[str, Any], typed: Mapping[str, Any]) -> None:
    """A config.yaml has a table for each planner. None may outlive its planner, or beat a typed `planner.key`."""
    if not isinstance(tables := values.get("planner"), dict):
        return
    chosen = _planner_names(typed.get("planner"))
    for name in _planner_names(tables.get("name")):
        if chosen and name not in chosen:
            tables.pop(name, None)
        elif isinstance(tables.get(name), dict):
            for dotted, value in typed.items():
                group, _, key = dotted.partition(".")
                if group == "planner" and key.partition(".")[0] in tables[name]:
                    _merge(values, {key: value}, f"planner.{name}.")


def _planner_names(targets: Any) -> list[str]:
    return [target.rpartition(":")[2] for target in convert(tuple[str, ...] | None, targets, "planner") or ()]


def _unset_over_filter_file(values: dict[str, Any], saved: Any, typed: Mapping[str, Any]) -> None:
    """A filter's null means "as in its file". To unset one of the file's keys, the rest take the file's place."""
    table = values.get(_FILTER)
    if not isinstance(table, dict) or not (
        path := convert(Path | None, table.get("file"), f"{_FILTER}.file")
    ):
        return
    from planner.datasets.selection.filter import ScenarioFilter, read_filter

    # The config.yaml of a command lists every key, and its nulls are those that nobody gave.
    devkits = {field.name for field in fields(ScenarioFilter)} - {"score_below"}
    is_record = isinstance(saved, dict) and saved.keys() >= devkits
    nulls = {key for key, value in table.items() if is_null(value) or value == ""}
    if not (unset := {key for key in nulls if not is_record or f"{_FILTER}.{key}" in typed}):
        return
    in_file = {
        key: value
        for key, value in vars(
            read_filter(path, convert(float | None, table.get("score_below"), f"{_FILTER}.score_below"))
        ).items()
        if value is not None
    }
    if unset & in_file.keys():
        table |= {key: value for key, value in in_file.items() if key not in table or key in nulls - unset}
        del table["file"]
        table.pop("score_below", None)


def _interpolated(value: Any, root: dict[str, Any]) -> Any:
    """Resolves ${other.key} and ${oc.env:NAME}. The filter resolves its references to a splitter itself."""
    if isinstance(value, dict):
        return {key: _interpolated(item, root) for key, item in value.items()}
    if not isinstance(value, str) or "${" not in value or value.startswith("${splitter."):
        return value
    _limit_references(value, root)
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        return OmegaConf.create(root | {"?": value})["?"]
    except (OmegaConfBaseException, RecursionError) as error:
        raise InputError(f"{value}: {str(error).splitlines()[0]}.") from error


def _limit_references(text: str, root: dict[str, Any]) -> None:
    """References that each repeat the next grow without bound, as nested aliases do."""
    pending = [text]
    for reached in pending:
        for dotted in _REFERENCE.findall(reached):
            found: Any = root
            for name in re.findall(r"[\w-]+", dotted):
                found = found.get(name, "") if isinstance(found, dict) else found
            pending.append(str(found) if dotted else "")
        if len(pending) > _MOST_REFERENCES:
            raise InputError(f"{text[:80]}: refers to itself, or to more than {_MOST_REFERENCES} values.")
