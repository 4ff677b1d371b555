"""The package as users get it. Each new environment borrows this one's libraries, to spare gigabytes."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree's files."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "test", cwd=folder)
    return folder


def install(source, folder):
    venv.create(folder)
    packages = next(folder.glob("lib/python*/site-packages"))
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "bin/python",
        "install",
        "--no-deps",
        "--no-compile",
        source,
    )
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    where = run(folder / "bin/python", "-c", "import planner; print(planner.__file__)", cwd=folder)
    assert Path(where.strip()).is_relative_to(packages)
    return packages / "planner"


def files_in(package):
    return {
        str(path.relative_to(package))
        for path in package.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


def test_the_demo_runs_from_a_wheel_without_a_writable_home_and_a_git_url_installs_the_same(
    checkout, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it would put a checkout before the installed package
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", checkout)
    package = install(next((tmp_path / "dist").glob("*.whl")), tmp_path / "from-wheel")
    installed = files_in(package)
    assert installed == files_in(install(f"git+{checkout.as_uri()}", tmp_path / "from-git"))
    assert installed >= files_in(checkout / "planner") | {
        f"configs/{name}" for name in files_in(checkout / "configs")
    }

    for folder in ("empty", "temp"):
        (tmp_path / folder).mkdir()
    environment = {
        key: value for key, value in os.environ.items() if key not in ("PLANNER_HOME", "XDG_CACHE_HOME")
    }
    environment |= {
        "HOME": "/dev/null/home",
        "TMPDIR": str(tmp_path / "temp"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    small = ["logs=2", "steps=5", "scenarios=2", "workers=1"]
    printed = run(
        tmp_path / "from-wheel/bin/planner", "demo", *small, cwd=tmp_path / "empty", env=environment
    )
    assert "Compiling kernels" in printed and "constant velocity" in printed
    assert any((tmp_path / "empty").rglob("index.html"))
    assert any((tmp_path / "temp").rglob("*.nbi"))
    assert files_in(package) == installed
