"""The report in a real browser, opened from disk."""

import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect

from planner.report import write_report
from planner.report.palette import MAP, RUNS
from planner.report.run_scores import RunScores
from planner.scene.map_builder import build_map
from planner.scene.scene import Lights

pytestmark = pytest.mark.slow

HOSTILE = """../../</script><script>alert("x")</script><img src=x onerror='alert(1)'> &amp; $\\é$ #?run=1"""


@pytest.fixture(scope="module")
def index(runs, open_loop, tmp_path_factory):
    return write_report([*runs, open_loop], tmp_path_factory.mktemp("a report #1, é"))


def column(page, name):
    return page.locator(f"#table td.{name}").all_text_contents()


def tokens(page):
    return page.locator("#table td.scenario code").all_text_contents()


def worst(run):
    return min(run.scores.to_pylist(), key=lambda row: row["score"])


def ready(page):
    expect(page.locator("#clock")).to_contain_text(" s")
    return page


def pixels_of(page, color, top=60):
    """Where the stage shows a colour, from its centre."""
    image = np.asarray(Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("RGB"))
    found = (image == ImageColor.getrgb(color)).all(axis=2)
    found[:top] = False  # the legend
    return np.argwhere(found) - np.array(image.shape[:2]) / 2


def test_the_overview_gives_each_runs_own_figures(visit, index, runs):
    page = visit(index)
    for place, run in enumerate(runs):
        card = page.locator("#view-overview .score").nth(place)
        expect(card.locator("strong")).to_have_text(f"{run.score:.3f}")
        expect(card).to_contain_text(f"no interval from {run.summary['independent_groups']} independent")
        expect(card).to_contain_text("Covers 8 of 8 scenarios")
    for name, group in (("drivable_area_compliance", "metrics"), ("top_speed", "custom_metrics")):
        shown = page.locator(f".line:has([title={name}]) .number")
        expect(shown).to_have_text([f"{run.summary[group][name]:.3f}" for run in runs])
    assert page.evaluate("loadedReplays.size") == 0  # no rollout loads before it is played


def test_the_table_starts_with_the_worst_and_sorts(visit, index, runs):
    page, rows = visit(index, "scenarios?run=1"), runs[1].scores.to_pylist()
    scores = [f"{score:.3f}" for score in sorted(row["score"] for row in rows)]
    assert len(set(scores)) > 1
    assert column(page, "score") == scores
    assert worst(runs[1])["reason"] in column(page, "reason")[0]
    page.get_by_role("button", name="Score").click()
    assert column(page, "score") == scores[::-1]
    page.get_by_role("button", name="top_speed").click()
    speeds = {row["scenario"]: row["top_speed"] for row in rows}
    assert [speeds[token] for token in tokens(page)] == sorted(speeds.values())


def test_filters_narrow_the_table_and_survive_a_visit_to_the_player(visit, index, runs):
    page, rows, bad = visit(index, "scenarios?run=1"), runs[1].scores.to_pylist(), worst(runs[1])
    for name, value, passes in (
        ("type", bad["scenario_type"], lambda row: row["scenario_type"] == bad["scenario_type"]),
        ("lost", "drivable_area_compliance", lambda row: row["drivable_area_compliance"] < 1),
        ("outcome", "zero", lambda row: row["score"] == 0),
    ):
        page.select_option(f"[name={name}]", value)
        assert sorted(tokens(page)) == sorted(row["scenario"] for row in rows if passes(row))
        assert 0 < len(tokens(page)) < len(rows)
        page.select_option(f"[name={name}]", "")
    page.locator("[name=search]").press_sequentially(bad["scenario"][:8].upper())
    expect(page.locator("#table-count")).to_have_text("1 of 8 scenarios")
    page.locator("#table td.reason").click()
    expect(page.locator("#scenario-name")).to_contain_text(bad["scenario"])
    page.go_back()
    expect(page.locator("#table")).to_be_visible()
    assert tokens(page) == [bad["scenario"]]


def test_play_pause_scrub_and_step(visit, index, runs):
    page = ready(visit(index, "player?run=1"))
    scrub, rollout = page.locator("#scrub"), runs[1].rollout(worst(runs[1])["scenario"])
    page.click("#play")
    expect(scrub).not_to_have_value("0")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    scrub.fill("50")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Shift+ArrowLeft")
    expect(scrub).to_have_value("41")
    assert float(page.locator("#plots b").first.text_content()) == pytest.approx(rollout.ego[41, 3], abs=0.06)
    scrub.fill(str(len(rollout) - 3))
    page.keyboard.press("Space")
    expect(scrub).to_have_value(str(len(rollout) - 1))
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    page.keyboard.press("n")
    expect(page.locator("#scenario-place")).to_have_text("2 of 8")
    expect(scrub).to_have_value("0")


def test_jump_to_each_violation(visit, index, runs):
    page = ready(visit(index, "player?run=1"))
    violations = sorted(runs[1].result(worst(runs[1])["scenario"]).violations, key=lambda found: found.sample)
    expect(page.locator("#violations button")).to_have_count(len(violations))
    for place, violation in enumerate(violations):
        page.locator("#violations button").nth(place).click()
        expect(page.locator("#scrub")).to_have_value(str(violation.sample))
    page.keyboard.press("v")
    expect(page.locator("#scrub")).to_have_value(str(violations[0].sample))
    expect(page.locator("#caption")).to_have_text(violations[0].what)


def test_the_camera_follows_zooms_and_pans(visit, index):
    page = ready(visit(index, "player?run=1"))
    page.locator("#scrub").fill("10")

    def ego_pixels(centre=(0, 0)):
        """Its plan has the same colour, and may reach far."""
        pixels = pixels_of(page, RUNS[1])
        return pixels[np.abs(pixels - centre).max(axis=1) < 100]

    ego = ego_pixels()
    assert np.abs(np.median(ego, axis=0)).max() < 25
    assert len(pixels_of(page, MAP["route"])) > 1000
    page.click("#zoom-in")
    zoomed = ego_pixels()
    assert len(zoomed) > 1.3 * len(ego)
    page.locator("#stage").drag_to(
        page.locator("#stage"), source_position={"x": 100, "y": 200}, target_position={"x": 100, "y": 240}
    )
    expect(page.locator("#follow")).to_have_attribute("aria-pressed", "false")
    dragged = ego_pixels((40, 0))
    assert np.median(dragged, axis=0) - np.median(zoomed, axis=0) == pytest.approx([40, 0], abs=6)


def test_the_page_holds_the_rollout_to_a_centimetre(visit, index, runs):
    page, rollout = ready(visit(index, "player?run=1")), runs[1].rollout(worst(runs[1])["scenario"])
    shown = page.evaluate(
        """() => {
            const [{ ego, objects, objectsAt, plans, planAt }] = player.drives;
            const points = (table, rows) => rows.map((row) => [table.x[row], table.y[row]]);
            return [points(ego, [...ego.x.keys()]), points(objects, objectsAt[70]), points(plans, planAt[70])];
        }"""
    )
    objects = rollout.objects.take(np.array([70]))
    np.testing.assert_allclose(shown[0], rollout.ego[:, :2], rtol=0, atol=0.0051)
    np.testing.assert_allclose(shown[1], objects.position[np.argsort(objects.track)], rtol=0, atol=0.0051)
    np.testing.assert_allclose(
        np.array(shown[2])[[0, -1]], rollout.plans.at(70)[1][[0, -1], :2], rtol=0, atol=0.0051
    )


def test_compare_leads_to_both_egos_in_one_player(visit, index, runs):
    page, difference = visit(index), runs[1].compare(runs[0])
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".verdict")).to_have_count(1)  # the open-loop run is compared with neither
    expect(page.locator(".verdict")).to_contain_text(f"in {difference.groups} independent group")
    expect(page.locator(".verdict strong")).to_have_text(f"\N{MINUS SIGN}{-difference.mean:.3f}")
    page.locator("#view-compare a.case.worse").first.click()
    expect(ready(page).locator("#scenario-score .names .run")).to_have_text(["simple", "log_future"])
    expect(page.locator("#player-against option")).to_have_text(["Nothing", "log_future"])
    first, second = (
        run.rollout(page.locator("#scenario-name code").text_content()).ego[:, :2] for run in runs
    )
    apart = str(np.argmax(np.linalg.norm(first - second, axis=1) > 8))
    page.locator("#scrub").fill(apart)
    assert min(len(pixels_of(page, color)) for color in RUNS[:2]) > 100
    page.click("#swap")
    expect(page.locator("#scenario-score .names .run")).to_have_text(["log_future", "simple"])
    expect(page.locator("#scrub")).to_have_value(apart)


def test_an_address_cannot_compare_modes(visit, index):
    page = visit(index, "scenarios?run=2&against=0")
    assert len(tokens(page)) == 2
    assert column(page, "change") == []
    page.get_by_role("link", name="Player").click()
    expect(ready(page).locator("#scenario-score .names .run")).to_have_text(["simple"])


def test_no_view_overflows_a_phone(visit, index):
    page = visit(index)
    page.set_viewport_size({"width": 380, "height": 800})
    for view in ("scenarios", "compare", "player", "overview"):
        page.click(f"nav [data-view={view}]")
        expect(page.locator(f"#view-{view}")).to_be_visible()
        assert (ready(page) if view == "player" else page).evaluate(
            "document.documentElement.scrollWidth"
        ) <= 380


def test_names_stay_text_and_inside_the_folder(visit, altered, tmp_path):
    names = dict.fromkeys(("planner", "log_name", "scenario_type", "scenario"), HOSTILE)
    run = altered(1, [("other", HOSTILE, HOSTILE, HOSTILE)], [HOSTILE], notes={HOSTILE: 1}, **names)
    twin, output = altered(1, **names), tmp_path / "deep/down/report"
    before = set(tmp_path.rglob("*"))
    page = visit(write_report([run, twin], output, title=HOSTILE))
    assert all(output in path.parents for path in set(tmp_path.rglob("*")) - before if path.is_file())
    expect(page.locator("h1")).to_have_text(HOSTILE)
    page.locator("#view-overview a.case").first.click()
    expect(ready(page).locator("#scenario-name")).to_have_text(f"{HOSTILE}{HOSTILE} {HOSTILE}")
    page.keyboard.press("Escape")
    expect(page.locator("#table td.reason").first).to_have_text(HOSTILE)
    assert page.locator("img").count() == 0


def test_failures_and_gaps_stand_beside_the_score(visit, altered):
    failures = [(token, "log", "turn", "RuntimeError: no plan") for token in ("a", "b")]
    run = altered(8, failures, ["0123456789abcdef"])
    page = visit(write_report([run, altered(0, failures)], run.path / "report"))
    first, second = page.locator("#view-overview .score").all()
    expect(first.locator("strong")).to_have_text(f"{run.summary['score_failures_as_zero']:.3f}")
    for words in ("partial", "2 failed", "Covers 8 of 10", f"{run.score:.3f} without the failures"):
        expect(first).to_contain_text(words)
    expect(second.locator("strong")).to_have_text("0.000")
    for words in ("RuntimeError: no plan", "0123456789abcdef", "cover different scenarios"):
        expect(page.locator("#view-overview")).to_contain_text(words)
    expect(page.locator("#view-compare")).to_contain_text("Failures count as 0, in 2.")
    first.get_by_role("link", name="Covers").click()
    expect(page.locator("#table td.score").first).to_have_text("failed")


def test_the_table_counts_a_failure_as_a_loss_and_offers_no_run_on_other_data(visit, tmp_path):
    def run(name, data, **result):
        row = {"scenario": "a", "log_name": "log", "scenario_type": "turn", "data_hash": f"files:{data}"}
        return RunScores(planner=name, mode="reactive", path=tmp_path / name, rows=[row | result])

    runs = [run("sound", 1, score=0.5), run("fails", 1, score=None, error="no"), run("edited", 2, score=1.0)]
    page = visit(write_report(runs, tmp_path), "scenarios?run=1&against=0")
    assert column(page, "change") == ["\N{MINUS SIGN}0.500"]
    expect(page.locator("#filters [name=against] option")).to_have_text(["Nothing", "sound"])


def test_a_scenario_without_map_or_traffic_plays(visit, altered, runs, tmp_path):
    rollout, _ = next(iter(runs[1]))
    nobody = rollout.objects.where(np.zeros(len(rollout.objects.track), bool))
    run = altered(1, lane_map=build_map("none"), objects=nobody, lights=Lights.none(len(rollout)))
    page = ready(visit(write_report(run, tmp_path / "report"), "player"))
    assert len(pixels_of(page, RUNS[0])) > 100
    assert len(pixels_of(page, MAP["road"])) < 100


def test_a_page_parted_from_its_replays_says_so(visit, index, tmp_path):
    page = visit(tmp_path / shutil.copy(index, tmp_path), "player")
    expect(page.locator("#caption")).to_contain_text("Keep the folder replays beside this page")
    page.errors[:] = [error for error in page.errors if "ERR_FILE_NOT_FOUND" not in error]


def test_a_long_table_shows_a_page_at_a_time(visit, tmp_path):
    rows = [
        {"scenario": f"{n:016x}", "log_name": "log", "scenario_type": "turn", "score": n / 1000}
        for n in range(1000)
    ]
    scores = RunScores(planner="made up", mode="reactive", path=tmp_path, rows=rows[::-1])
    page = visit(write_report(scores, tmp_path), "scenarios")
    assert tokens(page) == [row["scenario"] for row in rows[:100]]
    page.click("#table-more")
    assert len(tokens(page)) == 600
    page.fill("[name=search]", rows[-1]["scenario"])
    assert column(page, "score") == ["0.999"]


def test_training_curves(visit, tmp_path):
    records = ['{"step": 1, "train/loss": 4}', '{"step": 2, "train/loss": NaN, "val/ade": 3}']
    records += ['{"step": 3, "train/loss": 2, "val/loss": 2.5, "train/lr": 0}', '{"step": 4, "tra']
    (tmp_path / "metrics.jsonl").write_text("\n".join(records))
    page = visit(write_report(tmp_path, tmp_path / "report"))
    expect(page.locator(".chart h3")).to_have_text(
        [re.compile("loss ?last ?val 2.5 ?train 2"), "adelastval 3", "lrlasttrain 0"]
    )
    page.locator(".chart svg").first.hover(position={"x": 60, "y": 50})
    expect(page.locator(".chart h3").first).to_contain_text("train 4")
