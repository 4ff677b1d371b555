import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from planner import DrivingEnv, InputError, Observer, Policy, Run, Split
from planner.datasets.selection.splits import logs_of
from planner.envs.privileged import PRIVILEGED_SIZE
from planner.learning.acting import Rollout
from planner.learning.ppo import Experience, PPOTask
from planner.learning.settings import PPO
from planner.models.policy import MLPPolicy
from planner.planners.policy_checkpoint import build_policy
from tests.cli.launchers import records, running, torchrun
from tests.learning.reinforcing import small
from tests.trainer.toys import assert_same_run, assert_same_weights, saved

pytestmark = pytest.mark.slow


def test_it_learns_to_drive_from_rewards_alone(cli, town_root):
    longer = "ppo.samples=60000", "ppo.envs=64", "ppo.minibatches=6", "env.reactive=0"
    status, printed = cli(
        *small(town_root, "run", *longer, "ppo.cloning_weight=0", "trainer.log_every_steps=12")
    )
    assert status == 0, printed
    scores = [row["train/episode/score"] for row in records(Path("run")) if "train/episode/score" in row]
    assert np.mean(scores[-3:]) > np.mean(scores[:3]) + 0.15


def test_each_record_of_the_speed_covers_a_whole_round(cli, town_root):
    keys = [key for key in small(town_root, "run", "ppo.minibatches=16") if "log_every" not in key]
    status, printed = cli(*keys)
    assert status == 0, printed
    assert [row["step"] for row in records(Path("run")) if "train/loss" in row] == [32, 64, 96]


def test_advantages_stop_at_an_episodes_end_and_the_step_that_resets_is_left_out():
    settings = PPO(envs=1, horizon=4, minibatches=1, gamma=0.5, gae_lambda=1.0)
    task = PPOTask(Policy(), settings, None, 1)
    steps, values = torch.arange(4.0)[:, None], torch.tensor([[0.0], [1], [5], [0], [8]])
    rewards, dones = torch.tensor([[1.0], [2], [0], [4]]), torch.tensor([[False], [True], [False], [False]])
    experience = task.estimate_advantages(
        Rollout({}, steps, steps, steps, steps, values, rewards, dones, None)
    )
    assert (experience.actions.tolist(), experience.returns.tolist()) == ([0, 1, 3], [2, 2, 8])
    advantages = np.array([2, 1, 8])
    np.testing.assert_allclose(
        experience.advantages, (advantages - advantages.mean()) / advantages.std(), 1e-6
    )


def test_the_diagnostics_of_an_update():
    class Still(Policy):
        def forward(self, observations, privileged):
            return torch.zeros(4, 2), torch.zeros(4)

    task = PPOTask(Still(), PPO(envs=1, horizon=4, minibatches=1), None, 1)
    task.cloning_weight, task.episode_metrics = 0.0, {}
    normal, actions = torch.distributions.Normal(0, np.exp(-1.4)), torch.zeros(4, 2)
    ratios, returns = torch.tensor([0.5, 1.0, 1.1, 2.0]), torch.tensor([0.0, 2, 0, 2])
    log_probs, privileged = (
        normal.log_prob(actions).sum(dim=1) - ratios.log(),
        torch.zeros(4, PRIVILEGED_SIZE),
    )
    logs = task.training_step(
        Experience({}, privileged, torch.zeros(4, 2), actions, log_probs, returns / 2, torch.ones(4), returns)
    ).logs
    expected = {
        "clip_fraction": 0.5,
        "explained_variance": 0.75,
        "kl": (0.6 - np.log(1.1)) / 4,
        "entropy": 2 * normal.entropy().item(),
        "policy_loss": -(0.5 + 1 + 1.1 + 1.2) / 4,
    }
    assert {name: logs[name].item() for name in expected} == pytest.approx(expected, abs=1e-5)


def test_it_goes_on_from_a_policy_and_knows_the_logs_of_both(cli, town, town_root):
    first, second = sorted(logs_of(Split("train"), town.layout))[0], min(logs_of(Split("val"), town.layout))
    brief = "trainer.max_steps=1", "closed_loop.scenarios=0", "data.split=all"
    begun = small(town_root, "a", *brief, f"scenario_filter.log_names=[{second}]", "policy.width=16")
    assert cli(*begun)[0] == 0
    keys = "start_from=a/checkpoints/last.pt", f"scenario_filter.log_names=[{first}]", "seed=1"
    status, printed = cli(*small(town_root, "b", *brief, *keys, "trainer.optimizer.lr=1e-6"))
    assert status == 0, printed
    before, after = saved(Path("a")), saved(Path("b"))
    for name in ("scene.0.weight", "actor.weight"):
        torch.testing.assert_close(
            *(one["model"][f"policy.{name}"] for one in (before, after)), rtol=0, atol=1e-4
        )
    assert after["metadata"]["training_logs"] == sorted([first, second])
    assert [one["metadata"]["ppo"]["cloning_weight"] for one in (before, after)] == [10, 0]
    status, printed = cli(*small(town_root, "c", *brief, *keys, "policy.width=32"))
    assert status == 2 and "the weights do not fit" in printed


def test_its_folder_says_what_was_done(policy, town, cli):
    folder = policy.parents[1]
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["steps"], summary["stopped_by"]) == (12, "max_epochs")
    assert summary["metrics"]["val/closed_loop/failed"] == 0
    assert summary["samples_per_s"] > 0 == summary["loader_wait"]
    assert set(saved(folder)["metadata"]["training_logs"]) == logs_of(Split("train"), town.layout)
    assert yaml.safe_load((folder / "config.yaml").read_text())["trainer"]["optimizer"]["name"] == "muon"
    status, printed = cli("inspect", policy)
    assert status == 0 and "action_repeat" in printed
    assert cli("report", folder)[0] == 0


@pytest.mark.parametrize("step", [4, 6], ids=["between rounds", "within a round"])
def test_it_resumes_exactly(policy, town_root, cli, monkeypatch, step):
    work, calls = PPOTask.training_step, []

    def failing(self, batch):
        calls.append(batch)
        if len(calls) == step + 1:
            raise KeyboardInterrupt
        return work(self, batch)

    monkeypatch.setattr(PPOTask, "training_step", failing)
    assert cli(*small(town_root, "run", "trainer.checkpoint_every_steps=2"))[0] == 130
    assert saved(Path("run"))["step"] == step
    assert cli("reinforce", "config=run/config.yaml")[0] == 0
    assert len(calls) == 13
    assert_same_run(Path("run"), policy.parents[1])
    finished = Path("run/summary.json").read_text()
    assert cli("reinforce", "config=run/config.yaml")[0] == 0
    assert Path("run/summary.json").read_text() == finished
    status, printed = cli("reinforce", "config=run/config.yaml", "env.action_repeat=5")
    assert status == 2 and "action_repeat was 4" in printed


class Dropping(MLPPolicy):
    def encode(self, observations):
        assert torch.is_grad_enabled() or not self.training
        return torch.nn.functional.dropout(super().encode(observations), 0.2, self.training)


def noisy_reward(views, info):
    return info["score_gain"] + 0.01 * np.random.randn(len(views))  # noqa: NPY002


def test_a_policy_acts_without_dropout_and_resumes_exactly_though_its_code_draws(town_root, cli):
    own = f"policy={__name__}:Dropping", f"env.reward={__name__}:noisy_reward", "closed_loop.scenarios=0"
    keys = *own, "ppo.samples=320", "trainer.schedule.name=constant"
    for name, steps in (("whole", 4), ("run", 2), ("run", 4)):
        status, printed = cli(*small(town_root, name, *keys, f"trainer.max_steps={steps}"))
        assert status == 0, printed
    assert_same_weights(Path("run"), Path("whole"))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"act": lambda self, seen: torch.distributions.Normal(0, 1)}, r"actions of `act` .* not a Normal"),
        ({"forward": lambda self, seen, told: self.act(seen)}, "`forward` must return the actions and"),
        ({"forward": lambda self, seen, told: (told[:, :1], told[:, 0])}, r"\[3, 2\], not \[3, 1\]"),
        ({"forward": lambda self, seen, told: (told[:, :2], told[:, :1])}, r"values .* not \[3, 1\]"),
    ],
)
def test_wrong_outputs_of_a_policy_are_explained(members, message):
    with pytest.raises(InputError, match=message):
        build_policy(type("Wrong", (MLPPolicy,), members), {}, Observer, 4)


def test_a_damaged_start_is_not_taken_for_a_trajectory_model(cli, town_root):
    Path("cut.pt").write_bytes(b"PK")
    status, printed = cli(*small(town_root, "run", "start_from=cut.pt"))
    assert status == 2 and "cut.pt: damaged" in printed


def test_one_trainer_key_keeps_the_others_defaults(cli, town_root):
    assert cli(*small(town_root, "run", "trainer.optimizer.lr=0.01", "trainer.max_steps=1"))[0] == 0
    optimizer = yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]["optimizer"]
    assert (optimizer["name"], optimizer["lr"]) == ("muon", 0.01)
    assert "trainer.optimizer.name=muon" in cli("reinforce", "--help")[1]


def test_torchrun_and_devices_train_the_same_policy(cli, town_root, tmp_path):
    with running([*torchrun(2), *small(town_root, "launched")], tmp_path, "log") as process:
        status, printed = cli(*small(town_root, "started", "trainer.devices=2"))
        assert status == 0, printed
        assert process.wait() == 0, (tmp_path / "log").read_text()
    assert saved(tmp_path / "launched")["training"]["settings"]["processes"] == 2
    assert_same_weights(tmp_path / "launched", tmp_path / "started")


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("actors", [1, 2])
def test_it_trains_on_a_gpu(cli, town_root, actors):
    status, printed = cli(*small(town_root, "run", "trainer.accelerator=cuda", f"ppo.actors={actors}"))
    assert status == 0, printed
    assert saved(Path("run"))["step"] == 12


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ("trainer.batch_size=64", "follows from the ppo.* keys"),
        ("ppo.minibatches=1000", "ppo.minibatches"),
        ("env.action_repeat=2", "ppo.horizon=40: must be at least 7"),
        ("env.reactive=2", "env.reactive"),
        ("data.split=all", "no validation log is left"),
        ("data.maps=none", "map"),
        ("policy.width=0", "policy.width=0"),
        ("policy.wdth=8", "Did you mean policy.width"),
        ("policy=big", "must be one of mlp, file.py:Name"),
        ("env.observation=pathlib:Path", "must be a subclass of planner.Observer"),
        ("env.reward=progress", "file.py:Name"),
        ("start_from=absent.pt", "absent.pt"),
    ],
)
def test_a_wrong_setting_is_refused_and_leaves_nothing(cli, town_root, key, named):
    status, printed = cli(*small(town_root, "run", key))
    assert status == 2 and named in printed
    assert not Path("run").exists()


@pytest.mark.parametrize("planner", ["policy", "hybrid"])
def test_it_is_scored_only_on_logs_that_it_did_not_learn_from(
    cli, town_root, policy, checkpoint, planner, tmp_path
):
    blank = saved(checkpoint.parents[1])
    blank["metadata"]["training_logs"] = []
    torch.save(blank, tmp_path / "blank.pt")
    keys = [f"checkpoint={policy}"] if planner == "policy" else ["checkpoint=blank.pt", f"policy={policy}"]
    few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=3", "workers=1", "output_dir=run"
    status, printed = cli("simulate", f"planner={planner}", *(f"planner.{key}" for key in keys), *few)
    assert status == 0, printed
    learnt = saved(policy.parents[1])["metadata"]["training_logs"]
    assert set(Run.open("run").scores["log_name"].to_pylist()).isdisjoint(learnt)


def test_a_round_reaches_the_scenarios_ends_and_logs_each_slots_first_episode(cli, town_root, monkeypatch):
    step, endings = DrivingEnv.step, {}

    def watched(self, actions):
        *_, terminated, truncated, info = outcome = step(self, actions)
        for slot in np.flatnonzero(terminated | truncated):
            endings.setdefault(slot, []).append(info["score"][slot])
        return outcome

    monkeypatch.setattr(DrivingEnv, "step", watched)
    assert cli(*small(town_root, "run", "ppo.horizon=null", "env.action_repeat=2", "ppo.envs=96"))[0] == 0
    assert len(endings) == 96 < sum(map(len, endings.values()))
    (logged,) = {row["train/episode/score"] for row in records(Path("run")) if "train/episode/score" in row}
    assert logged == pytest.approx(np.mean([scores[0] for scores in endings.values()]))


def test_a_policy_is_refused_in_open_loop(cli, town_root, policy):
    keys = "planner=policy", f"planner.checkpoint={policy}", "mode=open_loop", "output_dir=run"
    status, printed = cli("simulate", f"data.root={town_root}", *keys)
    assert status == 2 and "mode=open_loop" in printed and not Path("run").exists()


def test_a_checkpoint_of_the_other_kind_is_named(cli, town_root, policy, checkpoint):
    for planner, path, cause in (
        ("ml", policy, "planner=policy"),
        ("policy", checkpoint, "planner=ml"),
        ("policy", "null", "planner reinforce"),
        ("policy", "", "is empty"),
    ):
        status, printed = cli(
            "simulate", f"data.root={town_root}", f"planner={planner}", f"planner.checkpoint={path}"
        )
        assert status == 2 and cause in printed
