"""Relabellings of the symbols that also move the parameters of a user's loss."""

import numpy as np
import pytest
from hidden_oracles import regimes
from numpy.testing import assert_allclose
from scipy import stats

from skmarkov import GibbsPosteriorSFT

X, STATES = regimes(200, (-2.0, 3.0))
MEANS = [X[STATES == 0].mean(), X[STATES == 1].mean()]
WIDE = stats.norm(0, 5)


def fit(levels, prior, x=X, **settings):
    def loss(params, symbols, y):
        return 0.5 * (y - levels(params)[:, None]) ** 2

    return GibbsPosteriorSFT(loss, prior=prior, random_state=0, **settings).fit(x)


@pytest.mark.parametrize(
    ("levels", "prior"),
    [
        (lambda p: np.c_[p["a"], p["b"]], {"a": WIDE, "b": WIDE}),
        (lambda p: p["level"][:, 0], {"level": stats.norm(np.zeros((1, 2)), 5)}),
        (lambda p: np.c_[p["m"] - p["d"], p["m"] + p["d"]], dict.fromkeys("md", stats.norm(0, 5 / np.sqrt(2)))),
        (lambda p: p["md"] @ [[1, 1], [-1, 1]], {"md": stats.norm([0, 0], 5 / np.sqrt(2))}),
    ],
    ids=["two names", "symbols last", "a sign flips", "as long as the alphabet by chance"],
)
def test_one_model_gives_one_posterior_however_its_parameters_are_laid_out(levels, prior):
    model = fit(levels, prior)
    assert_allclose(model.posterior_.apply(levels).mean(), MEANS, atol=0.05)
    assert np.mean(model.predict(X) == STATES) > 0.98
    plain = fit(lambda p: p["level"], {"level": stats.norm([0, 0], 5)})
    assert_allclose(model.log_partition_, plain.log_partition_, atol=0.1)


def test_three_named_levels_are_sorted():
    x = regimes(300, (-4.0, 0.0, 4.0))[0]
    model = fit(lambda p: np.c_[p["a"], p["b"], p["c"]], dict.fromkeys("abc", WIDE), x, n_components=3)
    assert_allclose([model.posterior_[name].mean() for name in "abc"], [-4, 0, 4], atol=0.3)


def test_unlike_priors_keep_their_symbols():
    model = fit(lambda p: np.c_[p["a"], p["b"]], {"a": stats.norm(3, 1), "b": stats.norm(-2, 1)})
    assert_allclose([model.posterior_["b"].mean(), model.posterior_["a"].mean()], MEANS, atol=0.05)


@pytest.mark.parametrize("name", ["location", "other"])
def test_symbols_sort_by_the_first_parameter_whatever_the_names(name):
    prior = {"first": stats.norm([0, 0], 0.1), name: stats.norm([0, 0], 0.1)}
    model = fit(lambda p: 20 * (p["first"] - p[name]), prior)
    assert np.diff(model.posterior_["first"].mean()) > 0.1


@pytest.mark.parametrize("seed", range(3))
def test_directions_on_either_side_of_the_seam(seed):
    # The directions are far enough apart to show the path, so each posterior is von Mises.
    y = np.random.default_rng(0).vonmises(np.take([-3.12, 1.0], STATES), 25)[:, None]
    sums = np.array([np.exp(1j * y[k == STATES]).sum() for k in (0, 1)])

    def loss(params, symbols, y):
        return -25 * np.cos(y - params["direction"][:, None])

    model = GibbsPosteriorSFT(loss, prior={"direction": stats.vonmises([0.01, 0.01])}, random_state=seed).fit(y)
    direction = model.posterior_["direction"]
    order = np.argsort(abs(direction.mean()))[::-1]  # the first true direction is so near the seam that it may be ±π
    assert_allclose(np.angle(np.exp(1j * direction.mean()[order]) / sums), 0, atol=0.005)
    assert_allclose(direction.std()[order], (25 * abs(sums)) ** -0.5, rtol=0.15)
    assert np.diff(direction.mean()) > 0
