import subprocess
import sys
from pathlib import Path

import pytest

from planner import InputError
from planner.cli import COMMANDS, cache, report, simulate, train
from planner.cli.overrides import parse, presets
from planner.support.plugins import typed_arguments


def test_paths_are_taken_as_typed():
    for path in ["runs/epoch=9-step=80.ckpt", "a b/c,d/é ü.pt", "x:y(1)#2.pt", "1e5"]:
        options = parse(simulate.Options, ["planner=ml", f"planner.checkpoint={path}", f"output_dir={path}"])
        assert options.planner["checkpoint"] == path
        assert options.output_dir == Path(path)
    for hydra_style in [r"runs/epoch\=9.ckpt", "'runs/epoch=9.ckpt'"]:
        assert parse(simulate.Options, [f"output_dir={hydra_style}"]).output_dir == Path("runs/epoch=9.ckpt")


@pytest.mark.parametrize("template", ["[{},{}]", "{},{}", "['{}', \"{}\"]"])
def test_tokens_that_look_like_numbers_stay_text(template):
    tokens = "1e00123456789012", "0012345678901234"
    options = parse(simulate.Options, ["+scenario_filter.scenario_tokens=" + template.format(*tokens)])
    assert options.scenario_filter.scenario_tokens == tokens


def test_values_take_the_type_of_their_key(monkeypatch):
    monkeypatch.setenv("RUNS", "/somewhere")
    keys = ["trainer.val_check_interval=1.0", "trainer.limit_val_batches=1", "trainer.optimizer.lr=5e-5"]
    keys += ["trainer.optimizer.betas=[0.8,0.9]", "trainer.resume=True", "trainer.max_steps=null", "seed=3"]
    options = parse(train.Options, [*keys, "output_dir=${oc.env:RUNS}/${seed}"])
    trainer = options.trainer
    assert (type(trainer.val_check_interval), type(trainer.limit_val_batches)) == (float, int)
    assert (trainer.optimizer.lr, trainer.optimizer.betas) == (5e-5, (0.8, 0.9))
    assert (trainer.resume, trainer.max_steps, options.output_dir) == (True, None, Path("/somewhere/3"))


def test_the_command_line_outranks_a_file_which_outranks_a_recipe(tmp_path):
    (tmp_path / "mine.yaml").write_text("trainer:\n  batch_size: 5\n  max_steps: 6\n")
    options = parse(train.Options, ["trainer.max_steps=7", f"config={tmp_path / 'mine.yaml'}", "recipe=demo"])
    assert (options.trainer.max_steps, options.trainer.batch_size) == (7, 5)
    assert options.trainer.schedule.name == "cosine"


def test_a_files_empty_heading_has_no_keys(tmp_path):
    (tmp_path / "mine.yaml").write_text("trainer:\nsampling:\n")
    options = parse(train.Options, [f"config={tmp_path / 'mine.yaml'}", "trainer.max_steps=7"])
    assert (options.trainer.max_steps, options.sampling) == (7, train.Options().sampling)


def test_a_tilde_is_the_home_folder_in_every_path(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    options = parse(train.Options, ["scenario_filter.file=~/tokens.txt", "start_from=~/best.pt"])
    assert options.scenario_filter.file.parent == options.start_from.parent == Path("/home/me")


def test_a_long_value_or_a_dashed_option_is_no_path():
    assert parse(report.Options, ["runs", "title=" + "long " * 100]).paths == (Path("runs"),)
    with pytest.raises(InputError, match="Did you mean output_dir="):
        parse(report.Options, ["runs", "--output_dir=out"])


def test_settings_without_annotations_are_read_as_they_look():
    def mine(rate=None, gains=(1, 2), steps=1, start=None, flag=None): ...

    typed = {"rate": "1e-3", "gains": "3,0.5", "steps": "010", "start": "12:30", "flag": "true"}
    expected = {"rate": 0.001, "gains": [3, 0.5], "steps": 10, "start": "12:30", "flag": True}
    assert typed_arguments(mine, typed, "planner") == expected


@pytest.mark.parametrize("recipe", presets("recipe"))
def test_every_recipe_is_valid(recipe):
    assert parse(train.Options, [f"recipe={recipe}"]) != train.Options()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("outputdir=x", "Did you mean output_dir?"),
        ("trainer.batch_size=many", "trainer.batch_size=many: expected a whole number"),
        ("trainer.batch_size=0", "trainer.batch_size=0: must be"),
        ("trainer.precision=fp8", "expected fp32 or bf16 or fp16"),
        ("trainer=fast", "trainer: expected keys and values"),
        ("--seed", "options are written key=value"),
        ("--config=mine.yaml", "Did you mean config=?"),
        ("--output-dir", "Did you mean output_dir=?"),
        ("config=[a,b]", "expected a path"),
        ("cache.path=~nobody-of-this-name/cache", "no such home folder"),
        ("recipe=dmeo", "Did you mean demo?"),
        ("output_dir=${nowhere}", "nowhere"),
        ("config=absent.yaml", "absent.yaml: cannot be read"),
    ],
)
def test_a_mistake_is_named(argument, message):
    with pytest.raises(InputError) as raised:
        parse(train.Options, [argument])
    assert message in str(raised.value)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_keys_and_an_example(cli, command):
    status, printed = cli(command, "--help")
    assert status == 0
    assert "Keys, with their defaults" in printed
    assert f"planner {command}" in printed.partition("Example:")[2]


def test_the_overview_imports_no_library():
    script = "import sys, planner.cli; planner.cli.main(['--help']); sys.exit('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert all(command in done.stdout for command in COMMANDS)


def test_a_recipe_gives_each_command_the_keys_that_it_has():
    caching, training = (parse(kind, ["recipe=interaction"]) for kind in (cache.Options, train.Options))
    assert (caching.features, caching.scenario_filter) == (training.features, training.scenario_filter)
