"""A transformer planner in the manner of planTF (Cheng et al., 2024), on `features=polylines`.

planner train config=examples/transformer.yaml data.root=~/interaction output_dir=runs/transformer

Every actor and every polyline becomes one token. After they have attended to each other, the ego's token gives
several plans, and each actor's token gives its forecast.
"""

import torch
from torch import nn
from torch.nn.functional import normalize, softplus

from planner import Model, ObjectKind, Prediction

METRES, SPEED = 10.0, 5.0  # scales that bring the inputs near 1


def mlp(inputs, width, outputs):
    return nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, outputs))


def seen_from(vectors, heading):
    """[..., 2] vectors in the frame whose x axis is the unit vector `heading`."""
    (x, y), (cos, sin) = vectors.unbind(-1), heading.unbind(-1)
    return torch.stack([cos * x + sin * y, cos * y - sin * x], dim=-1)


class ActorEncoder(nn.Module):
    """The ego's own history is hidden. A network that sees it learns to extrapolate, and drifts when it drives."""

    def __init__(self, steps, width):
        super().__init__()
        self.layers = mlp(7 * steps + 6, width, width)
        self.kind = nn.Embedding(len(ObjectKind) + 1, width)

    def forward(self, graph):
        history, now = graph.actor_history, graph.actor_history[:, :, -1]
        valid = (graph.actor_history_valid & (graph.actor_kind < len(ObjectKind))[..., None])[..., None]
        states = [history[..., :2] / METRES, history[..., 2:4], history[..., 4:] / SPEED]
        steps = torch.cat([*states, torch.ones_like(history[..., :1])], dim=3) * valid
        # These resolve the few metres that decide whether an actor is in the way, now and in two seconds.
        near = [torch.tanh((now[..., :2] + time_s * now[..., 4:]) / 4) for time_s in (0, 2)]
        inputs = torch.cat([steps.flatten(2), *near, graph.actor_size / 2], dim=2)
        return self.layers(inputs) + self.kind(graph.actor_kind)


class MapEncoder(nn.Module):
    """A polyline's three lines, its flags, and how the ego lies to the nearest piece of its centre line."""

    def __init__(self, pieces, width):
        super().__init__()
        self.layers = mlp(6 * (pieces + 1) + 15, 2 * width, width)

    def forward(self, graph):
        starts, moves = graph.map_lines[:, :, 0, :-1], graph.map_lines[:, :, 0].diff(dim=2)
        along = -(starts * moves).sum(3, keepdim=True) / moves.square().sum(3, keepdim=True).clamp(min=1e-3)
        closest = starts + along.clamp(0, 1) * moves
        # A soft choice of the nearest piece, so that the input does not jump as the ego moves.
        weights = (-2 * closest.norm(dim=3, keepdim=True)).softmax(dim=2)
        point, direction = (weights * closest).sum(2), (weights * normalize(moves, dim=3, eps=1e-3)).sum(2)
        inputs = [
            graph.map_lines.flatten(2) / METRES,
            torch.tanh(point / 2),
            direction,
            torch.exp(-point.norm(dim=2, keepdim=True) / 3),
            graph.map_flags.float(),
            graph.map_speed_limit[..., None] / SPEED,
        ]
        return self.layers(torch.cat(inputs, dim=2))


def route_loss(prediction, graph):
    """An extra output with a loss of its own: where the driver went first, for the route's summary to predict."""
    return (prediction.extras["waypoint"] - graph.target[:, 1, :2]).abs().sum(1) * graph.target_valid[:, 1]


class Transformer(Model):
    loss_weights = {  # noqa: RUF012
        "imitation": 0.1,
        "likeliest": 0.4,
        "speed": 4.0,
        "path": 4.0,
        "mode_choice": 0.3,
        "forecast": 0.2,
        "collision": 4.0,
        "route": (route_loss, 0.1),
    }

    def __init__(self, features, width: int = 64, layers: int = 2, heads: int = 4, modes: int = 3):
        super().__init__(features)
        self.modes, self.poses, self.step_s = modes, features.future_poses, features.pose_step_s
        self.actors = ActorEncoder(features.history_steps, width)
        self.map = MapEncoder(features.line_pieces, width)
        self.ego = mlp(3, width, width)
        self.route_weight = nn.Linear(width, heads)
        self.route = mlp(heads * width, 2 * width, width)
        layer = nn.TransformerEncoderLayer(
            width, heads, 2 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.plan_head = mlp(2 * width, 4 * width, modes * (2 * self.poses + 1))
        self.forecast_head = mlp(width, 2 * width, 2 * self.poses)
        self.waypoint_head = nn.Linear(width, 2)

    def forward(self, graph):
        actors, lanes = self.actors(graph), self.map(graph)
        ego = self.ego(self.motion(graph)) + self.summarise_route(lanes, graph)
        tokens = torch.cat([actors[:, :1] + ego[:, None], actors[:, 1:], lanes], dim=1)
        is_padding = ~torch.cat([graph.actor_valid, graph.map_valid], dim=1)
        tokens = self.encoder(tokens, src_key_padding_mask=is_padding)

        outputs = self.plan_head(torch.cat([tokens[:, 0], ego], dim=1)).float().unflatten(1, (self.modes, -1))
        accelerations, curvatures = outputs[..., 1:].unflatten(2, (2, self.poses)).unbind(2)
        plans = self.drive(graph.ego_motion[:, 0], accelerations, 0.02 * curvatures)
        forecasts = self.forecast(tokens[:, : actors.size(1)], graph.actor_history[:, :, -1])
        return Prediction(plans, outputs[..., 0], forecasts, {"waypoint": self.waypoint_head(ego)})

    def motion(self, graph):
        """The speed, and mostly not the acceleration, which would also let the network extrapolate."""
        speed, acceleration = graph.ego_motion[:, :1] / SPEED, graph.ego_motion[:, 1:2]
        known = (torch.rand_like(speed) < 0.25).float() if self.training else torch.ones_like(speed)
        return torch.cat([speed, acceleration * known, known], dim=1)

    def summarise_route(self, lanes, graph):
        """Weighted means of the lanes on the route; zeros if there is none."""
        on_route = (graph.map_flags[..., 4] & graph.map_valid)[..., None]
        weights = self.route_weight(lanes).masked_fill(~on_route, -1e4).softmax(dim=1) * on_route
        return self.route((weights.transpose(1, 2) @ lanes).flatten(1))

    def drive(self, speed, accelerations, curvatures):
        """Poses that a car can drive, from [samples, modes, poses] controls. It may stop, but never reverses."""
        start = speed[:, None, None].expand(-1, self.modes, 1)
        speeds = softplus(start + accelerations.cumsum(dim=2) * self.step_s, beta=5.0)
        metres = (torch.cat([start.clamp(min=0), speeds[..., :-1]], dim=2) + speeds) / 2 * self.step_s
        headings = (curvatures * metres).cumsum(dim=2)
        course = headings - curvatures * metres / 2
        x, y = (metres * course.cos()).cumsum(dim=2), (metres * course.sin()).cumsum(dim=2)
        return torch.stack([x, y, headings], dim=3)

    def forecast(self, tokens, now):
        """Each actor's departure from constant velocity, made in its own frame."""
        change = self.forecast_head(tokens).float().unflatten(2, (self.poses, 2))
        back = torch.stack([now[..., 2], -now[..., 3]], dim=2)[:, :, None]
        return (
            now[:, :, None, :2] + (now[:, :, None, 4:] + seen_from(change, back)).cumsum(dim=2) * self.step_s
        )
