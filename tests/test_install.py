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


@pytest.fixture(scope="module")
def from_wheel(checkout, tmp_path_factory):
    """The package's folder, in an environment of its own."""
    folder = tmp_path_factory.mktemp("wheel")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)  # it would put a checkout before the installed package
        run(sys.executable, "-m", "build", "--wheel", "--outdir", folder / "dist", checkout)
        return install(next((folder / "dist").glob("*.whl")), folder / "venv")


def test_a_wheel_holds_every_file_and_a_git_url_installs_the_same(
    checkout, from_wheel, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    installed = files_in(from_wheel)
    assert installed == files_in(install(f"git+{checkout.as_uri()}", tmp_path / "from-git"))
    assert installed >= files_in(checkout / "planner") | {
        f"configs/{name}" for name in files_in(checkout / "configs")
    }


def run_without_a_writable_home(package, folder, *arguments):
    installed = files_in(package)
    for name in ("empty", "temp"):
        (folder / name).mkdir()
    unset = "PLANNER_HOME", "XDG_CACHE_HOME", "PYTHONPATH"
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    environment |= {"HOME": "/dev/null/home", "TMPDIR": str(folder / "temp"), "PYTHONDONTWRITEBYTECODE": "1"}
    printed = run(package.parents[3] / "bin/planner", *arguments, cwd=folder / "empty", env=environment)
    assert "Compiling kernels" in printed
    assert any((folder / "temp").rglob("*.nbi"))
    assert files_in(package) == installed
    return printed


def test_a_recipe_runs_from_a_wheel_without_a_writable_home(from_wheel, town_root, tmp_path):
    few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=4", "workers=1"
    run_without_a_writable_home(from_wheel, tmp_path, "cache", "recipe=demo", *few)
    assert (tmp_path / "empty/cache/manifest.json").exists()


@pytest.mark.long
def test_the_demo_runs_from_a_wheel_without_a_writable_home(from_wheel, tmp_path):
    small = "logs=2", "steps=5", "scenarios=2", "workers=1"
    printed = run_without_a_writable_home(from_wheel, tmp_path, "demo", *small)
    assert "constant velocity" in printed and "for policy" in printed
    assert any((tmp_path / "empty").rglob("index.html"))
