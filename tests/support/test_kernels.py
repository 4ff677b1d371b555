import os
import shutil
import subprocess
import sys

from tests.conftest import ROOT


def test_a_kernel_compiles_once_and_again_when_a_kernel_or_constant_that_it_uses_changes(tmp_path):
    package = tmp_path / "planner"
    shutil.copytree(ROOT / "planner/support", package / "support")
    (package / "__init__.py").touch()
    (package / "plain.py").write_text("STEP = 0")
    start = "from planner.support.kernels import kernel\n"
    (package / "outer.py").write_text(
        f"{start}from planner.inner import inner\nfrom planner.plain import STEP\n"
        "@kernel\ndef outer(): return inner() + STEP"
    )
    script = (
        "import logging; logging.basicConfig(level='INFO'); from planner.outer import outer; print(outer())"
    )

    def run():
        environment = os.environ | {"PLANNER_HOME": str(tmp_path / "home"), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.stdout.strip(), "Compiling kernels" in done.stderr

    (package / "inner.py").write_text(f"{start}@kernel\ndef inner(): return 1")
    assert [run(), run()] == [("1", True), ("1", False)]
    (package / "inner.py").write_text(f"{start}@kernel\ndef inner(): return 2")
    assert run() == ("2", True)
    (package / "plain.py").write_text("STEP = 10")
    assert run() == ("12", True)
