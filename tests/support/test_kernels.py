import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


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


TINY = """
import time
from numba.core import event
from planner.support.kernels import kernel

@kernel
def inner(x): return 2 * x

@kernel
def outer(x): return inner(x) + 1

class Say(event.Listener):
    def on_start(self, started):
        if started.data["dispatcher"] in (inner, outer):
            print("compiling", flush=True)
            time.sleep(PAUSE_S)
    def on_end(self, _): ...

PAUSE_S = 0
event.register("numba:compile", Say())
"""


@pytest.fixture
def run_tiny(tmp_path):
    (tmp_path / "tiny.py").write_text(TINY)

    def run(script):
        environment = os.environ | {"PLANNER_HOME": str(tmp_path / "home")}
        command = sys.executable, "-c", f"import tiny\n{script}"
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.count("compiling"), done.stdout.splitlines()[-1]

    return run


def test_a_damaged_kernel_is_compiled_again_and_kept(run_tiny, tmp_path):
    both = "print(tiny.outer(3), tiny.outer(0.25))"
    assert run_tiny(both) == (4, "7 1.5")
    (index,) = tmp_path.rglob("*outer*.nbi")
    os.truncate(index, index.stat().st_size // 2)
    cut, flipped = sorted(tmp_path.rglob("*inner*.nbc"))
    os.truncate(cut, 100)
    code = flipped.read_bytes()
    flipped.write_bytes(code[:500] + bytes([code[500] ^ 1]) + code[501:])
    assert [run_tiny(both), run_tiny(both)] == [(4, "7 1.5"), (0, "7 1.5")]


def test_a_kernel_runs_when_the_disk_is_full_and_no_other_takes_its_place(run_tiny, tmp_path):
    assert run_tiny("print(tiny.outer(3))") == (2, "7")
    for index in tmp_path.rglob("*.nbi"):
        os.truncate(index, 0)
    # There is room for a new index, which then points to the old code.
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))\n"
    assert run_tiny(f"{full}print(tiny.outer(0.25))") == (2, "1.5")
    assert run_tiny("print(tiny.outer(0.25))") == (2, "1.5")


def test_a_cold_kernel_compiles_in_one_worker_only(run_tiny, tmp_path):
    (tmp_path / "tiny.py").write_text(TINY.replace("PAUSE_S = 0", "PAUSE_S = 0.5"))
    script = "from planner import Workers; print(sorted(Workers(2).run(lambda x: tiny.outer(x), [1, 2])))"
    assert run_tiny(script) == (2, "[(1, 3), (2, 5)]")
