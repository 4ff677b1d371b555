import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageColor

from planner import InputError, MLPlanner, Run, ScenarioFilter, Simulation, plot, rescore, simulate, write_gif
from planner.report.palette import LAYERS
from planner.scoring.drawings import Mark
from planner.simulation.sketchpad import MOST_LAYERS, MOST_POINTS
from tests.simulation.worlds import episode, run_episodes, thing
from tests.thinking import Thinker

TWO = ScenarioFilter(limit_total_scenarios=2)


def drawn_by(draw, steps=3):
    simulation = Simulation([episode(steps=steps)])
    observations = simulation.reset()
    while observations:
        plan = Thinker().plan(observations[0])
        observations[0].draw._turn_to(observations[0].step)
        draw(observations[0].draw)
        observations = simulation.step([plan])
    return simulation.results()[0]


def test_drawings_are_stored_with_the_run_and_outlast_rescoring(town, tmp_path):
    (run,) = simulate(town, Thinker, tmp_path, scenario_filter=TWO)
    for rollout, _ in rescore(run):
        drawings = rollout.drawings
        assert drawings.values() == {"worry": {step: step / 10 for step in range(len(rollout))}}
        row, text = list(drawings.texts().items())[7]
        assert text == "<b>step</b> 7"
        np.testing.assert_allclose(drawings.points.row(row)[0], rollout.ego[7, :2], rtol=0, atol=1e-4)


def test_every_shape_of_input_is_taken():
    def draw(pad):
        pad.lines("one", [(0, 0), (1, 1)])
        pad.lines("ragged", [np.zeros((2, 3)), np.ones((4, 3))], weights=[0.5, 7])
        pad.lines("block", np.zeros((2, 3, 2)))
        pad.boxes("boxes", np.zeros((2, 3)), (4, 2))
        pad.points("points", [1, 2])
        pad.text("texts", np.zeros((2, 2)), ["a\nb", "é" * 500])
        for nothing in ([], np.empty((0, 4, 2))):
            pad.lines("none", nothing)
        pad.boxes("none", [], [])

    rollout = drawn_by(draw, steps=1)
    assert np.diff(rollout.drawings.points.offsets).tolist() == [2, 2, 4, 3, 3, 5, 5, 1, 1, 1]
    assert rollout.drawings.value[:3].tolist() == [1, 0.5, 1]
    assert list(rollout.drawings.texts().values()) == ["a b", "é" * 80]
    assert not [note for note in rollout.notes if "draw" in note]


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda pad: pad.points("a", [[np.nan, 0]]), "not finite"),
        (lambda pad: pad.points("a", np.zeros((MOST_POINTS, 2))), "room for 2,000 points"),
        (lambda pad: [pad.value(str(n), 0) for n in range(MOST_LAYERS + 1)], "32 layers"),
        (lambda pad: pad.text("a", np.zeros((2, 2)), "one"), "a text for each point"),
        (lambda pad: pad.ranking("a", np.zeros((2, 2, 2)), ["b"], [1], ["c"]), "a name for each line"),
        (lambda pad: pad.lines("a", None), "TypeError"),
    ],
)
def test_a_bad_drawing_is_a_note_and_no_failure(draw, cause):
    assert any(cause in note for note in drawn_by(draw).notes)


def test_a_step_that_is_asked_again_is_drawn_once(tmp_path):
    class Fussy:
        def plan_batch(self, observations):
            plans = [Thinker().plan(one) for one in observations]
            return plans[:1]

    (run,) = simulate([episode(steps=3, token=token) for token in "ab"], Fussy, tmp_path)
    assert run.rollout("b").drawings.sample.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_a_large_run_draws_only_what_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr("planner.evaluation.simulate.MOST_DRAWN", 1)
    episodes = [episode(steps=3, token=token) for token in "ab"]
    for place, (draw, expected) in enumerate([(None, ""), (True, "ab"), (["B"], "b"), (False, "")]):
        (run,) = simulate(episodes, Thinker, tmp_path / str(place), draw=draw)
        assert "".join(one.scenario for one, _ in run if len(one.drawings.sample)) == expected
    with pytest.raises(InputError, match="draw=c: not among"):
        simulate(episodes, Thinker, tmp_path / "absent", draw="c")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planner", "layers"),
    [
        ("pdm_closed", {"forecasts", "proposals", "best score"}),
        ("ml", {"modes", "forecasts"}),
        ("hybrid", {"modes", "forecasts", "candidates"}),
    ],
)
def test_built_in_planners_show_what_they_weighed_and_drive_the_same(
    cli, town_root, checkpoint, planner, layers
):
    keys = [f"planner.checkpoint={checkpoint}"] * (planner != "pdm_closed")
    keys += [
        f"data.root={town_root}",
        "data.split=all",
        "scenario_filter.limit_total_scenarios=1",
        "workers=1",
    ]
    for draw in ("true", "false"):
        assert cli("simulate", f"planner={planner}", *keys, f"draw={draw}", f"output_dir={draw}")[0] == 0
    ((shown, _),), ((plain, _),) = Run.open("true"), Run.open("false")
    assert np.array_equal(shown.ego, plain.ego) and shown.notes == plain.notes
    assert layers <= set(shown.drawings.layers) and not len(plain.drawings.sample)
    first = np.flatnonzero(
        shown.drawings.layers[shown.drawings.layer] == ("modes" if "modes" in layers else "proposals")
    )[0]
    assert shown.drawings.kind[first] == Mark.LINE
    np.testing.assert_allclose(shown.drawings.points.row(first)[0], shown.ego[0, :2], rtol=0, atol=1e-3)


@pytest.mark.slow
def test_a_gif_shows_the_layers_up_to_a_failure(tmp_path):
    (run,) = simulate([episode()], lambda: Thinker(fails_at=5), tmp_path / "run")
    with Image.open(write_gif(run, "0", tmp_path / "a.gif")) as gif:
        assert gif.n_frames == 6
        gif.seek(5)
        pixels = np.asarray(gif.convert("RGB"))[100:].astype(int)
    assert (np.abs(pixels - ImageColor.getrgb(LAYERS[0])).max(axis=2) < 50).sum() > 100


def test_plot_draws_each_kind_of_thing_around_its_ego():
    scene = episode([thing(20, 3.5, 6.0)])
    simulation = Simulation([scene])
    (observation,) = simulation.reset()
    Thinker().plan(observation)
    (rollout,) = run_episodes([scene], Thinker)
    for what, keys, ego_x, car_x in (
        (scene, {}, 0, 20),
        (scene, {"step": 10}, 8, 26),
        (scene.scene, {"step": scene.start, "lane_map": scene.lane_map}, 0, 20),
        (observation, {}, 0, 20),
        (rollout, {"step": 10}, rollout.ego[10, 0], 26),
    ):
        axes = plot(what, Figure().add_subplot(), radius_m=30, **keys)
        assert np.mean(axes.get_xlim()) == pytest.approx(ego_x)
        centers = [
            path.vertices[:4].mean(axis=0)
            for drawn in axes.collections
            for path in drawn.get_paths()
            if len(path)
        ]
        assert any(np.allclose(center, [car_x, 3.5]) for center in centers)
        assert [text.get_text() for text in axes.texts] == ["<b>step</b> 0"] * (what is observation)
    for what, keys in ((rollout, {"step": 60}), (MLPlanner, {})):
        with pytest.raises(InputError):
            plot(what, Figure().add_subplot(), **keys)
