"""Planners written for nuplan-devkit, here and there. It needs the devkit in this interpreter as well."""

import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from benchmarks.bench import Bench, spread_tokens
from benchmarks.meters import cpu_seconds
from benchmarks.simulation import simulate_anew
from benchmarks.table import Row, gain
from planner.datasets.selection.select import Needs
from planner.devkit.planners.presets import Preset, read_planners

_PRESETS = (
    "nuplan/planning/script/config/simulation/planner/idm_planner.yaml",
    "tuplan_garage/planning/script/config/simulation/planner/pdm_closed_planner.yaml",
    "config/planner/planTF.yaml",
)


def adapter(bench: Bench) -> Iterator[Row]:
    """Those whose source is among the peer's. planTF has random weights."""
    if bench.peer is None:
        return
    sys.path += map(str, bench.peer.sources)
    if not all(map(find_spec, ("nuplan", "geopandas"))):
        print(
            "adapter: left out, as this interpreter lacks what docs/devkit-planners.md lists.",
            file=sys.stderr,
        )
        return
    paths = [source / name for name in _PRESETS for source in bench.peer.sources if (source / name).is_file()]
    presets = [Preset.of(path, name, {}) for path in paths for name in read_planners(path).planner]
    import_module("planner.devkit.planners.adapter")  # so that its map classes are timed
    own = import_module("benchmarks.own_time").OwnTime()
    tokens = spread_tokens(bench.ordinary, bench.scenarios, Needs.simulation())
    simulate_anew(bench, presets[0], "nonreactive", tokens[:1])  # loads the kernels
    Preset.__call__ = own.counting(Preset.__call__)  # type: ignore[method-assign]
    for preset in presets:
        theirs = bench.peer.measure("outside_planner", bench.ordinary, tokens=tokens, settings=preset.config)
        ours = own.split(partial(cpu_seconds, partial(simulate_anew, bench, preset, "nonreactive", tokens)))
        name, count = preset.targets[0].__name__, len(tokens)
        for index, part in enumerate(("all but its own code", "its own code")):
            yield gain(
                f"`{name}`, {part}, a scenario of {count}", "s", ours[index] / count, theirs[index] / count
            )
