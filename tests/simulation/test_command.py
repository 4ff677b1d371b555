"""What the user sees of `planner simulate` when some scenarios fail."""

import json
from pathlib import Path

import pytest

from tests.evaluation.helpers import Standin

pytestmark = pytest.mark.slow


def test_two_failures_of_ten_are_named_and_give_status_1(cli, shared):
    standin = Standin(shared)
    tokens, bad = standin.tokens[:10], standin.tokens[3:5]
    Path("flaky.py").write_text(
        "from tests.evaluation.helpers import Faulty\n"
        "class Flaky(Faulty):\n"
        f"    def __init__(self): super().__init__({dict.fromkeys(map(standin.start_us, bad), 'raise')})\n"
    )
    status, printed = cli(
        "simulate",
        f"data.root={shared / 'standin/logs'}",
        f"scenario_filter.scenario_tokens=[{','.join(tokens)}]",
        "planner=flaky.py:Flaky",
        "workers=1",
        "output_dir=run",
    )
    assert status == 1
    assert all(words in printed for words in ("8 of 10", "RuntimeError", *bad))
    assert json.loads(Path("run/summary.json").read_text())["scored"] == 8
    assert "8 of 10" in cli("inspect", "run")[1]
