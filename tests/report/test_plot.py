"""Figures for a paper."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from planner import InputError, plot, simulate
from planner.report.palette import DARK, LIGHT, RUNS
from tests.simulation.worlds import episode, thing
from tests.thinking import Thinker


def color_at(axes, x, y):
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    across, up = axes.transData.transform((x, y)).round().astype(int)
    return pytest.approx(np.asarray(canvas.buffer_rgba())[-up, across, :3] / 255, abs=0.01)


def drawn(what, **keys):
    return plot(what, Figure().add_subplot(), radius_m=30, **keys)


def test_the_light_style_is_on_white():
    for keys, style in (({}, DARK), ({"style": "light"}, LIGHT)):
        axes = drawn(episode([thing(20, 3.5)]), **keys)
        assert color_at(axes, 0, 20) == to_rgb(style.map["ground"])
        assert color_at(axes, 20, 3.5) == to_rgb(style.kinds[0])
    assert LIGHT.map["ground"] == "#ffffff"


def test_the_egos_frame_has_it_at_the_origin_facing_right():
    axes = drawn(episode([thing(70, 3.5)]).with_ego((50, 0, np.pi / 2)), frame="ego")
    assert axes.get_xlim() == axes.get_ylim() == (-30, 30)
    assert color_at(axes, 3, 0) == to_rgb(RUNS[0])
    assert color_at(axes, 3.5, -20) == to_rgb(DARK.kinds[0])


def test_layers_are_chosen_and_what_the_axes_held_is_kept(tmp_path):
    rollout = simulate([episode([thing(20, 3.5)])], Thinker, tmp_path)[0].rollout("0")
    axes = Figure().add_subplot()
    (mine,) = axes.plot([0, 1], [0, 1], gid="map")
    plot(rollout, axes, step=3, layers=["ego", "doubt"])
    assert [artist.get_gid() for artist in axes.collections] == ["ego", "doubt"]
    assert list(axes.lines) == [mine] and not axes.texts
    for keys, cause in (({"layers": ["worry"]}, r"ego, doubt, words\.?$"), ({"style": "pale"}, "light")):
        with pytest.raises(InputError, match=cause):
            drawn(rollout, **keys)


def test_a_built_in_layer_has_one_colour_whatever_is_drawn_with_it():
    one, other = (
        DARK.layer_colors(["forecasts", "proposals"]),
        DARK.layer_colors(["mine", "modes", "forecasts"]),
    )
    assert one["forecasts"] == other["forecasts"] and len(set(other.values())) == 3
