"""What the player says of a moment: why a plan was chosen, the lights, captions and charts."""

import re
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect

from planner import HybridPlanner, simulate
from planner.planners import hybrid
from planner.report import write_report
from planner.report.palette import LAYERS, LIGHTS, MAP, RUNS
from planner.scene.scene import LightStatus
from tests.report.test_browser import pixels_of, ready
from tests.simulation.worlds import episode, thing
from tests.thinking import Thinker

pytestmark = pytest.mark.slow


def listed(page):
    rows = page.locator("#ranking tbody tr")
    expect(rows.first).to_be_visible()
    return [row.split("\t") for row in rows.all_inner_texts()]


def test_hybrid_lists_its_candidates_and_why_each_lost(visit, checkpoint, tmp_path, monkeypatch):
    weighed, draw = [], hybrid.draw_candidates
    monkeypatch.setattr(hybrid, "draw_candidates", lambda *given: (weighed.append(given), draw(*given)))
    scenes = [episode([thing(45)], steps=3)]
    runs = simulate(scenes, partial(HybridPlanner, checkpoint), tmp_path / "runs")
    page = visit(write_report(runs, tmp_path), "player?run=0")
    page.set_viewport_size({"width": 1280, "height": 720})
    *_, names, values, best, terms, _ = weighed[0]
    chosen, *losers = listed(page)
    assert chosen == [names[best], f"{values[best]:.3f}", "chosen"] and len(losers) == len(names) - 1
    assert [float(row[1]) for row in losers] == sorted((float(row[1]) for row in losers), reverse=True)
    assert all(
        re.match("unsafe|coll|leaves|comes|uncomf|.* less prog|over the|less tr|no b", row[2])
        for row in losers
    )
    expect(page.locator("#ranking tbody tr").last).to_be_in_viewport()
    # The reasons are the very terms of the value, which they add up to but for a constant.
    assert np.ptp(sum(term.merit for term in terms[1:]) - values) < 1e-9

    drawings = runs[0].rollout("0").drawings
    bold = (drawings.sample == 0) & (drawings.kind == 0) & (drawings.value == 1)
    bold &= drawings.layers[drawings.layer] != "forecasts"
    (line,) = np.flatnonzero(bold)
    np.testing.assert_allclose(drawings.points.row(line), weighed[0][2][best, ::8, :2], atol=1e-4)

    before = len(pixels_of(page, MAP["expert"], top=130))
    page.locator("#ranking tbody tr").first.hover()
    assert len(pixels_of(page, MAP["expert"], top=130)) > before + 50
    page.get_by_label("candidates", exact=True).uncheck()
    expect(page.locator("#ranking")).to_be_hidden()


def test_pdm_says_which_proposals_were_slow_and_which_left_the_road(visit, tmp_path):
    page = visit(
        write_report(simulate([episode(steps=2)], "pdm_closed", tmp_path / "run"), tmp_path), "player"
    )
    why = {name: reason for name, _, reason in listed(page)}
    assert why["IDM 10.0 m/s"] == "chosen" and why["IDM 10.0 m/s R"] == "leaves the road"
    assert re.fullmatch(r"\d\.\d\d m less progress", why["IDM 8.0 m/s"])


def test_a_text_gives_way_to_a_stronger_one_and_the_plan_lies_on_the_cars(visit, tmp_path):
    class Chatty(Thinker):
        def plan(self, observation):
            observation.draw.text(
                "talk", [[0, -12], [0.5, -12], [0, -18]], ["weak", "strong", "apart"], [0.5, 1, 0.5]
            )
            return super().plan(observation)

    runs = simulate([episode([thing(15, size=(12, 2))], steps=2)], Chatty, tmp_path / "run")
    page = ready(visit(write_report(runs, tmp_path), "player?hide=words"))
    written = """() => {
        const texts = [];
        player.stage.pen.fillText = (text) => texts.push(text);
        player.stage.draw();
        return texts;
    }"""
    assert page.evaluate(written) == ["strong", "apart", "10 m"]
    across = pixels_of(page, RUNS[0], top=130)[:, 1]
    assert np.count_nonzero((across > 8 * 9) & (across < 8 * 18)) >= 70


@pytest.mark.parametrize("status", [LightStatus.RED, None])
def test_the_egos_light_is_marked_over_a_car_even_if_unknown(visit, tmp_path, status):
    scene = episode([thing(100)], at=(80.0, 0.0), light=status, steps=2)
    passed = episode(at=(105.0, 0.0), light=status, steps=2, token="passed")
    index = write_report(simulate([scene, passed], "simple", tmp_path / "run"), tmp_path)
    page, shown = ready(visit(index, "player?token=0")), status or LightStatus.UNKNOWN
    expect(page.locator("#ego-light")).to_have_text(f"the ego's light is {shown.name.lower()}")
    for entry in ("stop line", *["red light"] * bool(status)):
        expect(page.locator("#legend")).to_contain_text(entry)
    lamp = pixels_of(page, LIGHTS[shown], top=130)
    assert len(lamp) > 100 and np.median(lamp, axis=0) == pytest.approx([0, 8 * (20 - 1.461)], abs=3)
    visit(index, "player?token=passed")
    expect(page.locator("#ego-light")).to_be_hidden()


def test_a_crosswalk_is_in_the_legend(visit, runs, tmp_path):
    expect(ready(visit(write_report(runs[0], tmp_path), "player")).locator("#legend")).to_contain_text(
        "crosswalk"
    )


def test_a_caption_comes_with_its_violation_and_keeps_its_case(visit, tmp_path):
    (run,) = simulate([episode([thing(30)], speed=9.0)], lambda: Thinker(speed_mps=9), tmp_path / "run")
    first = min(run.result("0").violations, key=lambda found: found.sample)
    page = ready(visit(write_report(run, tmp_path), "player"))
    page.locator("#scrub").fill(str(first.sample - 1))
    expect(page.locator("#caption")).to_be_hidden()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#caption")).to_have_text(first.what, use_inner_text=True)
    letter = "(node) => getComputedStyle(node, '::first-letter').textTransform"
    assert page.locator("#caption").evaluate(letter) == "none"


def test_a_layer_has_one_colour_and_all_charts_one_time_axis(visit, tmp_path):
    class Other(Thinker):
        def plan(self, observation):
            observation.draw.points("first", observation.ego[:2])
            if observation.step < 20:
                observation.draw.value("early", 1000.0 + observation.step)
            return super().plan(observation)

    index = write_report(simulate([episode()], [Thinker, Other], tmp_path / "runs"), tmp_path)
    for run, planner in enumerate(("Thinker", "Other")):
        page = visit(index, f"player?run={run}&t=1")
        expect(page.locator(".names .run")).to_have_text(planner)
        expect(page.locator("#layers label", has_text="doubt")).to_have_attribute(
            "style", f"--run: {LAYERS[0]}"
        )
    page.wait_for_function(
        "() => new Set(player.charts.map((chart) => chart.toPixel(3).toFixed())).size === 1"
    )
    expect(page.locator("#plots .chart")).to_have_count(4)
