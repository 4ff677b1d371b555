"""The colours that the page, the GIFs and the pictures of samples share."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

RUNS = ("#3b82f6", "#f0812c", "#b268f0", "#12a594", "#e5539b", "#a39016", "#2aa9d2", "#8b7d72")

MAP = {
    "ground": "#0f141c",
    "road": "#222a37",
    "kerb": "#3a4557",
    "lane": "#364152",
    "route": "#24384f",
    "marking": "#4d596d",
    "expert": "#f4f6fa",
    "driven": "#7fb98c",
    "alert": "#ff5364",
    "text": "#aab5c5",
}

_STILL = "#b99a6b"
KINDS = ("#8593a8", "#f6cf57", "#5fd6c0", _STILL, _STILL, _STILL, _STILL)  # by ObjectKind
LIGHTS = ("#37d27f", "#ffc53d", "#ff5364", "#6b7688")  # by LightStatus
LAYERS = ("#f472d0", "#a3e635", "#22d3ee", "#fde047", "#c4b5fd", "#fda4af")  # of a planner's drawings

_BUILT_IN_LAYERS = {"forecasts": 2, "modes": 1, "candidates": 0, "proposals": 4}  # into a style's `layers`


class Style(NamedTuple):
    map: Mapping[str, str]
    kinds: Sequence[str]
    lights: Sequence[str]
    layers: Sequence[str]

    def layer_colors(self, names: Iterable[str]) -> dict[str, str]:
        """A built-in planner's layer has the same colour wherever it is drawn. Others take those that are left."""
        names = dict.fromkeys(names)
        fixed = {name: self.layers[place] for name, place in _BUILT_IN_LAYERS.items() if name in names}
        left = cycle(color for color in self.layers if color not in fixed.values())
        return {name: fixed.get(name) or next(left) for name in names}


DARK = Style(MAP, KINDS, LIGHTS, LAYERS)
LIGHT = Style(
    {
        "ground": "#ffffff",
        "road": "#eceef1",
        "kerb": "#a9b0bb",
        "lane": "#cdd2da",
        "route": "#dbe8fa",
        "expert": "#1b2230",
        "driven": "#4f9560",
        "alert": "#d6323f",
    },
    ("#7b8798", "#d99a00", "#11998a", *["#9a7440"] * 4),
    ("#12875a", "#e09b00", "#d6323f", "#7b8798"),
    ("#c2299a", "#5a8f00", "#0891b2", "#b7791f", "#7c5ce0", "#d9536b"),
)
