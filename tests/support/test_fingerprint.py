import importlib
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import planner
from planner import Argoverse, DefaultFeatures, Generated, NuPlan, Simulation, Waymo
from planner.cache.compatibility import code_behind
from planner.planners.idm import IDMPlanner
from planner.scoring.score import score_rollout
from planner.support.fingerprint import fingerprint, methods_behind

SOURCE = '''
import functools, tools
from tools import TABLE
LIMIT, UNUSED, history, MEMO, calls = 3, 4, 5, {}, 0

@functools.cache
def cached(x, power=2):
    return x ** power

class Base:
    factor = 7
    @property
    def size(self):
        return 11

class Mine(Base):
    """Documented."""
    def run(self, scene):
        global calls
        calls += 1
        from lazy import late
        MEMO[scene] = [cached(each) + LIMIT for each in TABLE if each in {"a", "b", "c"}]
        return tools.used(scene.history), late(), open("weights.txt")  # a comment

def unrelated():
    return 13
'''
FILES = {
    "subject.py": SOURCE,
    "tools.py": "TABLE = {'a': 17}\ndef used(x): return 19\ndef idle(): return 23\n",
    "lazy.py": "def late(): return 29\n",
    "weights.txt": "31",
}


@pytest.fixture
def edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in FILES:
            sys.modules.pop(name.removesuffix(".py"), None)

    def load(old="", new=""):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        forget(), importlib.invalidate_caches()
        return importlib.import_module("subject")

    yield load
    forget()


@pytest.mark.parametrize("old", ["= 3,", "power=2", "= 7", "n 11", ": 17", "n 19", "n 29", "31"])
def test_it_follows_whatever_takes_part(edited, old):
    assert fingerprint(edited().Mine) != fingerprint(edited(old, old[:-1] + "1" + old[-1]).Mine)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("n 13", "n 0"),
        ("n 23", "n 0"),
        ("4, 5", "0, 0"),
        ("Documented", "Other"),
        ("a comment", "x"),
        ("\nclass", "\n\n\nclass"),
    ],
)
def test_it_leaves_out_what_does_not(edited, old, new):
    assert fingerprint(edited().Mine) == fingerprint(edited(old, new).Mine)


def test_running_the_code_changes_nothing_and_nor_does_the_process(edited, tmp_path):
    subject = edited()
    before = fingerprint(subject.Mine)
    subject.MEMO["scene"], subject.calls = subject.cached(2), 1
    importlib.import_module("lazy")
    code = "import subject; from planner.support.fingerprint import fingerprint; print(fingerprint(subject.Mine))"
    elsewhere = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in "12"
    }
    assert {f"{fingerprint(subject.Mine)}\n"} == {f"{before}\n"} == elsewhere


def test_code_typed_at_a_prompt_and_what_a_function_closes_over_count():
    def typed(source):
        exec(source, names := {"__name__": "notebook"})
        return fingerprint(names["Mine"])

    def closing_over(speed):
        return fingerprint(lambda: speed)

    source = "class Mine:\n def plan(self, observation): return [{} for _ in observation]"
    assert typed(source.format(1)) == typed(source.format(1)) != typed(source.format(2))
    assert closing_over(np.ones(2)) == closing_over(np.ones(2)) != closing_over(np.zeros(2))
    assert (
        fingerprint(partial(max, a=1, b=2))
        == fingerprint(partial(max, b=2, a=1))
        != fingerprint(partial(min, a=1, b=2))
    )
    tangle = [[] for _ in range(30)]
    for node in tangle:
        node += tangle
    assert closing_over(tangle) != closing_over([])  # visits each object once, not once for each way to it


def test_some_methods_of_a_class_bring_those_that_they_call():
    class Reader:
        def read(self):
            return self.parse()

        def parse(self): ...

        def other(self): ...

    assert list(methods_behind(Reader, "read")) == ["read", "parse"]


def test_an_installed_library_counts_by_name_but_the_users_own_installed_package_is_followed(
    tmp_path, monkeypatch
):
    (installed := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(installed)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def version(number):
        (installed / "theirs.py").write_text(f"class Thing:\n    size = {number}")
        importlib.invalidate_caches()
        kind = importlib.import_module("theirs").Thing
        thing = kind()
        found = fingerprint(partial(kind)), fingerprint(lambda: thing)
        del sys.modules["theirs"]
        return found

    (named, used), (named_again, used_again) = version(1), version(2)
    assert named != named_again and used == used_again


def test_a_network_counts_by_its_weights():
    network = torch.nn.Linear(2, 2)
    before = fingerprint(lambda: network)
    assert fingerprint(lambda: network) == before
    torch.nn.init.zeros_(network.bias)
    assert fingerprint(lambda: network) != before


def defined(source, file):
    file.parent.mkdir(exist_ok=True)
    exec(
        compile(f"from pathlib import Path\nimport numpy as np\n{source}", file, "exec"),
        names := {"__file__": str(file)},
    )
    return names["f"]


@pytest.mark.parametrize(
    "source",
    [
        "def f(x): return x.clip(at{}=5)",
        "RANDOM = np.random.default_rng({})\ndef f(): return RANDOM",
        "from scipy.spatial import KDTree\nTREE = KDTree([[{}]])\ndef f(): return TREE",
        "import shapely\nLINE = shapely.LineString([(i, 0) for i in range(99)] + [({}, 1)])\ndef f(): return LINE",
        "import threading\nHELD = threading.Lock(), {}\ndef f(): return HELD",
        "import functools\nf = functools.singledispatch(len)\nf.register(int, lambda _: {})",
    ],
)
def test_edits_that_are_easily_missed(tmp_path, source):
    first, again, edited = (fingerprint([defined(source.format(v), tmp_path / "a.py")]) for v in (1, 1, 2))
    assert first == again != edited


@pytest.mark.parametrize("folder", ["Path(__file__).parent", "HERE"])
def test_a_file_beside_the_code_counts_and_the_place_of_both_does_not(tmp_path, folder):
    def at(place, content):
        function = defined(
            f"HERE = Path(__file__).parent\ndef f(): return {folder} / 't.npy'", tmp_path / place / "a.py"
        )
        (tmp_path / place / "t.npy").write_text(content)
        return fingerprint(function)

    assert at("here", "1") == at("there", "1") != at("there", "2")


def test_a_class_of_the_main_script_is_the_same_in_a_worker():
    script = (
        "from planner import Workers; from planner.support.fingerprint import fingerprint\n"
        "class Mine:\n def z(self): return 1\n def a(self): return 2\n"
        "print({found for _, found in Workers(2).run(fingerprint, [Mine] * 2)} == {fingerprint(Mine)})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="bytecode differs between versions of Python")
def test_a_users_code_keeps_the_fingerprint_that_the_second_release_stored(edited):
    """Otherwise its checkpoints and caches would be refused as made by other code."""
    assert fingerprint(edited().Mine, with_ours=False) == "35fe5a0d4541454f"


def test_the_code_that_runs_counts_though_its_file_has_been_edited_since(edited, tmp_path):
    before, subject = fingerprint(edited().Mine), edited()
    (tmp_path / "subject.py").write_text(SOURCE.replace("return 11", "return 12"))
    assert fingerprint(subject.Mine) == before


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="bytecode differs between versions of Python")
def test_our_readers_keep_the_fingerprints_that_caches_store(shared, town):
    """Another one makes users cache all their logs again. That is right only if the samples have changed."""
    readers = town, Waymo(shared / "waymo/training_20s"), Argoverse(shared / "argoverse/forecasting")
    stored = ["da84cacb04358bcc", "39fe156e2b6b848c", "70c184bd5116c2b2"]
    assert [code_behind(reader, DefaultFeatures()) for reader in readers] == stored


def test_a_file_that_is_named_like_a_word_of_our_code_changes_nothing(tmp_path, monkeypatch):
    """Such as `log`, to which a command's output goes."""

    def digests():
        readers = [methods_behind(kind, "read", "frames") for kind in (NuPlan, Waymo, Argoverse, Generated)]
        ours = Simulation, score_rollout, partial(IDMPlanner, headway_time=2.0), DefaultFeatures(), {"log": 1}
        return list(map(fingerprint, (*readers, *ours)))

    monkeypatch.chdir(tmp_path)
    before = digests()
    for module in Path(planner.__file__).parent.rglob("*.py"):
        for word in set(re.findall(r"\b[a-z_]{1,30}\b", module.read_text())):
            Path(word).touch()
    assert digests() == before


@pytest.mark.parametrize(
    "holding",
    [
        lambda: partial(IDMPlanner, "weights"),
        lambda: (Simulation, ["weights"], Waymo),
        lambda: {"./weights": 0.5},
        lambda: [Simulation, lambda files=("weights",): files],
    ],
)
def test_a_file_that_the_user_names_counts_beside_our_code(tmp_path, monkeypatch, holding):
    monkeypatch.chdir(tmp_path)
    Path("weights").write_text("1")
    before = fingerprint(holding())
    Path("weights").write_text("2")
    assert fingerprint(holding()) != before
