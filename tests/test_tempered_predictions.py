"""Scores, predictions, forecasts and samples of TemperedVBMarkov."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from tempered_oracles import (
    KNOWN_NOISE,
    autoregression,
    chain,
    invariant,
    on_pairs,
    second_order,
    threshold_kernel,
    threshold_path,
    walk,
    walk_matrix,
)

from skmarkov import TemperedVBMarkov
from skmarkov.models import BirthDeath, CategoricalChain


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def with_gaps(X, rng):
    return np.where(rng.random((len(X), 1)) < 0.1, np.nan, X.reshape(len(X), -1))


@pytest.mark.parametrize("initial", ["given", "stationary"])
def test_the_score_of_a_state_is_the_probability_predicted_one_row_earlier(rng, initial):
    for X, settings in [
        *((rng.integers(3, size=60), {"order": order}) for order in range(4)),
        (np.tile([0, 1, 0, 0], 15), {"order": 2, "model": CategoricalChain(forbidden=[(1, 1)])}),
        (walk(rng, 59), {"model": BirthDeath(0, 6)}),
        (walk(rng, 59, upper=None), {"model": BirthDeath(0, None, recurrent=True)}),
    ]:
        fitted, X = TemperedVBMarkov(initial=initial, **settings).fit(X[:40]), with_gaps(X[:40], rng)
        proba, scores, rows = fitted.predict_proba(X), fitted.score_steps(X), np.flatnonzero(~np.isnan(X[1:, 0]))
        assert_allclose(proba.sum(1), 1)
        assert_array_equal(np.isnan(scores), np.isnan(X[:, 0]))
        assert_allclose(np.log(proba[rows, X[rows + 1, 0].astype(int)]), scores[rows + 1])
        assert_array_equal(fitted.predict(X)[rows], fitted.states_[proba.argmax(1)][rows])


def test_no_row_sees_the_future(rng):
    for X, settings in [
        (rng.integers(3, size=60), {"order": 2}),
        (walk(rng, 59), {"model": "birth_death"}),
        (autoregression(rng, 59), {"order": 3}),
        (rng.normal(size=(60, 2)), {"order": 2}),
        (threshold_path(rng, 59), {"model": threshold_kernel()}),
    ]:
        fitted, X = TemperedVBMarkov(**settings).fit(X), with_gaps(X, rng)
        for method in fitted.score_steps, fitted.predict:
            assert_allclose(method(X[:25]), method(X)[:25])


@pytest.mark.parametrize("initial", ["given", "stationary"])
@pytest.mark.parametrize("depth", range(4))
def test_the_density_after_any_context_is_normalised_with_the_predicted_mean(rng, initial, depth):
    fitted = TemperedVBMarkov(order=3, initial=initial).fit(5 + autoregression(rng, 100, [0.5, 0.2]))
    grid, context = np.linspace(-10, 20, 301), np.array([np.nan, 6.0, 4.5, 7.0])[: depth + 1]
    X = np.c_[np.tile(context, (301, 1)), grid][..., None]
    density = np.exp(fitted.score_steps(X)[:, -1])
    assert_allclose(integrate.trapezoid(density, grid), 1, atol=1e-4)
    assert_allclose(integrate.trapezoid(density * grid, grid), fitted.predict(X[0])[-2], atol=0.01)


def test_the_score_of_a_number_is_the_log_posterior_predictive(rng):
    x = autoregression(rng, 30, [0.5, 0.2])
    fitted = TemperedVBMarkov(order=2).fit(x)
    draws = fitted.posterior_.sample(20_000, 0)
    means = draws["intercept"] + x[1:-1] * draws["coef"][:, 0] + x[:-2] * draws["coef"][:, 1]
    assert_allclose(fitted.score_steps(x)[2:], np.log(stats.norm.pdf(x[2:], means, draws["scale"]).mean(1)), atol=0.03)
    assert_allclose(fitted.predict(x)[1:-1], means.mean(1), atol=0.02)


def test_first_states_have_a_normalised_law_without_ends(rng):
    fitted = TemperedVBMarkov(model=BirthDeath(None, None)).fit(walk(rng, 50))
    assert_allclose(np.exp(fitted.score_steps(np.arange(-20_000, 20_000).reshape(-1, 1, 1))).sum(), 1, atol=1e-4)


def test_a_kernel_predicts_and_scores_first_rows(rng):
    fitted = TemperedVBMarkov(model=threshold_kernel(), fixed={"below": -0.5, "above": 0.7, "scale": 1})
    fitted.fit(threshold_path(rng, 50))
    assert_allclose(fitted.predict([[-2.0], [2.0]]), [1, 1.4], atol=0.08)
    assert_allclose(fitted.forecast([[2.0]], 1).interval(0.9), [[[1.4 - 1.645]], [[1.4 + 1.645]]], atol=0.15)
    grid = np.linspace(-8, 10, 91)
    assert_allclose(integrate.trapezoid(np.exp(fitted.score_steps(grid[:, None, None]))[:, 0], grid), 1, atol=1e-4)


def test_forecasts_of_known_chains_are_powers_of_their_matrices():
    rows = second_order(0.2)
    known = TemperedVBMarkov(order=2, fixed={"transition": rows.reshape(4, 2)}).fit([0, 1, 1])
    laws = [np.linalg.matrix_power(on_pairs(rows), h)[2].reshape(2, 2).sum(0) for h in range(1, 6)]
    assert_allclose(known.forecast([1, 1, 0], 5).proba, laws)
    assert_allclose(known.forecast([1, 0, None, None], 3).proba, laws[2:])
    known = TemperedVBMarkov(model=BirthDeath(0, 6), fixed={"birth": 0.3}).fit([2, 3])
    assert_allclose(
        known.forecast([5], 9).proba, [np.linalg.matrix_power(walk_matrix(0.3), h)[5] for h in range(1, 10)]
    )
    free = TemperedVBMarkov(model=BirthDeath(None, None), fixed={"birth": 0.3}).fit([2, 3]).forecast([100], 8)
    assert_allclose(free.proba[-1, np.isin(free.labels, range(92, 109, 2))], stats.binom.pmf(range(9), 8, 0.3))


def test_forecasts_pass_through_contexts_that_were_never_seen(rng):
    model, X = CategoricalChain([0, 1, 2], forbidden=[(2, 2), (0, 1, 0)]), np.array([0, 0, 1, 1, 2, 0, 2, 1, 1, 0, 0])
    fitted = TemperedVBMarkov(order=3, model=model).fit(X)
    for history in [1, 0, 0], [2, 1, 2], [2, 0, 1], [0, 2], [1]:
        first = fitted.predict_proba(history)[-1]
        second = sum(p * fitted.predict_proba([*history, x])[-1] for x, p in enumerate(first))
        proba = fitted.forecast(history, 2).proba
        assert_allclose(proba[0], first, atol=1e-12)
        assert len(history) < 3 or np.allclose(proba[1], second, atol=0.03)
    text = "".join(map(str, fitted.sample(3000, 0)[:, 0]))
    assert "22" not in text and "010" not in text and "212" in text


def test_forecast_of_a_known_autoregression():
    known = TemperedVBMarkov(fixed={"coef": 0.8, "intercept": 1, "scale": 2}, random_state=0).fit([[0.5], [1.5]])
    forecast, powers = known.forecast([[0.0], [10.0]], 4), 0.8 ** np.arange(1, 5)
    assert_allclose(forecast.mean[:, 0], 5 + 5 * powers)
    low, high = stats.norm(5 + 5 * powers, 2 * np.sqrt((1 - powers**2) / 0.36)).interval(0.8)
    assert_allclose(np.squeeze(forecast.interval(0.8)), [low, high], atol=0.3)
    several = known.forecast([np.array([[10.0], [np.nan]]), np.array([[10.0]])], 1)
    assert_allclose([each.mean[0, 0] for each in several], 5 + 5 * powers[[1, 0]])


def test_the_first_forecast_is_the_prediction(rng):
    for X in rng.normal(size=(50, 2)), autoregression(rng, 50):
        fitted = TemperedVBMarkov(order=2).fit(X)
        assert_allclose(fitted.forecast(X, 3).mean[0], fitted.predict(X)[-1])


def test_forecast_intervals_cover(rng):
    hits = []
    for _ in range(30):
        fitted = TemperedVBMarkov(order=2, random_state=0).fit(3 + autoregression(rng, 200, [0.6, 0.2]))
        futures = [3 + autoregression(rng, 40, [0.6, 0.2]) for _ in range(25)]
        for forecast, x in zip(fitted.forecast([x[:-10] for x in futures], 10), futures, strict=True):
            low, high = forecast.interval(0.9)
            hits.append(((low < x[-10:]) & (x[-10:] < high))[[0, 9], 0])
    assert_allclose(np.mean(hits, axis=0), 0.9, atol=0.03)


def test_samples_of_known_models_give_the_models_back(rng):
    coef = np.array([[[0.5, 0.2], [-0.1, 0.3]], [[0.1, 0], [0.2, -0.3]]])
    for X, settings, fixed in [
        ([0, 1], {"order": 2}, {"transition": second_order(0.2).reshape(4, 2)}),
        ([2, 3], {"model": BirthDeath(0, 6)}, {"birth": 0.3}),
        ([[0.5]], {"order": 2}, {"coef": [0.5, -0.3], "intercept": 1, "scale": 0.5}),
        ([[0.5, 9.5]], {"order": 2}, {"coef": coef, "intercept": [1, 0], "covariance": [[1, 0.5], [0.5, 0.7]]}),
    ]:
        sample = TemperedVBMarkov(fixed=fixed, **settings).fit(X).sample(50_000, 0)
        refitted = TemperedVBMarkov(**settings).fit(sample)
        assert sample.shape == (50_000, np.size(X[0]))
        for name, value in fixed.items():
            assert_allclose(refitted.posterior_[name].mean(), value, atol=0.04)


def test_stationary_samples_start_from_the_invariant_law(rng):
    for model, n_states in (BirthDeath(0, 3), 4), (BirthDeath(0, None, True), 40):
        known = TemperedVBMarkov(model=model, fixed={"birth": 0.3}, initial="stationary").fit([2, 3])
        starts = [known.sample(1, rng)[0, 0] for _ in range(600)]
        assert_allclose(np.bincount(starts, minlength=n_states) / 600, invariant(walk_matrix(0.3, n_states)), atol=0.05)
    known = TemperedVBMarkov(fixed={**KNOWN_NOISE, "coef": 0.8}, initial="stationary").fit([[50.5]])
    assert_allclose(np.std([known.sample(1, rng) for _ in range(400)]), 1 / 0.6, rtol=0.1)


def test_results_follow_the_labels(rng):
    codes, names = chain(rng, 100, [[0.7, 0.3], [0.4, 0.6]]), np.array(["wet", "dry"])
    coded, named = TemperedVBMarkov().fit(codes), TemperedVBMarkov().fit(names[codes])
    assert_array_equal(named.predict(names[codes]), names[coded.predict(codes)])
    assert_allclose(named.transition_matrix_, coded.transition_matrix_[::-1, ::-1])
    assert set(named.sample(50, 0).ravel()) == {"wet", "dry"}
    assert "transition[dry, wet]" in repr(named.posterior_)
