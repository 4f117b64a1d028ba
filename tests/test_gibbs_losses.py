"""Each loss against SciPy's densities, and its fits, simulations and forecasts against the truth."""

import numpy as np
import pandas as pd
import pytest
from hidden_oracles import covers, log_partition, regimes, stationary, sticky, walk
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from skmarkov import GibbsPosteriorSFT, losses

TRANSITION = np.array([[0.8, 0.2], [0.3, 0.7]])
LOCATION, SCALE = np.array([[0.0, 1.0], [2.0, -1.0]]), np.array([[1.0, 0.5], [2.0, 1.5]])
COVARIANCE = np.array([[[1.0, 0.6], [0.6, 2.0]], [[3.0, -1.0], [-1.0, 1.0]]])
COEF = np.array([[[[0.5, 0.1], [-0.2, 0.3]]], [[[-0.4, 0.0], [0.3, 0.1]]]])


def correlated(x, covariance):
    def of_row(row, k):
        seen = ~np.isnan(row)
        return (
            -stats.multivariate_normal(LOCATION[k, seen], covariance[k][seen][:, seen]).logpdf(row[seen])
            if seen.any()
            else 0
        )

    return np.array([[[of_row(row, k)] for k in range(2)] for row in x[:, 0]])


def autoregressive(x):
    lagged = np.r_[np.full((1, 2), np.nan), x[:-1, 0]]
    return -stats.norm(LOCATION + np.einsum("kde,te->tkd", COEF[:, 0], lagged), SCALE).logpdf(x)


LOCATED = {"location": LOCATION}
SCALED = {"location": LOCATION, "scale": SCALE}
CASES = {
    "squared": ("squared", LOCATED, lambda x: (x - LOCATION) ** 2),
    "absolute": ("absolute", LOCATED, lambda x: abs(x - LOCATION)),
    "huber": (losses.Huber(0.8), LOCATED, lambda x: special.huber(0.8, x - LOCATION)),
    "gaussian": ("gaussian", SCALED, lambda x: -stats.norm(LOCATION, SCALE).logpdf(x)),
    "tied": (
        losses.Gaussian(tied=True),
        LOCATED | {"scale": SCALE[0]},
        lambda x: -stats.norm(LOCATION, SCALE[0]).logpdf(x),
    ),
    "student": (losses.StudentT(3), SCALED, lambda x: -stats.t(3, LOCATION, SCALE).logpdf(x)),
    "full": (losses.Gaussian("full"), LOCATED | {"covariance": COVARIANCE}, lambda x: correlated(x, COVARIANCE)),
    "full, tied": (
        losses.Gaussian("full", True),
        LOCATED | {"covariance": COVARIANCE[0]},
        lambda x: correlated(x, COVARIANCE[[0, 0]]),
    ),
    "poisson": ("poisson", {"rate": 4 * SCALE}, lambda x: -stats.poisson(4 * SCALE).logpmf(x)),
    "autoregressive": ("autoregressive", {"intercept": LOCATION, "coef": COEF, "scale": SCALE}, autoregressive),
}
LIKELIHOODS = ["gaussian", "tied", "student", "full", "full, tied", "poisson", "autoregressive"]


def known(name):
    loss, fixed, _ = CASES[name]
    return GibbsPosteriorSFT(loss, fixed=fixed | {"transition": TRANSITION}, random_state=0)


@pytest.mark.parametrize("name", CASES)
def test_loss_equals_scipy_with_missing_rows_and_columns(name):
    x = np.random.default_rng(0).poisson(2, (12, 2)).astype(float)
    x[3], x[6, 0], x[9, 1] = np.nan, np.nan, np.nan
    expected = log_partition(TRANSITION, stationary(TRANSITION), np.nansum(CASES[name][2](x[:, None]), axis=2))
    assert_allclose(known(name).fit(x).log_partition_, expected)


@pytest.mark.parametrize("method", ["sample", "vb"])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_fit_recovers_the_model_that_simulated_the_data(name, method):
    loss, truth, _ = CASES[name]
    X = known(name).fit(np.random.default_rng(0).poisson(2, (30, 2)) * 1.0).sample(1500, random_state=1).astype(float)
    X[::17, 0] = np.nan
    model = GibbsPosteriorSFT(loss, method=method, random_state=0).fit(X)
    assert model.converged_
    for parameter, values in (truth | {"transition": TRANSITION}).items():
        assert covers(model.posterior_[parameter], values, 0.999), parameter
        assert np.all(model.posterior_[parameter].std() < 0.25)


@pytest.mark.parametrize("loss", ["student_t", "huber", "absolute"])
def test_robust_losses_ignore_outliers(loss):
    x = regimes(600, (0.0, 6.0))[0]
    x[::60] += 40 * (-1) ** np.arange(10)[:, None]
    model = GibbsPosteriorSFT(loss, random_state=0).fit(x)
    assert_allclose(model.posterior_["location"].mean().ravel(), [0, 6], atol=0.25)


def test_a_row_without_its_lags_gets_a_normalised_predictive():
    x, grid = regimes(200, (0.0, 4.0))[0], np.linspace(-40, 40, 801)
    model = GibbsPosteriorSFT(losses.Autoregressive(2), random_state=0).fit(x)
    second = np.array(model.score_steps([np.array([[1.5], [value]]) for value in grid]))[:, 1]
    assert_allclose(np.exp(second).sum() * 0.1, 1, atol=1e-6)
    assert model.certificate_.n_steps == 198


def test_categorical_loss_keeps_labels_and_leaves_room_for_new_ones():
    y, emission = np.array(list("abcabbca")), np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    fixed = {"emission": emission, "transition": TRANSITION}
    model = GibbsPosteriorSFT(fixed=fixed).fit(y)
    codes = np.searchsorted(["a", "b", "c"], y)
    assert_allclose(model.log_partition_, log_partition(TRANSITION, [0.6, 0.4], -np.log(emission.T[codes])))
    assert_allclose(model.score_steps(np.array(["a", "z"]))[1], np.log(1 / 10))
    shares = [np.mean(model.sample(20_000, random_state=0) == label) for label in "abc"]
    assert_allclose(shares, [0.6, 0.4] @ emission, atol=0.015)
    declared = GibbsPosteriorSFT(losses.Categorical(["a", "b", "c"]), fixed=fixed).fit(y)
    with pytest.raises(ValueError, match="'z'"):
        declared.score(np.array(["a", "z"]))


def mixed_frame(n_steps=500):
    rng = np.random.default_rng(0)
    z = walk(sticky(2), n_steps, rng)
    sky = np.where(rng.random(n_steps) < np.array([0.1, 0.8])[z], "wet", "dry")
    return pd.DataFrame({"sky": sky, "calls": rng.poisson(np.array([2, 6])[z]), "heat": rng.normal(3.0 * z)}), z


def test_one_frame_mixes_labels_counts_and_numbers():
    frame, z = mixed_frame()
    frame.loc[::9, "sky"] = None
    groups = [("sky", "categorical", "sky"), ("calls", "poisson", ["calls"]), ("heat", losses.Autoregressive(), [2])]
    model = GibbsPosteriorSFT(losses.ByColumns(groups), random_state=0).fit(frame)
    assert covers(model.posterior_["calls__rate"], [2, 6], 0.999)
    assert covers(model.posterior_["sky__emission"], [[0.9, 0.1], [0.2, 0.8]], 0.999)
    assert np.mean(model.predict(frame) == z) > 0.95
    assert set(model.sample(200)[:, 0]) == {"dry", "wet"}
    assert model.forecast(frame, 3)["sky"].proba.shape == (3, 2)
    assert "sky__emission[1, wet]" in model.posterior_.summary()["parameter"]


def test_auto_gives_each_kind_of_column_its_loss():
    frame, z = mixed_frame()
    model = GibbsPosteriorSFT(random_state=0).fit(frame)
    assert list(model.posterior_) == ["sky__emission", "numbers__location", "numbers__scale", "transition"]
    assert np.mean(model.predict(frame) == z) > 0.95


def test_a_users_function_gives_the_built_in_posterior():
    def squared(params, symbols, y):
        return (y - params["location"][:, None, symbols]) ** 2

    x, prior = regimes(200, (0.0, 3.0))[0], {"location": stats.norm([0, 0], 4)}
    x[5] = np.nan
    ours, built_in = (GibbsPosteriorSFT(loss, prior=prior, random_state=0).fit(x) for loss in (squared, "squared"))
    assert_allclose(ours.log_partition_, built_in.log_partition_, atol=0.1)
    assert_allclose(ours.posterior_["location"].mean(), built_in.posterior_["location"].mean().ravel(), atol=0.02)


def test_an_observation_function_on_a_window_recovers_an_echo():
    rng = np.random.default_rng(0)
    z = walk(TRANSITION, 801, rng)
    x = (2.0 * z[1:] + 0.9 * z[:-1] + rng.normal(0, 0.3, 800))[:, None]
    priors = {"taps": stats.uniform([0, 0], 3)}
    loss = losses.Observed(lambda params, words: params["taps"] @ words.T, priors, 2, losses.Gaussian(tied=True))
    model = GibbsPosteriorSFT(loss, random_state=0).fit(x)
    assert covers(model.posterior_["taps"], [0.9, 2.0], 0.999)
    assert covers(model.posterior_["scale"], 0.3, 0.999)
    assert np.mean(model.predict(x) == z[1:]) > 0.99


def test_zero_one_loss_through_an_observation_function():
    y = np.array(["same", "flip", "flip", "same", "same"])
    loss = losses.ZeroOne(lambda words: np.where(words[:, 0] == words[:, 1], "same", "flip"), window=2)
    model = GibbsPosteriorSFT(loss, beta=1.5, fixed={"transition": sticky(2, 0.8)}).fit(y)
    hit = np.where(y == "same", 0.8, 0.2)  # on a symmetric chain the flips are independent
    assert_allclose(model.log_partition_, np.log(hit + (1 - hit) * np.exp(-1.5)).sum())


def test_forecast_of_a_known_model_is_the_mixture_of_its_symbols():
    x = np.random.default_rng(0).normal(size=(20, 2))
    model = known("gaussian").fit(x)
    forecast, law = model.forecast(x, 3), model.transform(x)[-1]
    for step in range(3):
        law = law @ TRANSITION
        assert_allclose(forecast.mean[step], law @ LOCATION)
        for end, level in zip(forecast.interval(0.8), [0.1, 0.9], strict=True):
            assert_allclose(law @ stats.norm(LOCATION, SCALE).cdf(end[step]), level, atol=0.015)


def test_forecast_of_labels_and_of_an_autoregression():
    y = np.array(list("aabba"))
    forecast = GibbsPosteriorSFT("direct", fixed={"transition": TRANSITION}).fit(y).forecast(y, 2)
    assert_allclose(forecast.proba, [TRANSITION[0], (TRANSITION @ TRANSITION)[0]])
    x, fixed = np.array([[0.3], [1.5], [4.5]]), {"intercept": 1, "coef": [0.5, 0.2], "scale": 2}
    forecast = GibbsPosteriorSFT(losses.Autoregressive(2), n_components=1, fixed=fixed).fit(x).forecast(x, 2, 0)
    assert_allclose(forecast.mean.ravel(), [3.55, 1 + 0.5 * 3.55 + 0.2 * 4.5])
    assert_allclose(forecast.paths.std(0).ravel(), [2, 2 * np.sqrt(1.25)], rtol=0.04)


@pytest.mark.parametrize("loss", ["gaussian", "squared"])
def test_forecast_intervals_cover(loss):
    x = 0.7 * regimes(2500, (0.0, 5.0), seed=1)[0]
    model, origins = GibbsPosteriorSFT(loss, random_state=0).fit(x[:1000]), np.arange(1000, 2490, 4)
    low, high = np.moveaxis([f.interval(0.9) for f in model.forecast([x[t - 20 : t] for t in origins], 10)], 1, 0)
    future = x[origins[:, None] + np.arange(10)]
    assert_allclose(np.mean((low <= future) & (future <= high), axis=0)[[0, 9]], 0.9, atol=0.04)


def test_filter_continues_a_stream():
    x = regimes(60, (0.0, 3.0))[0]
    model, state, pieces = GibbsPosteriorSFT(losses.Autoregressive(2), random_state=0).fit(x), None, []
    for rows in np.split(x, [1, 2, 30]):
        proba, state = model.filter(rows, state)
        pieces.append(proba)
    assert_allclose(np.vstack(pieces), model.transform(x))


@pytest.mark.parametrize("method", ["sample", "vb"])
def test_known_symbols_name_the_states(method):
    x, z = regimes(400, (3.0, 0.0))
    names = np.array(["calm", "storm"], dtype=object)[z]
    hints = np.where(np.arange(400) % 40 == 0, names, None)
    model = GibbsPosteriorSFT(method=method, random_state=0).fit(x, symbols=hints)
    assert np.mean(model.predict(x) == names) > 0.95
    assert covers(model.posterior_["location"], [3, 0], 0.999)
    assert_array_equal(model.get_feature_names_out(), ["symbol_calm", "symbol_storm"])


def test_with_every_symbol_known_the_posterior_is_conjugate():
    x, z = regimes(100, (0.5, 0.0))
    settings = {"prior": {"location": stats.norm(0, 1)}, "fixed": {"scale": 1}, "min_ess": 10_000}
    model = GibbsPosteriorSFT(random_state=0, **settings).fit(x, symbols=z)
    precision = 1 + np.bincount(z)
    assert_allclose(model.posterior_["location"].mean().ravel(), np.bincount(z, x[:, 0]) / precision, atol=0.006)
    assert_allclose(model.posterior_["location"].std().ravel(), precision**-0.5, rtol=0.03)


def test_fixed_pins_single_entries():
    fixed = {"location": [np.nan, np.nan, -2], "transition": [[np.nan, np.nan, 0.05], [np.nan] * 3, [np.nan] * 3]}
    draws = GibbsPosteriorSFT(n_components=3, fixed=fixed, random_state=0).fit(regimes(1000)[0]).posterior_.sample(200)
    assert np.all(draws["location"][:, 2] == -2)
    assert_allclose(draws["transition"][:, 0, 2], 0.05)
    assert_allclose(draws["transition"].sum(2), 1)
    assert_allclose(np.sort(draws["location"][:, :2, 0]).mean(0), [0, 2], atol=0.25)
