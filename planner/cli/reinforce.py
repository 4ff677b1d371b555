"""Trains a policy, or fine-tunes a trajectory model, in the simulator. Run again into its folder, it continues."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from planner.cli import INTERRUPTED, SOME_FAILED
from planner.cli.options import DataOptions, open_keys
from planner.cli.output import recorded, require_no_run, write_training_summary
from planner.learning.settings import (
    ADAPTING_TRAINER,
    GRPO,
    GRPO_TRAINER,
    PPO,
    PPO_TRAINER,
    ClosedLoop,
    Environment,
)
from planner.models import POLICIES
from planner.runs.run import FAILURES
from planner.support.errors import InputError
from planner.support.files import write_json
from planner.support.settings import convert, option
from planner.support.signals import holding_stop_requests
from planner.trainer import TrainerConfig

EXAMPLE = "planner reinforce data=interaction data.root=~/interaction output_dir=runs/policy"

_VALIDATION = ClosedLoop(scenarios=64)


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    env: Environment = field(default_factory=Environment)
    ppo: PPO = field(default_factory=PPO)
    policy: dict[str, Any] = open_keys("the network, or your own as file.py:Name", POLICIES)
    start_from: Path | None = option(
        None, "a policy to go on from (`shipped` is the one that ships), or a trajectory model to fine-tune"
    )
    grpo: GRPO = field(default_factory=GRPO)
    accept_changed_code: bool = option(
        False, "resume, or start from a checkpoint, though your code or the generator of worlds changed"
    )
    closed_loop: ClosedLoop = _VALIDATION
    trainer: TrainerConfig = PPO_TRAINER

    @classmethod
    def kind_for(cls, values: dict[str, Any]) -> type["Options"]:
        """The trainer's defaults depend on what `start_from` holds."""
        if not (path := convert(Path | None, values.get("start_from"), "start_from")):
            return Options
        from planner.models.checkpoint import load_trained
        from planner.models.policy import is_policy
        from planner.planners.policy_checkpoint import policy_file
        from planner.support.checkpoint_file import load_checkpoint

        try:
            checkpoint = load_checkpoint(policy_file(path))
        except InputError:
            load_trained(path)  # it is another program's model, or this says what is wrong
            return FineTuning
        if not is_policy(checkpoint):
            return FineTuning
        env = checkpoint["metadata"]["env"]
        return Adapting if isinstance(env, dict) and env.get("observation") == "self_play" else Options


@dataclass(frozen=True, kw_only=True)
class Adapting(Options):
    trainer: TrainerConfig = ADAPTING_TRAINER


@dataclass(frozen=True, kw_only=True)
class FineTuning(Options):
    trainer: TrainerConfig = GRPO_TRAINER


@holding_stop_requests()
def run(options: Options) -> int:
    from planner.cli.ranks import joint_output
    from planner.learning.fine_tuning import fine_tune
    from planner.learning.reinforcement import reinforce
    from planner.learning.rounds import Request
    from planner.planners.policy_checkpoint import policy_file
    from planner.trainer import is_main_process
    from planner.trainer.checkpoints import LAST

    if isinstance(options, FineTuning):
        _refuse(
            options, ("env", "ppo", "policy"), "are for a policy, and start_from holds a trajectory model"
        )
        learn, driver = partial(fine_tune, grpo=options.grpo), "ml"
    else:
        _refuse(options, ("grpo",), "are for fine-tuning. Give a trajectory model as start_from")
        learn = partial(reinforce, env=options.env, ppo=options.ppo, policy_keys=options.policy)
        driver = "policy"
    output, dataset = joint_output(options, options.trainer, "reinforce"), options.dataset()
    require_no_run(output)
    request = Request(
        dataset=dataset,
        output_dir=output,
        scenario_filter=options.scenario_filter,
        split=options.split(),
        start_from=options.start_from and policy_file(options.start_from),
        accept_changed_code=options.accept_changed_code,
        closed_loop=options.closed_loop,
        trainer=options.trainer,
        workers=options.pool(),
        seed=options.seed,
    )
    with recorded(output, options, write=is_main_process()):
        result, failures = learn(request)
    if is_main_process():
        checkpoint = output / "checkpoints" / LAST
        write_training_summary(output, vars(result) | {"checkpoint": checkpoint})
        write_json(output / FAILURES, [{"log_name": name, "reason": why} for name, why in failures.items()])
        if failures:
            print(f"{len(failures):,} logs failed; {output / FAILURES} says why.")
        print(
            f"Trained for {result.epochs:,} rounds. Drive with planner={driver} planner.checkpoint={checkpoint}."
        )
    return INTERRUPTED if result.interrupted else SOME_FAILED if failures and is_main_process() else 0


def _refuse(options: Options, groups: tuple[str, ...], cause: str) -> None:
    unset = Options()
    for group in groups:
        if getattr(options, group) != getattr(unset, group):
            raise InputError(f"{group}: these keys {cause}.")
