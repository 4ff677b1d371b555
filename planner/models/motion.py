"""From a network's outputs to poses that a car can drive. Where it goes is apart from how fast."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

PATH_PIECES = 24
_TURN_SCALE_RAD = 0.1


def distances(accelerations: Tensor, speed: Tensor, step_s: float) -> Tensor:
    """[samples, modes, poses] metres driven from a [samples] speed. A car may stop, but never reverses."""
    start = speed[:, None, None].expand(-1, accelerations.size(1), 1)
    speeds = softplus(start.add(accelerations.cumsum(dim=2), alpha=step_s), beta=5.0)
    before = torch.cat([start.clamp(min=0), speeds[..., :-1]], dim=2)
    return (before + speeds).cumsum(dim=2) * (step_s / 2)


def poses_along(bends: Tensor, distances_m: Tensor) -> Tensor:
    """[..., poses, 3] on paths of [..., PATH_PIECES] arcs. These grow from 2 m to 12 m, and the last never ends."""
    lengths = torch.linspace(2.0, 12.0, PATH_PIECES, device=bends.device)
    ends = lengths.cumsum(dim=0)
    turns = _TURN_SCALE_RAD * bends
    headings = turns.cumsum(dim=-1) - turns
    moves = _arc(headings, turns, lengths)
    starts = [*(move.cumsum(dim=-1) - move for move in moves), headings]

    piece = (distances_m[..., None] > ends[:-1]).sum(dim=-1)
    into_m = distances_m - (ends - lengths)[piece]
    pieces = torch.stack([*starts, turns])
    x, y, heading, whole_turn = pieces.gather(-1, piece.expand(4, *piece.shape)).unbind()
    turn = whole_turn * (into_m / lengths[piece]).clamp(max=1)
    ahead, left = _arc(heading, turn, into_m)
    return torch.stack([x + ahead, y + left, heading + turn], dim=-1)


def _arc(heading: Tensor, turn: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    course, chord = heading.add(turn, alpha=0.5), length * (1 - turn.square() / 24)
    return chord * course.cos(), chord * course.sin()
