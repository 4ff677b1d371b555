"""From a network's outputs to poses that a car can drive. Where it goes is apart from how fast."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

PATH_PIECES = 24
_TURN_SCALE_RAD = 0.1


def distances(accelerations: Tensor, speed: Tensor, step_s: float) -> Tensor:
    """[samples, modes, poses] metres driven from a [samples] speed. A car may stop, but never reverses."""
    start = speed[:, None, None].expand(-1, accelerations.size(1), 1)
    speeds = softplus(start + accelerations.cumsum(dim=2) * step_s, beta=5.0)
    before = torch.cat([start.clamp(min=0), speeds[..., :-1]], dim=2)
    return ((before + speeds) / 2).cumsum(dim=2) * step_s


def poses_along(bends: Tensor, distances_m: Tensor) -> Tensor:
    """[..., poses, 3] on paths of [..., PATH_PIECES] arcs. These grow from 2 m to 12 m, and the last never ends."""
    lengths = torch.linspace(2.0, 12.0, PATH_PIECES, device=bends.device)
    ends = lengths.cumsum(dim=0)
    turns = _TURN_SCALE_RAD * bends
    headings = turns.cumsum(dim=-1) - turns
    moves = _arc(headings, turns, lengths)
    starts = torch.cat([moves.cumsum(dim=-2) - moves, headings[..., None]], dim=-1)

    piece = (distances_m[..., None] > ends[:-1]).sum(dim=-1)
    into_m = distances_m - (ends - lengths)[piece]
    start = starts.gather(-2, piece[..., None].expand(*piece.shape, 3))
    turn = turns.gather(-1, piece) * (into_m / lengths[piece]).clamp(max=1)
    return start + torch.cat([_arc(start[..., 2], turn, into_m), turn[..., None]], dim=-1)


def _arc(heading: Tensor, turn: Tensor, length: Tensor) -> Tensor:
    course, chord = heading + turn / 2, length * (1 - turn.square() / 24)
    return torch.stack([chord * course.cos(), chord * course.sin()], dim=-1)
