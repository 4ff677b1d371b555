"""A network's predictions in the world frame, and how the player shows them."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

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


def ego_poses(observations: Sequence[Observation]) -> np.ndarray:
    return np.array([observation.ego[:3] for observation in observations])


def from_the_ego(trajectories: Tensor, egos: np.ndarray) -> np.ndarray:
    """[..., poses, 3] trajectories as [..., poses + 1, 3] world poses that start at the [..., 3] egos."""
    poses = to_world(trajectories.cpu().double().numpy(), egos[..., None, :])
    return np.concatenate([np.broadcast_to(egos[..., None, :], poses[..., :1, :].shape), poses], axis=-2)


def in_the_world(
    observations: Sequence[Observation], prediction: Prediction, graph: SceneGraph
) -> Iterator[WorldPrediction]:
    egos, probs = ego_poses(observations), prediction.logits.softmax(dim=1).cpu().numpy()
    modes = from_the_ego(prediction.trajectories, egos[:, None])
    futures = prediction.likeliest_futures if "actor_track" in graph else None
    if futures is None:
        yield from (
            WorldPrediction(*pair, None, np.empty(0, np.int64)) for pair in zip(modes, probs, strict=True)
        )
        return
    tracks, starts = graph.actor_track.flatten().cpu().numpy(), graph.actor_ptr.tolist()
    now, origins = graph.actor_position.flatten(0, -2)[:, None], egos.repeat(np.diff(starts), axis=0)[:, None]
    agents = rotate(np.hstack([now.cpu(), futures.flatten(0, -3).cpu()], dtype=float), origins[..., 2])
    agents += origins[..., :2]
    for index, (start, stop) in enumerate(pairwise(starts)):
        rows = start + np.flatnonzero(tracks[start:stop] > 0)  # not the ego, nor padding
        yield WorldPrediction(modes[index], probs[index], agents[rows], tracks[rows])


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
    return lines[:, _drawn_points(lines.shape[1]), :2]


@cache
def _drawn_points(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _POINTS + 1).round().astype(int))
