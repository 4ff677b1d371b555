"""Token lists, filter files and splitter files."""

import os

import pytest

from planner.datasets.selection.filter import ScenarioFilter, read_filter
from planner.datasets.selection.splits import Split, logs_of, read_splitter, sides_of
from planner.support.errors import InputError

A, B, C = TOKENS = ("ab12cd34ef567890", "1e00123456789012", "0012345678901234")
SPLITTER = "_target_: x\nlog_splits:\n  train: [a, b.db]\n  val:\n    - c\n  test: []\n"


@pytest.fixture
def saved(tmp_path):
    def save(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", f"{A}\n{B}\n{C}"),
        ("t.txt", f"Scénarios to run\r\n\r\n {A.upper()} \r\n# hard ones\r\n{B}  # why\r\n{C}\r\n{A}\r\n"),
        ("t.txt", f"{A}, {B}, {C}\r"),
        ("t.csv", f'token\n\'{A}\n="{B}"\n"{C}"\n'),
        ("t.csv", f"Résumé\nlog;Token;score\nx;{A};0,5\n;;\ny;{B};1\nz;{C};1\n"),
        ("t.csv", f"sep=;\nscene;token\n{C};{A}\n{A};{B}\n{B};{C}\n"),
        ("t.csv", f"```csv\nlog,token,time\n,,s\nx,{A},1\ny,{B},1\nz,{C},1\nTotal,,3\n```\n"),
        ("t.json", f'// mine\n["{A}", "{B}", "{C}"]'),
        ("t.tsv", f"log\ttoken\nx\t{A}\ny\t{B}\nlog\ttoken\nz\t{C}\n"),
        ("t.txt", f"log  token\nx    {A}\ny    {B}\nz    {C}\n"),
        ("t.txt", f"My token list\n{A} {B} {C}\n"),
        ("t.json", f'["{A}", "{B}", "{C}"]'),
        ("t.json", f'[{{"token": "{A}"}}, {{"token": "{B}"}}, {{"token": "{C}"}}]'),
        ("t.yaml", f"- {A}\r\n- {B}\r\n- {C}\r\n"),
        ("t.yaml", f"\n# Scénarios to run\r\n\r\n- {A}\n- {B}\n- {C}"),
        ("t.yaml", f"SCENARIO_TOKENS:\xa0[{A}, {B}, {C}]\n"),
        ("t.YML", f"_target_: x\nscenario_tokens: [{A}, {B}, '{C}']\nlog_names: null\n"),
    ],
)
def test_tokens_are_read_however_they_were_saved(saved, name, text, encoding):
    assert read_filter(saved(name, text, encoding)) == ScenarioFilter(scenario_tokens=TOKENS)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.txt", "", "lists no token"),
        ("t.txt", "\0\1\2", "not a text file"),
        ("t.csv", f"token\n{A}\n1.23457E+13\n", "spreadsheet"),
        ("t.csv", f"token\n12345678901234\n{A}\n", "spreadsheet"),
        ("t.csv", f"{A},{B}\n{B},{C}\n", "several columns"),
        ("t.tsv", f"x\t{A}\ny\t{B}\n", "the one to use `token`"),
        ("t.txt", f"{A[:-1]}g\n{B}\n", "is no token"),
        ("t.json", f'{{"hard": ["{A}"], "tokens": ["{B}"]}}', "expected a JSON list"),
        ("t.json", f'[{{"id": "{A}"}}]', "none of the columns token"),
        ("t.csv", f"log,token\nx,{A}\n{B}\n", "nothing in the column"),
        ("t.csv", f"token,token\n{A},{B}\n", "more than one column"),
        ("t.json", f'["{A}", ', "not valid JSON"),
        ("t.yaml", "a: [", "not valid YAML"),
        ("t.yaml", "map_names:\n\t- a", "at line 2, column 1"),
        ("t.yaml", "map_names: a\nmap_names: b", "map_names is given twice, at line 2"),
        ("t.yaml", "map_names: a\nMAP_NAMES: b", "given twice"),
        ("t.yaml", f"{A}\n{B}", f"'{A}' is neither .* at line 1"),
        ("t.yaml", "", "expected a scenario filter's keys"),
        ("t.yaml", "```yaml\nmap_names: a\n```", "at line 1"),
        ("t.yaml", "scenario_type: [a]", "Did you mean scenario_types"),
        ("t.yaml", "scenario_types: {a: 0.5}", "expected a list"),
        ("t.yaml", "scenario_tokens: []", "selects nothing"),
        ("t.yaml", "file: other.yaml", "cannot name another"),
        ("t.yaml", "limit_total_scenarios: 1.0", "share must be below 1"),
        ("t.yaml", "timestamp_threshold_s: inf", "timestamp_threshold_s"),
        ("t.yaml", "token_set_path: a.json", "goes together"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_cause(saved, name, text, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_filter(saved(name, text))


def test_a_huge_file_is_refused_unread(saved):
    os.truncate(path := saved("t.txt", A), 1 << 30)
    with pytest.raises(InputError, match="limit of 256 MB"):
        read_filter(path)


def test_keys_that_are_set_win_over_the_file(saved):
    path = saved("f.yaml", "limit_total_scenarios: 0.5\nshuffle: true\nmap_names: one")
    resolved = ScenarioFilter(file=path, shuffle=False).resolved({}, None)
    assert resolved == ScenarioFilter(limit_total_scenarios=0.5, shuffle=False, map_names=["one"])


def test_a_filter_may_refer_to_a_side_of_the_splitter(saved):
    wanted = ScenarioFilter(file=saved("f.yaml", "log_names: ${splitter.log_splits.val}"))
    assert wanted.resolved({}, saved("s.yaml", SPLITTER)).log_names == ("c",)
    assert wanted.resolved({"x": "val", "y": "train"}, None).log_names == ("x",)
    with pytest.raises(InputError, match=r"Give data\.splitter"):
        wanted.resolved({"y": None}, None)


def test_a_splitter_file_wins_over_folders(saved):
    path = saved("s.yaml", SPLITTER.replace("\n", "\r\n"), "utf-8-sig")
    assert read_splitter(path) == {"train": {"a", "b"}, "val": {"c"}, "test": set()}
    assert logs_of(Split("val", path), {"a": "val", "c": "train"}) == {"c"}


def test_a_splitter_may_have_upper_case_keys_and_a_lone_name(saved):
    path = saved("s.yaml", "LOG_SPLITS:\n  Train: [a, b]\n  val: c\n  test:\n")
    assert read_splitter(path) == {"train": {"a", "b"}, "val": {"c"}, "test": set()}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: [a]", "not a splitter file"),
        (SPLITTER.replace("- c", "- a"), "a is listed for training and"),
        (SPLITTER.replace("val:", "validation:"), "log_splits.validation is no split"),
        (SPLITTER.replace("- c", "c: d"), "log_splits.val=.*expected a list"),
        (SPLITTER + "  train: [d]\n", "not valid YAML .train is given twice"),
    ],
)
def test_a_bad_splitter_is_refused(saved, text, cause):
    with pytest.raises(InputError, match=f"s.yaml: {cause}"):
        read_splitter(saved("s.yaml", text))


def test_folders_split_logs_and_unplaced_ones_train():
    sides = sides_of({"a": "train", "b": "val", "c": "test", "d": None}, Split())
    assert [sides[name].name for name in "abcd"] == ["train", "val", "test", "train"]


def test_a_drawn_split_follows_its_seed_and_keeps_logs_on_their_side():
    def val(count, seed):
        return logs_of(Split("val", seed=seed), dict.fromkeys(map(str, range(count))))

    assert val(200, 0) != val(200, 1)
    assert val(200, 0) < val(400, 0)
    assert 25 < len(val(200, 0)) < 55
    assert {len(val(2, seed)) for seed in range(20)} == {1}


def test_an_unknown_side_is_refused():
    with pytest.raises(InputError, match=r"data\.split=dev"):
        Split("dev")
