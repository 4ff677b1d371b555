"""What devkit arguments become, as the ordinary command parses the printed line."""

import shlex
from importlib import import_module
from pathlib import Path

import pytest
import torch

from planner import ScenarioFilter
from planner.cli.devkit_scripts import run_simulation, run_training
from planner.cli.options import features_from
from planner.cli.overrides import parse
from planner.datasets.nuplan import SCENARIO_TYPES
from planner.devkit.scripts.arguments import read_table
from planner.features.augmentation import chosen_augmentation
from planner.support.checkpoint_file import make_checkpoint, save_checkpoint

SIMULATE = "+simulation=closed_loop_nonreactive_agents"
TRAIN = "+training=training_vector_model"


def run(line):
    return (run_simulation if line.startswith(("+simulation", "ego_controller")) else run_training)(
        [*shlex.split(line), "--dry-run"]
    )


@pytest.fixture
def translated(devkit_home, capsys):
    def translate(line):
        assert run(line) == 0, capsys.readouterr().err
        printed, translate.messages = capsys.readouterr()
        _, command, *overrides = shlex.split(printed)
        return parse(import_module(f"planner.cli.{command}").Options, overrides)

    return translate


def test_default_folders_follow_the_devkits_variables(translated, devkit_home):
    options = translated(f"{TRAIN} gpu=false")
    assert options.cache.path == devkit_home / "exp/cache"
    assert options.output_dir.parent == devkit_home / "exp/exp/training/vector_model"
    assert options.data["root"] == str(devkit_home / "dataset/nuplan-v1.1/splits/mini")


def test_the_official_split_needs_no_file_and_a_draw_can_be_asked_for(translated):
    assert translated(f"{TRAIN} gpu=false").split().splitter is None
    assert str(translated(f"{TRAIN} gpu=false splitter=draw").split().splitter) == "draw"


def test_training_keys(translated):
    options = translated(
        f"{TRAIN} optimizer.lr=1e-3 optimizer=sgd lr_scheduler=one_cycle_lr lr_scheduler.div_factor=20 "
        "lightning.trainer.params.max_time=01:02:03:04 "
        "warm_up_lr_scheduler=null lightning.trainer.params.gradient_clip_val=2 gpu=false "
        "objective=[trajectory_weight_decay_imitation_objective] model.vector_map_feature_radius=60 "
        "data_augmentation=[kinematic_history_agent_augmentation] "
        "data_augmentation.kinematic_history_agent_augmentation.augment_prob=1 "
        "+scenario_type_weights.scenario_type_loss_weights.stationary=3 "
        "lightning.trainer.checkpoint.monitor=metrics/val_avg_heading_error"
    )
    trainer = options.trainer
    assert (trainer.optimizer.name, trainer.optimizer.lr, trainer.optimizer.nesterov) == ("sgd", 1e-3, True)
    assert (trainer.schedule.start_factor, trainer.schedule.final_factor) == (0.05, 0.005)
    assert (trainer.clip_grad_norm, trainer.monitor) == (2, "val/avg_heading_error")
    assert trainer.max_time == 93_784
    assert options.loss == {"devkit_imitation": "0.0", "devkit_decay": "1.0"}
    assert options.sampling.loss_weights == {"stationary": 3}
    features = features_from(options.features)
    augmentation = chosen_augmentation(("auto", options.augmentation), features.usual_augmentation)
    assert features.lane_radius_m == 60
    assert (augmentation.steps, augmentation.history.probability, augmentation.history.uniform) == (
        ("history",),
        1,
        True,
    )


def test_several_gpus_rescale_the_optimiser_in_plain_sight(translated, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    trainer = translated(TRAIN).trainer
    assert (trainer.devices, trainer.precision, trainer.optimizer.lr) == (4, "fp16", 1e-4)
    assert trainer.optimizer.betas == pytest.approx((0.81, 0.998001))


def test_training_without_logs_keeps_only_the_types(translated):
    options = translated(
        f"{TRAIN} cache.use_cache_without_dataset=true scenario_filter.scenario_types=[stationary] "
        "scenario_filter.limit_total_scenarios=5"
    )
    assert "root" not in options.data
    assert (options.scenario_filter.scenario_types, options.scenario_filter.limit_total_scenarios) == (
        ("stationary",),
        None,
    )
    assert "scenario_filter.limit_total_scenarios" in translated.messages
    Path("mine.yaml").write_text("scenario_types: [stationary]\nremove_invalid_goals: true")
    wanted = translated(
        f"{TRAIN} cache.use_cache_without_dataset=true scenario_filter=mine.yaml"
    ).scenario_filter
    assert wanted.resolved({}, None) == ScenarioFilter(scenario_types=["stationary"])


@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ("py_func=cache", "model.feature_dim=8 optimizer.lr=1 data_augmentation=[]"),
        ("py_func=train", "data_loader.datamodule.test_fraction=0.1"),
        ("py_func=test +checkpoint=a.ckpt", "optimizer=sgd optimizer.lr=1 model.feature_dim=8"),
    ],
)
def test_keys_of_another_py_func_are_named_and_change_nothing(translated, line, unused):
    line = f"{TRAIN} {line} output_dir=run"
    assert translated(line) == translated(f"{line} {unused}")
    assert f"here: {', '.join(key.partition('=')[0] for key in unused.split())}." in translated.messages


def test_a_test_fraction_of_1_is_not_one_batch(translated):
    options = translated(f"{TRAIN} py_func=test +checkpoint=a.ckpt data_loader.datamodule.test_fraction=1")
    assert repr(options.trainer.limit_test_batches) == "1.0"


@pytest.mark.parametrize(
    "name", ["a b", "$(touch x); `y` #", "[a]", 'it\'s "b"', "a\\,b=c", "0012", "1e5", "é\nb"]
)
def test_text_stays_text_in_the_printed_command(translated, name):
    typed = [f"output_dir='{name}'", f"planner.ml_planner.checkpoint_path='{name}'"]
    options = translated(f"{SIMULATE} planner=ml_planner {shlex.join(typed)}")
    assert (options.output_dir, options.planner["ml"]["checkpoint"]) == (Path(name), name)


def test_feature_keys_reach_a_checkpoint_whatever_its_suffix(translated):
    line = f"{SIMULATE} planner=ml_planner planner.ml_planner.checkpoint_path=a.pt model.l2a_dist_threshold=9"
    assert translated(line).planner["ml"]["features"] == {"lane_pair_m": "9"}


def test_simulation_keys(translated):
    options = translated(
        f"{SIMULATE} planner=[pdm_closed_planner,ml_planner] observation=idm_agents_observation "
        "planner.pdm_closed_planner.idm_policies.accel_max=2 observation.headway_time=1 "
        "ego_controller.tracker.q_lateral=[2,20,0] planner.ml_planner.checkpoint_path=\"'a, b/epoch=9.ckpt'\" "
        "model.a2a_dist_threshold=5 +tag=x 'experiment_uid=${tag}_${seed}' seed=3 "
        "worker=single_machine_thread_pool worker.max_workers=3"
    )
    assert (options.mode, options.workers, options.seed, options.output_dir.name) == (
        ("reactive",),
        3,
        3,
        "x_3",
    )
    assert (options.lqr.q_heading, float(options.traffic["headway_time"])) == (20, 1)
    assert options.planner["pdm_closed"] == {"accel_max": "2"}
    assert options.planner["ml"] == {"checkpoint": "a, b/epoch=9.ckpt", "features": {"actor_pair_m": "5"}}


@pytest.mark.parametrize("reference", ["${model}", r"\${model}"])
def test_the_model_may_be_referred_to_with_or_without_an_escape(translated, reference):
    keys = f"planner.ml_planner.checkpoint_path=a.ckpt 'planner.ml_planner.model_config={reference}'"
    assert translated(f"{SIMULATE} planner=ml_planner {keys}").planner["ml"] == {"checkpoint": "a.ckpt"}


def test_a_model_preset_passes_on_only_what_is_not_a_default(translated):
    Path("config/model").mkdir(parents=True)
    usual = (
        "_target_: nuplan.planning.training.modeling.models.lanegcn_model.LaneGCN\nfeature_dim: 128\n"
        "l2a_dist_threshold: 30.0\npast_trajectory_sampling: {num_poses: 4, time_horizon: 1.5}\n"
    )
    Path("config/model/vector_model.yaml").write_text(usual)
    Path("config/model/far.yaml").write_text(usual.replace("30.0", "40"))
    simulate = f"{SIMULATE} planner=ml_planner planner.ml_planner.checkpoint_path=a.pt"
    for line in (simulate, f"{TRAIN} py_func=test +checkpoint=a.pt", f"{TRAIN} +checkpoint=a.ckpt"):
        line += " output_dir=run"
        assert translated(f"{line} hydra.searchpath=[config]") == translated(line)
    far = translated(f"{simulate} hydra.searchpath=[config] model=far")
    assert far.planner["ml"]["features"] == {"lane_pair_m": "40"}


def test_which_run_is_resumed(translated, capsys):
    def save(path, epoch):
        save_checkpoint(Path(path), make_checkpoint(torch.nn.Identity(), {}, epoch=epoch))

    line = f"{TRAIN} lightning.trainer.checkpoint.resume_training=true date_format=%d.%m.%Y output_dir=runs/a"
    save("runs/unrelated/checkpoints/last.pt", 0)
    assert run(line) == 2
    assert "nor a run beside it" in capsys.readouterr().err

    for epoch in (9, 10):
        save(f"runs/31.01.2020/checkpoints/epoch={epoch}.ckpt", epoch)
    options = translated(line)
    assert (options.start_from, options.model) == (Path("runs/31.01.2020/checkpoints/epoch=10.ckpt"), {})

    save("runs/01.02.2020/checkpoints/last-previous.pt", 2)
    Path("runs/01.02.2020/checkpoints/last.pt").write_bytes(b"PK")
    options = translated(line)
    assert (options.output_dir, options.trainer.max_epochs) == (Path("runs/01.02.2020"), 23)

    save("runs/a/checkpoints/last.pt", 4)
    options = translated(line)
    assert (options.output_dir, options.trainer.max_epochs) == (Path("runs/a"), 25)


def test_keys_given_with_the_devkits_own_value_change_nothing(translated):
    for line, keys in (
        (f"{TRAIN} optimizer=sgd", "optimizer.dampening=0.0 lr_scheduler.optimizer=null metric_dir=metrics"),
        (SIMULATE, "aggregated_metric_folder_name=aggregator_metric"),
    ):
        assert translated(f"{line} {keys} output_dir=run") == translated(f"{line} output_dir=run")


def test_precision_is_named_as_ignored_on_the_cpu(translated):
    assert translated(f"{TRAIN} gpu=false lightning.trainer.params.precision=16").trainer.precision == "fp32"
    assert "here: lightning.trainer.params.precision." in translated.messages


def test_a_map_version_asks_for_the_maps_folder(devkit_home, monkeypatch, capsys):
    monkeypatch.delenv("NUPLAN_MAPS_ROOT")
    assert run(f"{SIMULATE} scenario_builder.map_version=nuplan-maps-v1.0") == 2
    assert "needs scenario_builder.map_root" in capsys.readouterr().err


def test_ml_planner_asks_for_its_checkpoint_by_the_devkits_key(devkit_home, capsys):
    assert run(f"{SIMULATE} planner=ml_planner") == 2
    assert "planner.ml_planner.checkpoint_path" in capsys.readouterr().err


def test_only_a_named_cluster_means_ray(translated):
    assert translated(f"{SIMULATE} worker=ray_distributed worker.threads_per_node=4").executor == "local"
    assert translated(f"{SIMULATE} worker.master_node_ip=127.0.0.1").ray.address == "ray://127.0.0.1:10001"


@pytest.mark.parametrize("name", read_table("filters"))
def test_every_filter_preset_parses_and_names_real_types(translated, name):
    wanted = translated(f"{SIMULATE} scenario_filter={name}").scenario_filter
    assert set(wanted.scenario_types or ()) <= set(SCENARIO_TYPES)


def test_null_turns_off_a_field_of_a_preset_or_a_file(translated):
    assert translated(f"{SIMULATE} scenario_filter.log_names=null").scenario_filter.log_names is None
    Path("mine.yaml").write_text("scenario_tokens: [1e00123456789012]\ntimestamp_threshold_s: 15")
    assert translated(f"{SIMULATE} scenario_filter=mine.yaml").scenario_filter.file == Path("mine.yaml")
    wanted = translated(f"{SIMULATE} scenario_filter=mine.yaml ~scenario_filter.timestamp_threshold_s")
    wanted = wanted.scenario_filter.resolved({}, None)
    assert (wanted.scenario_tokens, wanted.timestamp_threshold_s) == (("1e00123456789012",), None)


def test_a_users_preset_of_a_known_planner_is_read_and_of_their_own_class_passed_on(translated, capsys):
    Path("config/planner").mkdir(parents=True)
    target = "nuplan.planning.simulation.planner.idm_planner.IDMPlanner"
    Path("config/planner/slow.yaml").write_text(
        f"slow: {{_target_: {target}, target_velocity: 3, accel_max: 1}}"
    )
    Path("config/planner/idm_planner.yaml").write_text("idm_planner: {_target_: mine.Planner}")
    line = f"{SIMULATE} hydra.searchpath=[file://config]"
    options = translated(f"{line} planner=slow planner.slow.accel_max=2")
    assert options.planner == {"name": "idm", "idm": {"target_velocity": "3", "accel_max": "2"}}
    assert translated(f"{line} planner=idm_planner").planner == {"name": "config/planner/idm_planner.yaml"}

    both = f"slow: {{_target_: {target}}}\nother: {{_target_: %s}}"
    Path("config/planner/both.yaml").write_text(
        both % read_table("simulation")["planners"]["simple_planner"][1]
    )
    assert translated(f"{line} planner=both").planner["name"] == "idm,simple"
    Path("config/planner/both.yaml").write_text(both % "mine.Planner")
    assert translated(f"{line} planner=both").planner["name"] == "config/planner/both.yaml"


def test_presets_that_are_not_read_do_not_pass_in_silence(translated, capsys, monkeypatch):
    Path("config/sweep").mkdir(parents=True)
    Path("config/sweep/fast.yaml").write_text("optimizer: {lr: 1}")
    assert run(f"{TRAIN} +sweep=fast hydra.searchpath=[file://config]") == 2
    assert "sweep=fast: cannot be honoured" in capsys.readouterr().err
    monkeypatch.setenv("NUPLAN_HYDRA_CONFIG_PATH", "config")
    translated(TRAIN)
    assert "Every other key has the devkit's default" in translated.messages


@pytest.mark.parametrize("named", ["scenario_filter=few.yaml", "+scenario_filter.file=few.yaml"])
@pytest.mark.parametrize("unset", ["scenario_filter.%s=null", "~scenario_filter.%s"])
@pytest.mark.parametrize("key", ["limit_total_scenarios", "ego_stop_speed_threshold"])
def test_null_outranks_a_filter_file_however_that_is_named(translated, named, unset, key):
    Path("few.yaml").write_text("limit_total_scenarios: 3\nego_stop_speed_threshold: 0")
    wanted = translated(f"{SIMULATE} {named} {unset % key}").scenario_filter.resolved({}, None)
    assert {"limit_total_scenarios": 3, "ego_stop_speed_threshold": 0, key: None}.items() <= vars(
        wanted
    ).items()


BUILDER = (
    "_target_: nuplan.planning.scenario_builder.nuplan_db.nuplan_scenario_builder.NuPlanScenarioBuilder\n"
)


def preset(name, text):
    path = Path("config", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("name", ["nuplan", "nuplan_mini", "mine"])
def test_a_users_scenario_builder_is_read(translated, devkit_home, monkeypatch, name):
    preset(
        f"scenario_builder/{name}.yaml",
        BUILDER + "data_root: ${oc.env:NUPLAN_DATA_ROOT}/nuplan-v1.1/splits/val",
    )
    line, val = f"{SIMULATE} scenario_builder={name}", str(devkit_home / "dataset/nuplan-v1.1/splits/val")
    assert translated(f"{line} hydra.searchpath=[file://config]").data["root"] == val
    monkeypatch.setenv("NUPLAN_HYDRA_CONFIG_PATH", "config")
    assert translated(line).data["root"] == val
    assert translated(f"{line} scenario_builder.data_root=typed").data["root"] == "typed"


def test_an_unchanged_copy_of_the_devkits_builder_changes_nothing(translated):
    keys = (
        "data_root: ${oc.env:NUPLAN_DATA_ROOT}/nuplan-v1.1/splits/mini\nmap_root: ${oc.env:NUPLAN_MAPS_ROOT}\n"
        "db_files: null\nmap_version: nuplan-maps-v1.0\ninclude_cameras: false\nverbose: ${verbose}\n"
        "defaults: [{vehicle_parameters: nuplan_vehicle_parameters}, {scenario_mapping: nuplan_scenario_mapping}]"
    )
    preset("scenario_builder/nuplan_mini.yaml", BUILDER + keys)
    line = f"{SIMULATE} output_dir=run"
    assert translated(f"{line} hydra.searchpath=[config]") == translated(line)


@pytest.mark.parametrize(
    ("line", "name", "text"),
    [
        (SIMULATE, "scenario_builder/nuplan_mini.yaml", "_target_: mine.Builder"),
        (SIMULATE, "scenario_builder/nuplan_mini.yaml", "defaults: [{scenario_mapping: short}]"),
        (SIMULATE, "scenario_builder/scenario_mapping/nuplan_scenario_mapping.yaml", "scenario_map: {}"),
        (SIMULATE, "simulation/closed_loop_nonreactive_agents.yaml", "seed: 1"),
        (SIMULATE, "ego_controller/tracker/lqr_tracker.yaml", "r_lateral: [2]"),
        (TRAIN, "training/training_vector_model.yaml", "seed: 1"),
        (TRAIN, "optimizer/adam.yaml", "lr: 1"),
    ],
)
def test_a_preset_that_shadows_the_devkits_is_refused_by_name(devkit_home, capsys, line, name, text):
    preset(name, text)
    assert run(f"{line} hydra.searchpath=[config]") == 2
    assert name in capsys.readouterr().err


def test_unread_files_of_a_config_tree_and_absent_folders_are_named(translated, monkeypatch):
    preset("training/optimizer/adam.yaml", "lr: 1")
    monkeypatch.setenv("NUPLAN_HYDRA_CONFIG_PATH", "config/training")
    translated(f"{TRAIN} hydra.searchpath=[file://typo,pkg://nuplan.planning.script.experiments]")
    assert "Not read: config/training/optimizer/adam.yaml." in translated.messages
    assert "from there: file://typo." in translated.messages


@pytest.mark.parametrize(
    ("controller", "observation", "mode"),
    [
        ("log_play_back_controller", "box_observation", "open_loop"),
        ("perfect_tracking_controller", "box_observation", "nonreactive"),
        ("two_stage_controller", "idm_agents_observation", "reactive"),
    ],
)
def test_a_controller_and_an_observation_stand_for_a_simulation(translated, controller, observation, mode):
    assert translated(f"ego_controller={controller} observation={observation}").mode == (mode,)
    assert "Without +simulation" in translated.messages


@pytest.mark.parametrize(
    "idle",
    [
        "model=raster_model model.num_input_channels=4",
        "contestant_id=me submission_id=7",
        "planner.ml_planner.checkpoint_path=a.ckpt planner.ml_planner.model_config=${model} model=mine",
        "observation.headway_time=1",
    ],
)
def test_idle_keys_are_named_and_change_nothing(translated, idle):
    line = f"{SIMULATE} planner=idm_planner output_dir=run"
    assert translated(line) == translated(f"{line} {idle}")
    assert all(key.partition("=")[0] in translated.messages for key in idle.split())


def test_keys_without_meaning_are_named(translated):
    translated(
        f"{SIMULATE} verbose=true +mine=1 number_of_gpus_allocated_per_simulation=0.2 distributed_mode=SINGLE_NODE"
    )
    assert "verbose, number_of_gpus_allocated_per_simulation, mine." in translated.messages


@pytest.mark.parametrize(
    ("script", "argument"),
    [
        ("py_func=train", "+training=training_raster_model"),
        (TRAIN, "model=raster_model"),
        (TRAIN, "py_func=test"),
        (TRAIN, "optimizer=lion"),
        (TRAIN, "optimizer=null"),
        (f"{TRAIN} lr_scheduler=one_cycle_lr", "lr_scheduler.final_div_factor=0"),
        (TRAIN, "optimizer.dampening=0.1"),
        (TRAIN, "warm_up_lr_scheduler=linear_warm_up"),
        (TRAIN, "output_dir=~no-such-user/run"),
        ("py_func=test +checkpoint=a.ckpt", "data_loader.datamodule.test_fraction=0.5"),
        (f"{SIMULATE} planner=ml_planner", "planner.ml_planner.model_config=raster_model"),
        (TRAIN, "cache.cache_path=s3://bucket/cache"),
        (TRAIN, "lightning.trainer.params.auto_lr_find=true"),
        (TRAIN, "lightning.trainer.params.max_epoch=3"),
        (TRAIN, "lightning.trainer.params.max_time=16h"),
        (TRAIN, "+lightning.trainer.params.stochastic_weight_avg=true"),
        (TRAIN, "lightning.trainer.checkpoint.resume_training=true"),
        (TRAIN, "model.vector_map_connection_scales=[1,2,4]"),
        (TRAIN, "model.num_output_features=24"),
        (TRAIN, "data_augmentation=[raster_noise]"),
        (TRAIN, "splitter=absent"),
        (TRAIN, "group=${group}"),
        (TRAIN, "job_name=${absent}"),
        (TRAIN, "--multirun"),
        (SIMULATE, "planner=remote_planner"),
        (SIMULATE, "scenario_filter=val15_split"),
        (SIMULATE, "observation=lidar_pc_observation"),
        (SIMULATE, "ego_controller=log_play_back_controller"),
        (SIMULATE, "ego_controller/tracker=ilqr_tracker"),
        (SIMULATE, "ego_controller.tracker.tracking_horizon=5"),
        (SIMULATE, "planner.simple_planner.acceleration=[1,1]"),
        (SIMULATE, "selected_simulation_metrics=[ego_jerk_statistics]"),
        (SIMULATE, "scenario_builder.vehicle_parameters.width=2"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(devkit_home, capsys, script, argument):
    assert run(f"{script} {argument}") == 2
    printed, message = capsys.readouterr()
    assert not printed
    assert message.startswith(f"error: {argument.lstrip('+').partition('=')[0]}")
