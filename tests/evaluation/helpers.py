"""Planners that misbehave on cue, and the stand-in scenarios to try them on."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.evaluation.simulate import simulate
from planner.planners.simple import SimplePlanner


class Standin:
    def __init__(self, shared):
        self.dataset = NuPlan(shared / "standin/logs", shared / "standin/maps")
        self.tokens = [
            entry["token"] for entry in json.loads((shared / "standin/scenarios.json").read_text())
        ]

    def simulate(self, planners, folder, tokens=10, **settings):
        """`tokens` is a list, or how many of the listed scenarios to take."""
        wanted = ScenarioFilter(scenario_tokens=self.tokens[:tokens] if isinstance(tokens, int) else tokens)
        return simulate(self.dataset, planners, folder, scenario_filter=wanted, **settings)

    def start_us(self, token):
        (scenario,) = select(self.dataset, ScenarioFilter(scenario_tokens=[token]), Needs.simulation())
        return int(self.dataset.frames(scenario.log).time_us[scenario.frames[0]])


def results(run):
    """The score table, less the column that depends on how the work was shared out."""
    return run.scores.drop_columns("file").to_pylist()


def totals(run):
    """The summary, less the times that no two runs share."""
    return run.summary | {"planner_time_s": None}


class Faulty(SimplePlanner):
    """Fails in the scenarios whose start times `faults` lists, until a file `spare/spare` exists."""

    def __init__(self, faults, spare=None):
        super().__init__()
        self.faults, self.spare = faults, spare

    def plan(self, observation):
        if observation.step == 0 and (fault := self.faults.get(observation.time_us)):
            if self.spare and Path(self.spare, "spare").exists():
                return super().plan(observation)
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "sleep":
                time.sleep(600)
            if fault == "stick":
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
                time.sleep(600)
            while fault == "retry":
                with suppress(BaseException):
                    time.sleep(600)
            raise RuntimeError("no [bold]plan")
        return super().plan(observation)


class Batched:
    """Writes a line to `journal/<pid>` when it is built, and the size of each batch's first step."""

    training_logs = ("2020.01.02.21.20.00_veh-100_00000_00044", "another log")

    def __init__(self, journal):
        self.journal = Path(journal, str(os.getpid()))
        self.write("built")

    def write(self, line):
        with self.journal.open("a") as file:
            print(line, file=file)

    def plan_batch(self, observations):
        if observations[0].step == 0:
            self.write(len(observations))
        return [SimplePlanner().plan(observation) for observation in observations]


class Checkpointed(SimplePlanner):
    def __init__(self, checkpoint):
        super().__init__(max_velocity=float(Path(checkpoint).read_text()))
