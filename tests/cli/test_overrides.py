import subprocess
import sys
from pathlib import Path

import pytest

from planner import InputError
from planner.cli import COMMANDS, cache, report, simulate, train
from planner.cli.output import recorded
from planner.cli.overrides import parse, recipes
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


def test_a_long_value_an_unset_key_or_a_dashed_option_is_no_path():
    assert parse(report.Options, ["runs", "title=" + "long " * 100]).paths == (Path("runs"),)
    assert parse(report.Options, ["runs", "~title"]).paths == (Path("runs"),)
    with pytest.raises(InputError, match="Did you mean output_dir="):
        parse(report.Options, ["runs", "--output_dir=out"])


def test_settings_without_annotations_are_read_as_they_look():
    def mine(rate=None, gains=(1, 2), steps=1, start=None, flag=None): ...

    typed = {"rate": "1e-3", "gains": "3,0.5", "steps": "010", "start": "12:30", "flag": "true"}
    expected = {"rate": 0.001, "gains": [3, 0.5], "steps": 10, "start": "12:30", "flag": True}
    assert typed_arguments(mine, typed, "planner") == expected


@pytest.mark.parametrize("recipe", recipes())
def test_every_recipe_is_valid(recipe):
    assert parse(train.Options, [f"recipe={recipe}"]) != train.Options()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("outputdir=x", "Did you mean output_dir?"),
        ("trainer.batch_size=many", "trainer.batch_size=many: expected a whole number"),
        ("trainer.batch_size=0", "trainer.batch_size=0: must be"),
        ("trainer.precision=fp8", "expected fp32 or bf16 or fp16 or auto"),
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


@pytest.fixture
def few(tmp_path):
    (tmp_path / "few.yaml").write_text("limit_total_scenarios: 3\nscenario_tokens: [0012345678901234]\n")
    return tmp_path / "few.yaml"


def limit_and_tokens(options):
    wanted = options.scenario_filter.resolved({}, None)
    return wanted.limit_total_scenarios, wanted.scenario_tokens


@pytest.mark.parametrize(
    ("argument", "limit"),
    [("{}=null", None), ("~{}", None), ("~{}=3", None), ("{}=", None), ("{}=5", 5), ("seed=1", 3)],
)
def test_a_key_is_unset_over_a_filter_file_and_config_yaml_repeats_that(tmp_path, few, argument, limit):
    key = "scenario_filter.limit_total_scenarios"
    options = parse(simulate.Options, [f"scenario_filter.file={few}", argument.format(key)])
    with recorded(tmp_path / "run", options):
        again = [f"config={tmp_path / 'run/config.yaml'}"]
    expected = limit, ("0012345678901234",)
    assert limit_and_tokens(options) == limit_and_tokens(parse(simulate.Options, again)) == expected
    assert limit_and_tokens(parse(simulate.Options, [*again, f"~{key}"])) == (None, expected[1])


def test_a_config_file_of_the_users_unsets_a_key_of_a_filter_file(tmp_path, few):
    (tmp_path / "mine.yaml").write_text(f"scenario_filter:\n  file: {few}\n  limit_total_scenarios: null\n")
    options = parse(simulate.Options, [f"config={tmp_path / 'mine.yaml'}"])
    assert limit_and_tokens(options) == (None, ("0012345678901234",))


def test_a_key_that_cannot_be_null_goes_back_to_its_default(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "seed: 4\nplugins: [a.py]\ncache: {path: b}\ntrainer: {batch_size: 5}"
    )
    unset = ["~seed", "plugins=null", "cache.path=null", "~trainer"]
    assert parse(train.Options, [f"config={tmp_path / 'mine.yaml'}", *unset]) == train.Options()


@pytest.mark.parametrize(
    ("first", "line", "cause"),
    [
        ("&a0 [x]", "&a{n} [{aliases}]", "aliases repeat too much"),
        ("x", "{references}", "more than 200 values"),
    ],
)
def test_a_config_file_that_grows_without_bound_is_refused(tmp_path, first, line, cause):
    lines = [
        f"a{n}: " + line.format(n=n, aliases=f"*a{n - 1}," * 9, references=f"${{a{n - 1}}}" * 9)
        for n in range(1, 10)
    ]
    (tmp_path / "mine.yaml").write_text("\n".join([f"a0: {first}", *lines]))
    with pytest.raises(InputError, match=cause):
        parse(train.Options, [f"config={tmp_path / 'mine.yaml'}"])


@pytest.mark.parametrize(
    "keys",
    [
        f"lockstep={10**20}",
        f"seed={10**20}",
        "features.history_s=1e8",
        "features.history_step_s=1e-9",
        "features.future_s=1e12",
        f"features.future_poses={10**15}",
        f"features.max_agents={10**15}",
        f"features.route_nodes={10**15}",
        f"features.lane_scales=[1,{10**15}]",
        "features.lane_node_m=1e-9",
        "features=devkit features.history_s=1e30",
        f"features=devkit features.lane_hops={10**15}",
    ],
)
def test_an_absurd_size_is_refused(cli, town_root, keys):
    status, printed = cli(
        "simulate" if "lockstep" in keys else "cache", f"data.root={town_root}", *keys.split()
    )
    assert status == 2
    assert printed.startswith("error: " + keys.split()[-1].partition("=")[0]), printed
