"""Finding one's way in the report, and what the player shows of a planner's thoughts."""

import re
import shutil
from functools import partial

import pytest
from playwright.sync_api import expect

from planner import LightStatus, simulate
from planner.report import write_report
from planner.report.palette import LAYERS, MAP, RUNS
from planner.report.run_scores import RunScores
from planner.scoring.weights import metric_weights
from tests.report.test_browser import pixels_of, ready, tokens
from tests.simulation.worlds import StraightOn, episode, thing
from tests.thinking import Thinker

pytestmark = pytest.mark.slow

MINUS = "\N{MINUS SIGN}"


def made_up(folder, name, *rows, mode="reactive"):
    plain = dict.fromkeys(metric_weights(mode), 1.0) | {"scenario_type": "turn"}
    rows = [plain | {"scenario": f"{n:016x}", "log_name": f"log{n}"} | row for n, row in enumerate(rows)]
    return RunScores(planner=name, mode=mode, path=folder / name, rows=rows)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """`fast` does worse, as it speeds off and runs into what is parked. The two have long names."""
    folder = tmp_path_factory.mktemp("pair")
    things = {"a": [], "b": [thing(45)], "c": [thing(35)], "d": [thing(40), thing(9, 3.5)]}
    episodes = [
        episode(parked, token=token, speed=4.0 + n) for n, (token, parked) in enumerate(things.items())
    ]
    planners = {
        f"{name}{'_long' * 25}": partial(Thinker, speed_mps=speed)
        for name, speed in (("slow", 3), ("fast", 9))
    }
    return write_report(simulate(episodes, planners, folder / "runs"), folder)


def playing(page):
    return page.locator("#scenario-name code")


def test_a_failure_replays_to_its_step_with_its_drawing_and_traceback(visit, tmp_path):
    page = visit(write_report(simulate([episode()], partial(Thinker, 40), tmp_path / "run"), tmp_path))
    expect(page.locator("#view-overview")).to_contain_text("at step 40")
    page.locator("#view-overview details a").click()
    ready(page).keyboard.press("End")
    expect(page.locator("#scrub")).to_have_value("40")
    expect(page.locator("#caption")).to_contain_text("no way on at step 40")
    expect(page.locator("#failure pre")).to_contain_text("in give_up")
    expect(page.locator("#failure pre")).to_contain_text("<weights>")
    expect(page.locator(".chart h3", has_text="worry").locator("b")).to_have_text("4")
    expect(page.locator("#layers label")).to_have_text(["doubt", "words"])
    assert len(pixels_of(page, LAYERS[0], top=100)) > 100
    page.get_by_label("doubt").uncheck()
    assert len(pixels_of(page, LAYERS[0], top=100)) == 0
    page.keyboard.press("Escape")
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator("#table pre")).to_be_visible()


def test_the_overview_says_where_the_points_went(visit, tmp_path):
    wobbly = {"score": 0.85, "ego_progress_along_expert_route": 0.92, "ego_is_comfortable": 0.0}
    crash = {"score": 0.0, "no_ego_at_fault_collisions": 0.0, "time_to_collision_within_bound": 0.0}
    page = visit(write_report(made_up(tmp_path, "mine", wobbly, wobbly, wobbly, crash), tmp_path))
    lines = page.locator("[data-points-lost] .line")
    for place, (name, lost) in enumerate(
        [("No at-fault", 0.25), ("Comfort", 0.094), ("Progress along", 0.019)]
    ):
        expect(lines.nth(place)).to_contain_text(name)
        expect(lines.nth(place).locator(".lost")).to_have_text(f"{MINUS}{lost:.3f}")
    assert (
        lines.nth(0).locator(".bar i").bounding_box()["width"]
        > 2 * lines.nth(1).locator(".bar i").bounding_box()["width"]
    )


def test_the_reason_shown_is_the_costliest(visit, tmp_path):
    (run,) = simulate([episode(speed=14.0)], partial(Thinker, speed_mps=9), tmp_path / "run")
    result = run.result("0")
    costliest, *others = (name for name, lost in result.points_lost.items() if lost)
    order = list(metric_weights("nonreactive"))
    assert min(map(order.index, others)) < order.index(costliest)
    page = visit(write_report(run, tmp_path))
    expect(page.locator("#view-overview a.case")).to_contain_text(
        result.metrics[costliest].violations[0].what
    )


def test_a_red_light_that_is_run_is_a_violation_that_costs_nothing(visit, tmp_path):
    (run,) = simulate([episode(at=(80.0, 0.0), light=LightStatus.RED)], StraightOn, tmp_path / "run")
    page = visit(write_report(run, tmp_path))
    page.locator("nav a", has_text="Scenarios").click()
    page.locator("#table tr.playable").click()
    ready(page).locator("#violations button", has_text="ran a red light").click()
    expect(page.locator("#scrub")).to_have_value("24")
    expect(page.locator("#scenario-score")).to_contain_text("Red lights, logged driver")
    assert run.score > 0.99


def test_an_open_loop_score_is_not_called_an_error(visit, tmp_path):
    misses = made_up(
        tmp_path, "mine", {"score": 0.0, "planner_miss_rate_within_bound": 0.0}, mode="open_loop"
    )
    names = visit(write_report(misses, tmp_path)).locator("[data-points-lost] .what")
    expect(names).to_have_text(
        [re.compile("Score for miss rate"), *[re.compile("Score for (average|final)")] * 4]
    )


def test_seeds_share_a_card(visit, tmp_path):
    class Lucky(Thinker):
        def plan(self, observation):
            self.speed_mps = 2.0 if (tmp_path / "1").exists() else 3.0
            return super().plan(observation)

    runs = [
        simulate([episode(speed=3.0)], {"mine": Lucky}, tmp_path / str(seed), seed=seed)[0]
        for seed in range(2)
    ]
    page, (first, second) = visit(write_report(runs, tmp_path)), (run.score for run in runs)
    assert first != second
    expected = f"{(first + second) / 2:.3f} ± {abs(first - second) / 2**0.5:.3f}"
    expect(page.locator("#view-overview .score strong")).to_have_text([expected])
    page.locator(".seeds a", has_text="seed 1").click()
    expect(page.locator("[name=run] option:checked")).to_have_text("mine, seed 1")


def test_next_follows_compares_order_and_a_swap_keeps_the_list(visit, pair):
    page = visit(pair, "compare")
    cases = page.locator("#view-compare a.case.worse")
    order = [link.get_attribute("href")[-1] for link in cases.all()]
    assert sorted(order) == list("abcd") != order
    cases.first.click()
    for place, token in enumerate(order):
        expect(playing(ready(page))).to_have_text(token)
        expect(page.locator("#scenario-place")).to_have_text(f"{place + 1} of 4")
        expect(page.locator("#scenario-score .names .run").first).to_contain_text(
            "slow" if place % 2 else "fast"
        )
        page.keyboard.press("s")
        expect(page.locator("#scenario-score .names .run").first).to_contain_text(
            "fast" if place % 2 else "slow"
        )
        page.keyboard.press("n")


@pytest.mark.parametrize(
    ("view", "said"),
    [
        ("run=1&search=nothing", "table's filters"),
        ("run=1&token=z", "no such scenario: z"),
        ("run=7&token=a", "no run 7"),
    ],
)
def test_the_player_plays_nothing_but_what_was_asked_for(visit, pair, view, said):
    page = visit(pair, f"player?{view}")
    expect(page.locator("#caption")).to_contain_text(said)
    expect(page.locator("#scenario-name")).to_have_text("Nothing to play")


def test_an_address_needs_no_log_and_holds_the_time(visit, pair):
    page = ready(visit(pair, "player?run=1&token=C&t=2.5"))
    expect(playing(page)).to_have_text("c")
    expect(page.locator("#scrub")).to_have_value("25")
    page.keyboard.press("ArrowRight")
    page.wait_for_function("() => location.hash.includes('t=2.60')")
    page.select_option("#player-run", "0")
    expect(page.locator("#scenario-score .names .run")).to_contain_text("slow")
    expect(playing(page)).to_have_text("c")
    expect(page.locator("#scrub")).to_have_value("26")


def test_back_from_the_player_finds_the_table_as_it_was(visit, tmp_path):
    runs = simulate([episode(steps=2, token=f"{n:03}") for n in range(130)], Thinker, tmp_path / "run")
    page = visit(write_report(runs, tmp_path), "scenarios")
    page.click("#table-more")
    row = page.locator("#table td.reason").nth(120)
    for leave in (lambda: page.evaluate("history.back()"), lambda: page.keyboard.press("Escape")):
        row.scroll_into_view_if_needed()
        before = page.evaluate("scrollY")
        row.click()
        expect(playing(ready(page))).to_be_visible()
        leave()
        expect(row).to_be_in_viewport()
        assert page.evaluate("scrollY") == before > 1000


def test_keys_work_after_a_menu_and_the_focus_stays(visit, pair):
    page = visit(pair, "scenarios?run=1")
    page.get_by_role("button", name="Reason").press("Enter")
    expect(page.locator("th[aria-sort] button")).to_be_focused()
    page.get_by_role("link", name="Player").click()
    for step, (menu, value) in enumerate((("#rate", "2"), ("#player-against", "0")), 1):
        ready(page).locator(menu).focus()
        page.select_option(menu, value)
        expect(page.locator("#scenario-score .names .run")).to_have_count(step)
        page.keyboard.press("ArrowRight")
        expect(page.locator("#scrub")).to_have_value(str(step))
        expect(page.locator(menu)).to_be_focused()
        expect(page.locator(menu)).to_have_value(value)
    for hint in ("S swap", "Esc table"):
        expect(page.locator(".keys")).to_contain_text(hint)


def test_hovering_a_curve_gives_the_step_and_only_its_values(visit, tmp_path):
    records = [f'{{"step": {step}, "train/loss": {100 - step}}}' for step in range(0, 50)]
    (tmp_path / "metrics.jsonl").write_text(
        "\n".join([*records, '{"step": 24, "val/loss": 7}', '{"step": 49, "val/loss": 5}'])
    )
    page = visit(write_report(tmp_path, tmp_path / "report"))
    chart, heading = page.locator(".chart svg"), page.locator(".chart h3")
    chart.hover(position={"x": 1, "y": 50})
    expect(heading).to_have_text(re.compile("step 0 ?val \N{EN DASH} ?train 100"))
    chart.hover(position={"x": chart.bounding_box()["width"] - 12, "y": 50})
    expect(heading).to_have_text(re.compile("step 49 ?val 5 ?train 51"))
    assert [page.locator(f".trace{kind}").count() for kind in (".dot", ":not(.dot)")] == [1, 1]


def test_the_stage_explains_itself(visit, pair):
    page = ready(visit(pair, "player?run=1&token=d"))
    for entry in ("plan", "route", "hit or nearly hit"):
        expect(page.locator("#legend")).to_contain_text(entry)
    expect(page.locator("#violations")).to_contain_text("track track0")
    stage = page.locator("#stage")
    width, height = (stage.bounding_box()[side] for side in ("width", "height"))
    stage.hover(position={"x": width / 2 + 8 * (9 - 1.461), "y": height / 2 - 8 * 3.5})
    expect(page.locator("#hovered")).to_have_text("track track1")
    for _ in range(2):
        stage.drag_to(stage, source_position={"x": 50, "y": 200}, target_position={"x": width - 50, "y": 200})
    pointer = pixels_of(page, RUNS[1], top=100)
    assert len(pointer) > 50 and pointer[:, 1].min() > width / 2 - 40


def test_long_names_leave_the_controls_on_a_small_screen(visit, pair):
    page = visit(pair, "player?run=1&against=0&token=d")
    page.set_viewport_size({"width": 1280, "height": 720})
    for control in ("#play", "#rate", "#next", "#swap", "#follow"):
        expect(ready(page).locator(control)).to_be_in_viewport(ratio=1)


def test_a_change_is_rounded_alike_everywhere_and_either_reason_is_found(visit, tmp_path):
    before = made_up(tmp_path, "before", {"score": 1.0}, {"score": 0.5, "reason": "dawdled"})
    page = visit(
        write_report([before, made_up(tmp_path, "after", {"score": 0.6875}, {"score": 1.0})], tmp_path),
        "compare",
    )
    expect(page.locator("#view-compare .case.worse .number")).to_have_text(f"{MINUS}0.312")
    page.get_by_role("link", name="1 scenario").first.click()
    expect(page.locator("#table td.change")).to_have_text(f"{MINUS}0.312")
    page.select_option("[name=outcome]", "")
    page.fill("[name=search]", "dawdled")
    assert tokens(page) == [f"{1:016x}"]


def test_an_interval_that_leaves_out_zero_does_not_print_it(visit, tmp_path):
    runs = [
        made_up(tmp_path, name, *[{"score": 0.5 + 0.0002 * gain}] * 9, {"score": 0.5 + 0.2 * gain})
        for gain, name in enumerate("ab")
    ]
    expect(visit(write_report(runs, tmp_path), "compare").locator(".verdict")).to_contain_text(
        re.compile(r"\+0\.0002 to \+0\.\d+,\s+which leaves")
    )


def test_a_replay_that_was_missing_is_tried_again(visit, pair, tmp_path):
    page = visit(tmp_path / shutil.copy(pair, tmp_path), "player")
    expect(page.locator("#caption")).to_contain_text("missing")
    page.errors.clear()
    shutil.copytree(pair.parent / "replays", tmp_path / "replays")
    for tab in ("Scenarios", "Player"):
        page.get_by_role("link", name=tab, exact=True).click()
    ready(page)


def test_the_player_shows_which_vehicles_a_planner_drives(visit, tmp_path):
    scenes = [episode([thing(12, 3.5, 8)])]
    official, planned = (
        simulate(scenes, "idm", tmp_path / name, modes="reactive", traffic=name)[0]
        for name in ("idm", "pdm_closed")
    )
    index = write_report([official, planned], tmp_path)
    expect(
        visit(index).get_by_role("heading", name="traffic driven by pdm_closed: not an official")
    ).to_be_visible()
    for run, is_driven in enumerate((False, True)):
        page = ready(visit(index, f"player?run={run}"))
        expect(page.locator("#legend").get_by_text("driven by pdm_closed")).to_have_count(int(is_driven))
        assert (len(pixels_of(page, MAP["driven"])) > 100) == is_driven


def test_lost_points_on_lists_only_what_lost_some_there_and_failed_finds_the_failed(visit, tmp_path):
    rough = {"score": 0.875, "ego_is_comfortable": 0.0}
    crash = rough | {"score": 0.0, "no_ego_at_fault_collisions": 0.0}
    run = made_up(tmp_path, "mine", rough, crash, {"score": None, "error": "no plan"})
    page = visit(write_report(run, tmp_path), "scenarios?lost=ego_is_comfortable")
    assert tokens(page) == [f"{0:016x}"]
    page.select_option("[name=lost]", "")
    page.fill("[name=search]", "failed")
    assert tokens(page) == [f"{2:016x}"]


@pytest.mark.parametrize("view", ["overview", "compare"])
def test_back_finds_a_view_as_it_was(visit, pair, view):
    page = visit(pair, view)
    link = page.locator(f"#view-{view} a.case").last
    link.focus()
    before = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(ready(page).locator("#stage")).to_be_focused()
    page.evaluate("history.back()")
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == before > 100


def test_an_address_holds_the_zoom_and_the_layers(visit, pair):
    page = ready(visit(pair, "player?run=1&token=c"))
    page.click("#zoom-in")
    page.get_by_label("doubt").uncheck()
    page.wait_for_function("() => location.hash.includes('zoom=1.4') && location.hash.includes('hide=doubt')")
    ego = len(pixels_of(page, RUNS[1], top=130))
    page.reload()
    expect(ready(page).get_by_label("doubt")).not_to_be_checked()
    assert len(pixels_of(page, RUNS[1], top=130)) == pytest.approx(ego, rel=0.02)


def test_the_player_keeps_its_time_while_another_view_is_shown(visit, pair):
    page = ready(visit(pair, "player?run=1&token=c&t=1"))
    for step, tab in enumerate(("Overview", "Scenarios", "Compare"), 11):
        page.keyboard.press("ArrowRight")
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator("#view-player")).to_be_hidden()
        page.evaluate("player.drives.stale = true")
        if tab == "Compare":
            page.evaluate("history.back()")
        else:
            page.get_by_role("link", name="Player", exact=True).click()
        page.wait_for_function("() => player.drives && !player.drives.stale")
        expect(playing(page)).to_have_text("c")
        expect(page.locator("#scrub")).to_have_value(str(step))


def test_the_keyboard_reaches_the_worst_scenario_and_keeps_its_place(visit, pair):
    page = visit(pair)
    worst = page.get_by_role("link", name="worst scenario").last
    for _ in range(8):
        page.keyboard.press("Tab")
    expect(worst).to_be_focused()
    page.keyboard.press("Enter")
    expect(ready(page).locator("#scenario-place")).to_have_text("1 of 4")

    page.locator("#follow").press("Space")
    expect(page.locator("#follow")).to_have_attribute("aria-pressed", "false")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    page.locator("#violations button").first.press("n")
    expect(page.locator("#scenario-place")).to_have_text("2 of 4")
    expect(page.locator("#stage")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#table td.scenario a").nth(1)).to_be_focused()
