"""The user's text never controls the terminal."""

import io
import shutil

from rich.table import Table
from rich.text import Text

from planner.support.console import PlainConsole
from planner.support.errors import InputError, some_of
from planner.support.terminal import PlainStream, printable

NAME = "a\x1b]0;title\x07\x1b[2J\x9b\u202eb"
SHOWN = r"a\x1b]0;title\x07\x1b[2J\x9b\u202eb"


def test_escape_sequences_in_names_are_spelled_out_by_every_command(cli, town_root, tmp_path):
    root = shutil.copytree(town_root, tmp_path / "town")
    (root / "logs" / f"{NAME}.db").write_text("no log")
    data = f"data.root={root}", "scenario_filter.limit_total_scenarios=1", "workers=1"
    for command in (
        ["inspect", root],
        ["cache", *data],
        ["simulate", *data, "planner=log_future", "mode=open_loop", f"output_dir={NAME}"],
        ["inspect", NAME],
        ["simulate", f"config={NAME}.yaml"],
    ):
        _, printed = cli(*command)
        assert SHOWN in printed
        assert not set(printed) & set("\x1b\x07\x9b\u202e")


def test_a_table_keeps_its_styles_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    table, screen = Table("Log"), io.StringIO()
    table.add_row(Text(NAME))
    PlainConsole(screen).print(table, Text(NAME, "bold"))
    assert "\x1b[1ma\\x1b]0;title" in screen.getvalue()
    assert not any(code in screen.getvalue() for code in ("\x1b]", "\x1b[2J", "\x9b"))


def test_ordinary_text_stays_and_a_librarys_colours_go():
    assert printable("é 场\t\x1b[1;31mred\x1b[0m\r\n\udcff") == "é 场\tred\n\\udcff"


def test_errors_and_lists_of_names_are_plain_outside_a_command_too():
    assert str(InputError(NAME)) == some_of([NAME]) == SHOWN


def test_a_name_that_the_terminal_cannot_show_is_spelled_out():
    screen = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    print("Zürich", file=PlainStream(screen))
    assert screen.buffer.getvalue() == b"Z\\xfcrich\n"
