"""The size of a policy. This module does not import torch."""

from dataclasses import dataclass

from planner.support.settings import option
from planner.support.validation import PositiveInt, check_fields


@dataclass(frozen=True, kw_only=True)
class PolicyShape:
    """The `policy.*` keys."""

    width: PositiveInt = option(128, "of the layers that read the whole scene")
    depth: PositiveInt = option(3, "how many of those there are")
    agent_width: PositiveInt = option(64, "of the layers that read one road user")

    def __post_init__(self) -> None:
        check_fields(self, PolicyShape, "policy.")
