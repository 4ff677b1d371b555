def small(town_root, output, *keys):
    """The arguments of a `planner reinforce` of three rounds, each of four steps."""
    return [
        *("reinforce", f"data.root={town_root}", f"output_dir={output}", "workers=1"),
        *(
            "scenario_filter.limit_total_scenarios=8",
            "env.reactive=0.5",
            "closed_loop.scenarios=1",
        ),
        *(
            "ppo.samples=960",
            "ppo.envs=8",
            "ppo.horizon=40",
            "ppo.minibatches=2",
            "trainer.log_every_steps=4",
        ),
        *keys,
    ]
