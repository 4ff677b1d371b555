"""Drives with a trained network."""

import math
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from planner.features.batching import Sample
from planner.features.feature_set import FeatureSet
from planner.models.batch import SceneGraph, collate
from planner.models.checkpoint import load_trained
from planner.models.model import Model, Prediction
from planner.planners.serving import ServedModel, predict_from
from planner.planners.world_prediction import draw_agents, draw_modes, ego_poses, from_the_ego, in_the_world
from planner.simulation import Observation, Plan
from planner.support.errors import InputError
from planner.support.plugins import load_module
from planner.support.randomness import DrewNoise


def model_input(features: FeatureSet, observations: Observation | Sequence[Observation]) -> SceneGraph:
    """The batch that a model with these features reads, for one observation or several."""
    observations = [observations] if isinstance(observations, Observation) else observations
    samples = {one: sample_of(features, one) for one in dict.fromkeys(observations)}  # some may be repeated
    return collate([samples[observation] for observation in observations], features)


def sample_of(features: FeatureSet, observation: Observation) -> Sample:
    if features.lookback_s > observation.history_s + 1e-6:
        raise InputError(
            f"features={features.name}: needs {features.lookback_s:g} s of history. "
            "Set the planner's `history_s`, or that of `load_episodes`, to at least that."
        )
    history = observation.history
    return features.build(history, observation.lane_map, len(history) - 1)


class NetworkPlanner:
    """Follows a model's likeliest mode. All the scenarios of a step are one batch, unless the model draws noise."""

    _samples = False

    def __init__(self, model: Model | ServedModel) -> None:
        self.model, self.features = model, model.features
        self.history_s = self.features.lookback_s
        self.step_s = self.features.pose_step_s

    def predict(
        self, observations: Sequence[Observation], forecasts: bool = True
    ) -> tuple[Prediction, SceneGraph]:
        """Without `forecasts`, the other actors' futures may be left out."""
        graph = model_input(self.features, observations)
        if not self._samples:
            with suppress(DrewNoise):
                return self._predict(graph, forecasts, None)
        # The noise then is the same whichever process runs the network.
        self._samples = True
        return self._predict(graph, forecasts, random.getrandbits(63))

    def predict_many(self, observations: Sequence[Observation], count: int) -> tuple[Prediction, SceneGraph]:
        """A model that draws noise is run on copies of each observation, until it has given `count` modes."""
        first, graph = self.predict(observations)
        samples, modes, poses, _ = first.trajectories.shape
        if not self._samples or modes >= count:
            return first, graph
        copies = math.ceil(count / modes) - 1
        more, _ = self.predict([one for one in observations for _ in range(copies)], forecasts=False)
        trajectories = [first.trajectories, more.trajectories.reshape(samples, -1, poses, 3)]
        logits = [one.logits.log_softmax(dim=1).reshape(samples, -1) for one in (first, more)]
        return first._replace(trajectories=torch.cat(trajectories, 1), logits=torch.cat(logits, 1)), graph

    def _predict(self, graph: SceneGraph, forecasts: bool, seed: int | None) -> tuple[Prediction, SceneGraph]:
        if isinstance(self.model, ServedModel):
            return self.model.predict(graph, forecasts, seed), graph
        with torch.inference_mode():
            graph = graph.to(next(self.model.parameters()).device)
            return predict_from(seed, self.model, graph), graph

    def plan_batch(self, observations: Sequence[Observation]) -> list[Plan]:
        draws = any(observation.draw for observation in observations)
        prediction, graph = self.predict(observations, forecasts=draws)
        if draws:
            for pair in zip(observations, in_the_world(observations, prediction, graph), strict=True):
                draw_modes(*pair)
                draw_agents(*pair)
        return self.plans_from(observations, prediction.likeliest)

    def plans_from(self, observations: Sequence[Observation], trajectories: Tensor) -> list[Plan]:
        """A trajectory of the model for each, as a plan that starts at the ego."""
        pairs = zip(observations, from_the_ego(trajectories, ego_poses(observations)), strict=True)
        return [Plan(*self.features.decode(observation.history, poses)) for observation, poses in pairs]


class MLPlanner(NetworkPlanner):
    """The model of a checkpoint. `plugins` are the files or modules that define your own model or features.

    `features` are for a checkpoint of another program that does not store them, as in features.lane_radius_m=60.
    `model` replaces some of the model's settings, as in model.steps=10.
    """

    self_contained = _can_be_served = True

    def __init__(
        self,
        checkpoint: Path | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        plugins: tuple[str, ...] = (),
        features: Mapping[str, Any] | None = None,
        *,
        model: Mapping[str, Any] | None = None,
        accept_changed_code: bool = False,
    ) -> None:
        if checkpoint is None:
            raise InputError(
                "planner.checkpoint: name the checkpoint to drive with, such as checkpoints/best.pt."
            )
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError("planner.device=cuda: PyTorch sees no GPU here.")
        for source in plugins:
            load_module(source, "plugins")
        trained = load_trained(checkpoint, features)
        if not accept_changed_code:
            trained.require_same_code(checkpoint, "planner.accept_changed_code")
        on_gpu = device != "cpu" and torch.cuda.is_available()
        super().__init__(trained.with_settings(model).model.to("cuda" if on_gpu else "cpu"))
        self.device = device  # as asked for, since a worker may find GPUs where this process has none
        self.checkpoint, self.training_logs = Path(checkpoint).expanduser(), trained.training_logs
