import json
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from rich.console import Console

from planner import (
    InputError,
    ObjectKind,
    Plan,
    ScenarioFilter,
    Simulation,
    Workers,
    load_episodes,
    rescore,
    score_rollout,
    simulate,
    write_report,
)
from planner.cli import main
from planner.evaluation.hard_cases.cases import make_cases
from planner.evaluation.hard_cases.driver import Script, ScriptedDriver
from planner.evaluation.hard_cases.kinds import KINDS
from planner.evaluation.hard_cases.road import Road
from planner.evaluation.run_planner import run_episodes
from planner.planners.idm import IDMPlanner
from planner.report.run_scores import RunScores
from planner.report.table import Table
from planner.report.terminal_tables import score_table
from planner.runs.run import Run
from planner.scene import edits
from planner.scene.route_check import route_gaps

BLOCKED = {"construction", "accident", "nudge", "overtake"}
NOT_OFFICIAL = "neither nuPlan's score nor interPlan's"
FEW = ScenarioFilter(limit_total_scenarios=12)


@pytest.fixture(scope="module")
def logged(town):
    return load_episodes(town, ScenarioFilter(limit_total_scenarios=30), split="all")


@pytest.fixture(scope="module")
def cases(logged):
    return make_cases(logged, seed=0, per_kind=2)[0]


@pytest.fixture(scope="module")
def run(town_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hard")
    keys = f"data.root={town_root} benchmark=hard-cases planner=idm workers=1 output_dir={folder}"
    assert main(["simulate", *keys.split(), "scenario_filter.limit_total_scenarios=30"]) == 0
    return Run.open(folder)


def drive(episode, planner):
    (rollout,) = run_episodes([episode], planner, "reactive")
    return rollout


def own_lane(episode):
    x, y = episode.scene.ego[episode.start, :2]
    return Road.through(episode.lane_map, episode.lane_map.nearest_lane(x, y), x, y)


def test_the_scripted_driver_scores_90_in_each_kind(cases):
    assert Counter(case.episode.scenario.type for case in cases) == dict.fromkeys(KINDS, 2)
    for episode, script in cases:
        assert score_rollout(drive(episode, partial(ScriptedDriver, script))).score >= 0.9


def test_waiting_at_an_obstacle_scores_0_though_nuplan_would_pay_for_it(cases):
    waited = [case for case in cases if case.episode.scenario.type in BLOCKED | {"jaywalker"}]
    official = []
    for episode, script in waited:
        waiting = replace(script, hold_s=0.0, speeds_mps=_stopping_at(script, -12.0))
        rollout = drive(episode, partial(ScriptedDriver, waiting))
        result = score_rollout(rollout)
        assert result.score == 0
        assert result.metrics["obstacle_passed"].score == 0
        assert "from passing the obstacle" in result.reason
        official.append(score_rollout(replace(rollout, case=None)).score)
    assert len(waited) == 10
    assert max(official) > 0.6


def _stopping_at(script, arc_m):
    return np.minimum(script.speeds_mps, np.sqrt(3 * (arc_m - script.path.arc_m).clip(0)))


class Blind:
    def __init__(self, episode):
        self.expert = episode.expert

    def plan(self, observation):
        return Plan(self.expert.time_us[observation.step :], self.expert.states[observation.step :])


def test_keeping_to_the_centre_line_hits_whatever_blocks_the_lane(cases):
    for episode in (case.episode for case in cases if case.episode.scenario.type in BLOCKED):
        result = score_rollout(drive(episode, partial(Blind, episode)))
        assert result.metrics["no_ego_at_fault_collisions"].score < 1, episode.scenario.type


def test_running_a_jaywalker_over_scores_0_though_nuplan_may_see_no_fault(logged):
    official = []
    for episode, _ in make_cases(logged, seed=0, per_kind=6, kinds=["jaywalker"])[0]:
        rollout = drive(episode, partial(Blind, episode))
        result = score_rollout(rollout)
        assert result.score == 0 and "ran into a pedestrian" in result.reason
        official.append(score_rollout(replace(rollout, case=None)).score)
    assert max(official) > 0.6


def test_the_jaywalker_steps_out_when_the_ego_is_near_whatever_its_speed(cases):
    def walk(episode, script, speed_mps):
        even = replace(script, speeds_mps=np.full_like(script.speeds_mps, speed_mps))
        rollout = drive(episode, partial(ScriptedDriver, even))
        rows = rollout.objects.kind == ObjectKind.PEDESTRIAN
        position = rollout.objects.position[rows]
        return np.hypot(*(position[0] - rollout.ego[:, :2]).T), np.hypot(*np.diff(position, axis=0).T)

    for episode, script in (case for case in cases if case.episode.scenario.type == "jaywalker"):
        speed_mps, steps = episode.expert.states[0, 3], []
        for share in (0.5, 1.0):
            away_m, strides_m = walk(episode.with_ego(speed_mps=share * speed_mps), script, share * speed_mps)
            steps.append(near := (away_m <= episode.case.cue_m).argmax())
            assert not strides_m[:near].any()
            assert strides_m[near + 2 :] == pytest.approx(0.14, abs=0.01)  # also once the ego has passed
        assert steps[0] > steps[1] + 5 > 10
        assert not walk(episode.with_ego(speed_mps=0.0), script, 0.0)[1].any()


def test_cautious_drivers_yield_to_an_ego_that_turns_towards_their_lane(cases):
    def bend_rad(one):
        return np.ptp(np.unwrap([own_lane(one).pose(at_m)[2] for at_m in range(-5, 30, 5)]))

    episode = min((case.episode for case in cases if case.episode.case.lanes_to_goal == 1), key=bend_rad)
    road, (x, y, _) = own_lane(episode), episode.expert.states[0, :3]
    left_m = road.places(np.array([[x, y]]))[1][0]
    empty = replace(episode.scene, objects=episode.scene.objects.where(episode.scene.objects.track < 0))

    def speed_of_car(at_m, turn_rad, is_cautious):
        pose = road.pose(at_m, left_m)
        scene = edits.with_object(empty, episode.start, "car", ObjectKind.VEHICLE, pose, 8.0, 0.0, None)
        one = replace(episode, scene=scene, case=replace(episode.case, is_cautious=is_cautious))
        simulation = Simulation([one.with_ego(road.pose(0.0, 0.0, turn_rad), speed_mps=8.0)], "reactive")
        (seen,) = simulation.reset()
        (seen,) = simulation.step([Plan.from_poses(np.tile(seen.ego[:3], (20, 1)), seen.time_us, 0.1)])
        return np.hypot(*seen.objects.velocity[0])

    towards_rad = 0.15 * np.sign(left_m)
    assert speed_of_car(-1.0, towards_rad, True) < speed_of_car(-1.0, towards_rad, False) - 0.1
    assert speed_of_car(-1.0, -towards_rad, True) == speed_of_car(-1.0, -towards_rad, False)
    assert speed_of_car(14.0, towards_rad, True) == speed_of_car(14.0, towards_rad, False)  # it is ahead


def test_half_the_cases_with_traffic_have_cautious_drivers(cases):
    cautious = Counter(one.scenario.type for one, _ in cases if one.case.is_cautious)
    assert cautious == {kind: 1 for kind in KINDS if kind.startswith(("lane_change", "overtake"))}


def test_lane_changes_count_the_lanes_that_are_left(cases):
    for episode, script in (case for case in cases if case.episode.case.lanes_to_goal):
        kept = drive(episode, partial(ScriptedDriver, Script.along(own_lane(episode))))
        changed = drive(episode, partial(ScriptedDriver, script))
        assert score_rollout(kept).metrics["lane_changes_to_goal"].score == 0
        assert score_rollout(changed).metrics["lane_changes_to_goal"].score == 1
        assert "obstacle_passed" not in score_rollout(kept).metrics

    ego = changed.ego.copy()  # it ends halfway between its start and the goal, were those two lanes apart
    ego[-1, :2] = changed.expert.states[-2, :2] + _beside(changed) / 2
    halfway = replace(changed, ego=ego, case=replace(changed.case, lanes_to_goal=2))
    assert score_rollout(halfway).metrics["lane_changes_to_goal"].score == 0.5


def _beside(rollout):
    heading = rollout.expert.states[-2, 2]
    apart_m = np.hypot(*(rollout.ego[0, :2] - rollout.expert.states[0, :2]))
    return apart_m * np.array([-np.sin(heading), np.cos(heading)])


def test_overtaking_against_the_lane_costs_one_part_in_21(cases):
    episode, script = next(case for case in cases if case.episode.scenario.type == "overtake")
    rollout = drive(episode, partial(ScriptedDriver, script))
    result = score_rollout(rollout)
    of = {name: metric.score for name, metric in result.metrics.items()}
    assert of["driving_direction_when_passing"] == 0
    weighted = 5 * (of["time_to_collision_within_bound"] + of["ego_progress_along_expert_route"])
    weighted += 4 * (of["speed_limit_compliance"] + of["lane_changes_to_goal"]) + 2 * of["ego_is_comfortable"]
    assert result.score == pytest.approx(weighted / 21)
    assert sum(result.points_lost.values()) == pytest.approx(1 - result.score)
    assert score_rollout(replace(rollout, case=None)).score == 0


def test_logged_traffic_is_gone_and_only_placed_cars_drive(cases):
    for episode, _ in cases:
        rollout = drive(episode, IDMPlanner)
        assert all(name.startswith("added-") for name in rollout.track_ids)
        objects = rollout.objects
        moves = (objects.kind == ObjectKind.VEHICLE) & objects.velocity.any(axis=1)
        assert moves.any() == episode.scenario.type.startswith(("lane_change", "overtake"))


def test_a_route_has_no_gap_at_a_lane_that_is_shorter_than_a_row(cases):
    road = max((own_lane(case.episode) for case in cases), key=lambda road: road.legs[-1] - road.legs[0])
    skipped = road.legs[0] + 1
    assert skipped < road.legs[-1]
    road = replace(road, legs=np.where(road.legs == skipped, skipped + 1, road.legs))
    assert not route_gaps(road.lane_map, road.route_from(road.arc_m[0]))
    assert not any(case.episode.route_faults for case in cases)


def test_the_seed_decides_the_cases(logged):
    def tokens(seed):
        return {case.episode.scenario.token for case in make_cases(logged, seed, per_kind=1)[0]}

    first = tokens(1)
    assert first == tokens(1)
    assert first.isdisjoint(tokens(2))


def test_the_command_makes_80_cases_and_says_what_they_are(run):
    made = run.summary["benchmark"]
    assert run.mode == "reactive"
    assert run.summary["scored"] == sum(made["cases"].values()) >= 80
    assert set(run.summary["scenario_types"]) == set(made["dropped"]) == set(KINDS)
    assert run.summary["scenario_types"]["accident"]["score"] == 0  # it waits
    assert json.loads((run.path / "summary.json").read_text())["metrics"]["obstacle_passed"] < 1


def test_scenario_types_choose_kinds_whose_cases_are_the_same_on_two_workers(run, town, tmp_path):
    wanted = ScenarioFilter(limit_total_scenarios=30, scenario_types=["jaywalker", "lane_change_dense"])
    (part,) = simulate(
        town, "idm", tmp_path, benchmark="hard-cases", scenario_filter=wanted, workers=Workers(2)
    )
    whole = {row["scenario"]: row for row in run.scores.to_pylist()}
    assert part.summary["benchmark"]["cases"] == dict.fromkeys(wanted.scenario_types, 12)
    assert not part.summary["benchmark"]["whole"]
    assert all(row["score"] == whole[row["scenario"]]["score"] for row in part.scores.to_pylist())


def test_the_score_never_passes_for_an_official_one(run, town, tmp_path):
    before = run.scores
    run = rescore(run)
    assert run.scores.equals(before)
    assert NOT_OFFICIAL in run.headline

    console = Console(record=True, width=200)
    console.print(score_table(run))
    assert "more were dropped" in console.export_text()

    few = ScenarioFilter(limit_total_scenarios=2)
    (official,) = simulate(town, "idm", tmp_path / "official", modes="reactive", scenario_filter=few)
    with pytest.raises(InputError, match="one is hard-cases and the other reactive"):
        run.compare(official)
    table = Table([RunScores.of(run), RunScores.of(official)]).text("markdown")
    assert f"in hard-cases ({NOT_OFFICIAL})" in table
    page = write_report([run, official], tmp_path / "report").read_text()
    assert "Hard cases: neither nuPlan" in page
    assert "Obstacle passed" in page


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"modes": "nonreactive"}, "mode=nonreactive: benchmark=hard-cases is driven among IDM's cars"),
        ({"traffic": "pdm_closed"}, "traffic: benchmark=hard-cases is driven among IDM's cars"),
    ],
)
def test_other_traffic_is_refused(town, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        simulate(town, "idm", tmp_path, benchmark="hard-cases", **keys)


def test_episodes_are_refused(logged, tmp_path):
    with pytest.raises(InputError, match="needs a dataset with maps"):
        simulate(logged, "idm", tmp_path, benchmark="hard-cases")
