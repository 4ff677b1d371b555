"""The colours that the page, the GIFs and the pictures of samples share."""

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
