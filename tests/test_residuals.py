"""Residuals against enumeration and closed forms, and their law when the model is right."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import ndtr, ndtri

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, losses, models
from skmarkov.inspection import residuals

MOVES = np.array([[0.8, 0.2], [0.3, 0.7]])
START = np.array([0.6, 0.4])  # stationary
COVARIANCE = np.array([[[1, 0.8], [0.8, 2]], [[3, -1], [-1, 1]]])
ECHO = models.Kernel(
    lambda x_next, x, base: stats.poisson.logpmf(x_next, base + x / 2),
    {"base": stats.expon()},
    sample=lambda x, rng, base: rng.poisson(base + x / 2),
)


def known(loss, **fixed):
    return GibbsPosteriorSFT(loss, fixed={"transition": MOVES, **fixed})


def forecast_weights(densities):
    """Each row's law (n, 2) of the symbol given the rows before, from every path."""
    weights = np.zeros(densities.shape)
    for t in range(len(densities)):
        for path in map(np.array, product([0, 1], repeat=t + 1)):
            chance = START[path[0]] * MOVES[path[:-1], path[1:]].prod()
            weights[t, path[-1]] += chance * densities[np.arange(t), path[:-1]].prod()
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(("loss", "family"), [("gaussian", stats.norm), ("student_t", lambda *a: stats.t(4, *a))])
def test_a_hidden_forecast_mixes_the_laws_of_the_symbols(loss, family):
    x = np.array([[0.3], [2.5], [np.nan], [-1.0], [4.0]])
    law = family([0, 3], [1, 2])
    expected = ndtri((forecast_weights(np.nan_to_num(law.pdf(x), nan=1)) * law.cdf(x)).sum(1))
    assert_allclose(residuals(known(loss, location=[0, 3], scale=[1, 2]).fit(x), x), expected)


def test_a_column_is_forecast_from_those_before_it():
    x = np.array([[0.3, 1.0], [np.nan, 2.5], [-1.0, np.nan], [2.0, 0.5]])
    location = np.array([[0, 0], [1, 2]])
    alone = stats.norm(location, np.sqrt(COVARIANCE[:, [0, 1], [0, 1]]))
    slope = COVARIANCE[:, 0, 1] / COVARIANCE[:, 0, 0]
    spread = np.sqrt(COVARIANCE[:, 1, 1] - slope * COVARIANCE[:, 0, 1])
    has_first = ~np.isnan(x[:, :1])
    first = stats.norm(location[:, 0], alone.std()[:, 0])
    second = stats.norm(
        location[:, 1] + np.nan_to_num(slope * (x[:, :1] - location[:, 0])),
        np.where(has_first, spread, alone.std()[:, 1]),
    )
    densities = np.nan_to_num([first.pdf(x[:, :1]), second.pdf(x[:, 1:])], nan=1)
    before = forecast_weights(densities.prod(0))
    after = before * densities[0] / (before * densities[0]).sum(1, keepdims=True)
    expected = np.c_[(before * first.cdf(x[:, :1])).sum(1), (after * second.cdf(x[:, 1:])).sum(1)]
    model = known(losses.Gaussian("full"), location=location, covariance=COVARIANCE).fit(x)
    assert_allclose(residuals(model, x), ndtri(expected))


def test_a_count_is_spread_evenly_over_the_range_of_its_probability():
    model = known("poisson", rate=[1, 4]).fit([[0], [2], [5]])
    levels = ndtr(np.ravel(residuals(model, np.full((2000, 1, 1), 2), random_state=0)))
    low, high = stats.poisson([1, 4]).cdf([[1], [2]]) @ START
    assert low < levels.min() < levels.max() < high
    assert stats.kstest(levels, stats.uniform(low, high - low).cdf).pvalue > 0.01


@pytest.mark.parametrize("family", ["beta", "gaussian"])
def test_a_vector_autoregression_agrees_with_the_integral_of_its_score(family):
    """On few rows, so that the doubt about the parameters matters."""
    x = np.random.default_rng(0).multivariate_normal([0, 5], COVARIANCE[0], 25)
    model = TemperedVBMarkov(family=family, random_state=0).fit(x)
    steps = np.linspace(-15, 15, 241)
    grid = x[-1] + np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=2).reshape(-1, 2)
    pairs = np.stack([np.broadcast_to(x[-2], grid.shape), grid], axis=1)
    density = np.exp(model.score_steps(pairs)[:, 1]).reshape(241, 241)
    expected = [integrate.simpson(line[:121]) / integrate.simpson(line) for line in (density.sum(1), density[120])]
    assert_allclose(ndtr(residuals(model, x)[-1]), expected, atol=1e-4 if family == "beta" else 0.01)


MIXED = losses.ByColumns([("size", losses.Gaussian("full"), [2, 0]), ("count", "poisson", [1, 3])])
TRUTHS = {
    "labels": known("categorical", emission=[[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]]),
    "direct": known("direct"),
    "mixed": known(MIXED, size__location=[[0, 0], [2, 3]], size__covariance=COVARIANCE, count__rate=[[1, 2], [5, 0.3]]),
    "lags": known(losses.Autoregressive(2), intercept=[0, 3], coef=[[0.5, 0.2], [-0.4, 0]], scale=[1, 2]),
    "window": known(losses.SwitchingMean(), location=[0, 3], coef=0.6, scale=1),
    "observed": known(
        losses.Observed(lambda params, words: 3.0 * words.sum(1)[None], window=2, loss=losses.Gaussian(tied=True)),
        scale=1,
    ),
    "chain": TemperedVBMarkov(model="categorical", order=2, fixed={"transition": np.r_[MOVES, MOVES[::-1]]}),
    "birth-death": TemperedVBMarkov(model=models.BirthDeath(0, 3), fixed={"birth": 0.3}),
    "autoregression": TemperedVBMarkov(model="autoregressive", fixed={"coef": 0.7, "intercept": 1, "scale": 2}),
    "kernel": TemperedVBMarkov(model=ECHO, fixed={"base": 1}),
}


@pytest.mark.parametrize("name", TRUTHS)
def test_under_the_truth_they_are_independent_and_standard_normal(name):
    seed = np.array([0, 1, 2, 1, 0, 1] if name in ("labels", "birth-death") else [0, 1, 1, 0, 0, 1])[:, None]
    model = TRUTHS[name].fit([seed + np.eye(6, 4, dtype=int)] if name == "mixed" else seed)
    X = model.sample(3000, random_state=0)
    scores = residuals(model, X, random_state=0).reshape(3000, -1)[2:]
    assert np.min(stats.kstest(scores, "norm").pvalue) > 0.001
    both = np.c_[scores[1:], scores[:-1]]
    assert_allclose(np.corrcoef(both.T), np.eye(both.shape[1]), atol=3.5 / np.sqrt(3000))


def test_visits_in_continuous_time():
    """After a span t in state 0, a chain with these rates is still there with probability (1 + exp(-2 t)) / 2."""
    visits = pd.DataFrame({"id": np.arange(1000).repeat(2), "time": [0, 0.3] * 1000, "state": 0})
    settings = {"sequence_column": "id", "time_column": "time", "fixed": {"intensity": [[-1, 1], [1, -1]]}}
    model = TemperedVBMarkov(model=models.CategoricalChain([0, 1]), random_state=0, **settings).fit(visits)
    levels = ndtr(residuals(model, visits))
    assert np.isnan(levels[::2]).all()
    assert stats.kstest(levels[1::2], stats.uniform(0, (1 + np.exp(-0.6)) / 2).cdf).pvalue > 0.01
    with pytest.raises(ValueError, match="`exact`"):
        residuals(model.set_params(exact=1).fit(visits), visits)


def test_the_seed_of_the_data_may_be_the_seed_of_the_residuals():
    coins = (np.random.default_rng(0).random(2000) < 0.5).astype(int)
    model = TemperedVBMarkov(model="categorical", order=0, random_state=0).fit(coins)
    assert stats.kstest(residuals(model, coins), "norm").pvalue > 0.001
    assert_array_equal(residuals(model, coins), residuals(model, coins))


def test_outliers_keep_their_size_and_impossible_values_are_infinite():
    x = np.array([[0.0], [500.0], [-500.0]])
    model = GibbsPosteriorSFT("gaussian", n_components=1, fixed={"location": 0, "scale": 1}).fit(x)
    assert_allclose(residuals(model, x), x[:, 0], atol=1e-6)
    counts = GibbsPosteriorSFT("poisson", n_components=1, fixed={"rate": 1}).fit([[0], [1], [2]])
    assert_allclose(residuals(counts, [[1000]]), np.sqrt(-2 * stats.poisson.logpmf(1000, 1)), rtol=0.01)
    chain = TemperedVBMarkov(model=models.CategoricalChain(forbidden=["bb"])).fit(list("abcabacb"))
    assert_array_equal(np.isinf(residuals(chain, list("abbc"))), [False, False, True, False])


@pytest.mark.parametrize("model", [TemperedVBMarkov(), GibbsPosteriorSFT(n_components=1)])
def test_a_new_label_is_a_high_residual(model):
    assert 2 < residuals(model.fit(list("aab" * 100)), list("abz"), random_state=0)[2] < np.inf


@pytest.mark.parametrize("hidden", [False, True])
def test_rows_come_back_in_the_callers_order_with_nan_where_the_past_is_unknown(hidden):
    frame = pd.DataFrame({"id": list("ababaaa"), "x": [0, 10, 1, 6.5, np.nan, 2, 3]})
    settings = {"fixed": {"coef": 0.5, "intercept": 0, "scale": 1}, "sequence_column": "id"}
    model = GibbsPosteriorSFT("autoregressive", n_components=1, **settings) if hidden else TemperedVBMarkov(**settings)
    assert_allclose(residuals(model.fit(frame), frame), [np.nan, np.nan, 1, 1.5, np.nan, np.nan, 2])


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (known("squared", location=[0, 1]), TypeError, "Squared.* no residuals"),
        (known("zero_one"), TypeError, "ZeroOne.* no residuals"),
        (known(lambda params, symbols, y: (y - symbols) ** 2), TypeError, "Custom gives no distribution"),
        (
            TemperedVBMarkov(model=models.Kernel(ECHO.log_density, ECHO.parameters), fixed={"base": 1}),
            ValueError,
            "give the Kernel sample",
        ),
    ],
)
def test_without_a_law_there_are_no_residuals(model, error, message):
    X = np.array([[0], [1], [1], [0]])
    with pytest.raises(error, match=message):
        residuals(model.fit(X), X)
