"""Trains a policy by reinforcement, in the simulator. Run again into its folder, it continues."""

from dataclasses import dataclass, field

from planner.cli import INTERRUPTED, SOME_FAILED
from planner.cli.options import DataOptions
from planner.cli.output import recorded, require_no_run, write_training_summary
from planner.learning.settings import PPO, PPO_TRAINER, ClosedLoop, Environment
from planner.models.policy_shape import PolicyShape
from planner.runs.run import FAILURES
from planner.support.files import write_json
from planner.support.signals import holding_stop_requests
from planner.trainer import TrainerConfig

EXAMPLE = "planner reinforce data=interaction data.root=~/interaction output_dir=runs/policy"

_VALIDATION = ClosedLoop(scenarios=64)


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    env: Environment = field(default_factory=Environment)
    ppo: PPO = field(default_factory=PPO)
    policy: PolicyShape = field(default_factory=PolicyShape)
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
            shape=options.policy,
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
