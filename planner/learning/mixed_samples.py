"""Samples of which some give way to others, so that an epoch keeps its length and its order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from planner.cache.locator import Located
from planner.cache.reader import Cache
from planner.features.batching import Sample
from planner.learning.dagger.stored import Round
from planner.learning.samples import CachedSamples

_DRAWS = 1024  # the outcomes of each draw from a sample's seed
_OWN, _GENERATED = -1, -2  # in place of a round's index


@dataclass(frozen=True)
class MixedSamples(CachedSamples):
    """States that the model reached take `reached_share` of the places, and generated samples a share of the rest."""

    generated: CachedSamples | None = None
    generated_share: float = 0.0
    rounds: Sequence[Round] = ()
    reached_share: float = 0.0

    @property
    def _caches(self) -> list[Cache]:
        generated = [self.generated.cache] if self.generated else []
        return [self.cache, *generated, *(one.content[0] for one in self.rounds)]

    def _drawn(self, seeds: Any) -> tuple[Any, Any]:
        """For one seed or many: where the sample comes from, and a number by which to choose it there."""
        rest, draw = divmod(seeds, _DRAWS)
        rest, index = divmod(rest, max(len(self.rounds), 1))
        is_reached = bool(self.rounds) & (draw < self.reached_share * _DRAWS)
        choice, draw = divmod(rest, _DRAWS)
        logged = np.where(draw < self.generated_share * _DRAWS, _GENERATED, _OWN)
        return np.where(is_reached, index, logged), np.where(is_reached, rest, choice)

    def named_sample(self, row: int, seed: int) -> tuple[str, Sample]:
        source, choice = map(int, self._drawn(seed))
        if self.generated and source == _GENERATED:
            return self.generated.named_sample(self.generated.rows[choice % len(self.generated)], seed)
        return super().named_sample(row, seed) if source == _OWN else self.rounds[source].named_sample(choice)

    def locate(self, rows: np.ndarray, seeds: np.ndarray, changes: np.ndarray) -> Located:
        sources, choices = self._drawn(seeds)
        parts, places = [], []
        for source in np.unique(sources).tolist():
            places.append(own := np.flatnonzero(sources == source))
            if self.generated and source == _GENERATED:
                chosen = self.generated.rows.take(choices[own] % len(self.generated))
                parts.append(self.generated.locate(chosen, seeds[own], changes[own]))
            elif source == _OWN:
                parts.append(super().locate(rows[own], seeds[own], changes[own]))
            else:
                parts.append(self.rounds[source].locate(choices[own]))
        return Located.merged(parts, places)
