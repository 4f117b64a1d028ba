"""Gradients from one smoothing pass agree with differences of the whole log posterior."""

import numpy as np
import pytest
from hidden_oracles import regimes
from numpy.testing import assert_allclose
from scipy import stats

from skmarkov import GibbsPosteriorSFT, losses, thermo
from skmarkov._core import gradients
from skmarkov._core.gradients import Gradient
from skmarkov.inference.modes import find_modes

X, STATES = regimes(80)
GAPPED = np.where(np.arange(80)[:, None] % 9 == 4, np.nan, X)
WIDE = np.c_[GAPPED, np.random.default_rng(0).normal(X, size=(80, 3))]
PIECES = np.split(X, 8)


def exponential(params, symbols, y):
    mean = params["mean"][:, None, symbols]
    return abs(y) / mean + np.log(mean)


def echo(params, words):
    return words[:, 1] + params["echo"][:, None] * words[:, 0]


CASES = {
    **{name: ({"loss": name}, GAPPED) for name in ["gaussian", "student_t", "squared", "absolute", "huber"]},
    "autoregressive": ({"loss": "autoregressive", "beta": 0.7}, GAPPED),
    "switching mean": ({"loss": losses.SwitchingMean(2), "initial": "stationary"}, PIECES),
    "full covariance": ({"loss": losses.Gaussian("full")}, WIDE),
    "poisson": ({"loss": "poisson", "n_components": 3, "initial": "learn"}, np.split(STATES * 3, 8)),
    "categorical": ({"loss": "categorical", "order": 2}, np.arange(80) % 11),
    "columns": ({"loss": losses.ByColumns([("a", "poisson", [0]), ("b", "gaussian", [1])])}, np.c_[STATES, X]),
    "forbidden": ({"loss": "zero_one", "forbidden": [(1, 1)]}, STATES % 2),
    "fixed entries": ({"n_components": 3, "fixed": {"location": [-2, np.nan, 2]}, "initial": "stationary"}, PIECES),
    "potential": ({"loss": "direct", "potential": thermo.Ising()}, STATES % 2),
    "user's loss": ({"loss": exponential, "prior": {"mean": stats.lognorm(1, scale=[1, 3])}}, X),
    "observed": ({"loss": losses.Observed(echo, {"echo": stats.uniform(0, 1)}, window=2)}, X),
}


def set_up(settings, data):
    estimator = GibbsPosteriorSFT(**settings)
    return estimator._set_up(estimator._read(data, reset=True), None)


def differences(log_density, points, step=1e-5):
    nudges = step * np.eye(points.shape[1])
    return np.array([log_density(point + nudges) - log_density(point - nudges) for point in points]) / (2 * step)


@pytest.mark.parametrize("reversed_states", [0, 128])
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_that_of_the_log_posterior(name, reversed_states, monkeypatch):
    monkeypatch.setattr(gradients, "_MAX_REVERSED_STATES", reversed_states)
    model, data = set_up(*CASES[name])
    points = np.random.default_rng(0).normal(0, 0.3, (3, model.space.size))
    values, slopes = Gradient(model, data)(points)
    assert_allclose(values, model.log_posterior(data)(points), rtol=1e-10)
    assert_allclose(slopes, differences(model.log_posterior(data), points), rtol=1e-5, atol=1e-5)


def test_without_the_prior_it_is_the_gradient_of_log_z():
    model, data = set_up(*CASES["gaussian"])
    points = np.random.default_rng(0).normal(0, 0.3, (2, model.space.size))
    expected = differences(lambda at: model.partition_function(data)(model.space.constrain(at)), points)
    assert_allclose(Gradient(model, data, with_prior=False)(points)[1], expected, rtol=1e-5, atol=1e-5)


def test_newton_finds_a_normal_law_from_gradients_in_few_calls():
    rng = np.random.default_rng(0)
    centre = rng.normal(size=40)
    root = np.tril(rng.normal(size=(40, 40))) / 1000 + np.diag(np.geomspace(0.003, 0.1, 40))
    precision = np.linalg.inv(root @ root.T)
    n_points = 0

    def log_density(points):
        nonlocal n_points
        n_points += len(points)
        return -0.5 * np.einsum("mi,ij,mj->m", points - centre, precision, points - centre)

    def gradient(points, steps):
        return log_density(points), (centre - points) @ precision

    (mode,) = find_modes(log_density, centre[None] + 0.05, gradient=gradient)
    assert_allclose(mode.point, centre, atol=1e-4)
    assert_allclose(np.sqrt(np.diag(mode.root @ mode.root.T)), np.sqrt(np.diag(root @ root.T)), rtol=0.01)
    assert n_points < 40 * 41 / 2
