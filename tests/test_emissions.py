"""The laws of amounts, angles and counts, and the losses built around others, against SciPy and quadrature."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from hidden_oracles import covers, log_partition, stationary, sticky, walk
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from skmarkov import GibbsPosteriorSFT, inspection, losses

MOVES = np.array([[0.9, 0.1], [0.2, 0.8]])


class Case(NamedTuple):
    """A loss, true parameters for two symbols, and the SciPy laws that each symbol mixes, with their weights."""

    loss: Any
    truth: dict
    laws: list
    weights: Any = ((1.0,), (1.0,))

    def draw(self, path, rng):
        values = np.array([law.rvs((len(path), 2), random_state=rng) for law in self.laws])
        chosen = (rng.random((len(path), 1)) > np.cumsum(self.weights, axis=1)[path, :-1]).sum(1)
        return values[chosen, np.arange(len(path)), path][:, None].astype(float)

    def losses(self, x):
        """The loss (n, 2). A probability outweighs any density."""
        weighted = list(zip(self.laws, np.transpose(self.weights), strict=True))
        masses = sum(weight * law.pmf(x) for law, weight in weighted if hasattr(law, "pmf"))
        densities = sum(weight * law.pdf(x) for law, weight in weighted if hasattr(law, "pdf"))
        return -np.log(np.where(np.isnan(x), 1, np.where(masses > 0, masses, densities)))

    def known(self, X):
        return GibbsPosteriorSFT(self.loss, fixed={"transition": MOVES, **self.truth}, random_state=0).fit(X)


ZERO = stats.bernoulli([0, 0])
GAMMA = stats.gamma([0.7, 4], scale=[50 / 0.7, 800 / 4])
NEGATIVE = stats.nbinom([2, 10], [2 / 5, 10 / 40])
CASES = {
    "gamma": Case("gamma", {"mean": [50, 800], "shape": [0.7, 4]}, [GAMMA]),
    "lognormal": Case(
        "lognormal", {"location": [0, 3], "scale": [1, 0.3]}, [stats.lognorm([1, 0.3], 0, np.exp([0, 3]))]
    ),
    "beta": Case("beta", {"mean": [0.1, 0.7], "concentration": [4, 30]}, [stats.beta([0.4, 21], [3.6, 9])]),
    "von_mises": Case(
        "von_mises", {"direction": [-1, 2.5], "concentration": [8, 2]}, [stats.vonmises([8, 2], [-1, 2.5])]
    ),
    "bernoulli": Case("bernoulli", {"probability": [0.05, 0.9]}, [stats.bernoulli([0.05, 0.9])]),
    "negative_binomial": Case("negative_binomial", {"mean": [3, 30], "dispersion": [0.5, 0.1]}, [NEGATIVE]),
    "zero gamma": Case(
        losses.ZeroInflated("gamma"),
        {"mean": [50, 800], "shape": [0.7, 4], "zero": [0.3, 0.05]},
        [ZERO, GAMMA],
        [[0.3, 0.7], [0.05, 0.95]],
    ),
    "zero poisson": Case(
        losses.ZeroInflated("poisson"),
        {"rate": [2, 12], "zero": [0.4, 0.1]},
        [ZERO, stats.poisson([2, 12])],
        [[0.4, 0.6], [0.1, 0.9]],
    ),
    "mixture": Case(
        losses.Mixture(),
        {"location": [[0, 4], [8, 13]], "scale": [[1, 0.5], [0.7, 1]], "weight": [[0.3, 0.7], [0.5, 0.5]]},
        [stats.norm([0, 8], [1, 0.7]), stats.norm([4, 13], [0.5, 1])],
        [[0.3, 0.7], [0.5, 0.5]],
    ),
    "weibull": Case(
        losses.Distribution(stats.weibull_min, {"scale": stats.lognorm(2, scale=5), "c": stats.lognorm(1)}),
        {"scale": [2, 12], "c": [1.2, 3]},
        [stats.weibull_min([1.2, 3], scale=[2, 12])],
    ),
    "binomial": Case(
        losses.Distribution(stats.binom, {"n": 20, "p": stats.uniform()}),
        {"p": [0.2, 0.6]},
        [stats.binom(20, [0.2, 0.6])],
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def simulated(case, n_steps, seed=0):
    rng = np.random.default_rng(seed)
    return case.draw(walk(MOVES, n_steps, rng), rng)


@each_case
def test_the_likelihood_is_scipys_with_missing_rows(case):
    X = simulated(case, 40)
    X[[3, 20]] = np.nan
    model = case.known(X)
    assert_allclose(model.log_partition_, log_partition(MOVES, stationary(MOVES), case.losses(X)))
    assert_allclose(pickle.loads(pickle.dumps(model)).score(X), model.log_partition_ / 38)


@each_case
def test_samples_forecasts_and_residuals_follow_the_law(case):
    X = simulated(case, 3000)
    model = case.known(X[:50])
    for values in X, model.sample(3000):
        scores = inspection.residuals(model, values)
        assert stats.kstest(scores, "norm").pvalue > 0.001
        assert abs(np.corrcoef(scores[1:], scores[:-1])[0, 1]) < 3.5 / np.sqrt(3000)
    if case.loss != "von_mises":
        mean = stationary(MOVES) @ (np.transpose([law.mean() for law in case.laws]) * case.weights).sum(1)
        forecast = model.forecast(X[:50], 80)
        assert_allclose(forecast.mean[-1], mean)
        assert_allclose(forecast.paths[:, 40:].mean(), mean, rtol=0.03)


@each_case
def test_a_default_fit_covers_the_truth(case):
    model = GibbsPosteriorSFT(case.loss, min_ess=300, random_state=0).fit(simulated(case, 600))
    assert model.converged_
    assert np.isfinite(model.risk_bound_)
    for name, values in case.truth.items():
        marginal = model.posterior_[name]
        errors = marginal.mean().ravel() - np.ravel(values)
        assert np.all(abs(errors) < 3.5 * marginal.std().ravel()), name
        assert np.all(marginal.std().ravel() < 0.5 * np.maximum(np.abs(values).ravel(), 0.5)), name


@pytest.mark.parametrize("name", ["gamma", "lognormal", "beta", "von_mises"])
def test_one_symbol_has_scipys_maximum(name):
    X = CASES[name].draw(np.zeros(200, int), np.random.default_rng(0))
    family = CASES[name].laws[0].dist
    held = {"von_mises": {"fscale": 1}, "beta": {"floc": 0, "fscale": 1}}.get(name, {"floc": 0})
    best = inspection.maximum_likelihood(GibbsPosteriorSFT(name, n_components=1, random_state=0), X)
    assert_allclose(best.log_likelihood, family.logpdf(X, *family.fit(X.ravel(), **held)).sum(), rtol=0, atol=1e-4)
    assert best.n_parameters == 2


def test_steps_with_zeros_and_turning_angles_in_degrees():
    """An animal that rests, turning back on itself, and travels, keeping its heading."""
    rng = np.random.default_rng(0)
    path = walk(MOVES, 800, rng)
    turns = np.degrees(rng.vonmises(np.array([np.pi, 0])[path], np.array([1.0, 6])[path]))
    track = pd.DataFrame({"step": CASES["zero gamma"].draw(path, rng)[:, 0], "turn": turns})
    track.loc[track["step"] == 0, "turn"] = np.nan
    loss = losses.ByColumns([("step", losses.ZeroInflated("gamma"), "step"), ("turn", losses.VonMises(360), "turn")])
    model = GibbsPosteriorSFT(loss, min_ess=300, random_state=0).fit(track)
    states = model.predict(track)
    resting = states[track["step"].idxmin()]
    assert np.mean((states != resting) == path) > 0.97
    direction = model.posterior_["turn__direction"]
    assert abs(direction.mean()[resting, 0]) > 165
    assert np.ptp(direction.interval(), axis=0).max() < 30
    assert covers(model.posterior_["step__mean"], np.roll([50, 800], resting), 0.999)


def test_the_forecast_of_an_angle_goes_round_the_circle():
    hours = np.array([[23.5], [0.5], [23.0]])
    fixed = {"direction": 23.8, "concentration": 20}
    model = GibbsPosteriorSFT(losses.VonMises(24), n_components=1, fixed=fixed, random_state=0).fit(hours)
    forecast = model.forecast(hours)
    assert_allclose(forecast.mean, 23.8)
    assert_allclose(
        np.ravel(forecast.interval()), 23.8 + np.multiply(stats.vonmises(20).interval(0.95), 12 / np.pi), atol=0.1
    )
    assert 0 <= model.sample(200).min() < model.sample(200).max() <= 24
    assert_allclose(model.score(hours), np.mean(stats.vonmises(20, 23.8, 12 / np.pi).logpdf(hours)))


def test_multinomial_rows():
    rng = np.random.default_rng(0)
    truth = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    X = rng.multinomial(rng.integers(0, 20, 1500), truth[walk(MOVES, 1500, rng)]).astype(float)
    X[1, 0] = X[2] = np.nan
    costs = np.zeros((1500, 2))
    for t, row in enumerate(X):
        seen = ~np.isnan(row)
        if row[seen].sum():
            costs[t] = [-stats.multinomial(int(row[seen].sum()), p / p.sum()).logpmf(row[seen]) for p in truth[:, seen]]
    known = GibbsPosteriorSFT("multinomial", fixed={"transition": MOVES, "probability": truth}, random_state=0).fit([X])
    assert_allclose(known.log_partition_, log_partition(MOVES, stationary(MOVES), costs))
    for values in X, known.sample(1500):
        assert stats.kstest(inspection.residuals(known, values)[3:], "norm").pvalue.min() > 0.001
    assert_allclose(known.forecast(X, 80).mean[-1], 9.5 * stationary(MOVES) @ truth, rtol=0.05)
    fit = GibbsPosteriorSFT("multinomial", min_ess=300, random_state=0).fit([X[:400]])
    assert covers(fit.posterior_["probability"], truth, 0.9995)


@pytest.mark.parametrize("gap", [1.0, 8.0])
def test_a_mixtures_evidence_and_means_do_not_depend_on_the_order_of_its_components(gap):
    """By quadrature over both orders. The sampler crosses between them where they overlap, and cannot where not."""
    x = np.random.default_rng(0).normal(np.tile([-gap / 2, gap / 2], 15))
    grid = np.linspace(-9, 9, 361)
    first, second = np.meshgrid(grid, grid, indexing="ij")
    joint = stats.norm(0, 3).logpdf([first, second]).sum(0) + 2 * np.log(grid[1] - grid[0])
    joint += sum(np.log(stats.norm.pdf(value - first) + stats.norm.pdf(value - second)) - np.log(2) for value in x)
    settings = {"prior": {"location": stats.norm(0, 3)}, "fixed": {"scale": 1, "weight": 0.5}}
    model = GibbsPosteriorSFT(losses.Mixture(), n_components=1, random_state=0, **settings).fit(x[:, None])
    assert_allclose(model.log_partition_, logsumexp(joint), atol=0.1)
    weights = np.exp(joint - logsumexp(joint))
    expected = [np.sum(weights * pick(first, second)) for pick in (np.minimum, np.maximum)]
    assert_allclose(model.posterior_["location"].mean().ravel(), expected, atol=0.05)


def test_components_that_the_user_tells_apart_keep_their_order_and_count_once():
    x = np.random.default_rng(0).normal(np.tile([-10, 10], 15))
    fixed = {"scale": 1, "weight": 0.5, "location": [10, np.nan]}
    model = GibbsPosteriorSFT(losses.Mixture(), n_components=1, prior={"location": stats.norm(0, 5)}, fixed=fixed)
    model.set_params(random_state=0).fit(x[:, None])
    low = stats.multivariate_normal(np.zeros(15), np.eye(15) + 25).logpdf(x[::2])
    assert_allclose(model.log_partition_, low + stats.norm(10).logpdf(x[1::2]).sum() - 30 * np.log(2), atol=0.1)
    assert model.posterior_["location"].mean()[0, 0] == 10


def test_components_that_differ_only_in_a_later_column_or_in_scale():
    rng = np.random.default_rng(0)
    path = walk(sticky(2, 0.95), 1000, rng)
    component = rng.integers(2, size=1000)
    location = np.array([[[0, -3], [0, 3]], [[12, 0], [12, 0]]])
    scale = np.array([[1, 1], [0.3, 2]])
    X = rng.normal(location[path, component], scale[path, component, None])
    model = GibbsPosteriorSFT(losses.Mixture(losses.Gaussian("full")), min_ess=300, random_state=0).fit(X)
    assert_allclose(np.sort(model.posterior_["location"].mean()[0, :, 1]), [-3, 3], atol=0.25)
    assert_allclose(np.sort(model.posterior_["covariance"].mean()[1, :, 0, 0]), [0.09, 4], rtol=0.3)
    scores = inspection.residuals(model, X)
    assert stats.kstest(scores, "norm").pvalue.min() > 0.01


@pytest.mark.parametrize(
    ("loss", "value", "message"),
    [
        ("gamma", 0, "'v' holds 0. For exact zeros wrap it in losses.ZeroInflated"),
        ("lognormal", -1, "'v' holds -1"),
        ("beta", 35, "'v' holds 35. Divide percentages"),
        ("von_mises", 270, r"'v' holds 270. For degrees use losses.VonMises\(period=360\)"),
        ("bernoulli", 2, "'v' holds 2. Recode"),
        ("negative_binomial", 0.5, "'v' holds 0.5"),
        ("multinomial", -1, "'v' holds -1"),
        (losses.ZeroInflated("gamma"), -1, "'v' holds -1"),
        (losses.Mixture("poisson"), 0.5, "'v' holds 0.5"),
        (CASES["weibull"].loss, 0, "weibull_min, 0 to inf, but column 'v' holds 0"),
        (CASES["binomial"].loss, 21, "binom, 0 to 20, but column 'v' holds 21"),
    ],
)
def test_a_value_outside_the_support_is_named(loss, value, message):
    usual = [0.5, 0.25, 0.7] if loss == "beta" else [1.0, 1, 1]
    with pytest.raises(ValueError, match=message):
        GibbsPosteriorSFT(loss).fit([pd.DataFrame({"u": usual, "v": [*usual[:2], value]})])


@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        (losses.ZeroInflated("categorical"), TypeError, "law of independent numbers"),
        (losses.Mixture("squared"), TypeError, "law of numbers"),
        (losses.Mixture(n_components=0), ValueError, "n_components"),
        (losses.VonMises(-1), ValueError, "period"),
        (losses.Multinomial(), ValueError, "categorical"),
        (losses.Distribution(stats.norm(), {}), TypeError, "not frozen"),
        (losses.Distribution(stats.gamma, {"scale": stats.expon()}), ValueError, r"needs \['a'\]"),
        (losses.Distribution(stats.gamma, {"a": stats.norm()}), ValueError, "does not admit"),
    ],
)
def test_bad_settings(loss, error, message):
    with pytest.raises(error, match=message):
        GibbsPosteriorSFT(loss).fit([[1.0], [2.0], [4.0]])
