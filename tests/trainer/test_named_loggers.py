"""`trainer.loggers`: the user's own class, and the real wandb and MLflow on local files."""

import json
import os
import struct
import sys

import pytest

from planner.support.errors import InputError
from planner.trainer import background_logger
from planner.trainer.services import open_mlflow
from tests.trainer.ranks import PATIENCE_S, free_port, run_on, wait_until
from tests.trainer.toys import TIMINGS, Logging, Points, Regression, history, repeatable, trainer

OWN = """
import json, os, threading

class Notes:
    def __init__(self, output_dir, settings, run_id):
        self.file, self.run_id = (output_dir / "notes.jsonl").open("a"), "first"
        self.note([os.environ.get("RANK", "0"), settings["trainer.batch_size"], run_id])

    def note(self, value):
        print(json.dumps(value), file=self.file)

    def log(self, step, metrics):
        self.note({"step": step, **metrics})

    def close(self):
        self.note("closed")
        self.file.close()

class Bare:
    steps = []

    def log(self, step, metrics):
        self.steps.append(step)

class Stuck:
    free, steps, settings = threading.Event(), [], {}

    def log(self, step, metrics):
        self.free.wait()
        self.steps.append(step)

class StuckAtStart(Stuck):
    def __init__(self):
        self.free.wait()

class Offline(Stuck):
    def __init__(self, settings):
        self.settings.update(settings)

    def log(self, step, metrics):
        if not self.free.is_set():
            raise RuntimeError("no answer") from ConnectionRefusedError()
        self.steps.append(step)

class Picky(Bare):
    def log(self, step, metrics):
        self.steps.append(metrics["val/loss"])

class Broken(Bare):
    def __init__(self):
        raise KeyError("TOKEN")

class Mute:
    pass

class Needy(Bare):
    def __init__(self, token):
        pass
"""
ODD_NAMES = {"ade@3": 1.0, "ade#3": 2.0, "a//..": 3.0, "x" * 300: 4.0}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    variables = {
        "DO_NOT_TRACK": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_EXPERIMENT_NAME": "toys",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{kind}DIR": str(tmp_path / "service") for kind in ("CACHE_", "CONFIG_", "DATA_")},
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(background_logger, "START_S", PATIENCE_S)  # these trainings are over at once
    monkeypatch.setattr(background_logger, "END_S", PATIENCE_S)
    monkeypatch.delenv("WANDB_DIR", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_loggers.py").write_text(OWN)
    yield "own_loggers.py"
    sys.modules.pop("own_loggers", None)


class Failing(Regression):
    def training_step(self, batch):
        raise ZeroDivisionError


def notes(folder):
    lines = map(json.loads, (folder / "notes.jsonl").read_text().splitlines())
    return [repeatable(each) if isinstance(each, dict) else each for each in lines]


def records(folder):
    return [{name: value for name, value in each.items() if name != "epoch"} for each in history(folder)]


def test_ones_own_class_gets_every_record_and_its_run_id_back(tmp_path, own, caplog):
    def fit(steps, *names):
        trainer(tmp_path, named=names, max_steps=steps, resume=True).fit(Regression(), Points(8), Points(4))

    fit(2, f"{own}:Notes")
    assert notes(tmp_path) == [["0", 4, None], *records(tmp_path), "closed"]
    fit(4, f"{own}:Bare")
    assert sys.modules["own_loggers"].Bare.steps == [4, 4, 4]
    fit(6, f"{own}:Notes")
    assert notes(tmp_path)[5:] == [["0", 4, "first"], *records(tmp_path)[6:], "closed"]
    assert "trainer.loggers" not in caplog.text


def test_a_test_is_logged_too(tmp_path, own):
    metrics = trainer(tmp_path, named=[f"{own}:Notes"]).test(Regression(), Points(4))
    assert notes(tmp_path) == [["0", 4, None], {"step": 0, **metrics}, "closed"]


def test_a_logger_is_closed_after_an_error(tmp_path, own):
    with pytest.raises(ZeroDivisionError):
        trainer(tmp_path, named=[f"{own}:Notes"]).fit(Failing(), Points(4))
    assert notes(tmp_path)[-1] == "closed"


@pytest.mark.slow
def test_of_two_started_processes_only_the_first_builds_it(tmp_path, own):
    trainer(tmp_path, named=[f"{own}:Notes"], devices=2).fit(Regression(), Points(8), Points(4))
    assert notes(tmp_path) == [["0", 4, None], *records(tmp_path), "closed"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wandb", r"pip install '\.\[wandb\]'"),
        ("mlflow", r"pip install '\.\[mlflow\]'"),
        ("wanbd", "one of wandb, mlflow, file.py:Name"),
        ("own_loggers.py:Mute", r"log\(step, metrics\)"),
        ("own_loggers.py:Needy", "token"),
    ],
)
def test_a_logger_that_cannot_work_is_refused_at_once(tmp_path, own, monkeypatch, name, message):
    for package in ("wandb", "mlflow"):
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"trainer.loggers={name}.*{message}"):
        trainer(tmp_path, named=[name])


@pytest.mark.parametrize("name", ["Stuck", "StuckAtStart", "Offline"])
def test_a_logger_that_does_not_answer_holds_up_nothing_and_catches_up(tmp_path, own, monkeypatch, name):
    monkeypatch.setattr(background_logger, "START_S", 0.01)
    task = Regression()
    task.evaluate = lambda: sys.modules["own_loggers"].Stuck.free.set() or {}  # after the last step
    trainer(tmp_path, named=[f"{own}:{name}"], log_every_steps=1).fit(task, Points(16), Points(4))
    assert sys.modules["own_loggers"].Stuck.steps == [each["step"] for each in history(tmp_path)]


def test_a_logger_that_never_answers_is_left_behind(tmp_path, own, monkeypatch, caplog):
    monkeypatch.setattr(background_logger, "END_S", 0.01)
    trainer(tmp_path, named=[f"{own}:Stuck"]).fit(Regression(), Points(8), Points(4))
    sys.modules["own_loggers"].Stuck.free.set()
    assert "Stuck lacks 3 of 3 records" in caplog.text


def test_a_loggers_error_costs_its_record_alone_and_one_at_the_start_is_raised(tmp_path, own, caplog):
    trainer(tmp_path, named=[f"{own}:Picky"]).fit(Regression(), Points(8), Points(4))
    assert sys.modules["own_loggers"].Picky.steps == [history(tmp_path, "val/loss")[2]]
    assert caplog.text.count("KeyError") == 1 and "Picky lacks 2 of 3 records" in caplog.text
    with pytest.raises(KeyError, match="TOKEN"):
        trainer(tmp_path / "other", named=[f"{own}:Broken"]).fit(Regression(), Points(8))


def test_a_long_list_is_sent_as_its_count_and_a_hash(tmp_path, own):
    def sent(last):
        task = Regression()
        task.metadata = {"data": {"logs": [*map(str, range(999)), last], "splits": ["train", "val"]}}
        trainer(tmp_path / last, named=[f"{own}:Offline"]).fit(task, Points(4))
        return {
            key: value for key, value in sys.modules["own_loggers"].Offline.settings.items() if "data." in key
        }

    first, second = sent("a"), sent("b")
    assert first.pop("data.logs.hash") != second.pop("data.logs.hash")
    assert first == {"data.logs.count": 1000, "data.splits": ["train", "val"]}


def fit_twice_and_fail(folder, service):
    task = Logging({}, ODD_NAMES)
    task.metadata = {"model": {"width": 8}, "_private": "secret"}
    for steps in (2, 4):
        trainer(folder / "run", named=[service], max_steps=steps, resume=True).fit(task, Points(8), Points(4))
    with pytest.raises(ZeroDivisionError):
        trainer(folder / "failed", named=[service]).fit(Failing(), Points(4))


def wandb_records(path):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, in which each piece of a record has a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while at < len(data):
        if (left := -at % 2**15) < 7:
            at += left
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pieces)
            pieces = b""


def wandb_values(items):
    values = {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
    return {name: value for name, value in values.items() if not name.startswith("_")}


@pytest.mark.slow
def test_wandb_receives_metrics_and_settings_and_no_more(tmp_path):
    wandb = pytest.importorskip("wandb")
    try:
        fit_twice_and_fail(tmp_path, "wandb")
    finally:
        wandb.teardown()

    def read(name):
        files = sorted(
            (tmp_path / name).glob("wandb/offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime
        )
        return [record for file in files for record in wandb_records(file)]

    sent = read("run")
    rows = [wandb_values(record.history.item) for record in sent if record.HasField("history")]
    assert list(map(repeatable, rows)) == records(tmp_path / "run")
    assert rows[0].keys() >= set(TIMINGS)
    first, second = (record.run for record in sent if record.HasField("run"))
    assert first.run_id == second.run_id
    assert wandb_values(second.config.update).items() >= {"trainer.max_steps": 4, "model.width": 8}.items()
    assert "secret" not in str(sent) and not first.host and not first.git.commit
    kinds = {record.WhichOneof("record_type") for record in sent}
    assert kinds <= {"header", "run", "telemetry", "metric", "history", "summary", "config", "exit"}
    codes = [record.exit.exit_code for record in sent + read("failed") if record.HasField("exit")]
    assert codes == [0, 0, 1]


@pytest.mark.slow
def test_mlflow_receives_metrics_and_settings(tmp_path, caplog):
    mlflow = pytest.importorskip("mlflow")
    fit_twice_and_fail(tmp_path, "mlflow")
    client = mlflow.MlflowClient()

    def runs():
        return client.search_runs([client.get_experiment_by_name("toys").experiment_id])

    failed, run = runs()
    assert (run.info.run_name, run.info.status, failed.info.status) == ("run", "FINISHED", "FAILED")
    assert run.data.params.items() >= {"trainer.max_steps": "2", "model.width": "8"}.items()
    assert run.data.tags["trainer.max_steps"] == "4"
    curves = {
        name: {point.step: point.value for point in client.get_metric_history(run.info.run_id, name)}
        for name in run.data.metrics
    }
    for name in {name for record in records(tmp_path / "run") for name in record} - {"step"}:
        if name.removeprefix("val/") not in ODD_NAMES:
            assert curves.pop(name) == history(tmp_path / "run", name)
    assert [list(curves.pop(name)) for name in TIMINGS] == [[2, 4]] * 2
    assert sorted((curve[2], curve[4]) for curve in curves.values()) == [(n, n) for n in ODD_NAMES.values()]

    # A run that is deleted meanwhile ends no training, and the next resume starts another.
    task = Regression()
    task.metadata, task.evaluate = {"model": {"width": 8}}, lambda: client.delete_run(run.info.run_id) or {}
    trainer(tmp_path / "run", named=["mlflow"], max_steps=5, resume=True).fit(task, Points(8), Points(4))
    assert "mlflow cannot take the metrics of step 5" in caplog.text
    del task.evaluate
    trainer(tmp_path / "run", named=["mlflow"], max_steps=6, resume=True).fit(task, Points(8))
    assert "a new one starts" in caplog.text
    assert runs()[0].data.metrics["train/loss"] == history(tmp_path / "run", "train/loss")[6]


def join_mlflow(folder, variables):
    os.environ.update(variables)
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    (mine := folder / f"job-{os.getpid()}").mkdir()
    wait_until(lambda: len(list(folder.glob("job-*"))) == 2)
    with open_mlflow(mine, {}, None) as logger:
        logger.log(1, {"loss": 1.0})


@pytest.mark.slow
def test_two_jobs_create_mlflows_database_at_once(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    run_on(2, join_mlflow, tmp_path, dict(os.environ))
    client = mlflow.MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("toys").experiment_id])
    assert [run.data.metrics for run in runs] == [{"loss": 1}] * 2


@pytest.mark.slow
@pytest.mark.parametrize("service", ["mlflow", "wandb"])
def test_a_training_goes_on_while_its_server_is_down(tmp_path, monkeypatch, caplog, service):
    package, nobody = pytest.importorskip(service), f"http://127.0.0.1:{free_port()}"
    online = {"WANDB_MODE": "online", "WANDB_API_KEY": "0" * 40, "WANDB_INIT_TIMEOUT": "1"}
    for name, value in (online | dict.fromkeys(["MLFLOW_TRACKING_URI", "WANDB_BASE_URL"], nobody)).items():
        monkeypatch.setenv(name, value)
    try:
        assert trainer(tmp_path, named=[service]).fit(Regression(), Points(8), Points(4)).steps == 2
    finally:
        getattr(package, "teardown", list)()
    assert caplog.text.count("the training goes on") == 1 and "lacks 3 of 3 records" in caplog.text
