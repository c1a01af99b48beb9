"""Metrics on unusual shapes, and their global values. The usual ones are recorded from MXNet."""

import numpy as np
import pytest
from support import array

import minigraph as mx

M = mx.metric
SIGMOID = [[0.9], [0.8], [0.1]]
SCORES = np.array([[0.1, 0.2, 0.7], [0.3, 0.6, 0.1], [0.5, 0.3, 0.2]])


def score(metric, label, pred):
    metric.update([array(label)], [array(pred)])
    return metric.get()[1]


@pytest.mark.parametrize(
    "metric, label, pred, message",
    [
        (M.Accuracy, [1, 1, 0], SIGMOID, "taken as a class"),
        (M.Accuracy, [[1], [1], [0]], SIGMOID, "taken as a class"),
        (M.Accuracy, [1, 1, 0], [0.9, 0.8, 0.1], "taken as a class"),
        (M.Accuracy, np.eye(3), SCORES, "taken as a class"),
        (M.Accuracy, [0.5, 1, 2], SCORES, "labels must be classes"),
        (M.Accuracy, np.zeros((3, 2)), np.ones((2, 4, 3)), "laid out"),
        (lambda: M.TopKAccuracy(2), [1, 1, 0], SIGMOID, "taken as a class"),
        (M.F1, [1, 1, 0], SIGMOID, "taken as a class"),
        (M.F1, [1, 1, 0], SCORES, "two classes"),
        (M.CrossEntropy, [0, 0, 0], SIGMOID, "one column"),
        (M.CrossEntropy, np.zeros((3, 2)), np.ones((2, 3, 4)) / 4, "laid out"),
        (M.CrossEntropy, [0.5, 1, 2], SCORES, "labels must be classes"),
        (lambda: M.Perplexity(None), [2, 1, 0], SCORES - 1, "must be probabilities"),
        (M.MSE, [2, 1, 0], SCORES, "broadcast"),
        (M.MAE, np.ones((3, 2)), np.ones((2, 3)), "laid out"),
    ],
)
def test_a_pairing_that_can_hardly_be_meant_is_warned_of(metric, label, pred, message):
    with pytest.warns(UserWarning, match=message):
        score(metric(), label, pred)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "metric, label, pred, expected",
    [
        (M.Accuracy, [2, 1, 1], [[2], [1], [0]], 2 / 3),
        (M.Accuracy, [[2, 1, 1]], SCORES, 2 / 3),
        (M.Accuracy, np.zeros((2, 6)), np.ones((2, 4, 2, 3)), 1),
        (lambda: M.TopKAccuracy(2), [1, 2, 2], SCORES[:, :, None, None], 1 / 3),
        (lambda: M.TopKAccuracy(2), [[1, 2, 2]], SCORES.T[None], 1 / 3),
        (M.F1, [1, 0, 1], np.reshape([0, 1, 1, 0, 1, 0], (3, 2, 1, 1)), 2 / 3),
        (M.F1, [1, 0, 1], [1, 0, 0], 2 / 3),
        (M.MAE, [1, 2, 3], [[1, 2, 6]], 1),
        (M.MSE, [[1], [2], [3]], [[[1]], [[2]], [[6]]], 3),
        (M.RMSE, [1, 2], np.reshape([3, 4], (2, 1, 1, 1)), 2),
    ],
)
def test_each_label_meets_its_own_prediction(metric, label, pred, expected):
    assert score(metric(), label, pred) == pytest.approx(expected)


@pytest.mark.parametrize("metric", [M.Accuracy, M.TopKAccuracy, M.CrossEntropy])
def test_too_few_labels_are_refused(metric):
    with pytest.raises(ValueError, match=r"labels \(2,\) do not go with the predictions \(3,\)"):
        score(metric(), [0, 1], SCORES)


def test_a_metric_may_keep_global_sums():
    metric = M.EvalMetric("count", has_global_stats=True)
    metric.global_sum_metric += 3
    metric.global_num_inst += 2
    assert metric.get_global() == ("count", 1.5)


class Mean(M.EvalMetric):
    def __init__(self):
        super().__init__("mean", has_global_stats=True)

    def update(self, labels, preds):
        self.sum_metric += preds[0].asscalar()
        self.num_inst += 1


class GlobalMean(Mean):
    def update(self, labels, preds):
        super().update(labels, preds)
        self.global_sum_metric += preds[0].asscalar()
        self.global_num_inst += 1


class ResettingMean(GlobalMean):
    def reset(self):
        self.sum_metric = self.num_inst = self.global_sum_metric = self.global_num_inst = 0


@pytest.mark.parametrize("kind", [Mean, GlobalMean, ResettingMean, M.MAE, M.Loss])
def test_the_global_value_outlives_a_local_reset(kind):
    metric = kind()
    for _ in range(2):
        score(metric, [0], [1])
        metric.reset_local()
        assert (score(metric, [0], [3]), metric.get_global()[1]) == (3, 2)
        assert kind is Mean or (metric.global_sum_metric, metric.global_num_inst) == (4, 2)
        metric.reset()
