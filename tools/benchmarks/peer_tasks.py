"""The devkit's side of each row. This runs under the peer's interpreter, and imports nothing of `planner`."""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from nuplan.planning import script
from nuplan.planning.script.builders.metric_builder import build_metrics_engines
from nuplan.planning.script.builders.observation_builder import build_observations
from nuplan.planning.script.builders.scenario_building_builder import build_scenario_builder
from nuplan.planning.simulation.runner.simulations_runner import SimulationRunner
from nuplan.planning.simulation.simulation import Simulation
from nuplan.planning.simulation.simulation_setup import SimulationSetup
from nuplan.planning.training.preprocessing.feature_collate import FeatureCollate
from nuplan.planning.training.preprocessing.feature_preprocessor import FeaturePreprocessor
from nuplan.planning.training.preprocessing.features.agents import Agents
from nuplan.planning.training.preprocessing.features.vector_map import VectorMap
from nuplan.planning.utils.multithreading.worker_sequential import Sequential
from omegaconf import OmegaConf
from scipy.interpolate import interp1d

from benchmarks.meters import cpu_seconds, folder_bytes, step_cost, wall_seconds
from benchmarks.own_time import OwnTime

_CONFIGS = Path(next(iter(script.__path__)), "config")


def simulation(tokens: list[str], runs: list[tuple[str, str]]) -> list[float]:
    """Seconds a scenario for each planner and experiment. Writing results, which ours includes, is left out."""
    scenarios = _scenarios(tokens)
    _simulate(_config(), "log_future", scenarios[:1])  # loads the map's layers
    return [_simulate(_config(*run), run[0], scenarios) / len(scenarios) for run in runs]


def outside_planner(tokens: list[str], settings: dict[str, Any]) -> tuple[float, float]:
    """Seconds outside a planner's own code, and inside it."""
    scenarios = _scenarios(tokens)
    _simulate(_config("idm"), "idm", scenarios[:1])  # loads the map's layers
    instantiate(settings)  # imports its classes
    own = OwnTime()
    return own.split(
        partial(_simulate, _config(), "", scenarios, own.counting(partial(instantiate, settings)))
    )


def _simulate(config: Any, name: str, scenarios: list[Any], build: Any = None) -> float:
    engines, model = build_metrics_engines(config, scenarios), _vector_model() if name == "ml" else None

    def drive(scenario: Any) -> None:
        (settings,) = config.planner.values()
        if build:
            planner = build()
        elif name == "ml":
            planner = instantiate({"_target_": settings._target_}, model=model)
        else:
            planner = instantiate(settings, **({"scenario": scenario} if name == "log_future" else {}))
        world = _world(config, scenario)
        SimulationRunner(world, planner).run()
        engines[scenario.scenario_type].compute_metric_results(world.history, scenario)

    return sum(cpu_seconds(partial(drive, scenario)) for scenario in scenarios)


def _world(config: Any, scenario: Any) -> Simulation:
    setup = SimulationSetup(
        time_controller=instantiate(config.simulation_time_controller, scenario=scenario),
        observations=build_observations(config.observation, scenario=scenario),
        ego_controller=instantiate(config.ego_controller, scenario=scenario),
        scenario=scenario,
    )
    return Simulation(setup, None, config.simulation_history_buffer_duration)


def plans(tokens: list[str], saved: str) -> float:
    """Plans a second in PDM-Closed's simulator and scorer. What they need of the scene is made beforehand."""
    config, groups, seconds = _config("pdm_closed"), np.load(saved), 0.0
    for scenario in _scenarios(tokens):
        planner, world = instantiate(*config.planner.values()), _world(config, scenario)
        planner.initialize(world.initialize())
        score = planner._scorer.score_proposals
        planner._scorer.score_proposals = spy = Mock(wraps=score)
        planner.compute_trajectory(world.get_planner_input())
        own, ego, *scene = spy.call_args.args
        group = groups[scenario.token]
        poses = np.concatenate([np.tile(ego.rear_axle.serialize(), (len(group), 1, 1)), group], axis=1)
        poses[..., 2] = np.unwrap(poses[..., 2])
        states = np.zeros((len(group), *own.shape[1:]))
        states[..., :3] = interp1d(0.5 * np.arange(poses.shape[1]), poses, axis=1)(
            0.1 * np.arange(own.shape[1])
        )
        started = time.process_time()
        score(planner._simulator.simulate_proposals(states, ego), ego, *scene)
        seconds += time.process_time() - started
    return sum(len(groups[token]) for token in tokens) / seconds


def caching(tokens: list[str]) -> dict[str, float]:
    """Seconds and bytes a sample."""
    scenarios = _scenarios(tokens, single_frames=True)
    with tempfile.TemporaryDirectory() as folder:
        preprocessor = _preprocessor(folder)
        preprocessor.compute_features(scenarios[0])  # loads the map's layers
        seconds = sum(cpu_seconds(partial(preprocessor.compute_features, s)) for s in scenarios)
        return {"seconds": seconds / len(scenarios), "bytes": folder_bytes(Path(folder)) / len(scenarios)}


def polylines(tokens: list[str], saved: str) -> float:
    """Seconds a sample in planTF's feature builder. Its arrays are saved as `TOKEN.npz`."""
    from src.feature_builders.nuplan_feature_builder import NuplanFeatureBuilder

    builder, scenarios, seconds = (
        NuplanFeatureBuilder(max_agents=32),
        _scenarios(tokens, single_frames=True),
        0.0,
    )
    builder.get_features_from_scenario(scenarios[0])  # loads the map's layers
    build, calls = builder._build_feature, []
    builder._build_feature = lambda **arguments: calls.append(arguments)  # reading the log is not timed
    for scenario in scenarios:
        builder.get_features_from_scenario(scenario)
        started = time.process_time()
        data = build(**calls.pop()).data
        seconds += time.process_time() - started
        arrays = {f"{part}_{key}": value for part in ("agent", "map") for key, value in data[part].items()}
        np.savez(Path(saved, scenario.token), current_state=data["current_state"], **arrays)
    return seconds / len(scenarios)


def step_on_scenes(tokens: list[str], repeats: int) -> dict[str, float]:
    preprocessor, samples = _preprocessor(None), []
    for scenario in _scenarios(tokens, single_frames=True):
        parts = preprocessor.compute_features(scenario)[:2]
        samples.append((*({k: v.to_feature_tensor() for k, v in part.items()} for part in parts), [scenario]))
    features, targets, _ = FeatureCollate()(samples)
    return _steps(_vector_model(), features, targets["trajectory"].data, repeats)


def step_on_batch(batch: str, weights: str, repeats: int) -> dict[str, float]:
    arrays, model = np.load(batch), _vector_model()
    state = torch.load(weights, weights_only=True)["state_dict"]
    model.load_state_dict({name.removeprefix("model."): value for name, value in state.items()})

    def each(name: str) -> list[torch.Tensor]:
        return [torch.from_numpy(arrays[key]) for key in sorted(arrays) if key.partition("_")[2] == name]

    links = zip(*(each(f"connections_scale{scale}") for scale in range(1, 5)), strict=True)
    lanes = VectorMap(
        coords=each("lane_coords"),
        lane_groupings=[[indices] for indices in each("lane_grouping_indices")],
        multi_scale_connections=[dict(enumerate(scales, 1)) for scales in links],
        on_route_status=each("on_route_status"),
        traffic_light_data=each("traffic_light_data"),
    )
    features = {"agents": Agents(ego=each("ego_history"), agents=each("agents_history")), "vector_map": lanes}
    return _steps(model, features, torch.stack(each("target_trajectory")), repeats)


def _steps(model: Any, features: Any, target: torch.Tensor, repeats: int) -> dict[str, float]:
    """The devkit's training command does not run on current Lightning, so this is a plain loop."""
    device = torch.device(os.environ["BENCHMARK_DEVICE"])
    features, target = {name: part.to_device(device) for name, part in features.items()}, target.to(device)
    optimizer, losses = torch.optim.AdamW(model.to(device).parameters(), 5e-5), []
    torch.backends.cuda.matmul.allow_tf32 = True  # as ours does

    def step() -> None:
        optimizer.zero_grad()
        error = model(features)["trajectory"].data - target
        loss = error[..., :2].square().mean() + error[..., 2].abs().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    meter = cpu_seconds if device.type == "cpu" else wall_seconds  # reading the loss waits for a GPU
    return step_cost(step, repeats, meter) | {"first_loss": losses[0]}


def _config(planner: str = "log_future", experiment: str = "closed_loop_nonreactive_agents") -> Any:
    packages = ["nuplan.planning.script.config.common", "nuplan.planning.script.experiments"]
    if planner == "pdm_closed":
        packages += [f"tuplan_garage.planning.script.config.{part}" for part in ("common", "simulation")]
    overrides = [
        f"+simulation={experiment}",
        f"planner={planner}_planner",
        "worker=sequential",
        "scenario_filter=all_scenarios",
        f"scenario_builder.data_root={os.environ['NUPLAN_DATA_ROOT']}",
        f"output_dir={os.environ['NUPLAN_EXP_ROOT']}",
        f"hydra.searchpath=[{','.join(f'pkg://{package}' for package in packages)}]",
    ]
    with initialize_config_dir(str(_CONFIGS / "simulation")):
        return compose("default_simulation", overrides)


def _scenarios(tokens: list[str], single_frames: bool = False) -> list[Any]:
    config = _config()
    wanted = instantiate(
        config.scenario_filter,
        scenario_tokens=tokens,
        expand_scenarios=single_frames,
        remove_invalid_goals=False,
    )
    scenarios = list(build_scenario_builder(config).get_scenarios(wanted, Sequential()))
    if sorted(scenario.token for scenario in scenarios) != sorted(tokens):
        raise ValueError(f"The devkit found {len(scenarios)} of the {len(tokens)} scenarios.")
    return scenarios


def _vector_model() -> Any:
    torch.manual_seed(0)
    return instantiate(OmegaConf.load(_CONFIGS / "common/model/vector_model.yaml"))


def _preprocessor(cache: str | None) -> Any:
    model = _vector_model()
    return FeaturePreprocessor(
        cache, True, model.get_list_of_required_feature(), model.get_list_of_computed_target()
    )


if __name__ == "__main__":
    task, request, answer = sys.argv[1:]
    Path(answer).write_text(json.dumps(globals()[task](**json.loads(request))))
