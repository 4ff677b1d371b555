"""Fine-tunes a trajectory model by reinforcement. The result is a checkpoint like that which it began with."""

import logging
from copy import deepcopy
from functools import partial

from planner.envs.shard import Shard
from planner.features.feature_set import FeatureSet
from planner.learning.closed_loop import history_for
from planner.learning.generated_worlds import generator_code, training_worlds
from planner.learning.grpo import GRPOTask
from planner.learning.rounds import Outcome, Request, Rounds
from planner.learning.settings import GRPO
from planner.models.checkpoint import builder_code, class_code, load_unchanged
from planner.support.validation import require

_LEAST_FUTURE_S = 4.0

log = logging.getLogger(__name__)


def require_long_plans(features: FeatureSet, key: str, value: object) -> None:
    cause = f"plans {features.future_s:g} s ahead, and plans are scored over {_LEAST_FUTURE_S:g} s"
    require(features.future_s >= _LEAST_FUTURE_S, key, value, cause)


def fine_tune(request: Request, grpo: GRPO) -> Outcome:
    request.refuse_trainer_keys(["compile"], "does not apply to fine-tuning")
    start = load_unchanged(str(request.start_from), request.accept_changed_code)
    model, features = deepcopy(start.model), start.model.features
    require_long_plans(features, "start_from", request.start_from)
    code = {
        "model": start.model_code or class_code(type(model)),  # another program's checkpoint has none
        "features": class_code(type(features)),
        "builders": builder_code(features),
        **generator_code(grpo.generated_share),
    }

    rounds = Rounds(request, model, start.model, code)
    make_shard = partial(
        Shard.of, request.dataset, request.scenario_filter, rounds.split, history_s=history_for(model)
    )
    worlds = training_worlds() if grpo.generated_share else None
    task = GRPOTask(
        model, grpo, make_shard, worlds, request.trainer.batch_size, rounds.processes, rounds.threads
    )
    task.metadata = {"model": start.description, "features": features.settings(), "grpo": grpo.describe()}
    log.info(f"Fine-tuning on {len(rounds.selection):,} scenarios of {len(rounds.logs):,} logs.")
    keys = {
        "model": start.description["settings"] | {"name": start.description["name"]},
        "grpo": grpo.describe(),
    }
    return rounds.fit(task, GRPOTask.train, request.trainer, keys, worlds.layout if worlds else ())
