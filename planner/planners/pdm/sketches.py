"""How forecasts and candidates are shown in the player."""

from collections.abc import Sequence

import numpy as np

from planner.planners.pdm.forecast import Forecast
from planner.simulation import Observation

_EVERY = 8  # steps between the points that are drawn
_MOVING_M = 0.5
_MOST_FORECASTS = 30  # the nearest


def draw_forecast(observation: Observation, forecast: Forecast, steps: int) -> None:
    """The paths of what moves, as far as the candidates go."""
    paths = forecast.poses[:, : steps + 1 : _EVERY, :2]
    moves = np.abs(paths[:, -1] - paths[:, 0]).max(axis=1) > _MOVING_M
    observation.draw.lines("forecasts", paths[moves][:_MOST_FORECASTS])


def draw_candidates(
    observation: Observation,
    layer: str,
    rollouts: np.ndarray,
    scores: np.ndarray,
    best: int,
    names: Sequence[str] = (),
) -> None:
    """The chosen one stands out. Where several end at about one place, the best score there is shown."""
    weights = np.where(np.arange(len(scores)) == best, 1.0, 0.3)
    observation.draw.lines(layer, rollouts[:, ::_EVERY], weights)
    ends, shown = rollouts[:, -1, :2], [best]
    is_near = (np.abs(ends[:, None] - ends).max(axis=2) < 3).tolist()
    for index in np.argsort(-scores).tolist():
        if not any(is_near[index][other] for other in shown):
            shown.append(index)
    texts = [f"{names[index] if names else ''} {scores[index]:.2f}".lstrip() for index in shown]
    observation.draw.text("scores", ends[shown], texts, np.maximum(weights[shown], 0.6))
    observation.draw.value("best score", scores[best])
