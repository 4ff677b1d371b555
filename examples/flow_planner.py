"""A planner that samples by flow matching (Lipman et al., 2023), on the default features.

planner train config=examples/flow_planner.yaml data.root=~/interaction output_dir=runs/flow

The scene is encoded once. A small network then carries noise, in a few Euler steps, to a speed and a curvature for
each pose. It predicts where the flow ends and not its velocity, so that the last step leaves no noise in a plan.
"""

import torch
from torch import nn
from torch.nn.functional import normalize, pad, smooth_l1_loss

from planner import Model, ObjectKind, Prediction

METRES, SPEED = 10.0, 5.0  # scales that bring the inputs near 1
AHEAD_S = (0.0, 1.5, 3.0)  # an actor is placed where its velocity takes it in each of these times
DRAWS = 4  # noisy versions of each target, which share the cost of encoding its scene


def mlp(inputs, width, outputs):
    return nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, outputs))


def along_and_across(vectors, direction):
    (x, y), (cos, sin) = vectors.unbind(-1), direction.unbind(-1)
    return torch.stack([x * cos + y * sin, y * cos - x * sin], dim=-1)


class SceneEncoder(nn.Module):
    """One vector for each sample. Of the ego's motion it sees only the speed, or it would learn to extrapolate."""

    def __init__(self, features, width):
        super().__init__()
        self.ego = mlp(3 + 17 * features.route_nodes, 2 * width, width)
        self.actor = mlp(6 * features.history_steps + 2 + 6 * len(AHEAD_S), width, width)
        self.kind = nn.Embedding(len(ObjectKind) + 1, width)
        self.meeting = mlp(width, width, width)
        self.scene = mlp(2 * width, 2 * width, width)

    def forward(self, graph):
        route, owner = self.route(graph), graph.actor_batch
        own = [graph.ego_motion[:, :1] / SPEED, graph.actor_size[graph.actor_ptr[:-1]] / 2]
        ego = self.ego(torch.cat([*own, route.flatten(1)], dim=1))

        is_other = graph.actor_kind < len(ObjectKind)
        history = graph.actor_history * (graph.actor_history_valid & is_other[:, None])[..., None]
        states = torch.cat([history[..., :2] / METRES, history[..., 2:4], history[..., 4:] / SPEED], dim=2)
        inputs = [states.flatten(1), graph.actor_size / 2, self.places(history[:, -1], route[owner])]
        actors = self.actor(torch.cat(inputs, dim=1)) + self.kind(graph.actor_kind)
        meetings = self.meeting(actors + ego[owner]).float()
        pooled = (
            torch.zeros_like(ego)
            .float()
            .scatter_reduce(0, owner[:, None].expand_as(meetings), meetings, "amax")
        )
        return ego + self.scene(torch.cat([ego, pooled], dim=1))

    def route(self, graph):
        """[samples, route nodes, 17], with zeros past the route's end. The last column is 1 before that."""
        position, direction = graph.lane_position, normalize(graph.lane_direction, dim=1, eps=1e-3)
        near = torch.tanh(along_and_across(position, direction) / 2)  # resolves the ego's place in its lane
        limit = graph.lane_speed_limit[:, None] / SPEED
        columns = [
            position / METRES,
            direction,
            near,
            limit,
            graph.lane_flags.float(),
            torch.ones_like(limit),
        ]
        rows = (graph.route_nodes + graph.lane_ptr[:-1, None] + 1) * (graph.route_nodes >= 0)
        return pad(torch.cat(columns, dim=1), (0, 0, 1, 0))[rows]

    def places(self, now, route):
        """How each actor lies to the route's nearest nodes, now and soon."""
        points = torch.stack([now[:, :2] + time_s * now[:, 4:] for time_s in AHEAD_S], dim=1)
        nodes = route[:, None, :, :2] * METRES
        distance = ((points[:, :, None] - nodes).square().sum(dim=3) + 1).sqrt()
        nearest = (100 * route[:, None, :, -1].sub(1) - distance).softmax(dim=2) @ route[..., :4]
        across = along_and_across(points - nearest[..., :2] * METRES, nearest[..., 2:])[..., 1:]
        heading = along_and_across(now[:, None, 2:4], nearest[..., 2:])
        in_the_way = 1 / (1 + (across / 2) ** 4)
        return torch.cat(
            [torch.tanh(points / METRES), torch.tanh(across / 3), in_the_way, heading], dim=2
        ).flatten(1)


class FlowPlanner(Model):
    """`samples` plans are drawn in `steps` Euler steps, from noise that is scaled by `temperature`."""

    def __init__(
        self, features, width: int = 128, steps: int = 4, samples: int = 8, temperature: float = 0.5
    ):
        super().__init__(features)
        self.steps, self.samples, self.temperature = steps, samples, temperature
        self.poses, self.step_s = features.future_poses, features.pose_step_s
        self.encoder = SceneEncoder(features, width)
        self.embed = nn.Linear(2 * self.poses + 1, width)
        self.blocks = nn.ModuleList(mlp(width, width, width) for _ in range(2))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * self.poses))
        self.register_buffer("mean", torch.zeros(self.poses, 2))
        self.register_buffer("std", torch.ones(self.poses, 2))

    def fit_statistics(self, batches):
        controls = torch.cat([self.controls(graph)[graph.target_valid.all(dim=1)] for graph in batches])
        self.mean.copy_(controls.mean(dim=0))
        self.std.copy_(controls.std(dim=0).clamp(min=1e-3))

    def loss(self, graph):
        valid = graph.target_valid[:, None, :, None]
        clean = ((self.controls(graph) - self.mean) / self.std)[:, None].expand(-1, DRAWS, -1, -1) * valid
        time = torch.rand_like(
            clean[..., :1, :1]
        ).square()  # mostly early, where only the scene tells the end
        noisy = torch.lerp(torch.randn_like(clean), clean, time)
        end = self.flow_end(self.encoder(graph), noisy, time)
        # Small errors of curvature add up, so the poses count too. The first count most: they get driven.
        poses = self.drive(graph, end)
        gaps = smooth_l1_loss(poses, graph.target[:, None].expand_as(poses), reduction="none", beta=0.1)
        weights = valid / torch.arange(1, self.poses + 1, device=valid.device)[:, None]
        return {
            "flow": ((end - clean).square() * weights).mean(dim=1).sum(dim=(1, 2)),
            "poses": (gaps * weights).mean(dim=1).sum(dim=(1, 2)),
        }

    def forward(self, graph):
        scene = self.encoder(graph)
        state = self.temperature * torch.randn(
            scene.size(0), self.samples, self.poses, 2, device=scene.device
        )
        for step in range(self.steps):
            time = torch.full_like(state[..., :1, :1], step / self.steps)
            state = state + (self.flow_end(scene, state, time) - state) / (self.steps - step)
        return Prediction(self.drive(graph, state), torch.zeros_like(state[..., 0, 0]))

    def flow_end(self, scene, state, time):
        """From [samples, draws, poses, 2] states. At time 0 a state is all noise, and so is given no weight."""
        hidden = scene[:, None] + self.embed(torch.cat([(state * time).flatten(2), time.flatten(2)], dim=2))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden).float().unflatten(2, (self.poses, 2))

    def controls(self, graph):
        """[samples, poses, 2]: on the way to each pose of the target, the speed gained so far and the curvature."""
        moves = pad(graph.target, (0, 0, 1, 0)).diff(dim=1)
        metres, turns = moves[..., :2].norm(dim=2), torch.atan2(moves[..., 2].sin(), moves[..., 2].cos())
        return torch.stack(
            [metres / self.step_s - graph.ego_motion[:, :1], turns / metres.clamp(min=0.5)], dim=2
        )

    def drive(self, graph, state):
        """The poses that standardised controls lead to. A car may stop, but never reverses."""
        gained, curvatures = (state * self.std + self.mean).unbind(dim=3)
        metres = (graph.ego_motion[:, :1, None] + gained).relu() * self.step_s
        turns = curvatures * metres
        course = turns.cumsum(dim=2) - turns / 2
        return torch.stack([metres * course.cos(), metres * course.sin(), turns], dim=3).cumsum(dim=2)
