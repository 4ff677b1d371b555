import json
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
import pytest

from planner import InputError
from planner.planners.pdm import PDMClosedPlanner
from planner.support.validation import NonNegative, Positive, PositiveInt, Probability, Share, check_fields


@dataclass(frozen=True)
class Settings:
    rate: Positive = 0.1
    batches: Share | PositiveInt | None = None
    kind: Literal["linear", "cosine"] = "linear"
    betas: tuple[Probability, Probability] = (0.9, 0.9)
    names: tuple[str, ...] = ()
    weights: dict[str, NonNegative] = field(default_factory=dict)

    def __post_init__(self):
        check_fields(self, Settings, "mine.")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({"rate": value}, "mine.rate=.*positive number") for value in (0, np.inf, np.nan, True, "1", None)),
        *(({"batches": value}, "mine.batches=.*share.*whole number.*null") for value in (0, 2.0)),
        ({"kind": "cosin"}, "Did you mean cosine"),
        ({"betas": (0.5,)}, "mine.betas=.*list of 2"),
        ({"betas": (0.5, 2)}, "mine.betas=.*each a number from 0 to 1"),
        ({"names": "one"}, "mine.names=one: must be a list"),
        ({"weights": {"turn": -1}}, "mine.weights.turn=-1"),
    ],
)
def test_a_value_outside_its_type_is_refused_by_key(given, message):
    with pytest.raises(InputError, match=message):
        Settings(**given)


def test_numpy_numbers_become_ones_that_can_be_stored():
    stored = json.loads(json.dumps(asdict(Settings(rate=np.float32(0.5), batches=np.int64(3)))))
    assert (stored["rate"], stored["batches"]) == (0.5, 3)


def test_a_subclass_may_annotate_what_it_likes():
    class Mine(PDMClosedPlanner):
        network: "NotImported"  # noqa: F821
        path: str = None

    assert Mine(accel_max=2).accel_max == 2
    with pytest.raises(InputError, match="accel_max"):
        Mine(accel_max=0)
