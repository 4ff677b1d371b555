"""`sampling.generated_share`."""

from pathlib import Path

import pytest

from planner import Cache
from planner.support.arrays import map_arrays
from tests.conftest import ROOT
from tests.trainer.toys import assert_same_weights, saved

pytestmark = pytest.mark.slow


def small(town_root, output, *keys):
    return [
        *("train", f"data.root={town_root}", f"output_dir={output}", "cache.path=cache", "workers=1"),
        *("scenario_filter.limit_total_scenarios=40", "features.lane_radius_m=20", "model.width=8"),
        *("trainer.max_steps=3", "trainer.batch_size=8", "trainer.resume=true"),
        *("sampling.generated_share=0.5", "sampling.generated_worlds=3", *keys),
    ]


def test_they_are_learnt_from_and_driven_in_but_neither_validate_nor_enter_the_cache(cli, town_root):
    driving = "rollouts.at_steps=[2]", "rollouts.scenarios=4", "closed_loop.scenarios=1"
    for name, share in (("mixed", 0.5), ("alone", 0)):
        status, printed = cli(*small(town_root, name, *driving, f"sampling.generated_share={share}"))
        assert status == 0, printed
    mixed, alone = (saved(Path(name))["metadata"] for name in ("mixed", "alone"))
    assert len(Cache("cache")) == 40 and mixed["samples"]["val"] == alone["samples"]["val"]
    worlds = set(mixed["training_logs"]) - set(alone["training_logs"])
    assert worlds == {f"world-2000-0000{number}" for number in range(3)}
    driven = [name for name, *_ in map_arrays(Path("mixed/rollouts/step=2.npz"))[1]["drives"]]
    assert sorted(name in worlds for name in driven) == [False, False, True, True]

    status, printed = cli(*small(town_root, "mixed", *driving, "sampling.generated_worlds=4"))
    assert status == 2 and "generated_worlds was 3" in printed


def test_a_training_resumes_exactly_and_from_the_cache_alone(cli, town_root):
    assert cli(*small(town_root, "whole"))[0] == 0
    assert cli(*small(town_root, "run", "trainer.max_steps=1"))[0] == 0
    status, printed = cli(
        *small(town_root, "run", "data.root=null", "scenario_filter.limit_total_scenarios=null")
    )
    assert status == 0, printed
    assert_same_weights(Path("run"), Path("whole"))


def test_they_get_the_arrays_of_your_builders(cli, town_root):
    example = ROOT / "examples/own_model.py"
    keys = f"features.extra={example}:Crowding", f"model={example}:SmallMLP"
    status, printed = cli(*(key for key in small(town_root, "run", *keys) if key != "model.width=8"))
    assert status == 0, printed


def test_they_mix_with_generated_worlds_of_your_own(cli, town_root):
    keys = "data=generated", "data.worlds=10", "rollouts.at_steps=[2]", "rollouts.scenarios=2"
    status, printed = cli(*(key for key in small(town_root, "run", *keys) if not key.startswith("data.root")))
    assert status == 0, printed
    same = "data.seed=2000", "sampling.generated_worlds=10", "output_dir=same"
    status, printed = cli("train", "config=run/config.yaml", *same)
    assert status == 2 and "validates on them" in printed, printed


def test_a_builder_that_fails_on_them_is_told_by_the_key(cli, town_root):
    Path("hour_builder.py").write_text(
        "import numpy as np, planner\n"
        "class Hour(planner.FeatureBuilder):\n"
        "    def build(self, scene, lane_map):\n"
        "        return {'hour': np.array([float(scene.log_name.split('.')[3])])}\n"
    )
    status, printed = cli(*small(town_root, "run", "features.extra=hour_builder.py:Hour"))
    assert status == 2 and "sampling.generated_share=0.5: " in printed, printed
