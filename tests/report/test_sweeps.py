"""Many runs in one report: groups of seeds, baselines, names and curves."""

import json
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from planner import Run
from planner.report import write_report
from tests import thinking
from tests.report.test_browser import column, tokens
from tests.report.test_player import MINUS, made_up

pytestmark = pytest.mark.slow


def seed_of(folder, name, seed, *rows):
    """A result of nuplan-devkit, whose saved command tells its seed."""
    run = made_up(folder / str(seed), name, *rows)
    (run.path / "code/hydra").mkdir(parents=True)
    (run.path / "code/hydra/overrides.yaml").write_text(f"[seed={seed}]")
    return run


def scores(*values):
    return [{"score": value} for value in values]


def test_groups_of_seeds_are_compared_by_their_means(visit, tmp_path):
    runs = [
        seed_of(tmp_path, "old", 0, *scores(1.0, 0.8)),
        seed_of(tmp_path, "old", 1, *scores(0.6, 0.8)),
        seed_of(tmp_path, "new", 0, {"score": None, "error": "no plan"}, *scores(0.9)),
        seed_of(tmp_path, "new", 1, *scores(0.8, 0.9)),
    ]
    page = visit(write_report(runs, tmp_path), "compare")
    expect(page.locator(".pairing .run")).to_have_text(["new, 2 seeds", "old, 2 seeds"])
    expect(page.locator(".verdict strong")).to_have_text(f"{MINUS}0.150")
    for words in ("Failures count as 0, in 1.", "± 0.283 for new and ± 0.141 for old", "1 worse", "1 better"):
        expect(page.locator(".verdict")).to_contain_text(words)
    expect(page.locator(".scatter circle.worse")).to_have_attribute("cy", "120")

    page.get_by_role("link", name="Overview").click()
    page.locator(".tall a", has_text="new").first.click()
    expect(page.locator("[name=run] option:checked")).to_have_text("new, 2 seeds")
    assert column(page, "score") == ["0.400", "0.900"]
    assert column(page, "reason")[0] == "no planby seed: failed, 0.800"
    page.fill("[name=search]", "failed")
    assert tokens(page) == [f"{0:016x}"]


def test_the_baseline_has_a_score_and_can_be_changed(visit, tmp_path):
    runs = [
        made_up(tmp_path, name, {"score": score}) for name, score in (("x", None), ("y", 0.5), ("z", 0.75))
    ]
    page = visit(write_report(runs, tmp_path), "compare")
    expect(page.locator(".verdict strong")).to_have_text("+0.250")
    expect(page.get_by_label("Baseline").locator("option")).to_have_text(["y", "z"])
    page.get_by_label("Baseline").select_option(label="z")
    expect(page.locator(".verdict strong")).to_have_text(f"{MINUS}0.250")
    page.reload()
    expect(page.locator(".verdict strong")).to_have_text(f"{MINUS}0.250")


def test_a_sweeps_names_are_short_and_whole_and_two_seeds_differ_in_colour(visit, cli, town_root, tmp_path):
    few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1", "workers=1"
    for speed, seed in ((2, 0), (2, 1), (6, 0)):
        keys = f"planner={thinking.__file__}:Thinker", f"planner.speed_mps={speed}", f"planner.seed={seed}"
        assert cli("simulate", *keys, *few, f"output_dir=runs/{speed}-{seed}")[0] == 0
    page = visit(write_report(sorted(Path("runs").iterdir()), tmp_path), "player?run=0&against=1")
    page.set_viewport_size({"width": 1280, "height": 720})
    names = [f"Thinker (speed_mps=2.0), planner.seed {seed}" for seed in (0, 1)]
    for holder in (".names .run", "#legend .run:nth-child(-n+2)"):
        expect(page.locator(holder)).to_have_text(names)
        shown = page.locator(holder).evaluate_all(
            "(all) => all.map((one) => [one.getAttribute('style'), one.scrollWidth <= one.clientWidth])"
        )
        assert shown[0][0] != shown[1][0] and shown[0][1] and shown[1][1]

    page.select_option("#player-against", "")
    page.select_option("#player-run", label="Thinker (speed_mps=2.0), 2 seeds")
    worst = min((0, 1), key=lambda seed: Run.open(f"runs/2-{seed}").score)
    expect(page.locator("#player-run")).to_have_value("3")
    expect(page.locator(".names .run")).to_have_text([names[worst]])


def test_the_trainings_of_a_sweep_share_their_charts(visit, tmp_path):
    folders = []
    for lr, seed in ((0.1, 0), (0.1, 1), (0.2, 0)):
        (folder := tmp_path / str(len(folders))).mkdir()
        options = {"seed": seed, "output_dir": str(folder), "trainer": {"optimizer": {"lr": lr}}}
        (folder / "config.yaml").write_text(yaml.safe_dump(options))
        (folder / "metrics.jsonl").write_text(json.dumps({"step": 1, "train/loss": lr + seed, "val/ade": 1}))
        folders.append(folder)
    page = visit(write_report(folders, tmp_path / "report"))
    expect(page.locator(".chart")).to_have_count(2)
    legend = page.locator(".chart", has_text="train/loss").locator(".run")
    expect(legend).to_have_text(["lr=0.1, seed 0 0.1", "lr=0.1, seed 1 1.1", "lr=0.2 0.2"])
    swatches = legend.evaluate_all(
        "(all) => all.map((one) => getComputedStyle(one, '::before').backgroundColor)"
    )
    assert len(set(swatches)) == 3


def test_six_cards_are_ranked_on_a_small_screen_and_bars_have_names(visit, tmp_path):
    given = dict(zip("abcdef", (0.2, 0.9, 0.5, 0.1, 0.7, 0.6), strict=True))
    page = visit(write_report([made_up(tmp_path, name, {"score": given[name]}) for name in given], tmp_path))
    page.set_viewport_size({"width": 1280, "height": 720})
    cards = page.locator("#view-overview .score")
    expect(cards.locator("h3")).to_have_text([f"{rank} {name}" for rank, name in enumerate("befcad", 1)])
    expect(cards.last).to_be_in_viewport(ratio=1)
    expect(cards.last).to_contain_text("no interval from 1 independent group of scenarios, as that takes 10")
    for chart in ("[data-points-lost]", "#view-overview .tall"):
        expect(page.locator(f"{chart} .line").first.locator(".who")).to_have_text(list("befcad"))
