"""Autoregressions over gaps and with covariates, against the joint normal law of a whole sequence."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tempered_oracles import autoregression

from skmarkov import TemperedVBMarkov

ONE_COLUMN = {"coef": np.array([0.5, -0.3, 0.2]), "intercept": 4.0, "scale": 2.0}
TWO_COLUMNS = {
    "coef": np.array([[[0.5, 0.2], [-0.1, 0.3]], [[0.1, 0.0], [0.2, -0.2]]]),
    "intercept": np.array([1.0, -20.0]),
    "covariance": np.array([[1.0, 1.2], [1.2, 9.0]]),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def joint_law(params, context, inputs):
    """Return the mean and covariance of the flattened rows after a context (order, D), one for each row of inputs."""
    order, side = context.shape
    n_steps, coef = len(inputs), np.reshape(params["coef"], (order, side, side))
    noise = params["covariance"] if side > 1 else [[params["scale"] ** 2]]
    lags = np.eye((order + n_steps) * side)
    for lag in range(1, order + 1):
        lags -= np.kron(np.eye(order + n_steps, k=-lag), coef[lag - 1])
    on_context, on_rows = np.hsplit(lags[order * side :], [order * side])
    levels = params["intercept"] + inputs @ np.reshape(params.get("effect", []), (side, -1)).T
    inverse = np.linalg.inv(on_rows)
    return inverse @ (levels.ravel() - on_context @ context.ravel()), inverse @ np.kron(
        np.eye(n_steps), noise
    ) @ inverse.T


def log_likelihood(params, x, inputs=None):
    order = len(params["coef"])
    inputs = np.empty((len(x), 0)) if inputs is None else inputs
    mean, covariance = joint_law(params, x[:order], inputs[order:])
    is_seen = ~np.isnan(x[order:].ravel())
    if not is_seen.any():
        return 0.0
    return stats.multivariate_normal(mean[is_seen], covariance[is_seen][:, is_seen]).logpdf(x[order:].ravel()[is_seen])


def law_after(params, x, horizon, inputs=None):
    """Return the mean (horizon, D) and standard deviation of the rows after `x`."""
    order = len(params["coef"])
    inputs = np.empty((len(x) + horizon, 0)) if inputs is None else inputs
    mean, covariance = joint_law(params, x[:order], inputs[order : len(x) + horizon])
    seen, ahead = np.flatnonzero(~np.isnan(x[order:].ravel())), np.arange(x[order:].size, len(mean))
    gain = np.linalg.solve(covariance[seen][:, seen], covariance[seen][:, ahead]).T
    variances = np.diag(covariance[ahead][:, ahead] - gain @ covariance[seen][:, ahead])
    means = mean[ahead] + gain @ (x[order:].ravel()[seen] - mean[seen])
    return means.reshape(horizon, -1), np.sqrt(variances).reshape(horizon, -1)


def simulate(params, n_rows, rng, missing=0.0, inputs=None):
    order, side = len(params["coef"]), np.size(params["intercept"])
    inputs = np.empty((n_rows, 0)) if inputs is None else inputs
    context = rng.normal(size=(order, side))
    mean, covariance = joint_law(params, context, inputs[order:])
    x = np.r_[context, (mean + np.linalg.cholesky(covariance) @ rng.normal(size=len(mean))).reshape(-1, side)]
    x[order:][rng.random(n_rows - order) < missing] = np.nan
    return x


def fitted_log_likelihood(fitted, params):
    draw = {name: np.asarray(value)[None] for name, value in params.items()}
    return fitted.model_.log_likelihood(draw, fitted.model_.statistics_)[0]


@pytest.mark.parametrize("params", [ONE_COLUMN, TWO_COLUMNS, {"coef": [-0.9], "intercept": 0.0, "scale": 1.0}])
@pytest.mark.parametrize("missing", [0.1, 0.5])
def test_the_likelihood_sums_over_missing_rows(rng, params, missing):
    sequences = [simulate(params, n_rows, rng, missing) for n_rows in (200, 30, 5)]
    fitted = TemperedVBMarkov(order=len(params["coef"]), fixed=params).fit(sequences)
    assert_allclose(fitted_log_likelihood(fitted, params), sum(log_likelihood(params, x) for x in sequences))


@pytest.mark.parametrize("params", [ONE_COLUMN, TWO_COLUMNS])
def test_scores_predictions_and_forecasts_see_through_gaps(rng, params):
    order, x = len(params["coef"]), simulate(params, 40, rng, 0.35)
    x[-4:] = np.where([[True], [False], [True], [False]], 3.0, np.nan)
    x[-5] = np.nan
    fitted = TemperedVBMarkov(order=order, fixed=params, random_state=0).fit(x)
    totals = [log_likelihood(params, x[:stop]) for stop in range(order + 1, 41)]
    assert_allclose(np.nancumsum(fitted.score_steps(x)[order:]), totals, atol=1e-8)
    means = [law_after(params, x[:stop], 1)[0][0] for stop in range(order, 41)]
    assert_allclose(fitted.predict(x)[order - 1 :], np.squeeze(means))
    forecast, (mean, spread) = fitted.forecast(x, 3), law_after(params, x, 3)
    assert_allclose(forecast.mean, mean)
    assert_allclose(np.diff(forecast.interval(0.8), axis=0)[0], 2 * stats.norm.ppf(0.9) * spread, rtol=0.08)


@pytest.mark.parametrize("size", [1, 7])
def test_a_stream_sums_over_gaps_between_its_batches(rng, size):
    x = simulate(ONE_COLUMN, 80, rng, 0.4)
    streamed = TemperedVBMarkov(order=3, fixed=ONE_COLUMN)
    for batch in np.split(x, range(10, 80, size)):
        streamed.partial_fit(batch)
    assert_allclose(fitted_log_likelihood(streamed, ONE_COLUMN), log_likelihood(ONE_COLUMN, x))


def test_a_series_with_almost_no_whole_step_is_learnt(rng):
    x = autoregression(rng, 6000, [0.8])
    x[~np.isin(np.arange(len(x)), np.cumsum(rng.integers(2, 4, 3000)))] = np.nan
    fitted = TemperedVBMarkov(1).fit(x)
    low, high = fitted.posterior_["coef"].interval(0.99)
    assert 0.75 < low[0] < 0.8 < high[0] < 0.85
    assert fitted.risk_bound_ == np.inf
    assert_allclose(pickle.loads(pickle.dumps(fitted)).score(x), fitted.score(x))


def test_a_long_gap_starts_the_sequence_anew(rng):
    first, second = np.split(autoregression(rng, 99), 2)
    joined = np.r_[first, np.full((129, 1), np.nan), second]
    assert_allclose(TemperedVBMarkov().fit(joined).elbo_, TemperedVBMarkov().fit([first, second]).elbo_)


def test_past_the_limit_of_work_the_costliest_gaps_are_left_out(rng):
    x = autoregression(rng, 20_000, [0.5, *[0] * 10, 0.3])
    x[rng.random(len(x)) < 0.1] = np.nan
    fitted = TemperedVBMarkov(order=12, fixed={"coef": [0.5, *[0] * 10, 0.3], "intercept": 0}).fit(x)
    assert 0 < fitted.model_.statistics_.bridges.n_steps < 10_000
    assert_allclose(fitted.posterior_["scale"].mean(), 1, atol=0.03)


@pytest.mark.parametrize("risk", ["path", "forecast"])
def test_the_certificate_covers_the_whole_steps_between_gaps(rng, risk):
    x = autoregression(rng, 2000)
    x[rng.random(len(x)) < 0.3] = np.nan
    fitted = TemperedVBMarkov(risk=risk).fit(x)
    before = x[:-1][~np.isnan(x[1:] + x[:-1])][:, None]
    draws = fitted.posterior_.sample(200, rng)
    errors, both = draws["intercept"] + (draws["coef"][:, 0] - 0.6) * before, draws["scale"] ** 2 + 1
    assert fitted.certificate_.n_steps == len(before)
    assert np.mean(errors**2 / both / 2 + np.log(both / 2 / draws["scale"])) < fitted.risk_bound_ < 0.1
