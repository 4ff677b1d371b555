"""From the `planner` keys to the planners that they name."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from planner.planners import PLANNERS
from planner.simulation import PlannerFactory
from planner.support.errors import InputError
from planner.support.files import exists
from planner.support.plugins import is_plugin, load, typed_arguments
from planner.support.settings import convert


class Chosen(NamedTuple):
    factory: PlannerFactory
    settings: Mapping[str, Any]  # as config.yaml keeps them
    is_own: bool


class _Named(NamedTuple):
    """A planner that has yet to be given its settings."""

    name: str
    keys: Collection[str]
    with_settings: Callable[[dict[str, Any]], Chosen]


def chosen_planners(values: dict[str, Any], plugins: tuple[str, ...]) -> dict[str, Chosen]:
    shared = dict(values)
    targets = _targets(shared.pop("name", None))
    named = [one for target in targets for one in _named_by(target, plugins)]
    if len({one.name for one in named}) < len(named):
        raise InputError(f"planner={','.join(targets)}: two have the same name.")
    for name, keys, _ in named:  # `hybrid` has a key `policy`
        owners = [one.name for one in named if name in one.keys and name not in keys]
        if owners and "checkpoint" not in shared and not isinstance(shared.get(name, {}), dict):
            raise InputError(
                f"planner.{name}: could be for the planner {name} or for {owners[0]}. "
                f"Write planner.{name}.checkpoint or planner.{owners[0]}.{name}."
            )
    own: dict[str, Any] = {
        one.name: shared.pop(one.name) if isinstance(shared.get(one.name), dict) else {} for one in named
    }
    # A key that no planner has goes to each, for the error to name it.
    unknown = shared.keys() - {key for one in named for key in one.keys}
    return {
        name: with_settings(
            _merged({k: v for k, v in shared.items() if k in keys or k in unknown}, own[name])
        )
        for name, keys, with_settings in named
    }


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    both = (key for key in own if isinstance(own[key], dict) and isinstance(shared.get(key), dict))
    return shared | own | {key: _merged(shared[key], own[key]) for key in both}


def _targets(chosen: Any) -> tuple[str, ...]:
    if not chosen:
        raise InputError(f"planner: choose one of {', '.join(PLANNERS)}, or your own as file.py:Name.")
    file, _, name = str(chosen).rpartition(":")
    is_class = name.isidentifier() and file.endswith(".py") and exists(file)
    is_one_file = is_class or (_is_preset(str(chosen)) and exists(chosen))  # even with a comma in its path
    return (chosen,) if is_one_file else convert(tuple[str, ...], chosen, "planner")


def _is_preset(target: str) -> bool:
    return target.lower().endswith((".yaml", ".yml"))


def _named_by(target: str, plugins: tuple[str, ...]) -> list[_Named]:
    if _is_preset(target):
        return _in_preset(convert(Path, target, "planner"))
    kind = load(target, "planner") if is_plugin(target) else PLANNERS.choose(target)
    parameters = inspect.signature(kind).parameters
    # Defaults are recorded too, if a config file can hold them.
    defaults = {
        k: p.default for k, p in parameters.items() if isinstance(p.default, int | float | str | tuple)
    }

    def with_settings(given: dict[str, Any]) -> Chosen:
        if plugins and "plugins" in parameters:
            given = given | {"plugins": plugins}
        settings = defaults | typed_arguments(kind, given, "planner")
        return Chosen(partial(kind, **settings), settings, is_plugin(target))

    return [_Named(target.rpartition(":")[2], parameters, with_settings)]


def _in_preset(path: Path) -> list[_Named]:
    from planner.devkit.planners.presets import Preset, read_planners

    def with_settings(name: str, given: dict[str, Any]) -> Chosen:
        return Chosen(Preset.of(path, name, given), given, True)

    planners = read_planners(path).planner
    return [_Named(name, list(planners[name]), partial(with_settings, name)) for name in planners]
