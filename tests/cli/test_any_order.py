"""Random commands over shared folders, with edits in between: each gives what fresh folders give, or is refused."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from planner import Run
from planner.trainer import load_checkpoint
from tests.own_code import own  # noqa: F401

pytestmark = pytest.mark.slow


def outcome(command, folder):
    if command == "simulate":
        run = Run.open(folder)
        rows = run.scores.select(["log_name", "scenario", "score"]).to_pylist()
        return [row | {"traffic": run.summary["traffic"]} for row in rows]
    summary = json.loads(Path(folder, "summary.json").read_text())
    return [summary.get(key) for key in ("cached", "samples", "metrics", "train_logs", "val_logs")]


@pytest.mark.timeout(800)
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_each_result_equals_that_of_fresh_folders_or_is_refused(cli, town_root, own, seed):  # noqa: F811
    draw, values, seen = random.Random(seed), {"SCALE": 1.0, "GAIN": 1.0, "SPEED": 3.0}, Counter()
    builder, plugins = f"features.extra={own / 'Near'}", f"plugins={own.folder / 'mine.py'}"
    traffic = f"traffic={own / 'Cruise'}"

    def limit(*counts):
        return (
            f"data.root={town_root}",
            "workers=1",
            f"scenario_filter.limit_total_scenarios={draw.choice(counts)}",
        )

    def commands(checkpoint):
        steps = "trainer.max_steps=2", "trainer.batch_size=4", "trainer.resume=true"
        yield "cache", *limit(20, 40), builder, f"cache.overwrite={draw.random() < 0.6}"
        yield "train", *limit(20, 20, 40), builder, f"model={own / 'Small'}", *steps
        yield "simulate", *limit(1, 2), f"planner={own / 'Cruise'}", f"resume={draw.random() < 0.7}"
        yield "simulate", *limit(1, 2), "planner=idm", "mode=reactive", traffic, "resume=true"
        if checkpoint:
            yield "test", *limit(10, 30), f"checkpoint={checkpoint}", plugins
            yield "simulate", *limit(1, 2), "planner=ml", f"planner.checkpoint={checkpoint}", plugins

    checkpoint = None
    for turn in range(24):
        if draw.random() < 0.2:
            name = draw.choice(sorted(values))
            own.edit("helper.py", f"{name} = {values[name]}", f"{name} = {values[name] + 1}")
            values[name] += 1
        command, *keys = draw.choice(list(commands(checkpoint)))
        folder = "traffic" if traffic in keys else f"{command}{draw.randrange(2)}"
        status, printed = cli(command, *keys, f"output_dir={folder}")
        seen[status] += 1
        assert status in (0, 2), printed
        if status == 2:
            if draw.random() < 0.5:  # as the message advises
                shutil.rmtree("cache" if "cache.path" in printed else folder, ignore_errors=True)
            continue
        assert (
            cli(
                command,
                *keys,
                f"output_dir=fresh{turn}",
                *[f"cache.path=cache{turn}."] * (command != "simulate"),
            )[0]
            == 0
        )
        assert outcome(command, folder) == outcome(command, f"fresh{turn}"), (turn, command, keys)
        seen["traffic"] += traffic in keys
        if command == "train":
            checkpoint = shutil.copy(f"{folder}/checkpoints/last.pt", f"{turn}.pt")
        elif command == "test":
            assert json.loads(Path(folder, "summary.json").read_text())["training_logs"] == []
        elif "planner=ml" in keys:
            scored = {row["log_name"] for row in outcome(command, folder)}
            assert not scored & set(load_checkpoint(checkpoint)["metadata"]["training_logs"])
    assert seen[0] >= 8 and seen[2] >= 2 and seen["traffic"]
