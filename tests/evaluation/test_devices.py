"""Which workers drive, and on which GPUs. These are made up: a planner only notes the one that it is shown."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from planner import InputError, MLPlanner, ScenarioFilter, Workers, simulate
from planner.evaluation import dispatch
from planner.evaluation.run_planner import LoadedPlanner
from planner.evaluation.worker import PendingScenario
from planner.planners.simple import SimplePlanner
from planner.support import workers as workers_module
from tests.evaluation.helpers import Batched


@pytest.fixture
def stages(checkpoint, monkeypatch):
    """Of `simple` and `ml` on a machine with 128 cores."""
    monkeypatch.setattr(workers_module, "usable_cores", lambda: 128)

    def plan(gpus, scenarios=2000, device="auto", count=None):
        planners = [LoadedPlanner(SimplePlanner), LoadedPlanner(partial(MLPlanner, checkpoint, device))]
        work = [PendingScenario(SimpleNamespace(log=row // 10), 2.2, (0, 1)) for row in range(scenarios)]
        return list(dispatch.plan_stages(work, planners, Workers(count), gpus, 32))

    return plan


@pytest.mark.parametrize(("gpus", "device"), [(0, "auto"), (8, "cpu")])
def test_without_gpus_every_core_drives(stages, gpus, device):
    (stage,) = stages(gpus, device=device)
    assert (stage.workers.size, stage.gpus) == (128, 0)


def test_a_network_in_the_traffic_takes_its_runs_to_the_gpus():
    work = [PendingScenario(SimpleNamespace(log=row), 2.2, (0, 1)) for row in range(200)]
    stages = dispatch.plan_stages(work, [LoadedPlanner(SimplePlanner)] * 2, Workers(4), 2, 32, {1})
    assert [(stage.gpus, stage.tasks[0][0].runs) for stage in stages] == [(0, (0,)), (2, (1,))]


@pytest.mark.parametrize(("gpus", "batches"), [(1, {500: 4}), (8, {250: 8})])
def test_one_process_a_gpu_serves_many_workers_and_the_rules_keep_all_cores(stages, gpus, batches):
    rules, network = stages(gpus, count=None if gpus == 1 else 64)
    assert (rules.workers.size, rules.gpus, rules.served) == (128 if gpus == 1 else 64, 0, 0)
    assert (network.workers.size, network.gpus, network.served) == (gpus, gpus, 16 if gpus == 1 else 8)
    assert Counter(map(len, network.tasks)) == batches
    for run, stage in enumerate((rules, network)):
        assert Counter(item.runs for task in stage.tasks for item in task) == {(run,): 2000}


def test_few_scenarios_take_few_gpus_with_no_server_and_a_chosen_count_holds(stages):
    network = stages(8, scenarios=70)[1]
    assert (network.workers.size, network.gpus, network.served) == (3, 3, 0)
    assert stages(1, count=24)[1].served == 24


def test_a_planner_of_the_users_own_gets_a_few_workers_with_full_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(workers_module, "usable_cores", lambda: 128)
    work = [PendingScenario(SimpleNamespace(log=row // 10), 2.2, (0,)) for row in range(2000)]
    (stage,) = dispatch.plan_stages(work, [LoadedPlanner(partial(OnGpu, tmp_path))], Workers(None), 8, 32)
    assert (stage.workers.size, stage.gpus, stage.served) == (32, 8, 0)
    assert Counter(map(len, stage.tasks)) == {32: 62, 16: 1}


class OnGpu(Batched):
    device = "auto"

    def __init__(self, journal):
        super().__init__(journal)
        self.write(os.environ.get("CUDA_VISIBLE_DEVICES"))


def journals(town, folder, workers):
    wanted = ScenarioFilter(limit_total_scenarios=8)
    planner = partial(OnGpu, folder)
    (run,) = simulate(town, planner, folder / "run", scenario_filter=wanted, workers=workers, lockstep=2)
    assert run.summary["scored"] == 8
    others = set(folder.glob("[0-9]*")) - {folder / str(os.getpid())}
    return sorted(path.read_text().split() for path in others)


@pytest.mark.slow
def test_local_workers_take_turns_at_the_gpus_that_the_job_was_given(town, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "local_gpus", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-ab")
    assert journals(town, tmp_path, Workers(4)) == [["built", "5", "2"]] * 2 + [["built", "GPU-ab", "2"]] * 2


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
@pytest.mark.long
def test_ray_workers_ask_for_gpus_and_are_spread_over_them(town, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with workers_module.ray_session(None, 4):
        found = journals(town, tmp_path, Workers(None, "ray"))
    assert found == [["built", "0", "2"]] * 2 + [["built", "1", "2"]] * 2


class Homebound(SimplePlanner):
    """Can be built in the test's own process alone."""

    def __init__(self, home, how, journal):
        super().__init__()
        if os.getpid() != home:
            Path(journal, str(os.getpid())).touch()
            if how == "crashes":
                os._exit(3)
            raise RuntimeError("out of memory")


class Unsendable:
    def __reduce__(self):
        return int, ("out of memory",)

    def __call__(self):
        return SimplePlanner()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "cause"), [("raises", "out of memory"), ("crashes", "died"), ("does not load", "out of memory")]
)
def test_a_planner_that_no_worker_can_build_ends_the_run_with_one_message(town, tmp_path, capfd, how, cause):
    planner = Unsendable() if how == "does not load" else partial(Homebound, os.getpid(), how, tmp_path)
    wanted = ScenarioFilter(limit_total_scenarios=60)
    with pytest.raises(InputError, match=f"planner=mine: cannot be built in a worker.*{cause}"):
        simulate(town, {"mine": planner}, tmp_path / "run", scenario_filter=wanted, workers=Workers(2))
    assert len(list(tmp_path.glob("[0-9]*"))) <= 3
    assert "Traceback" not in "".join(capfd.readouterr())
