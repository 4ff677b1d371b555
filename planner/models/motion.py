"""From a network's outputs to poses that a car can drive. Where it goes is apart from how fast."""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

PATH_PIECES = 24
_TURN_SCALE_RAD = 0.1


def distances(accelerations: Tensor, speed: Tensor, step_s: float) -> Tensor:
    """[samples, modes, poses] metres driven from a [samples] speed. A car may stop, but never reverses."""
    start = speed[:, None, None].expand(-1, accelerations.size(1), 1)
    speeds = softplus(start.add(accelerations.cumsum(dim=2), alpha=step_s), beta=5.0)
    before = torch.cat([start.clamp(min=0), speeds[..., :-1]], dim=2)
    return (before + speeds).cumsum(dim=2) * (step_s / 2)


def _piece_lengths(device: torch.device) -> Tensor:
    return torch.linspace(2.0, 12.0, PATH_PIECES, device=device)


def bends_along(arcs_m: Tensor, turns: Tensor) -> Tensor:
    """The [samples, PATH_PIECES] bends of a line that turns evenly between its [samples, points] arc lengths."""
    ends_m = pad(_piece_lengths(turns.device).cumsum(dim=0), (1, 0))
    starts_m, stops_m = arcs_m[:, None, :-1], arcs_m[:, None, 1:]
    passed = ((ends_m[:, None] - starts_m) / (stops_m - starts_m).clamp(min=0.1)).clamp(0, 1)
    headings = (passed * turns[:, None]).sum(dim=2)
    return (headings[:, 1:] - headings[:, :-1]) / _TURN_SCALE_RAD


def poses_along(bends: Tensor, distances_m: Tensor) -> Tensor:
    """[..., poses, 3] on paths of [..., PATH_PIECES] arcs. These grow from 2 m to 12 m, and the last never ends."""
    lengths = _piece_lengths(bends.device)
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
