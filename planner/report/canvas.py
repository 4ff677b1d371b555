"""The canvas and the shapes that GIFs and pictures of samples are drawn with."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from planner.report.palette import MAP

_DPI = 100


def make_canvas(center: np.ndarray, width_m: float, size_px: tuple[int, int]) -> tuple[FigureCanvasAgg, Axes]:
    """A dark canvas in metres. It does without pyplot, and so leaves a notebook's figures alone."""
    figure = Figure((size_px[0] / _DPI, size_px[1] / _DPI), _DPI, facecolor=MAP["ground"])
    axes = figure.add_axes((0, 0, 1, 1))
    reach = np.array([1, size_px[1] / size_px[0]]) * width_m / 2
    low, high = center - reach, center + reach
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), autoscale_on=False)
    axes.set_axis_off()
    return FigureCanvasAgg(figure), axes


def label(axes: Axes, text: str, *, top: bool) -> Text:
    """A line at the left edge. Names are shown as typed, never read as mathematics."""
    return axes.text(
        0.02,
        0.975 if top else 0.025,
        text,
        transform=axes.transAxes,
        verticalalignment="top" if top else "bottom",
        color=MAP["expert"],
        fontsize=10,
        parse_math=False,
        bbox={"facecolor": MAP["ground"], "edgecolor": "none", "alpha": 0.85},
        zorder=10,
    )
