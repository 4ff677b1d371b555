"""How forecasts and candidates are shown in the player."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.planners.pdm.forecast import Forecast
from planner.planners.pdm.proposals import Proposals
from planner.planners.pdm.scorer import Scores
from planner.scene.path import copy_rows
from planner.simulation import Observation
from planner.support.kernels import kernel, leaf

_EVERY = 8  # steps between the points that are drawn
_MOVING_M = 0.5
_MOST_CANDIDATES = 40  # the best
_DECISIVE = 100  # outweighs any sum of weighted terms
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


class Term(NamedTuple):
    """A part of what candidates are ranked by, and the words for one that falls short in it."""

    merit: np.ndarray  # [candidates]
    words: str
    detail: np.ndarray | None = None  # [candidates], for the braces in the words


def shared_terms(scores: Scores, weights: Sequence[float | np.ndarray]) -> list[Term]:
    """`weights` are those of collisions, the road, the route, the time to collision, and comfort."""
    collision, road, route, closeness, comfort = weights
    return [
        Term(collision * (scores.no_collision - 1), "collides in {:.1f} s", scores.collision_time_s),
        Term(road * scores.drivable_area, "leaves the road"),
        Term(route * scores.driving_direction, "leaves the route"),
        Term(closeness * scores.time_to_collision, "comes too close"),
        Term(comfort * scores.comfort, "uncomfortable"),
    ]


def progress_term(scores: Scores, best: int, merit: np.ndarray) -> Term:
    behind_m = np.maximum(scores.progress_m[best] - scores.progress_m, 0.01)  # less would print as none
    return Term(merit, "{:.2f} m less progress", behind_m)


def proposal_names(proposals: Proposals, lateral_offsets_m: Sequence[float]) -> list[str]:
    sides = ["", *(f" {'L' if left_m > 0 else 'R'}" for left_m in lateral_offsets_m)]
    speeds = proposals.target_speeds.tolist()
    return [f"IDM {speed:.1f} m/s{side}" for side in sides for speed in speeds]


def draw_proposals(
    observation: Observation, rollouts: np.ndarray, names: Sequence[str], scores: Scores, brakes: bool
) -> None:
    """PDM-Closed's, with the terms of its scorer."""
    best = int(scores.total.argmax())
    terms = shared_terms(scores, (4 * _DECISIVE, 2 * _DECISIVE, _DECISIVE, 5, 2))
    terms.append(progress_term(scores, best, 5 * scores.progress))
    draw_candidates(observation, "proposals", rollouts, names, scores.total, best, terms, brakes)


def draw_candidates(
    observation: Observation,
    layer: str,
    rollouts: np.ndarray,
    names: Sequence[str],
    values: np.ndarray,
    best: int,
    terms: Sequence[Term],
    brakes: bool,
) -> None:
    """The chosen one comes first. Each other lost by the term in which it is furthest behind that one."""
    merits = np.array([term.merit for term in terms])
    behind = merits[:, [best]] - merits
    costliest, is_behind = behind.argmax(axis=0).tolist(), (behind.max(axis=0) > 0).tolist()

    def why(index: int) -> str:
        _, words, detail = terms[costliest[index]]
        if not is_behind[index]:
            return "no better"
        return words if detail is None else words.format(detail[index])

    losers = [index for index in np.argsort(-values, kind="stable").tolist() if index != best]
    order = [best, *losers][:_MOST_CANDIDATES]
    reasons = ["chosen, but the emergency brake acts" if brakes else "chosen", *map(why, order[1:])]
    observation.draw.ranking(
        layer, rollouts[order, ::_EVERY], [names[index] for index in order], values[order], reasons
    )
    observation.draw.value("best score", values[best])


@leaf
def _apart_m(a: np.ndarray, b: np.ndarray) -> float:
    return max(abs(a[0] - b[0]), abs(a[1] - b[1]))
