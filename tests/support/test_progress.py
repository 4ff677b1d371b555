import re

from planner.support import progress


def test_off_a_terminal_progress_is_plain_lines_with_rate_and_time_left(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PLAIN_LINE_EVERY_S", -1)
    with progress.progress("Working", 2) as advance:
        advance(1, "[bold]half")
        advance(1, "all")
    lines = r"Working  1/2  [\d,.]+/s  \d+:\d\d:\d\d left  \[bold\]half\nWorking  2/2  [\d,.]+/s  all\n"
    assert re.fullmatch(lines, capsys.readouterr().err)
