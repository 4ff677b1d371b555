"""How forecasts and candidates are shown in the player."""

from collections.abc import Sequence

import numpy as np

from planner.planners.pdm.forecast import Forecast
from planner.scene.path import copy_rows
from planner.simulation import Observation
from planner.support.kernels import kernel, leaf

_EVERY = 8  # steps between the points that are drawn
_MOVING_M = 0.5
_LABEL_M = 3.0  # the room that a score takes
_MOST_FORECASTS = 30  # the nearest


def draw_forecast(observation: Observation, forecast: Forecast, steps: int) -> None:
    """The paths of what moves, as far as the candidates go."""
    observation.draw.lines("forecasts", _moving_paths(forecast.poses, steps))


@kernel
def _moving_paths(poses: np.ndarray, steps: int) -> np.ndarray:
    paths, count = np.empty((_MOST_FORECASTS, min(steps, poses.shape[1] - 1) // _EVERY + 1, 2)), 0
    for path in poses[:, : steps + 1 : _EVERY, :2]:
        if count < _MOST_FORECASTS and _apart_m(path[0], path[-1]) > _MOVING_M:
            copy_rows(path, paths[count])
            count += 1
    return paths[:count]


def draw_candidates(
    observation: Observation,
    layer: str,
    rollouts: np.ndarray,
    scores: np.ndarray,
    best: int,
    names: Sequence[str] = (),
) -> None:
    """The chosen one stands out. Where several end at about one place, the best score there is shown."""
    weights, shown = _emphasis(rollouts, scores, best)
    observation.draw.lines(layer, rollouts[:, ::_EVERY], weights)
    texts = [f"{names[index] if names else ''} {scores[index]:.2f}".lstrip() for index in shown.tolist()]
    observation.draw.text("scores", rollouts[shown, -1], texts, [1.0] + [0.6] * (len(texts) - 1))
    observation.draw.value("best score", scores[best])


@kernel
def _emphasis(rollouts: np.ndarray, scores: np.ndarray, best: int) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's weight, and those whose scores are shown."""
    weights, shown, count = np.full(len(scores), 0.3), np.full(len(scores), best), 1
    weights[best] = 1.0
    for index in np.argsort(-scores, kind="mergesort"):
        is_apart = True
        for other in shown[:count]:
            is_apart &= _apart_m(rollouts[index, -1], rollouts[other, -1]) >= _LABEL_M
        if is_apart:
            shown[count] = index
            count += 1
    return weights, shown[:count]


@leaf
def _apart_m(a: np.ndarray, b: np.ndarray) -> float:
    return max(abs(a[0] - b[0]), abs(a[1] - b[1]))
