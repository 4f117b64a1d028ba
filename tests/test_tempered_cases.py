"""Hard inputs for TemperedVBMarkov: each gives the right result, or an error that names its cause."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from tempered_oracles import FAMILIES, KNOWN_NOISE, threshold_kernel, walk

from skmarkov import TemperedVBMarkov
from skmarkov.models import BirthDeath, CategoricalChain, Kernel


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x(rng):
    return (5.0 * np.tile(np.repeat([0, 1], 25), 4) + rng.normal(size=200))[:, None]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("factor", "shift"), [(1e-4, 0), (1, 1e9), (1e100, -1e101)])
def test_units(x, family, factor, shift):
    plain, moved = (TemperedVBMarkov(family=family, order=2, random_state=0).fit(X) for X in (x, factor * x + shift))
    assert moved.converged_
    assert_allclose(moved.posterior_["coef"].mean(), plain.posterior_["coef"].mean(), atol=0.003)
    assert_allclose(moved.posterior_["scale"].mean(), factor * plain.posterior_["scale"].mean(), rtol=0.003)
    assert_allclose((moved.predict(factor * x + shift) - shift) / factor, plain.predict(x), atol=0.02)
    assert_allclose(moved.score(factor * x + shift) + np.log(factor), plain.score(x), atol=0.003)


def test_units_of_each_column(x):
    X, factors = np.c_[x, np.roll(x, 9) ** 2], np.array([2.0**-20, 2.0**30])
    plain, moved = TemperedVBMarkov().fit(X), TemperedVBMarkov().fit(X * factors)
    assert_allclose(moved.predict(X * factors) / factors, plain.predict(X))


def test_narrow_dtypes(x):
    for narrow, wide in ((x + 1e4).astype("f4"), "f8"), (np.where(x > 2.5, 255, 0).astype("u1"), "i8"):
        fits = [TemperedVBMarkov().fit(X) for X in (narrow, narrow.astype(wide))]
        assert_array_equal(*(fitted.score_steps(narrow) for fitted in fits))
    down = TemperedVBMarkov(model="birth_death").fit(np.array([2, 1, 0, 1, 0], "u1"))
    assert down.certificate_.n_steps == 4


def test_collapsing_variance(rng):
    X = np.r_[np.zeros(100), rng.normal(3, 1, 100)][:, None]
    fitted = TemperedVBMarkov().fit(X)
    assert np.isfinite(fitted.score(X))
    assert fitted.posterior_["scale"].interval()[0] > 0.5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("level", "n_rows"), [(4.0, 30), (4.3, 3000), (0.0, 30)])
def test_a_constant_column(family, level, n_rows):
    X = np.full((n_rows, 1), level)
    fitted = TemperedVBMarkov(family=family, model="autoregressive", random_state=0).fit(X)
    assert_allclose(fitted.forecast(X, 3).mean, level, atol=1e-5)
    assert np.isfinite([fitted.score(X), fitted.elbo_]).all()
    assert fitted.risk_bound_ == np.inf


def test_duplicate_columns(x):
    X = np.c_[x, x] * 1e6
    fitted = TemperedVBMarkov().fit(X)
    assert_allclose(fitted.predict(X)[:, 1] / 1e6, TemperedVBMarkov().fit(x).predict(x), atol=0.15)
    assert np.isfinite(fitted.score(X))
    assert fitted.risk_bound_ == np.inf
    assert "unbounded" in str(fitted.certificate_)


def test_noise_far_below_the_spread_is_not_inflated(rng):
    X = np.sin(np.arange(300)[:, None] / [20, 31]) + 1e-4 * rng.normal(size=(300, 2))
    assert TemperedVBMarkov(order=2).fit(X[:, :1]).posterior_["scale"].mean() < 4e-4
    assert np.sqrt(TemperedVBMarkov(order=2).fit(X).posterior_["covariance"].mean().max()) < 4e-4


def test_states_never_left_never_seen_or_disconnected():
    fitted = TemperedVBMarkov(model="categorical").fit([np.array([0, 1, 0, 1, 2])] * 3)
    assert_allclose(fitted.transition_matrix_[2], 1 / 3)
    declared = TemperedVBMarkov(model=CategoricalChain([2, 0, 1])).fit([0, 1, 1])
    assert_allclose(declared.transition_matrix_[:2], [[1 / 3] * 3, np.array([1, 1, 1.5]) / 3.5])
    apart = TemperedVBMarkov().fit([np.array([0, 1, 1, 0, 0]), np.array([2, 3, 3, 2, 2])])
    assert_array_equal(apart.states_, [0, 1, 2, 3])


@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_label_unseen_in_training(order):
    fitted = TemperedVBMarkov(order=order).fit([0, 2, 2] * 20)
    for new in 1, 3:
        scores = fitted.score_steps([0, new, 2, 2])
        assert np.isfinite(scores).all()
        assert scores[1] < np.log(0.02)
        assert_allclose(fitted.predict_proba([0, new]).sum(1), 1)
    assert fitted.loss_bound([0, 2, 3]).n_steps == 3 - order
    with pytest.raises(ValueError, match=r"holds \[3\]"):
        TemperedVBMarkov(model=CategoricalChain([0, 1, 2])).fit([0, 2, 2]).score([0, 3])


def test_unseen_is_not_impossible():
    X = [0, 1, 1, 0, 1, 1, 0, 1, 0, 1]
    low, high = TemperedVBMarkov(1).fit(X).posterior_["transition"].interval(0.9)
    assert_allclose([low[0, 0], high[0, 0]], stats.beta(1, 5).interval(0.9))
    for family in FAMILIES:
        fitted = TemperedVBMarkov(1, family, model=CategoricalChain(forbidden=[(0, 0)])).fit(X)
        assert_array_equal(fitted.posterior_.sample(50, 0)["transition"][:, 0], np.tile([0, 1], (50, 1)))
        assert fitted.score([0, 0]) == -np.inf


def test_no_lag_crosses_a_gap(x):
    X = np.array([1, 2, 3, np.nan, 101, 102, 103])[:, None]
    for model in "auto", "autoregressive", "categorical", "birth_death":
        gapped, split = TemperedVBMarkov(model=model).fit(X), TemperedVBMarkov(model=model).fit([X[:3], X[4:]])
        assert gapped.certificate_.n_steps == 4
        if isinstance(gapped.model_, BirthDeath):  # the others sum over the gap
            assert_allclose(gapped.elbo_, split.elbo_)
        assert "missing" in str(gapped.certificate_)
        assert "missing" not in str(split.certificate_)
    X = np.c_[x, x[::-1]]
    X[::10, 0] = np.nan
    assert TemperedVBMarkov(order=2).fit(X).certificate_.n_steps == 20 * 7


@pytest.mark.parametrize("order", [1, 2])
def test_sequences_too_short_for_a_step(rng, order):
    labels, numbers = list(rng.integers(2, size=(200, 1))), rng.normal(size=(200, 1, 1))
    fitted = TemperedVBMarkov(order=order).fit(labels)
    assert_allclose(fitted.predict_proba([0, 1, 1]), 0.5)
    assert (fitted.elbo_, fitted.risk_bound_) == (0, np.inf)
    assert_allclose(fitted.forecast([0], 1).proba, 0.5, atol=0.03)
    fitted = TemperedVBMarkov(order=order).fit(numbers)
    assert_allclose(fitted.posterior_["coef"].std()[-1], 3**-0.5, rtol=0.03)
    assert_allclose(fitted.score(numbers), stats.norm.logpdf(numbers).mean(), atol=0.1)


def test_many_pairs(rng):
    pairs = rng.integers(2, size=(10_000, 2))
    counts = np.bincount(pairs @ [2, 1]).reshape(2, 2) + 1
    assert_allclose(TemperedVBMarkov(1).fit(list(pairs)).transition_matrix_, counts / counts.sum(1, keepdims=True))


def test_impossible_moves(rng):
    first, second = walk(rng, 100), walk(rng, 100, start=1)
    chain = TemperedVBMarkov(model=BirthDeath(0, 6))
    elbo = chain.fit([first, second]).elbo_
    with pytest.warns(UserWarning, match=f"from {first[-1]} to 1, at row 101"):
        assert chain.fit(np.r_[first, second]).elbo_ == pytest.approx(elbo)
    assert chain.score([2, 3, 3]) == chain.score([6, 7]) == -np.inf
    with pytest.raises(ValueError, match="from 3 to 3, at row 1 "):
        chain.fit(first.repeat(2))
    with pytest.raises(ValueError, match="impossible"):
        TemperedVBMarkov(fixed={"transition": [[0, 1], [np.nan, np.nan]]}).fit([0, 0, 0, 1, 0, 0])


def test_memory_follows_the_contexts_seen(rng):
    X = rng.integers(100, size=1000)
    tracemalloc.start()
    fitted = TemperedVBMarkov(model="categorical", order=5).fit(X)
    scores, peak = fitted.score_steps(X[::-1]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert fitted.transition_matrix_.shape == (995, 100)
    assert_allclose(scores[5:], np.log(0.01))
    assert fitted.sample(10).shape == (10, 1)
    assert TemperedVBMarkov().fit([0, 2000, 0, 0]).transition_matrix_.shape == (2, 2)


@pytest.mark.parametrize("family", FAMILIES)
def test_trending_data_sit_at_the_boundary(family):
    X = np.arange(200.0)[:, None] ** 1.5
    with pytest.warns(UserWarning, match="boundary"):
        fitted = TemperedVBMarkov(family=family, random_state=0).fit(X)
    assert np.isfinite([fitted.score(X), fitted.elbo_]).all()
    assert 0.99 < fitted.posterior_["coef"].mean() < 1
    assert TemperedVBMarkov(family=family, prior={"coef": stats.norm()}).fit(X).posterior_["coef"].mean() > 1


def test_a_rising_path_contradicts_recurrence(rng):
    with pytest.warns(UserWarning, match="boundary"):
        TemperedVBMarkov(model=BirthDeath(0, None, True)).fit(walk(rng, 200, 0.8, upper=None))


def test_tables_that_were_not_meant_as_they_read(x, rng):
    with pytest.raises(ValueError, match="list of arrays"):
        TemperedVBMarkov().fit(x, [50] * 4)
    with pytest.raises(ValueError, match="panel"):
        TemperedVBMarkov().fit(rng.choice(list("ab"), (30, 6)))
    with pytest.warns(UserWarning, match="panel"):
        TemperedVBMarkov().fit(rng.integers(3, size=(30, 6)))
    with pytest.raises(ValueError, match="price"):
        TemperedVBMarkov().fit(pd.DataFrame({"price": [f"{v:.2f}".replace(".", ",") for v in x[:, 0]]}))
    with pytest.raises(ValueError, match="backwards"):
        TemperedVBMarkov().fit(pd.DataFrame(x, index=pd.date_range("2020", periods=200)[::-1]))


def summed(x_next, x, a):
    return stats.norm.logpdf(x_next - a * x).sum()


def bounded(x_next, x, a):
    return stats.uniform.logpdf(x_next, -a, 2 * a)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 0}, "alpha"),
        ({"alpha": 1.1}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"alpha": "auto"}, "calibrate"),
        ({"family": "normal"}, "family"),
        ({"model": "ar"}, "model must be"),
        ({"order": -1}, "order"),
        ({"order": 1.5}, "order"),
        ({"initial": "learn"}, "initial"),
        ({"risk_order": 1}, "risk_order"),
        ({"confidence": 95}, "confidence"),
        ({"order": 2, "reference": 1}, "reference"),
        ({"model": "categorical", "reference": "autoregressive"}, "masses"),
        ({"prior": [1]}, "dict"),
        ({"prior": {"theta": 1}}, "theta"),
        ({"prior": {"birth": 1}}, "scipy.stats"),
        ({"prior": {"transition": -1}}, "positive"),
        ({"fixed": {"birth": 1.5}}, "birth"),
        ({"fixed": {"birth": 0}}, "likelihood of X is zero"),
        ({"fixed": {"transition": np.ones((3, 3))}}, "sum to 1"),
        ({"fixed": {"scale": 0}}, "scale"),
        ({"fixed": {"coef": "a"}}, "coef"),
        ({"model": "birth_death", "order": 2}, "order 1"),
        ({"model": BirthDeath(0, None), "initial": "stationary"}, "two ends"),
        ({"model": BirthDeath(1, 5)}, "state 0"),
        ({"model": BirthDeath(3, 3)}, "below"),
        ({"model": BirthDeath(0.5)}, "integer"),
        ({"model": CategoricalChain([0, 0, 1, 2])}, "distinct"),
        ({"model": CategoricalChain(forbidden=[(0, 0, 0)])}, "Raise `order`"),
        ({"model": CategoricalChain(forbidden=[(0, 7)])}, "no state"),
        ({"model": CategoricalChain([0, 1, 2, 3], [(3, 0), (3, 1), (3, 2), (3, 3)])}, "no label follow"),
        ({"model": threshold_kernel(), "initial": "stationary"}, "log_stationary"),
        ({"model": Kernel(summed, {"a": stats.norm()})}, "returned shape"),
        ({"model": Kernel(bounded, {"a": stats.expon()})}, "family='exact'"),
        ({"model": Kernel(summed, {})}, "priors"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TemperedVBMarkov(**settings).fit([0, 1, 2, 1, 0, 1])


def test_bad_data(x):
    for X, settings, message in [
        ([[np.inf], [1.5]], {}, "infinity"),
        (np.empty((0, 1)), {}, "0 sample"),
        (x, {"model": "birth_death"}, "whole numbers"),
        (np.c_[x, x], {"model": "categorical"}, "one column"),
        (["a", "b"], {"fixed": KNOWN_NOISE, "model": "autoregressive"}, "text"),
        (np.r_[x, [[1e300]]], {}, "markers"),
    ]:
        with pytest.raises(ValueError, match=message):
            TemperedVBMarkov(**settings).fit(X)
    with pytest.raises(ValueError, match="features"):
        TemperedVBMarkov().fit(x).predict(np.c_[x, x])


def test_a_walk_over_many_states_needs_no_matrix():
    fitted = TemperedVBMarkov().fit(np.arange(10_000))
    assert "TemperedVBMarkov" in fitted._repr_html_()
    assert fitted.predict([20_000]) == 20_001
    with pytest.raises(AttributeError, match="limit"):
        fitted.transition_matrix_.sum()


def test_limits_are_refused_before_anything_large_is_allocated(rng):
    for X, settings in [
        (np.arange(10_000), {"model": "categorical", "fixed": {"transition": np.nan}}),
        (np.arange(100), {"model": "categorical", "order": 20}),
        (rng.integers(4, size=500), {"order": 12, "prior": {"transition": np.ones((1, 4))}}),
        (rng.integers(4, size=500), {"order": 6, "initial": "stationary"}),
        (np.arange(50), {"model": "categorical", "family": "gaussian"}),
        (rng.normal(size=(5, 3000)), {}),
        (rng.normal(size=(500, 1)), {"order": 200, "initial": "stationary"}),
    ]:
        tracemalloc.start()
        with pytest.raises(ValueError, match=r"limit|at most"):
            TemperedVBMarkov(**settings).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20e6


def test_several_boolean_columns_count_as_zeros_and_ones(rng):
    X = rng.random((200, 2)) < 0.3
    assert_allclose(TemperedVBMarkov().fit(X).predict(X), TemperedVBMarkov().fit(X.astype(int)).predict(X.astype(int)))
