"""Trains a policy by reinforcement, in the simulator. Run again into its folder, it continues."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planner.cli import INTERRUPTED, SOME_FAILED
from planner.cli.options import DataOptions, open_keys
from planner.cli.output import recorded, require_no_run, write_training_summary
from planner.learning.settings import PPO, PPO_TRAINER, ClosedLoop, Environment
from planner.models import POLICIES
from planner.runs.run import FAILURES
from planner.support.files import write_json
from planner.support.settings import option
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
        None, "a checkpoint whose network, weights and observation to begin with"
    )
    accept_changed_code: bool = option(
        False, "resume, or start from a checkpoint, though your own code has changed"
    )
    closed_loop: ClosedLoop = _VALIDATION
    trainer: TrainerConfig = PPO_TRAINER


@holding_stop_requests()
def run(options: Options) -> int:
    from planner.cli.ranks import joint_output
    from planner.learning.reinforcement import reinforce
    from planner.trainer import is_main_process
    from planner.trainer.checkpoints import LAST

    output, dataset = joint_output(options, options.trainer, "reinforce"), options.dataset()
    require_no_run(output)
    with recorded(output, options, write=is_main_process()):
        result, failures = reinforce(
            dataset,
            output,
            scenario_filter=options.scenario_filter,
            split=options.split(),
            env=options.env,
            ppo=options.ppo,
            policy_keys=options.policy,
            start_from=options.start_from,
            accept_changed_code=options.accept_changed_code,
            closed_loop=options.closed_loop,
            trainer=options.trainer,
            workers=options.pool(),
            seed=options.seed,
        )
    if is_main_process():
        checkpoint = output / "checkpoints" / LAST
        write_training_summary(output, vars(result) | {"checkpoint": checkpoint})
        write_json(output / FAILURES, [{"log_name": name, "reason": why} for name, why in failures.items()])
        if failures:
            print(f"{len(failures):,} logs failed; {output / FAILURES} says why.")
        print(
            f"Trained for {result.epochs:,} rounds. Drive with planner=policy planner.checkpoint={checkpoint}."
        )
    return INTERRUPTED if result.interrupted else SOME_FAILED if failures and is_main_process() else 0
