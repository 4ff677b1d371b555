"""Hydra presets of planners: YAML files of nested `_target_`s."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

import planner
from planner.devkit.planners import naming_missing_modules
from planner.support.errors import InputError, describe, did_you_mean, some_of
from planner.support.settings import convert, is_null
from planner.support.text import read_yaml, yaml_text

ML_PLANNER = "nuplan.planning.simulation.planner.ml_planner.ml_planner.MLPlanner"
FILE_KEY = "._file_"  # puts a YAML file's content in its parent's place


def read_config(path: Path) -> DictConfig:
    """With its `defaults` composed, and its references not yet resolved."""
    if not isinstance(read_yaml(path), dict):  # that also refuses what would take unbounded time
        raise InputError(f"{path}: expected keys and values.")
    setup_globals()
    with blaming(path):
        config: Any = OmegaConf.create(yaml_text(path))
        if "defaults" in config:
            folder = path.absolute().parent
            config.hydra = {"searchpath": [f"file://{folder}", f"file://{folder.parent}"]}
            ConfigStore.instance().store("_preset", config)
            with hydra.initialize(None, version_base=None):
                config = OmegaConf.create(OmegaConf.to_container(hydra.compose("_preset")))
    return config


def read_planners(path: Path) -> DictConfig:
    """A config whose `planner` holds a preset's planners. The file may also be a whole run's config.yaml."""
    config = read_config(path)
    if "planner" not in config or "_target_" in config.planner:
        config = OmegaConf.create({"planner": config})
    entries: Any = OmegaConf.to_container(config.planner)
    if not entries or not all(isinstance(entry, dict) and "_target_" in entry for entry in entries.values()):
        raise InputError(f"{path}: not a planner's preset, in which each name has a `_target_` below it.")
    return config


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """By dotted key. A list is one value."""
    if isinstance(value, Mapping) and value:
        for name, part in value.items():
            yield from leaves(part, f"{key}.{name}".removeprefix("."))
    elif key:
        yield key, value


def override(config: DictConfig, changes: Mapping[str, Any]) -> None:
    """By dotted key. Text gets the type that Hydra would give it, unless it replaces text."""
    before = OmegaConf.to_container(config)
    for key, value in changes.items():
        node: Any = before
        *parents, name = key.split(".")
        for parent in parents:
            node = node.get(parent) if isinstance(node, dict) else None
        table = node if isinstance(node, dict) else {}
        if table and name not in table and "_target_" not in table:  # else a constructor checks the key
            raise InputError(f"{key}: no such key.{did_you_mean(name, map(str, table))}")
        old = table.get(name)
        stays_text = isinstance(old, str) and old != "???" and "${" not in old and not is_null(value)
        OmegaConf.update(config, key, value if stays_text else typed(value), merge=False)


def typed(value: Any) -> Any:
    is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if not (is_texts or isinstance(value, str)):
        return value
    with suppress(HydraException):  # as for a path with = in it
        parsed = OverridesParser.create().parse_override(
            f"key=[{','.join(value)}]" if is_texts else f"key={value}"
        )
        if not parsed.is_sweep_override():
            return parsed.value()
    return value


def resolved(config: DictConfig, name: str, path: Path) -> dict[str, Any]:
    with blaming(path):
        entry: Any = OmegaConf.to_container(config.planner[name], resolve=True, throw_on_missing=True)
    return dict(entry)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key}: give it a value; {path} leaves it open.") from error
    except (OmegaConfBaseException, HydraException, YAMLError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0].rstrip('.')}.") from error


@dataclass(frozen=True)
class Preset:
    """Called, it builds a planner and all its parts anew."""

    config: dict[str, Any]
    targets: tuple[Any, ...]  # imported early, so that their code is in the run's fingerprint

    @classmethod
    def of(cls, path: Path, name: str, changes: Mapping[str, Any]) -> "Preset":
        config, given = (
            read_planners(path),
            {f"planner.{name}.{key}": value for key, value in leaves(changes)},
        )
        with blaming(path):
            for key in [key for key in given if key.endswith(FILE_KEY)]:
                part = read_config(convert(Path, given.pop(key), key))
                OmegaConf.update(config, key.removesuffix(FILE_KEY), part, merge=False)
            override(config, given)
        entry = resolved(config, name, path)
        _put_project_first(path, entry["_target_"].partition(".")[0])
        nested = [target for key, target in leaves(entry) if key.endswith("._target_")]
        kind, *parts = (_imported(target, path) for target in (entry["_target_"], *nested))
        if getattr(kind, "requires_scenario", False):  # it is not built until a scenario starts
            try:
                inspect.signature(kind).bind(**{key: None for key in [*entry, "scenario"] if key[0] != "_"})
            except TypeError as error:
                raise InputError(f"planner={name}: cannot be built: {error}.") from error
        return cls(entry, (kind, *parts))

    @property
    def _builds(self) -> Any:
        return self.targets[0]

    def __call__(self, **scenario: Any) -> Any:
        config = dict(self.config)
        if config["_target_"] == ML_PLANNER:
            scenario["model"] = _trained_model(
                config.pop("model_config"), Path(config.pop("checkpoint_path"))
            )
        return _instantiate(config, **scenario)


def _put_project_first(preset: Path, package: str) -> None:
    """As under its own script, a project's modules win over installed ones, such as an edited copy of a library."""
    above = (folder for folder in preset.absolute().parents if _has_module(folder, package))
    project = Path.cwd() if _has_module(Path.cwd(), package) else next(above, Path.cwd())
    ours = Path(planner.__file__).parents[1]
    if package == "planner" and project != ours and _has_module(project, package):
        raise InputError(
            f"{preset}: its package is called planner, as ours is. Rename it, here and in its imports."
        )
    if project == Path.cwd() or str(project) not in sys.path:
        # Workers inherit the path, and must find our package.
        hides_ours = _has_module(project, "planner") and project != ours
        sys.path[:] = dict.fromkeys([*sys.path, str(project)] if hides_ours else [str(project), *sys.path])


def _has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).glob("**/*.py"))


def _imported(target: str, path: Path) -> Any:
    first, *names = target.split(".")
    try:
        with naming_missing_modules(f"{path}: {target}"):
            found = import_module(first)
            for name in names:
                is_module = hasattr(found, "__path__") and not hasattr(found, name)
                found = import_module(f"{found.__name__}.{name}") if is_module else getattr(found, name)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: importing {target} failed with {describe(error)}") from error
    return found


def _instantiate(config: Any, **arguments: Any) -> Any:
    try:
        return hydra.utils.instantiate(config, **arguments)
    except InstantiationException as error:
        raise error.__cause__ or error from None


def _trained_model(config: Any, checkpoint: Path) -> Any:
    """What `ml_planner` drives with. Unlike Lightning, this runs none of the checkpoint's pickled code."""
    from planner.devkit.lightning_pickle import lightning_weights

    if not checkpoint.expanduser().is_file():
        raise InputError(f"checkpoint_path={checkpoint}: there is no such file.")
    if (weights := lightning_weights(checkpoint.expanduser())) is None:
        raise InputError(f"checkpoint_path={checkpoint}: not a Lightning checkpoint in PyTorch's zip format.")
    model = _instantiate(config)
    own = {name.removeprefix("model."): value for name, value in weights.items() if name.startswith("model.")}
    if differing := sorted(own.keys() ^ model.state_dict().keys()):
        raise InputError(
            f"checkpoint_path={checkpoint}: is not of this {type(model).__name__}. "
            f"Only one of the two has {some_of(differing, 3)}."
        )
    model.load_state_dict(own)
    return model
