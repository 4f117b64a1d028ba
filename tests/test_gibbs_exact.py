"""The hidden recursion and the posterior against enumeration, quadrature and published values."""

from itertools import product

import numpy as np
import pytest
from hidden_oracles import covers, every_path, log_partition, marginals, regimes, stationary, sticky, walk
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from skmarkov import GibbsPosteriorSFT, datasets, losses
from skmarkov._recursions import passes


@pytest.fixture(params=["one block", "many blocks, recomputed"])
def _blocks(request, monkeypatch):
    if request.param != "one block":
        monkeypatch.setattr(passes, "BLOCK_SIZE", 1)
        monkeypatch.setattr(passes, "SHORTEST_BLOCK", 2)
        monkeypatch.setattr(passes, "KEPT_SIZE", 20)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("beta", [1.0, 0.4, 300.0])
@pytest.mark.parametrize("forbidden", [None, [(1, 1), (2, 0)]])
def test_recursions_equal_an_enumeration_of_every_path(beta, forbidden):
    rng = np.random.default_rng(0)
    transition, location, x = rng.random((3, 3)), np.array([-1.0, 0.5, 2.0]), rng.normal(0.5, 1.5, (7, 1))
    for word in forbidden or []:
        transition[word] = 0
    transition /= transition.sum(1, keepdims=True)
    x[3] = np.nan
    loss, start = np.nan_to_num((x - location) ** 2), stationary(transition)
    fixed = {"transition": transition, "location": location}
    model = GibbsPosteriorSFT("squared", n_components=3, beta=beta, forbidden=forbidden, fixed=fixed).fit(x)

    paths, weights = every_path(transition, start, beta * loss)
    assert_allclose(model.log_partition_, logsumexp(weights))
    assert_allclose(model.predict_proba(x), marginals(paths, weights, 3), atol=1e-12)
    assert_array_equal(model.predict(x), paths[weights.argmax()])
    for t in range(7):
        so_far = every_path(transition, start, beta * loss[: t + 1])
        assert_allclose(model.transform(x)[t], marginals(*so_far, 3)[t], atol=1e-12)
        ahead = marginals(*every_path(transition, start, np.vstack([beta * loss[:t], np.zeros(3)])), 3)[t]
        assert_allclose(model.score_steps(x)[t], np.nan if t == 3 else np.log(ahead @ np.exp(-loss[t])))
    drawn = model.sample_paths(x, 4000, random_state=0)
    pairs = marginals(3 * paths[:, :-1] + paths[:, 1:], weights, 9)
    assert_allclose(np.eye(9)[3 * drawn[:-1] + drawn[1:]].mean(1), pairs, atol=0.03)


@pytest.mark.usefixtures("_blocks")
def test_second_order_and_several_sequences_equal_an_enumeration():
    rng = np.random.default_rng(1)
    transition, location = rng.dirichlet([1, 1], 4), np.array([0.0, 1.0])
    lifted = np.zeros((4, 4))
    for a, b, c in product(range(2), repeat=3):
        lifted[2 * a + b, 2 * b + c] = transition[2 * a + b, c]
    X = [rng.normal(0.5, 1, (length, 1)) for length in (5, 1, 4)]
    model = GibbsPosteriorSFT("absolute", order=2, fixed={"transition": transition, "location": location}).fit(X)
    total = 0
    for x, proba, path in zip(X, model.predict_proba(X), model.predict(X), strict=True):
        paths, weights = every_path(lifted, stationary(lifted), abs(x - np.tile(location, 2)))
        total += logsumexp(weights)
        assert_allclose(proba, marginals(paths % 2, weights, 2))
        assert_array_equal(path, paths[weights.argmax()] % 2)
    assert_allclose(model.log_partition_, total)


@pytest.mark.usefixtures("_blocks")
def test_predictions_average_over_the_posterior():
    x, shifts = np.array([[0.1], [1.4], [0.7], [-0.3], [0.9]]), [0.5, 1.0, 2.0]
    prior = {"location": stats.rv_discrete(values=(shifts, [0.2, 0.5, 0.3]))}
    fixed = {"transition": sticky(2, 0.7), "location": [0, np.nan]}
    model = GibbsPosteriorSFT("squared", prior=prior, fixed=fixed).fit(x)
    runs = [every_path(sticky(2, 0.7), [0.5, 0.5], (x - [0, shift]) ** 2) for shift in shifts]
    evidence = np.exp([logsumexp(weights) for _, weights in runs])
    posterior = evidence * [0.2, 0.5, 0.3] / (evidence @ [0.2, 0.5, 0.3])
    assert model.method_ == "exact"
    assert_allclose(model.posterior_.weights, posterior)
    assert_allclose(model.predict_proba(x), np.tensordot(posterior, [marginals(*run, 2) for run in runs], 1))
    first = [np.exp(-((x[0] - [0, shift]) ** 2)).mean() for shift in shifts]
    assert_allclose(model.score_steps(x)[0], np.log(posterior @ first))


def test_one_parameter_posterior_equals_quadrature_on_the_golden_mean_shift():
    rng = np.random.default_rng(0)
    y = walk([[0.6, 0.4], [1, 0]], 60, rng) ^ (rng.random(60) < 0.1)
    p = (np.arange(2000) + 0.5) / 2000
    transition = np.moveaxis([[1 - p, p], [p**0, 0 * p]], -1, 0)
    heights = log_partition(transition, np.c_[p**0, p] / (1 + p[:, None]), 2.0 * (y[:, None, None] != [0, 1]))
    weights = np.exp(heights - logsumexp(heights))

    model = GibbsPosteriorSFT("zero_one", beta=2, forbidden=[(1, 1)], min_ess=20_000, random_state=0).fit(y)
    marginal = model.posterior_.apply(lambda draws: draws["transition"][:, 0, 1])
    assert_allclose(model.log_partition_, logsumexp(heights) - np.log(2000), atol=0.01)
    assert_allclose(marginal.mean(), weights @ p, atol=0.003)
    assert_allclose(marginal.interval(0.9), p[np.searchsorted(weights.cumsum(), [0.05, 0.95])], atol=0.006)
    assert np.all(model.posterior_.draws["transition"][:, 1, 1] == 0)


@pytest.mark.parametrize("means", [(0, 0), (-1, 1), (1, -1)], ids=["exchangeable", "leaning", "leaning back"])
@pytest.mark.parametrize("gap", [0.0, 3.0])
def test_two_parameter_posterior_equals_quadrature_over_both_labellings(means, gap):
    x, grid = regimes(40, (-gap / 2, gap / 2))[0], np.linspace(-9, 9, 241)
    location = np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)
    heights = log_partition(sticky(2), [0.5, 0.5], 0.6 * (x[:, None] - location) ** 2)
    heights += stats.norm(means, 2).logpdf(location).sum(1) + 2 * np.log(grid[1] - grid[0])
    weights = np.exp(heights - logsumexp(heights))

    settings = {"prior": {"location": stats.norm(means, 2)}, "fixed": {"transition": sticky(2)}}
    model = GibbsPosteriorSFT("squared", beta=0.6, min_ess=5000, random_state=0, **settings).fit(x)
    assert_allclose(model.log_partition_, logsumexp(heights), atol=0.05)
    in_order = model.posterior_.apply(lambda draws: np.sort(draws["location"][..., 0], axis=1))
    assert_allclose(in_order.mean(), weights @ np.sort(location, axis=1), atol=0.05)
    if means != (0, 0):
        assert_allclose(model.posterior_["location"].mean().ravel(), weights @ location, atol=0.08)


def test_log_partition_counts_the_turns_of_a_ring():
    ring = np.array([[0.8, 0.2, 0], [0, 0.8, 0.2], [0.2, 0, 0.8]])
    rng, grid = np.random.default_rng(0), np.linspace(-5, 5, 51)
    x = 2.5 * (walk(ring, 25, rng)[:, None] - 1) + rng.normal(size=(25, 1))
    location = np.array(list(product(grid, repeat=3)))
    heights = log_partition(ring, np.full(3, 1 / 3), 0.5 * (x[:, None] - location) ** 2)
    expected = logsumexp(heights + stats.norm(0, 2).logpdf(location).sum(1)) + 3 * np.log(0.2)
    settings = {"prior": {"location": stats.norm(0, 2)}, "fixed": {"transition": ring}}
    model = GibbsPosteriorSFT("squared", n_components=3, beta=0.5, min_ess=4000, random_state=0, **settings).fit(x)
    assert_allclose(model.log_partition_, expected, atol=0.06)


@pytest.mark.parametrize("order", [1, 2])
def test_direct_observation_gives_the_dirichlet_posterior(order):
    y = walk(sticky(2, 0.7), 80, np.random.default_rng(0))
    counts = np.ones((2,) * (order + 1))
    np.add.at(counts, tuple(np.lib.stride_tricks.sliding_window_view(y, order + 1).T), 1)
    start = np.eye(2)[y[0]] if order == 1 else np.tile(np.eye(2)[y[0]], 2) / 2
    settings = {"prior": {"transition": 1}, "fixed": {"initial": start}}
    model = GibbsPosteriorSFT("direct", order=order, random_state=0, **settings).fit(y)
    exact = stats.beta(
        *counts.reshape(-1, 2).T[::-1]
    )  # at order 2 the first step, in an unknown context, adds a little
    assert_allclose(model.posterior_["transition"].mean()[:, 1], exact.mean(), atol=0.01 * order**2)
    assert_allclose(model.posterior_["transition"].std()[:, 1], exact.std(), rtol=0.1)


def test_direct_observation_sums_over_a_gap():
    transition, y = np.array([[0.7, 0.3], [0.4, 0.6]]), np.array([0, 1, np.nan, 1, 0])
    model = GibbsPosteriorSFT("direct", fixed={"transition": transition}).fit(y)
    assert_allclose(model.log_partition_, np.log(4 / 7 * 0.3 * (transition @ transition)[1, 1] * 0.4))


def chain(first_stays, second_leaves):
    return [[first_stays, 1 - first_stays], [second_leaves, 1 - second_leaves]]


QUAKES = {
    "rate": [13.146, 19.721, 29.714],
    "transition": [[0.9546, 0.0244, 0.0209], [0.0498, 0.8994, 0.0509], [0, 0.1966, 0.8034]],
}
FUNDS = {"location": [3.70877, 9.556793], "scale": 2.107562, "transition": chain(0.9820939, 0.0503587)}
FUNDS_AR = {
    "intercept": [-0.0988764, 0.724457],
    "coef": [1.061174, 0.7631424],
    "scale": 0.6915759,
    "transition": chain(1 - 0.1306295, 1 - 0.6378175),
}
HAMILTON = {
    "location": [-0.358811, 1.163516],
    "coef": [0.013486, -0.057521, -0.246983, -0.212923],
    "scale": np.exp(-0.262658),
    "transition": chain(0.754673, 0.095915),
}
PUBLISHED = {
    "funds": (datasets.load_fedfunds, losses.Gaussian(tied=True), FUNDS, -508.63592),
    "funds AR": (datasets.load_fedfunds, losses.Autoregressive(switching=["intercept", "coef"]), FUNDS_AR, -264.71069),
    "Hamilton": (datasets.load_hamilton_gnp, losses.SwitchingMean(4), HAMILTON, -181.26339),
    "earthquakes": (datasets.load_earthquakes, "poisson", QUAKES, -329.4603),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_log_likelihoods(name):
    load, loss, parameters, expected = PUBLISHED[name]
    model = GibbsPosteriorSFT(loss, n_components=len(parameters["transition"]), fixed=parameters).fit(load().data)
    assert_allclose(model.log_partition_, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["funds", "funds AR", "Hamilton"])
def test_published_estimates_lie_inside_the_intervals(name):
    load, loss, parameters, _ = PUBLISHED[name]
    posterior = GibbsPosteriorSFT(loss, random_state=0).fit(load().data).posterior_
    assert [name for name, values in parameters.items() if not covers(posterior[name], values)] == []


@pytest.mark.parametrize("seed", range(10))
def test_published_earthquake_rates_lie_inside_the_intervals(seed):
    model = GibbsPosteriorSFT("poisson", n_components=3, random_state=seed).fit(datasets.load_earthquakes().data)
    assert model.converged_
    assert covers(model.posterior_["rate"], QUAKES["rate"])
    assert np.all(model.posterior_["rate"].std() < 3)


def test_symbols_that_go_unused_keep_their_share_of_the_posterior():
    rng, sticky_prior = np.random.default_rng(0), 0.5 + 20 * np.eye(3)
    x, location = rng.normal(5, 1, (40, 1)), rng.normal(0, 3, (200_000, 3))
    transition = np.stack([rng.dirichlet(row, len(location)) for row in sticky_prior], axis=1)
    law = np.linalg.solve(transition.mT - np.eye(3) + 1, np.ones(3))  # stationary; then plain Monte Carlo
    for value in x:
        law = np.einsum("mi,mij->mj", law * stats.norm.pdf(value - location), transition)
    prior = {"location": stats.norm(0, 3), "transition": sticky_prior}
    model = GibbsPosteriorSFT(n_components=3, prior=prior, fixed={"scale": 1}, random_state=0).fit(x)
    assert_allclose(model.log_partition_, np.log(law.sum(1).mean()), atol=0.2)
    least = model.posterior_.apply(lambda p: p["location"].min((1, 2)))
    assert_allclose(least.mean(), np.average(location.min(1), weights=law.sum(1)), atol=0.3)
