"""Validation figures against NumPy and scikit-learn, on one, two and three processes."""

import logging
import math
from dataclasses import replace
from logging.handlers import BufferingHandler

import numpy as np
import pytest
import torch
import torchmetrics
from sklearn.metrics import recall_score, roc_auc_score
from torchmetrics.classification import BinaryAUROC, BinaryPrecision, BinaryRecall, MulticlassRecall

from planner.support.errors import InputError
from tests.trainer.ranks import run_on
from tests.trainer.toys import Points, Regression, trainer


class Percentile(torchmetrics.CatMetric):
    def compute(self):
        return super().compute().quantile(0.9)


class Count(torchmetrics.Metric):
    """A list state with no reduction, as detection metrics have."""

    def __init__(self):
        super().__init__()
        self.add_state("items", [], dist_reduce_fx=None)

    def update(self, values):
        self.items.extend(values)

    def compute(self):
        return torch.tensor(len(self.items))


class FailsOnSample(torchmetrics.SumMetric):
    def update(self, ids):
        if 1 in ids:
            raise ValueError("cannot take sample 1")


class FailsToCompute(torchmetrics.SumMetric):
    def compute(self):
        raise ZeroDivisionError


class Measured(Regression):
    def __init__(self):
        super().__init__()
        self.metrics = {
            "bad_update": FailsOnSample(),
            "bad_compute": FailsToCompute(),
            "p90": Percentile(),
            "count": Count(),
            "auroc": BinaryAUROC(),
            "recall": MulticlassRecall(2, average=None),
            "both": torchmetrics.MetricCollection([BinaryPrecision(), BinaryRecall()]),
            "doubled": torchmetrics.MaxMetric() * 2,
            "pearson": torchmetrics.PearsonCorrCoef(),
        }

    def validation_step(self, batch):
        output, label = self.model(batch["x"]), batch["id"] % 2
        distance, chance = (output - batch["y"]).norm(dim=1), output[:, 0].sigmoid()
        inputs = dict.fromkeys(["p90", "count", "doubled", "bad_compute"], distance) | {
            "bad_update": batch["id"],
            "auroc": (chance, label),
            "both": (chance, label),
            "recall": ((chance > 0.5).long(), label),
            "pearson": (output[:, 0], batch["y"][:, 0]),
        }
        return replace(self.training_step(batch), metric_inputs=inputs)


def expected(count):
    data = Points(count)
    output = Regression().model(torch.tensor(data.x)).detach().double().numpy()
    distance, label, guess = np.linalg.norm(output - data.y, axis=1), np.arange(count) % 2, output[:, 0] > 0
    figures = {"ade": distance.mean(), "p90": np.percentile(distance, 90), "count": count}
    figures["doubled"] = 2 * distance.max()
    if count > 1:
        figures["auroc"] = roc_auc_score(label, output[:, 0])
        figures["recall/0"], figures["recall/1"] = recall_score(label, guess, average=None)
        figures["both/BinaryRecall"] = figures["recall/1"]
    if count > 2:
        figures["pearson"] = np.corrcoef(output[:, 0], data.y[:, 0])[0, 1]
    return {f"test/{name}": value for name, value in figures.items()}


def measure(folder):
    messages = BufferingHandler(1000)
    logging.getLogger("planner").addHandler(messages)
    results = {
        count: trainer(folder, batch_size=3).test(Measured(), Points(count)) for count in (101, 7, 2, 1)
    }
    return results, "\n".join(record.getMessage() for record in messages.buffer)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 3])
def test_figures_are_those_of_the_whole_set_and_failures_stay_apart(tmp_path, size):
    outcomes = run_on(size, measure, tmp_path)
    results, messages = outcomes[0]
    assert all(repr(theirs) == repr(results) for theirs, _ in outcomes)
    for count, figures in results.items():
        reference = expected(count)
        assert {name: figures[name] for name in reference} == pytest.approx(reference, rel=1e-5, abs=1e-6)
    assert math.isnan(results[7]["test/bad_update"])
    assert math.isnan(results[7]["test/bad_compute"])
    for words in ("'bad_update' failed", "Traceback", "cannot take sample 1", "ZeroDivisionError"):
        assert words in messages


def test_a_failing_monitor_is_an_error(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)'bad_update' failed.*trainer.monitor.*cannot take sample 1"):
        trainer(tmp_path, monitor="val/bad_update").fit(Measured(), Points(4), Points(4))


def test_each_validation_starts_afresh(tmp_path):
    assert trainer(tmp_path, max_epochs=2).fit(Measured(), Points(4), Points(9)).metrics["val/count"] == 9


def test_inputs_for_an_unknown_metric_are_refused(tmp_path):
    task = Measured()
    task.metrics["AUROC"] = task.metrics.pop("auroc")
    with pytest.raises(InputError, match=r"'auroc', which is not in Task\.metrics"):
        trainer(tmp_path).test(task, Points(4))
