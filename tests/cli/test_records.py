"""A folder's records, and a table's labels, describe the weights that are there."""

import csv
import io
import json
import random
import shutil
import signal
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

from planner import DefaultFeatures, LaneGCN, Run, save_model
from planner.evaluation.benchmarks import BENCHMARKS
from planner.support.hashing import file_digest
from tests.cli.launchers import PLANNER
from tests.conftest import ROOT
from tests.datasets.made_up_sites import READER, write_site
from tests.mirror import log_name, write_log
from tests.trainer.toys import saved

pytestmark = pytest.mark.slow

DATA = f"data={READER}", "data.root=sites", "workers=1"
CONSTANT = "trainer.schedule.name=constant", "trainer.schedule.warmup_steps=0"
COMMANDS = {
    "train": (
        *("features=devkit", "model=lanegcn_devkit", "model.width=8", "model.attention_layers=1"),
        *(
            "scenario_filter.timestamp_threshold_s=2",
            "trainer.batch_size=4",
            "trainer.resume=true",
            *CONSTANT,
        ),
    ),
    "reinforce": (
        "closed_loop.scenarios=1",
        "ppo.samples=1800",
        "ppo.envs=8",
        "ppo.minibatches=2",
        *CONSTANT,
    ),
    "reinforce start_from=start.pt": (
        *("closed_loop.scenarios=1", "grpo.scenarios=1", "grpo.minibatches=2", "trainer.batch_size=4"),
        *CONSTANT,
    ),
}
DIE = """
import os, signal, sys
from planner.cli import main
from planner.trainer.checkpoints import CheckpointFolder

def save_and_die(folder, checkpoint, save=CheckpointFolder.save_last):
    save(folder, checkpoint)
    os.kill(os.getpid(), signal.SIGKILL)

CheckpointFolder.save_last = save_and_die
sys.exit(main(sys.argv[1:]))
"""
SIGNALLED_AFTER_THE_WORK = """
import os, signal, sys
from planner.trainer import Trainer
from planner.cli import main

def run_and_signal(*arguments, run=Trainer._run, **options):
    result = run(*arguments, **options)
    os.kill(os.getpid(), signal.SIGTERM)
    return result

Trainer._run = run_and_signal
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def sites(cli):
    write_site(Path("sites/train/north"), drives=2)
    write_site(Path("sites/val/south"), drives=1, y=50.0)
    save_model(LaneGCN(DefaultFeatures(), width=8, lane_blocks=1, fusion_layers=1), "start.pt")


def learning(command, folder, steps=1, lr=0.001, *keys):
    own = f"trainer.max_steps={steps}", f"trainer.optimizer.lr={lr}", f"output_dir={folder}"
    return *command.split(), *DATA, *COMMANDS[command], *own, *keys


def killed_at_its_first_checkpoint(arguments):
    return subprocess.run([PLANNER[0], "-c", DIE, *arguments], capture_output=True).returncode


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def configured(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())["trainer"]


def table(cli, *runs):
    status, printed = cli("table", *runs, "format=csv")
    assert status == 0, printed
    return list(csv.DictReader(io.StringIO(printed)))


def drive(cli, checkpoint, folder, planner="ml"):
    keys = f"planner={planner}", f"planner.checkpoint={checkpoint}", f"output_dir={folder}"
    return cli("simulate", *DATA, *keys, "scenario_filter.limit_total_scenarios=1")


@pytest.mark.parametrize("command", COMMANDS)
def test_other_settings_or_inputs_are_refused_and_change_nothing(cli, command):
    assert cli(*learning(command, "run", 2))[0] == 0
    before = files("run")

    def refused(cause, steps=3, lr=0.001, *keys):
        status, printed = cli(*learning(command, "run", steps, lr, *keys))
        assert status == 2 and cause in printed, printed
        assert files("run") == before

    refused("trainer.optimizer.lr was 0.001 and is now 0.5", 2, 0.5)
    refused("run", 3, 0.001, "seed=1")
    refused("already past trainer.max_steps=1", 1)
    for path, old, new, cause in (
        ("sites/train/north/drive_north_0.csv", ",4.5,1.9", ",4.6,1.9", "logs"),
        ("sites/val/south/drive_south_0.csv", ",4.5,1.9", ",4.6,1.9", "logs"),
        ("sites/train/north/lanes.csv", ",36", ",37", "maps"),
    ):
        edit(path, old, new)
        refused(cause)
        edit(path, new, old)
    assert cli(*learning(command, "run", 3))[0] == 0


def test_reinforce_does_not_resume_under_an_edited_reader():
    shutil.copy(ROOT / "examples/own_logs.py", "reader.py")

    def reinforce(steps):
        arguments = [word.replace(READER, "reader.py:Sites") for word in learning("reinforce", "run", steps)]
        return subprocess.run([*PLANNER, *arguments], capture_output=True, text=True)

    assert reinforce(1).returncode == 0
    edit("reader.py", "3.6", "7.2")
    assert "have changed since this training began: reader" in reinforce(2).stderr


def test_another_starting_point_is_another_training(cli):
    for seed in (0, 1):
        assert cli(*learning("train", f"start{seed}", 1, 0.001, f"seed={seed}"))[0] == 0
    first, second = (f"start_from=start{seed}/checkpoints/last.pt" for seed in (0, 1))
    assert cli(*learning("train", "run", 1, 0.001, first))[0] == 0
    status, printed = cli(*learning("train", "run", 1, 0.001, second))
    assert status == 2 and "have changed since this training began: start_from" in printed


def test_a_kill_leaves_no_summary_or_keys_of_the_earlier_weights(cli):
    assert cli(*learning("train", "run", 1))[0] == 0
    longer = learning("train", "run", 2, 0.5, "trainer.accept_changed_settings=true")
    assert killed_at_its_first_checkpoint(longer) == -signal.SIGKILL
    assert saved(Path("run"))["step"] == configured("run")["max_steps"] == 2
    assert not Path("run/summary.json").exists()


def test_a_run_keeps_its_labels_when_its_training_goes_on_or_is_gone(cli):
    for steps, lr in ((1, 0.001), (2, 0.5)):
        assert cli(*learning("train", "run", steps, lr, "trainer.accept_changed_settings=true"))[0] == 0
        assert drive(cli, "run/checkpoints/last.pt", f"runs/{steps}")[0] == 0
    shutil.rmtree("run")
    assert [row["trainer.optimizer.lr"] for row in table(cli, "runs")] == ["0.001", "0.001 then 0.5"]


def test_weights_scored_in_mid_training_never_pass_for_a_finished_seed(cli):
    assert cli(*learning("train", "first", 2))[0] == 0
    second = learning("train", "second", 2, 0.001, "seed=1", "trainer.checkpoint_every_steps=1")
    assert killed_at_its_first_checkpoint(second) == -signal.SIGKILL
    for name in ("first", "second"):
        assert drive(cli, f"{name}/checkpoints/last.pt", f"runs/{name}")[0] == 0
    assert cli(*second)[0] == 0
    assert ["did not finish" in row["nonreactive remarks"] for row in table(cli, "runs")] == [False, True]


def test_exported_weights_and_a_test_say_what_made_them(cli):
    for lr in (0.001, 0.01):
        assert cli(*learning("train", f"run{lr}", 1, lr))[0] == 0
        assert cli("export", f"checkpoint=run{lr}/checkpoints/last.pt", f"to={lr}.pt")[0] == 0
        assert drive(cli, f"{lr}.pt", f"runs/{lr}")[0] == 0
    assert {row["trainer.optimizer.lr"] for row in table(cli, "runs")} == {"0.001", "0.01"}
    assert cli("test", "checkpoint=0.01.pt", f"data={READER}", "output_dir=tested")[0] == 0
    summary = json.loads(Path("tested/summary.json").read_text())
    assert summary["record"]["inputs"]["checkpoint"] == file_digest(Path("0.01.pt"))
    assert summary["training"]["settings"]["trainer.optimizer.lr"] == 0.01


@pytest.mark.parametrize("log", ["train/north/drive_north_0", "val/south/drive_south_1"])
def test_reinforce_names_the_logs_that_it_cannot_read(cli, log):
    Path(f"sites/{log}.csv").write_text("not a log")
    assert cli(*learning("reinforce", "run"))[0] == 1
    assert [one["log_name"] for one in json.loads(Path("run/failures.json").read_text())] == [Path(log).name]


def change_the_data(draw):
    logs = sorted(Path("sites").rglob("drive_*.csv"))
    log, name = draw.choice(logs), f"drive_{draw.getrandbits(24):x}.csv"
    match draw.choice(["edit", "copy", "rename"]):
        case "edit":
            log.write_text(log.read_text().replace(",180,", f",18{draw.randrange(1, 10)},", 50))
        case "copy":
            shutil.copy(log, log.with_name(name))
        case "rename":
            log.rename(log.with_name(name))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_in_any_order_weights_are_those_of_fresh_folders_and_labels_are_true(cli, seed):
    draw, seen, rates = random.Random(seed), Counter(), {}
    ways = ["plain"] * 10 + ["killed", "swept"] * 2
    draw.shuffle(ways)
    for turn, way in enumerate(ways):
        if draw.random() < 0.3:
            change_the_data(draw)
        command, lr = draw.choice(sorted(COMMANDS)), draw.choice([0.001, 0.001, 0.01])
        steps, sweep = 1 + turn // 4, f"{list(COMMANDS).index(command)}-{draw.randrange(2)}"
        folder = Path(sweep, "0")
        arguments = learning(command, folder, steps, lr)
        if way == "killed":
            status = killed_at_its_first_checkpoint(arguments)
        elif way == "swept":
            status = cli(*learning(command, sweep, steps, lr, "-m", "seed=choice(0)"))[0]
        else:
            status = cli(*arguments)[0]
        seen[status] += 1
        assert status in {"plain": (0, 2), "killed": (0, 2, -signal.SIGKILL), "swept": (0, 1)}[way]

        if (checkpoint := folder / "checkpoints/last.pt").exists():
            assert (
                saved(folder)["record"]["settings"]["trainer.optimizer.lr"]
                == configured(folder)["optimizer"]["lr"]
            )
        if (summary := folder / "summary.json").exists():
            assert json.loads(summary.read_text())["steps"] == saved(folder)["step"]
        if status > 0 and draw.random() < 0.7:  # as the message advises
            for path in (sweep, "cache"):
                shutil.rmtree(path, ignore_errors=True)
        if status:
            continue

        own_cache = [f"cache.path=cache{turn}"] * (command == "train")
        assert cli(*learning(command, f"fresh{turn}", steps, lr, *own_cache))[0] == 0
        torch.testing.assert_close(
            saved(folder)["model"], saved(Path(f"fresh{turn}"))["model"], rtol=0, atol=0
        )
        if command == "train" and draw.random() < 0.5:
            exported = Path(f"{turn}{draw.choice(['.ckpt', '.pt'])}")
            assert cli("export", f"checkpoint={checkpoint}", f"to={exported}")[0] == 0
            checkpoint = exported
        assert drive(cli, checkpoint, f"runs/{turn}", "policy" if command == "reinforce" else "ml")[0] == 0
        assert all("south" in log.parent.name for log in scored_logs(f"runs/{turn}"))
        rates[f"runs/{turn}"] = None if checkpoint.suffix == ".ckpt" else lr

    assert seen[0] >= 5 and seen[2] >= 1, seen
    for rate in (0.001, 0.01):
        other = next(run for run in rates if rates[run] not in (rate, None))
        for run in (run for run in rates if rates[run] == rate):
            labels = [row["trainer.optimizer.lr"] for row in table(cli, run, other)]
            assert labels == [str(rate), str(rates[other])]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_in_any_order_a_benchmarks_run_is_that_of_a_fresh_folder(
    cli, town, town_root, mirror, monkeypatch, seed
):
    def write(number):
        tagged = [(f"{number + 1:016x}", "changing_lane")]
        write_log(town.logs[0].path, Path(f"logs/{log_name(number)}.db"), number, tagged)

    def result(folder):
        run = Run.open(folder)
        return run.scores.select(["scenario", "score"]), run.summary["benchmark"], run.summary["partial"]

    mirror.make_up_split(val=[log_name(0), log_name(1)])
    keys = {"scenario_tokens": [f"{number:016x}" for number in (1, 2)], "scenario_types": ["changing_lane"]}
    file = mirror.made_up(BENCHMARKS["val14"].file, keys)
    monkeypatch.setitem(BENCHMARKS, "val14", replace(BENCHMARKS["val14"], file=file))
    write(0)
    common = (
        "data.root=logs",
        f"data.maps={town_root / 'maps'}",
        "planner=simple",
        "mode=reactive",
        "workers=1",
    )
    choices = [
        ("scenario_filter.scenario_types=[changing_lane]",),  # the very scenarios of the next
        ("benchmark=val14",),
        *(("benchmark=hard-cases", "scenario_filter.scenario_types=[nudge]", f"seed={n}") for n in range(2)),
    ]
    draw, seen = random.Random(seed), Counter()
    for turn in range(16):
        if draw.random() < 0.2:
            second = Path(f"logs/{log_name(1)}.db")
            second.unlink() if second.exists() else write(1)
        chosen, folder = draw.choice(choices), f"run{draw.randrange(2)}"
        before = files(folder)
        status, printed = cli("simulate", *common, *chosen, f"output_dir={folder}")
        seen[status, bool(before)] += 1
        if status:
            assert status == 2 and before and files(folder) == before, printed
            if draw.random() < 0.5:
                shutil.rmtree(folder)
            continue
        assert cli("simulate", *common, *chosen, f"output_dir=fresh{turn}")[0] == 0
        assert result(folder) == result(f"fresh{turn}")
        name = chosen[0].partition("benchmark=")[2]
        assert (result(folder)[1] or {"name": ""})["name"] == name
        assert Run.open(folder).record.settings.get("benchmark") == (name or None)
    assert len(seen) == 3, seen  # begun, continued and refused


def scored_logs(run):
    names = set(Run.open(run).scores["log_name"].to_pylist())
    found = [
        path for path in Path("sites").rglob("drive_*.csv") if any(name.endswith(path.stem) for name in names)
    ]
    assert found
    return found


@pytest.mark.parametrize("command", COMMANDS)
def test_a_signal_after_the_last_checkpoint_does_not_cost_the_summary(command):
    subprocess.run([PLANNER[0], "-c", SIGNALLED_AFTER_THE_WORK, *learning(command, "run")], check=True)
    assert json.loads(Path("run/summary.json").read_text())["steps"] == saved(Path("run"))["step"]


def test_in_any_order_both_stages_are_those_of_a_fresh_folder_or_are_refused(cli):
    def training(folder, imitated, tuned, rounds):
        small = "model.width=8", "features.lane_radius_m=20", "sampling.generated_worlds=2"
        small += "scenario_filter.timestamp_threshold_s=2", "trainer.batch_size=4", "trainer.max_steps=2"
        small += "trainer.resume=true", "fine_tuning.scenarios=2", "fine_tuning.minibatches=1"
        shares = f"sampling.generated_share={imitated}", f"fine_tuning.generated_share={tuned}"
        return "train", *DATA, *small, *shares, f"fine_tuning.rounds={rounds}", f"output_dir={folder}"

    def weights(folder, rounds):
        return saved(Path(folder, "fine_tuned" if rounds else ""))["model"]

    draw, seen = random.Random(0), Counter()
    for turn in range(12):
        keys = draw.choice([0, 0.5, 0.5]), draw.choice([0, 0.5, 0.5]), draw.choice([0, 1, 2])
        before = files("run")
        status, printed = cli(*training("run", *keys))
        seen[status, bool(before)] += 1
        if status:
            assert status == 2, printed
            assert all(path.read_bytes() == before[path] for path in before if path.suffix == ".pt")
            if draw.random() < 0.5:
                shutil.rmtree("run")
            continue
        assert cli(*training(f"fresh{turn}", *keys), f"cache.path=cache{turn}")[0] == 0
        torch.testing.assert_close(weights("run", keys[2]), weights(f"fresh{turn}", keys[2]), rtol=0, atol=0)
    assert len(seen) == 3, seen  # begun, continued and refused


@pytest.mark.parametrize("command", ["train", "reinforce start_from=start.pt"])
def test_a_training_does_not_go_on_silently_in_the_worlds_of_another_generator(cli, monkeypatch, command):
    shares = "sampling.generated_share=0.5", "sampling.generated_worlds=2"
    keys = shares if command == "train" else ("grpo.generated_share=0.5",)
    assert cli(*learning(command, "run", 1, 0.001, *keys))[0] == 0
    monkeypatch.setattr("planner.datasets.generated._KEEPS_LEFT", 0.9)
    status, printed = cli(*learning(command, "run", 2, 0.001, *keys))
    assert status == 2 and "the code of the generated worlds has changed" in printed, printed
    assert cli(*learning(command, "run", 2, 0.001, *keys, "accept_changed_code=true"))[0] == 0


def test_in_any_order_self_play_and_its_traffic_follow_from_their_keys(cli):
    def self_play(folder, data_seed, steps):
        small = "data.worlds=10", "ppo.envs=16", "ppo.minibatches=2", "closed_loop.scenarios=1", "workers=1"
        own = f"data.seed={data_seed}", f"trainer.max_steps={steps}", f"output_dir={folder}"
        return "reinforce", "recipe=self_play", *small, *CONSTANT, *own

    def weights(folder):
        return saved(Path(folder))["model"]["policy.actor.weight"]

    def traffic(folder, data_seed, workers):
        data = "data=generated", f"data.seed={data_seed}", "data.worlds=4", f"workers={workers}"
        driver = "mode=reactive", "traffic=policy", "traffic.checkpoint=fresh/checkpoints/last.pt"
        return cli("simulate", *data, "planner=log_future", *driver, f"output_dir={folder}")[0]

    def boxes(folder):
        return {one.scenario: one.objects.position.round(3).tolist() for one, _ in Run.open(folder)}

    assert cli(*self_play("fresh", 5, 5))[0] == 0
    assert killed_at_its_first_checkpoint(self_play("run", 5, 5)) == -signal.SIGKILL
    for data_seed, steps, status in ((6, 3, 2), (5, 3, 0), (6, 5, 2), (5, 5, 0)):
        assert cli(*self_play("run", data_seed, steps))[0] == status
    assert torch.equal(weights("run"), weights("fresh"))

    assert [traffic("one", 0, 1), traffic("two", 0, 2), traffic("one", 1, 1), traffic("other", 1, 1)] == [
        0,
        0,
        2,
        0,
    ]
    assert boxes("one") == boxes("two") and boxes("one").keys().isdisjoint(boxes("other"))
