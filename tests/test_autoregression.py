"""Autoregressions over gaps and with covariates, against the joint normal law of a whole sequence."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, stats
from tempered_oracles import FAMILIES, autoregression

from skmarkov import TemperedVBMarkov, inspection
from skmarkov.models import Kernel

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


def test_the_maximum_over_gaps_is_that_of_the_joint_law(rng):
    x = simulate(ONE_COLUMN, 80, rng, 0.3)
    best = optimize.minimize(
        lambda u: -log_likelihood({"coef": u[:3], "intercept": u[3], "scale": u[4]}, x),
        [0.5, -0.3, 0.2, 4, 2],
        method="Nelder-Mead",
        options={"xatol": 1e-3},
    )
    found = inspection.maximum_likelihood(TemperedVBMarkov(order=3).fit(x), x)
    assert_allclose(found.log_likelihood, -best.fun, atol=1e-3)
    assert_allclose(found.params["coef"], best.x[:3], atol=5e-3)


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


def with_effects(params, rng, n_rows, missing=0.0):
    """Return parameters with the effects of a trend and a dose, the values, the inputs, and all as one array."""
    side = np.size(params["intercept"])
    params = params | {"effect": np.squeeze(np.array([[0.01, -300.0], [0.0, 500.0]])[:side])}
    inputs = np.c_[2000 + np.arange(n_rows), 0.01 * rng.random(n_rows)]
    x = simulate(params, n_rows, rng, missing, inputs)
    return params, x, inputs, np.c_[inputs, x]


@pytest.mark.parametrize("params", [ONE_COLUMN, TWO_COLUMNS])
@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_covariates_enter_the_likelihood_and_every_forecast(rng, params, missing):
    params, x, inputs, X = with_effects(params, rng, 43, missing)
    order, x, X = len(params["coef"]), x[:40], X[:40]
    fitted = TemperedVBMarkov(order=order, fixed=params, covariates=[0, 1], random_state=0).fit(X)
    totals = [log_likelihood(params, x[:stop], inputs[:stop]) for stop in range(order + 1, 41)]
    assert_allclose(fitted_log_likelihood(fitted, params), totals[-1])
    assert_allclose(np.nancumsum(fitted.score_steps(X)[order:]), totals, atol=1e-7)
    means = [law_after(params, x[:stop], 1, inputs)[0][0] for stop in range(order, 40)]
    assert_allclose(fitted.predict(X)[order - 1 : -1], np.squeeze(means))
    assert np.isnan(fitted.predict(X)[-1]).all()
    assert_allclose(fitted.forecast(X, 3, covariates=inputs[40:]).mean, law_after(params, x, 3, inputs)[0])
    streamed = TemperedVBMarkov(order=order, fixed=params, covariates=[0, 1])
    for batch in np.split(X, range(10, 40, 3)):
        streamed.partial_fit(batch)
    assert_allclose(fitted_log_likelihood(streamed, params), totals[-1])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("side", [1, 2])
def test_effects_are_those_of_least_squares_in_the_users_units(rng, family, side):
    params = ONE_COLUMN | {"coef": [0.5]} if side == 1 else TWO_COLUMNS | {"coef": TWO_COLUMNS["coef"][:1]}
    _, x, inputs, X = with_effects(params, rng, 400)
    regressors = np.c_[np.ones(399), inputs[1:], x[:-1]]
    weights, squares = np.linalg.lstsq(regressors, x[1:])[:2]
    errors = np.sqrt(np.outer(np.diag(np.linalg.inv(regressors.T @ regressors)), squares / 399))
    fitted = TemperedVBMarkov(1, family, covariates=[0, 1], random_state=0).fit(X)
    for name, rows in ("intercept", 0), ("effect", slice(1, 3)):
        assert np.all(abs(fitted.posterior_[name].mean() - weights[rows].T) < 0.2 * errors[rows].T)
        if family != "meanfield":
            assert_allclose(fitted.posterior_[name].std(), np.squeeze(errors[rows].T), rtol=0.1)
    found = inspection.maximum_likelihood(fitted, X)
    residuals = x[1:] - regressors @ weights
    assert_allclose(found.params["effect"], np.squeeze(weights[1:3].T), rtol=1e-6)
    assert_allclose(
        found.log_likelihood, stats.multivariate_normal(cov=np.cov(residuals.T, ddof=0)).logpdf(residuals).sum()
    )


@pytest.mark.parametrize(
    "fixed",
    [
        {"effect": [np.nan, -200]},
        {"intercept": 3, "effect": [0.01, -200]},
        {"intercept": 3},
        {"intercept": 3, "effect": [0.01, np.nan]},
    ],
)
def test_the_greatest_likelihood_holds_what_is_fixed(rng, fixed):
    _, x, inputs, X = with_effects(ONE_COLUMN | {"coef": [0.5]}, rng, 100)
    known = np.r_[fixed.get("intercept", np.nan), fixed.get("effect", [np.nan] * 2), np.nan]
    regressors = np.c_[np.ones(99), inputs[1:], x[:-1]]
    squares = np.linalg.lstsq(regressors[:, np.isnan(known)], x[1:, 0] - regressors @ np.nan_to_num(known))[1][0]
    fitted = TemperedVBMarkov(fixed=fixed, covariates=[0, 1]).fit(X)
    assert_allclose(fitted.record_.supremum(), -99 / 2 * (np.log(2 * np.pi * squares / 99) + 1))


def test_the_default_prior_of_several_columns_is_one_law_in_both_of_its_forms(rng):
    X = with_effects(TWO_COLUMNS, rng, 300)[3]
    closed, fitted = (TemperedVBMarkov(1, family, covariates=[0, 1]).fit(X) for family in ("exact", "gaussian"))
    assert closed.elbo_ - 0.5 < fitted.elbo_ < closed.elbo_ + 0.1


def seasonal(rng, n_rows):
    quarter = np.array(["Q1", "Q2", "Q3", "Q4"])[np.arange(n_rows) % 4]
    levels = 10 + 5.0 * (quarter == "Q3")
    return pd.DataFrame({"sales": signal.lfilter([1], [1, -0.5], levels + rng.normal(size=n_rows)), "quarter": quarter})


def test_a_season_is_learnt_forecast_sampled_and_certified(rng):
    X, quarters = seasonal(rng, 2000), {"quarter": ["Q1", "Q2", "Q3", "Q4"] * 250}
    fitted = TemperedVBMarkov(covariates="quarter", risk="forecast", random_state=0).fit(X)
    assert list(fitted.posterior_.coords["covariate"]) == ["quarter[Q2]", "quarter[Q3]", "quarter[Q4]"]
    cycle = 20 + 5 * np.array([0.25, 0.125, 1, 0.5]) / (1 - 0.5**4)
    assert_allclose(fitted.forecast(X, 1000, covariates=quarters).mean[-4:, 0], cycle, atol=0.2)
    assert_allclose(fitted.sample(1000, covariates=quarters)[:, 0].reshape(-1, 4).mean(0), cycle, atol=0.4)
    assert stats.kstest(np.ravel(inspection.residuals(fitted, X))[1:], "norm").pvalue > 0.01

    draws, before = fitted.posterior_.sample(200, rng), X[["sales"]].to_numpy()[:-1]
    effects = np.c_[np.zeros(200), draws["effect"] - [0, 5, 0]].T[np.arange(1, 2000) % 4]
    errors, both = draws["intercept"] - 10 + (draws["coef"][:, 0] - 0.5) * before + effects, draws["scale"] ** 2 + 1
    risk = np.mean(errors**2 / both / 2 + np.log(both / 2 / draws["scale"]))
    assert risk < fitted.risk_bound_ < 8 * risk
    for certificate in fitted.certificate_, fitted.loss_bound(X):
        assert any("fixed in advance" in clause for clause in certificate.assumptions)
    assert_allclose(certificate.terms["observed loss"], stats.norm.entropy(), atol=0.04)
    assert stats.norm.entropy() < float(certificate) < np.inf


def test_a_skipped_step_does_not_borrow_another_season(rng):
    X = seasonal(rng, 3000).assign(time=np.arange(3000))[rng.random(3000) < 0.7]
    fitted = TemperedVBMarkov(1, covariates="quarter", time_column="time", step=1).fit(X)
    assert_allclose(fitted.posterior_["effect"].mean(), [0, 5, 0], atol=0.25)
    assert_allclose(fitted.posterior_["scale"].mean(), 1, atol=0.05)


def test_covariates_that_determine_each_other_change_no_likelihood(rng):
    for _ in range(5):
        X = seasonal(rng, 200)
        every = pd.get_dummies(X, dtype=float)
        coded, trapped = TemperedVBMarkov(covariates="quarter"), TemperedVBMarkov(covariates=list(every)[1:])
        assert_allclose(trapped.fit(every).record_.supremum(), coded.fit(X).record_.supremum())
        assert_allclose(trapped.score(every), coded.score(X), atol=0.01)
        assert trapped.risk_bound_ < 2 * coded.risk_bound_
        assert_allclose(inspection.maximum_likelihood(trapped, every).log_likelihood, coded.record_.supremum())


def test_a_difference_of_covariates_too_fine_for_the_moments_leaves_no_bound(rng):
    start, duration = 1.7e9 + rng.uniform(0, 1e8, 500), rng.exponential(size=500) * (np.arange(500) >= 50)
    X = np.c_[start, start + duration, 0.7 * duration + rng.normal(size=500)]
    streamed = TemperedVBMarkov(covariates=[0, 1]).fit(X[:50])
    assert streamed.risk_bound_ < np.inf
    assert streamed.partial_fit(X[50:]).record_.supremum() == np.inf


def test_covariates_leave_no_stationary_start(rng):
    with pytest.raises(ValueError, match="no invariant law"):
        TemperedVBMarkov(covariates="quarter", initial="stationary").fit(seasonal(rng, 20))


def test_a_kernel_reads_the_covariates_of_the_next_row(rng):
    def rate(x, covariates, effect, echo):
        return np.exp(effect * covariates) + echo * x

    kernel = Kernel(
        lambda x_next, x, **given: stats.poisson.logpmf(x_next, rate(x, **given)),
        {"effect": stats.norm(), "echo": stats.uniform()},
        lambda x, rng, **given: rng.poisson(rate(x, **given)),
    )
    dose, x = rng.uniform(0, 3, 200), np.zeros(200)
    for t in range(1, 200):
        x[t] = rng.poisson(rate(x[t - 1], dose[t], 0.8, 0.4))
    X = pd.DataFrame({"cases": x, "dose": dose})
    best = optimize.minimize(
        lambda u: -stats.poisson.logpmf(x[1:], rate(x[:-1], dose[1:], *u)).sum(), [0.8, 0.4], method="Nelder-Mead"
    )
    fitted = TemperedVBMarkov(1, model=kernel, covariates="dose", random_state=0).fit(X)
    rates = rate(x[:-1], dose[1:], *best.x)
    assert_allclose([fitted.posterior_[name].mean() for name in ("effect", "echo")], best.x, atol=0.01)
    assert_allclose(fitted.record_.supremum(), -best.fun, atol=1e-3)
    assert_allclose(fitted.score_steps(X)[1:].sum(), -best.fun, atol=1)
    assert_allclose(fitted.predict(X), np.r_[rates, np.nan], rtol=0.1)
    first = rate(x[-1], 3, *best.x)
    assert_allclose(
        fitted.forecast(X, 2, covariates={"dose": [3, 0]}).mean[:, 0], [first, rate(first, 0, *best.x)], rtol=0.05
    )
    assert_allclose(fitted.sample(2000, covariates={"dose": 0}).mean(), 1 / (1 - best.x[1]), rtol=0.2)
    assert abs(np.nanstd(inspection.residuals(fitted, X)) - 1) < 0.15
    assert 0 < fitted.risk_bound_ < 0.2
