import os
import shutil
import subprocess
import sys

import pytest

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


ON_THREE_WORKERS = """
import logging, sys
from planner.support.workers import Workers

def task(number):
    from planner.support.kernels import kernel

    if number < int(sys.argv[1]):
        return 2 * number
    namespace = {"__name__": "planner.support.kernels"}
    exec(compile("def double(x): return 2 * x", f"double{number}.py", "exec"), namespace)
    return kernel(namespace["double"])(number)

logging.basicConfig(level="INFO")
print(sorted(Workers(3).run(task, range(3))))
"""


@pytest.mark.parametrize("first_to_compile", [0, 2])
def test_whichever_workers_compile_it_is_said_once(tmp_path, first_to_compile):
    for number in range(3):
        (tmp_path / f"double{number}.py").touch()
    environment = os.environ | {"PLANNER_HOME": str(tmp_path / "home")}
    done = subprocess.run(
        [sys.executable, "-c", ON_THREE_WORKERS, str(first_to_compile)],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == "[(0, 0), (1, 2), (2, 4)]", done.stderr
    assert done.stderr.count("Compiling kernels") == 1
