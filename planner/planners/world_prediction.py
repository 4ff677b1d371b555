"""A network's predictions in the world frame, and how the player shows them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from planner.models.batch import SceneGraph
from planner.models.model import Prediction
from planner.scene.frames import rotate, to_world
from planner.simulation import Observation

_POINTS = 8  # of a line that is drawn
_MOST_LINES = 30


class WorldPrediction(NamedTuple):
    """For one scenario, from the present on."""

    modes: np.ndarray  # [modes, poses + 1, 3]
    probs: np.ndarray  # [modes]
    agents: np.ndarray | None  # [agents, poses + 1, 2]
    tracks: np.ndarray  # [agents], as in `actor_track`


def in_the_world(
    observations: Sequence[Observation], prediction: Prediction, graph: SceneGraph
) -> Iterator[WorldPrediction]:
    modes = np.pad(prediction.trajectories.cpu().double().numpy(), ((0, 0), (0, 0), (1, 0), (0, 0)))
    probs = prediction.logits.softmax(dim=1).cpu().numpy()
    futures = prediction.likeliest_futures if "actor_track" in graph else None
    for index, observation in enumerate(observations):
        ego, agents, tracks = observation.ego[:3], None, np.empty(0, np.int64)
        if futures is not None:
            rows = slice(*graph.actor_ptr[index : index + 2].tolist())
            now, ahead = graph.actor_position.flatten(0, -2)[rows, None], futures.flatten(0, -3)[rows]
            agents = rotate(np.hstack([now.cpu(), ahead.cpu()], dtype=float), ego[2]) + ego[:2]
            tracks = graph.actor_track.flatten()[rows].cpu().numpy()
            agents, tracks = agents[tracks > 0], tracks[tracks > 0]  # not the ego, nor padding
        yield WorldPrediction(to_world(modes[index], ego), probs[index], agents, tracks)


def draw_modes(observation: Observation, prediction: WorldPrediction, drives_likeliest: bool = True) -> None:
    """The likeliest is bold only if it is the one that is driven."""
    likeliest = np.argsort(-prediction.probs)[:_MOST_LINES]
    probs = prediction.probs[likeliest]
    weights = 0.2 + 0.8 * probs / probs[0] if drives_likeliest else 0.3
    observation.draw.lines("modes", _thinned(prediction.modes[likeliest]), weights)
    observation.draw.value("probability of the likeliest mode", probs[0])


def draw_agents(observation: Observation, prediction: WorldPrediction) -> None:
    if prediction.agents is not None:
        observation.draw.lines("forecasts", _thinned(prediction.agents[:_MOST_LINES]))


def _thinned(lines: np.ndarray) -> np.ndarray:
    return lines[:, np.unique(np.linspace(0, lines.shape[1] - 1, _POINTS + 1).round().astype(int))]
