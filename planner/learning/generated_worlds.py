"""Generated worlds beside a training's own logs. On a few real roads alone, a network learns them by heart."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from planner.cache.build import build_cache
from planner.cache.compatibility import code_behind
from planner.cache.reader import Cache
from planner.datasets.generated import Generated
from planner.datasets.selection.filter import ScenarioFilter
from planner.features.feature_set import stored_features
from planner.learning.closed_loop import ScenarioSource
from planner.learning.ranks import once
from planner.learning.samples import CachedSamples
from planner.learning.sampling import Sampling
from planner.support.errors import InputError
from planner.support.hashing import short_hash
from planner.support.workers import Workers
from planner.trainer.distributed import ProcessGroup

_SEED = 2000  # so that the default worlds stay new to the model
_NAME = "generated worlds"  # which no dataset of the user's can have


def training_worlds(count: int = 1000) -> Generated:
    return Generated(_SEED, count)


def generator_code(share: float) -> dict[str, str]:
    """For a training's record, since another release may generate other worlds."""
    return {"generated worlds": training_worlds().code_of("read")} if share else {}


class GeneratedWorlds(NamedTuple):
    samples: CachedSamples
    source: ScenarioSource  # its weight is that beside logs which weigh 1

    @classmethod
    def beside(
        cls, cache: Cache, sampling: Sampling, group: ProcessGroup, workers: Workers
    ) -> "GeneratedWorlds":
        """They are cached in a folder of their own inside the cache, so that no other command meets them."""
        dataset, share = training_worlds(sampling.generated_worlds), sampling.generated_share
        try:
            features = stored_features(cache.settings, cache.path, with_extra=True)
            path = cache.path / f"generated-{short_hash(features.settings(), code_behind(dataset, features))}"
            build = partial(build_cache, dataset, path, features=features, split="all")
            built = once(group, workers, path, lambda pool: build(workers=pool))
        except InputError as error:
            raise InputError(f"sampling.generated_share={share}: {error} Or set it to 0.") from error
        if built.failures:
            raise InputError(
                f"sampling.generated_share={share}: {built.failures[0].log_name} cannot be cached: "
                f"{built.failures[0].reason} Or set it to 0."
            )
        samples = CachedSamples(own := Cache(path), built.rows_in(own))
        among = ScenarioFilter(log_names=tuple(samples.logs))
        return cls(samples, ScenarioSource(dataset, among, "", share / (1 - share), _NAME))

    def varied_like(self, samples: CachedSamples) -> CachedSamples:
        self.samples.cache.features = samples.cache.features  # with the user's builders, if those must run
        return replace(self.samples, augmentation=samples.augmentation)
