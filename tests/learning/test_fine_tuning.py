import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from planner import DefaultFeatures, Model, Prediction, Run, Split, load_model, save_model
from planner.cli.sweep_job import objective_in
from planner.datasets.selection.splits import logs_of
from planner.learning.grpo import GRPOTask
from planner.learning.plan_distribution import PlanDistribution
from planner.learning.visited_states import visit
from tests.cli.launchers import running, torchrun
from tests.simulation.worlds import episode, straight_on, thing
from tests.trainer.toys import assert_same_run, assert_same_weights, history, saved

MONITOR = "val/closed_loop/score"
TIMES_S = 0.5 * torch.arange(1, 17)


def on_circle(speed_mps, radius_m=20.0):
    angle = speed_mps * TIMES_S / radius_m
    return torch.stack([radius_m * angle.sin(), radius_m * (1 - angle.cos()), angle], dim=-1)


def distribution_of(*modes, logits=None, offset_std_m=0.25):
    logits = torch.zeros(len(modes)) if logits is None else logits
    return PlanDistribution(Prediction(torch.stack(modes)[None], logits[None]), 0.5, 0.7, offset_std_m)


def test_a_change_of_speed_keeps_a_plan_on_its_path_and_never_reverses_it():
    torch.manual_seed(0)
    plans = distribution_of(on_circle(1.0), offset_std_m=1e-6).sample(200).plans[0]
    angle = plans[..., 2]
    assert (angle.diff() >= -1e-6).all() and (angle.diff()[:, -1] < 1e-6).any()
    on_path = angle < 0.4 - 1e-4  # beyond which it goes straight on
    radius_m = (plans[..., :2] - torch.tensor([0, 20.0])).norm(dim=-1)
    torch.testing.assert_close(radius_m[on_path], torch.tensor(20.0).expand(on_path.sum()), atol=5e-3, rtol=0)
    assert (20 * angle[:, 5] - 20 * angle[:, 4]).std() / 0.5 == pytest.approx(0.65, abs=0.1)


def test_the_gradient_leads_to_the_better_speed_side_and_mode():
    torch.manual_seed(0)
    speed, left, logits = (torch.zeros(size, requires_grad=True) for size in ((), (), 2))
    straight = torch.stack([(5 + speed) * TIMES_S, left * (TIMES_S / 2).clamp(max=1), 0 * TIMES_S], dim=-1)
    distribution = distribution_of(straight, on_circle(5.0), logits=logits)
    group = distribution.sample(400)
    rewards = -(group.plans[..., 7, :2] - torch.tensor([24.0, -1.0])).norm(dim=-1)
    ((rewards - rewards.mean()) * distribution.log_prob(group)).mean().backward()
    assert speed.grad > 0 > left.grad and logits.grad[0] > 0 > logits.grad[1]


def test_the_divergence_is_that_of_the_speed_when_only_the_speed_differs():
    reference = Prediction(on_circle(5.0)[None, None], torch.zeros(1, 1))
    assert distribution_of(on_circle(5.0)).kl_divergence(reference) == 0
    assert distribution_of(on_circle(5.7)).kl_divergence(reference).item() == pytest.approx(0.5, abs=0.01)
    modes = on_circle(5.0), on_circle(3.0)
    even = Prediction(torch.stack(modes)[None], torch.zeros(1, 2))
    certain = distribution_of(*modes, logits=torch.tensor([30.0, 0]))
    assert certain.kl_divergence(even).item() == pytest.approx(np.log(2))


def test_a_fault_costs_the_scenario_and_slowness_only_what_it_loses_of_the_experts_progress():
    def rewards(world, speeds):
        states, _ = visit(lambda seen: list(map(straight_on, seen)), [world], "nonreactive")
        assert [state.observation.step for state in states] == list(range(0, 140, 5))
        plans = np.array([np.column_stack([speed * TIMES_S, np.zeros((16, 2))]) for speed in speeds])
        return states[4].rewards(plans, 0.5, 1.0)

    same, faster, slower = rewards(episode(steps=150), (8, 9, 7))
    assert (same, faster) == pytest.approx((1, 1))
    assert 1 - slower == pytest.approx(5 / 16 * 3 / 120, rel=0.1)  # the tracker takes a second to slow down
    assert rewards(episode([thing(45)], steps=150), (8,)) == 0


class Crawler(Model):
    """It speeds up by a learnt amount, with noise if it `samples`."""

    def __init__(self, features, samples: bool = False, has_gradient: bool = True):
        super().__init__(features)
        self.speed_mps, self.samples, self.has_gradient = (
            torch.nn.Parameter(torch.ones(())),
            samples,
            has_gradient,
        )

    def forward(self, graph):
        speed_mps = self.speed_mps.expand(graph.num_graphs, 1)
        speed_mps = speed_mps + 0.1 * torch.randn_like(speed_mps) if self.samples else speed_mps
        plans = torch.nn.functional.pad((speed_mps * TIMES_S)[..., None], (0, 2))
        return plans if self.has_gradient else plans.detach()


def small(town_root, start, output, *keys):
    """Three rounds, each of two steps."""
    return [
        *("reinforce", f"data.root={town_root}", f"start_from={start}", f"output_dir={output}", "workers=1"),
        *("grpo.scenarios=2", "grpo.minibatches=2", "trainer.batch_size=8", "trainer.max_epochs=3"),
        *(
            "scenario_filter.limit_total_scenarios=4",
            "closed_loop.scenarios=0",
            "trainer.log_every_steps=2",
            *keys,
        ),
    ]


def crawler(**settings):
    features = DefaultFeatures(lane_radius_m=10, max_agents=1)
    save_model(Crawler(features, **settings), "crawler.pt", training_logs=["elsewhere"])
    return "crawler.pt"


@pytest.mark.slow
@pytest.mark.parametrize("samples", [False, True])
def test_a_slow_model_learns_to_hurry_as_far_as_the_kl_term_lets_it(cli, town_root, samples):
    keys = "trainer.optimizer.lr=0.1", "trainer.schedule.warmup_steps=0", "grpo.minibatches=8"
    keys += ("scenario_filter.scenario_types=[following_lane_with_lead]",)
    for name, weight in (("free", 0), ("held", 10)):
        status, printed = cli(
            *small(town_root, crawler(samples=samples), name, *keys, f"grpo.kl_weight={weight}")
        )
        assert status == 0 and "planner=ml" in printed, printed
    free, held = (load_model(f"{name}/checkpoints/last.pt").speed_mps.item() for name in ("free", "held"))
    assert free > 1.5 and held == pytest.approx(1, abs=0.1)
    assert "elsewhere" in load_model("free/checkpoints/last.pt").training_logs


@pytest.mark.slow
def test_the_result_is_an_ordinary_checkpoint_that_knows_its_logs(cli, town, town_root, checkpoint):
    status, printed = cli(*small(town_root, checkpoint, "run", "closed_loop.scenarios=1", "recipe=demo"))
    assert status == 0, printed
    result, before = "run/checkpoints/last.pt", load_model(checkpoint)
    after = load_model(result)
    assert not torch.equal(after.speed_head[0].weight, before.speed_head[0].weight)
    learnt = set(saved(Path("run"))["metadata"]["training_logs"])
    assert learnt == logs_of(Split("train"), town.layout)
    # A recipe's learning rate is for imitation.
    assert yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]["optimizer"]["lr"] == 2e-4
    assert json.loads(Path("run/summary.json").read_text())["metrics"]["val/closed_loop/failed"] == 0
    assert {"train/kl", "train/entropy", "train/episode/score"} <= history(Path("run"))[0].keys()

    data, few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1"
    assert (
        cli("simulate", data, few, "planner=ml", f"planner.checkpoint={result}", "output_dir=driven")[0] == 0
    )
    assert set(Run.open("driven").scores["log_name"].to_pylist()).isdisjoint(learnt)
    assert cli("test", data, few, f"checkpoint={result}", "cache.path=cache")[0] == 0
    assert cli("inspect", result)[0] == cli("report", "run")[0] == 0


@pytest.mark.slow
def test_the_devkits_checkpoint_becomes_one_that_drives_and_has_unknown_logs(cli, town_root, shared):
    start = shared / "golden/model/small.ckpt"
    status, printed = cli(*small(town_root, start, "run", "trainer.max_steps=1", "grpo.scenarios=1"))
    assert status == 0, printed
    keys = "planner=ml", "planner.checkpoint=run/checkpoints/last.pt", "output_dir=driven", "workers=1"
    few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1"
    status, printed = cli("simulate", *few, *keys)
    assert status == 0 and "training logs are not known" in " ".join(printed.split()), printed


class Recurrent(Crawler):
    def __init__(self, features):
        super().__init__(features)
        self.memory = torch.nn.GRU(1, 4, num_layers=2, dropout=0.5)

    def forward(self, graph):
        remembered, _ = self.memory(graph.ego_motion[None, :, :1])
        assert self.memory.training or not remembered.requires_grad  # as cuDNN demands
        return super().forward(graph) * (1 + remembered[0, :, :1, None])


@pytest.mark.slow
def test_recurrent_layers_are_in_training_mode_but_drop_nothing(cli, town_root):
    save_model(Recurrent(DefaultFeatures(lane_radius_m=10, max_agents=1)), "start.pt")
    status, printed = cli(*small(town_root, "start.pt", "run", "trainer.max_steps=1"))
    assert status == 0, printed
    assert history(Path("run"))[0]["train/kl"] == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("step", [2, 3], ids=["between rounds", "within a round"])
def test_it_resumes_exactly(cli, town_root, monkeypatch, step):
    keys = "trainer.optimizer.lr=0.1", "trainer.checkpoint_every_steps=1", "trainer.ema=0.9"
    start, work, calls = crawler(samples=True), GRPOTask.training_step, []
    assert cli(*small(town_root, start, "whole", *keys))[0] == 0

    def failing(self, batch):
        calls.append(batch)
        if len(calls) == step + 1:
            raise KeyboardInterrupt
        return work(self, batch)

    monkeypatch.setattr(GRPOTask, "training_step", failing)
    assert cli(*small(town_root, start, "run", *keys))[0] == 130
    assert saved(Path("run"))["step"] == step
    assert cli("reinforce", "config=run/config.yaml")[0] == 0
    assert_same_run(Path("run"), Path("whole"))
    status, printed = cli("reinforce", "config=run/config.yaml", "grpo.kl_weight=1")
    assert status == 2 and "kl_weight was" in printed


@pytest.mark.slow
def test_torchrun_and_devices_give_the_same_model(cli, town_root, checkpoint, tmp_path):
    with running([*torchrun(2), *small(town_root, checkpoint, "launched")], tmp_path, "log") as process:
        status, printed = cli(*small(town_root, checkpoint, "started", "trainer.devices=2"))
        assert status == 0, printed
        assert process.wait() == 0, (tmp_path / "log").read_text()
    assert_same_weights(tmp_path / "launched", tmp_path / "started")


def in_one_command(town_root, output, *keys):
    return [
        *("train", f"data.root={town_root}", f"output_dir={output}", "cache.path=cache", "workers=1"),
        *("scenario_filter.limit_total_scenarios=40", "features.lane_radius_m=20", "model.width=8"),
        *("trainer.max_steps=2", "trainer.batch_size=4", "trainer.resume=true"),
        *("fine_tuning.rounds=2", "fine_tuning.scenarios=2", "fine_tuning.minibatches=1", *keys),
    ]


@pytest.mark.slow
def test_train_goes_on_as_reinforce_would_and_resumes_in_either_stage(cli, town_root, monkeypatch):
    keys = "fine_tuning.generated_share=0.5", "fine_tuning.lr=0.01"
    work, calls = GRPOTask.drive, []

    def interrupted(self, episodes):
        calls.append(sorted(one.scenario.log.name.startswith("world-") for one in episodes))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return work(self, episodes)

    monkeypatch.setattr(GRPOTask, "drive", interrupted)
    assert cli(*in_one_command(town_root, "run", *keys))[0] == 130
    assert calls == [[False, True]] * 2 and saved(Path("run/fine_tuned"))["step"] == 1
    for _ in range(2):
        status, printed = cli("train", "config=run/config.yaml")
        assert status == 0 and "run/fine_tuned/checkpoints/last.pt" in printed, printed

    same = (
        "grpo.minibatches=1",
        "grpo.generated_share=0.5",
        "trainer.optimizer.lr=0.01",
        "trainer.max_epochs=2",
    )
    same += "trainer.batch_size=64", "scenario_filter.limit_total_scenarios=40"
    same += ("data.splitter=run/fine_tuned/splitter.yaml",)
    assert cli(*small(town_root, "run/checkpoints/last.pt", "apart", *same))[0] == 0
    record = saved(Path("run/fine_tuned"))["record"]["settings"]
    assert (record["trainer.optimizer.lr"], record["start_from"]) == (0.01, "run/checkpoints/last.pt")
    assert_same_weights(Path("run/fine_tuned"), Path("apart"))
    learnt = load_model("run/fine_tuned/checkpoints/last.pt").training_logs
    assert {*load_model("run/checkpoints/last.pt").training_logs, "world-2000-00000"} <= set(learnt)

    status, printed = cli("train", "config=run/config.yaml", "trainer.max_steps=3")
    assert status == 2 and "move run/fine_tuned away" in printed, printed


@pytest.mark.slow
@pytest.mark.parametrize("by", ["the cache's splitter", "a draw among the training logs"])
def test_the_second_stage_learns_from_the_logs_of_the_first_alone(cli, town, town_root, by):
    names, keys = (
        sorted(town.layout),
        ["fine_tuning.rounds=1", "closed_loop.scenarios=1", f"trainer.monitor={MONITOR}"],
    )
    if by == "the cache's splitter":
        Path("own.yaml").write_text(yaml.safe_dump({"log_splits": {"train": names[2:], "val": names[:2]}}))
        caching = [
            key for key in in_one_command(town_root, "cached") if key.startswith(("data", "scen", "feat"))
        ]
        assert cli("cache", *caching, "data.splitter=own.yaml")[0] == 0
    else:
        keys.append(f"scenario_filter.log_names={','.join(logs_of(Split('train'), town.layout))}")
    status, printed = cli(*in_one_command(town_root, "run", *keys))
    assert status == 0, printed
    first, second = (saved(Path(name))["metadata"]["training_logs"] for name in ("run", "run/fine_tuned"))
    assert first == second and len(first) == 1
    scores = json.loads(Path("run/fine_tuned/summary.json").read_text())["metrics"]
    assert objective_in(Path("run"), "train") == (MONITOR, scores[MONITOR])


@pytest.mark.slow
def test_of_several_datasets_the_second_stage_drives_in_the_first(cli, town_root):
    keys = (
        "data=generated,nuplan",
        "data.root=null",
        f"data.nuplan.root={town_root}",
        "data.generated.worlds=10",
    )
    command = [key for key in in_one_command(town_root, "run", *keys) if not key.startswith("data.root")]
    status, printed = cli(*command, "fine_tuning.rounds=1")
    assert status == 0 and "Fine-tuning on 8 scenarios of 8 logs" in printed, printed


@pytest.mark.slow
def test_ranks_with_folders_of_their_own_are_refused_before_the_imitation(town_root, tmp_path):
    command = [*torchrun(2), *in_one_command(town_root, "rank${oc.env:RANK}")]
    with running(command, tmp_path, "log") as process:
        assert process.wait() != 0
    assert "an output_dir that all ranks share" in (tmp_path / "log").read_text()
    assert not list(tmp_path.glob("rank*/checkpoints"))


@pytest.mark.slow
def test_an_imitation_that_ran_out_of_time_is_not_fine_tuned(cli, town_root):
    status, printed = cli(*in_one_command(town_root, "run", "trainer.max_time=1e-9"))
    assert status == 0 and not Path("run/fine_tuned").exists(), printed


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ("data.root=null", "fine_tuning.rounds=2: needs data.root"),
        ("features.future_s=3.2", "fine_tuning.rounds=2: plans 3.2 s ahead, and plans are scored over 4 s"),
        ("fine_tuning.group_size=7", "fine_tuning.group_size=7: must be even"),
        ("fine_tuning.generated_share=1", "fine_tuning.generated_share=1"),
    ],
)
def test_a_wrong_stage_is_refused_before_the_imitation(cli, town_root, key, named):
    status, printed = cli(*in_one_command(town_root, "run", key))
    assert status == 2 and named in printed and not Path("run").exists(), printed


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_it_fine_tunes_on_a_gpu(cli, town_root, checkpoint):
    status, printed = cli(
        *small(town_root, checkpoint, "run", "trainer.accelerator=cuda", "trainer.precision=bf16")
    )
    assert status == 0 and saved(Path("run"))["step"] == 6, printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "named"),
    [
        ("ppo.samples=5", "ppo: these keys are for a policy"),
        ("env.reward=own.py:reward", "env: these keys are for a policy"),
        ("start_from=null", "grpo: these keys are for fine-tuning"),
        ("start_from=absent.pt", "absent.pt"),
        ("grpo.group_size=7", "must be even"),
        ("trainer.compile=true", "does not apply to fine-tuning"),
    ],
)
def test_a_wrong_setting_is_refused_and_leaves_nothing(cli, town_root, checkpoint, key, named):
    status, printed = cli(*small(town_root, checkpoint, "run", key))
    assert status == 2 and named in printed
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_model_without_a_gradient_is_told_so(cli, town_root):
    status, printed = cli(*small(town_root, crawler(has_gradient=False), "run"))
    assert status == 2 and "the plans of Crawler have no gradient" in printed
