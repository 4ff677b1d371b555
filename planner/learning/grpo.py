"""Fine-tunes a trajectory model by group relative policy optimisation (Shao et al., 2024).

In each round the model drives. At states that it visited, it draws a group of plans, and moves towards those that
score above the group's mean. A KL term holds it near the model that it began as.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from planner.datasets.dataset import Dataset
from planner.envs.shard import Shard
from planner.features.batching import Sample
from planner.learning.closed_loop import ValidatedByDriving, history_for
from planner.learning.plan_distribution import PlanDistribution
from planner.learning.settings import GRPO
from planner.learning.visited_states import VisitedState, visit
from planner.models.batch import SceneGraph, collate
from planner.models.model import Model, Prediction, predict
from planner.planners.ml import NetworkPlanner, sample_of
from planner.planners.serving import predict_from
from planner.scoring.closed_loop import METRICS
from planner.simulation import Episode, Observation, Plan
from planner.simulation.episode import cut_episodes, read_episodes, reading_order, warn_of_failures
from planner.support.errors import InputError, describe
from planner.support.randomness import separate_randomness
from planner.trainer import Step
from planner.trainer.training import Epoch, Training

_ROUNDS_READ_TOGETHER = 8
_RUN_LENGTH = 8


class GRPOTask(ValidatedByDriving):
    """A round is the trainer's epoch. Its states follow from the seed, its number and the old model alone."""

    def __init__(
        self,
        model: Model,
        settings: GRPO,
        make_shard: Callable[..., Shard],
        worlds: Dataset | None,
        batch_size: int,
        processes: int,
        threads: int,
    ) -> None:
        self.model: Model = model
        self.reference, self.old_model = (deepcopy(model).eval().requires_grad_(False) for _ in range(2))
        self.kept = self.old_model
        self.settings, self.make_shard, self.threads = settings, make_shard, threads
        self.batch_size, self.worlds = batch_size, worlds
        scenarios = math.ceil(settings.scenarios / processes)
        self.generated = max(int(scenarios * settings.generated_share), 1) if worlds else 0
        self.scenarios = max(scenarios - self.generated, 1)
        step_size = batch_size * processes
        self.epoch = Epoch(settings.minibatches * step_size, step_size)
        self._samples: dict[Observation, Sample] = {}  # of the round's states, encoded once

    def train(self, training: Training) -> None:
        group, minibatches = training.group, self.settings.minibatches
        shard, read_from, episodes = self.make_shard(training.seed, (group.rank, group.size)), -1, []
        generated = self.generated_episodes(training.seed, (group.rank, group.size))
        _without_dropout(self.model)
        self.reference.to(group.device)
        self.old_model.to(group.device)
        with ThreadPoolExecutor(self.threads) as self.scorers:
            while not training.stop_reason:
                round_index, samples_done = training.state.next_position
                if not samples_done:
                    self.old_model.load_state_dict(self.model.state_dict())
                training.throughput.start()  # so that driving counts towards the speed

                part, place = divmod(round_index, _ROUNDS_READ_TOGETHER)
                if part != read_from:
                    read_from, episodes = part, self.read(shard, part, training.seed)
                chosen = (episodes[place::_ROUNDS_READ_TOGETHER] or episodes) + generated(round_index)
                with separate_randomness(training.seed, group.rank, round_index):
                    if self.worlds:  # so that they are driven in both modes
                        chosen = [chosen[index] for index in torch.randperm(len(chosen))]
                    states = self.drive(chosen)
                    order = np.resize(torch.randperm(len(states)), (minibatches, self.batch_size))

                for index in range(samples_done // self.epoch.step_size, minibatches):
                    # This calls `training_step`, updates the weights, and logs or validates when that is due.
                    training.step([[states[row] for row in order[index]]], more=index + 1 < minibatches)
                    if training.stop_reason:
                        return
                training.save()

    def read(self, shard: Shard, part: int, seed: int) -> list[Episode]:
        """The episodes of some rounds, shuffled. The parts go through all scenarios in a seeded order."""
        count = self.scenarios * _ROUNDS_READ_TOGETHER
        rows = (
            _shuffled_in_runs(shard.logs, seed)
            .take(range(part * count, (part + 1) * count), mode="wrap")
            .tolist()
        )
        scenarios = sorted((shard.scenarios[row] for row in rows), key=reading_order)
        source: Any = shard.source
        results = list(read_episodes(source, ((one, history_for(self.model)) for one in scenarios)))
        episodes = _without_failures([one.log.name for one in scenarios], results)
        return [episodes[index] for index in np.random.default_rng([seed, part]).permutation(len(episodes))]

    def generated_episodes(self, seed: int, place: tuple[int, int]) -> Callable[[int], list[Episode]]:
        """Those of each round. They are kept, since making a world takes as long as learning from it."""
        if not (worlds := self.worlds):
            return lambda _: []
        history_s = history_for(self.model)
        scenarios = Shard.of(worlds, None, "all", seed, place, history_s).scenarios
        episode = cache(lambda row: cut_episodes(worlds, [scenarios[row]], history_s)[0])
        return lambda index: [
            episode((index * self.generated + step) % len(scenarios)) for step in range(self.generated)
        ]

    def drive(self, episodes: list[Episode]) -> list[VisitedState]:
        """Also notes the mean metrics of these drives, for the log."""
        self._samples.clear()
        reactive = round(len(episodes) * self.settings.reactive)
        states, outcomes = visit(self._plan, episodes[:reactive], "reactive")
        more_states, more_outcomes = visit(self._plan, episodes[reactive:], "nonreactive")
        scores = _without_failures([one.scenario.log.name for one in episodes], outcomes + more_outcomes)
        self.episode_metrics = {"score": float(np.mean([one.score for one in scores]))} | {
            name: float(np.mean([one.metrics[name].score for one in scores])) for name in METRICS[:-1]
        }
        return states + more_states

    def _graph(self, observations: Sequence[Observation]) -> SceneGraph:
        features, samples = self.model.features, self._samples
        samples |= {one: sample_of(features, one) for one in observations if one not in samples}
        return collate([samples[one] for one in observations], features).to(_device_of(self.model))

    @torch.no_grad()
    def _plan(self, observations: Sequence[Observation]) -> list[Plan]:
        local = predict(self.old_model, self._graph(observations)).likeliest
        return NetworkPlanner(self.old_model).plans_from(observations, local)

    def training_step(self, batch: list[VisitedState]) -> Step:
        settings, features = self.settings, self.model.features
        graph = self._graph([state.observation for state in batch])
        seed = int(torch.randint(2**62, ()))  # models that sample are compared under the same noise
        prediction = predict_from(seed, self.model, graph)
        with torch.no_grad():
            reference = predict_from(seed, self.reference, graph)
        if not prediction.trajectories.requires_grad:
            raise InputError(
                f"start_from: the plans of {type(self.model).__name__} have no gradient. "
                "Take no_grad or detach out of its `forward`."
            )

        with torch.autocast(graph.target.device.type, enabled=False):
            distribution = PlanDistribution(
                prediction, features.pose_step_s, settings.speed_std_mps, settings.offset_std_m
            )
            group = distribution.sample(settings.group_size)
            reward = partial(
                VisitedState.rewards, step_s=features.pose_step_s, progress_weight=settings.progress_weight
            )
            rewards = np.array(list(self.scorers.map(reward, batch, group.plans.cpu().double().numpy())))
            # Not divided by the group's deviation, which would make a lost metre weigh as much as a collision.
            advantages = group.plans.new_tensor(rewards - rewards.mean(axis=1, keepdims=True))
            surrogate = (advantages * distribution.log_prob(group)).mean()
            kl = distribution.kl_divergence(reference).mean()
            loss = settings.kl_weight * (kl + _forecast_drift(prediction, reference)) - surrogate

        logs = {"reward": float(rewards.mean()), "kl": kl, "entropy": distribution.entropy().mean()}
        return Step(loss, len(batch), logs | {"episode": self.episode_metrics})


def _without_dropout(model: Model) -> None:
    """It is scored as it will drive."""
    for layer in model.eval().modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN gives these no gradient in evaluation mode
            layer.train().dropout = 0.0


def _shuffled_in_runs(logs: np.ndarray, seed: int) -> np.ndarray:
    """All rows, in runs from one log, since reading a log costs more than cutting a scenario from it."""
    random, count = np.random.default_rng(seed), len(logs)
    by_log = np.lexsort([random.random(count), logs])
    runs = np.arange(count) // _RUN_LENGTH
    return by_log[np.argsort(random.random(count)[runs], kind="stable")]


def _forecast_drift(prediction: Prediction, reference: Prediction) -> Tensor | float:
    """No reward looks after the forecasts, and `hybrid` drives by them."""
    if prediction.actor_futures is None or reference.actor_futures is None:
        return 0.0
    return smooth_l1_loss(prediction.actor_futures, reference.actor_futures)


def _without_failures(logs: list[str], results: list[Any]) -> list[Any]:
    failures = {
        log: describe(one) for log, one in zip(logs, results, strict=True) if isinstance(one, Exception)
    }
    if not (kept := [one for one in results if not isinstance(one, Exception)]):
        raise InputError("No scenario can be read and driven, such as {}: {}".format(*failures.popitem()))
    warn_of_failures(failures)
    return kept


def _device_of(model: Model) -> torch.device:
    return next(model.parameters()).device
