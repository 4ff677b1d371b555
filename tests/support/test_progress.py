import re
from types import SimpleNamespace

from planner.support import progress


def test_off_a_terminal_progress_is_plain_lines_with_rate_and_time_left(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PLAIN_LINE_EVERY_S", -1)
    with progress.progress("Working", 2) as advance:
        advance(1, "[bold]half")
        advance(1, "all")
    lines = r"Working  1/2  [\d,.]+/s  \d+:\d\d:\d\d left  \[bold\]half\nWorking  2/2  [\d,.]+/s  all\n"
    assert re.fullmatch(lines, capsys.readouterr().err)


def test_a_long_start_up_leaves_the_rate_but_a_burst_does_not_inflate_it(capsys, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "PLAIN_LINE_EVERY_S", -1)
    monkeypatch.setattr(progress, "time", clock)
    with progress.progress("Working", 600) as advance:
        for clock.now, count in (200.0, 1), (200.0, 99), (300.0, 200):
            advance(count)
    _, burst, settled = capsys.readouterr().err.splitlines()
    assert "  0.5/s  " in burst and settled.endswith("2.0/s  0:02:30 left")
