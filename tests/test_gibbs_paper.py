"""Inference on potentials, the limit objects, and questions about the hidden path."""

from itertools import product

import numpy as np
import pytest
from hidden_oracles import covers, every_path, log_partition, marginals, regimes, stationary, sticky, walk
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from skmarkov import GibbsPosteriorSFT, chains, datasets, inspection, limits, thermo


def ising_chain(coupling, field):
    """Return the Markov chain of the Ising measure, from the eigenvector of its transfer matrix."""
    spins = np.array([-1.0, 1.0])
    matrix = np.exp(coupling * np.outer(spins, spins) + field * spins[:, None])
    values, vectors = np.linalg.eig(matrix)
    right = abs(vectors[:, values.real.argmax()])
    return matrix * right / (values.real.max() * right[:, None])


def uniform_on(values):
    return stats.rv_discrete(values=(values, np.full(len(values), 1 / len(values))))


def test_hidden_ising_posterior_equals_quadrature_and_counts_the_spin_flip():
    rng = np.random.default_rng(0)
    x = 3.0 * walk(ising_chain(0.5, 0.2), 80, rng)[:, None] + rng.normal(size=(80, 1))
    grid = np.array(list(product(np.linspace(-1, 2, 61), np.linspace(-1.5, 1.5, 61))))
    transition = np.array([ising_chain(*point) for point in grid])
    start = np.array([stationary(matrix) for matrix in transition])
    heights = log_partition(transition, start, 0.5 * (x[:, None] - [0, 3]) ** 2) + stats.norm.logpdf(grid).sum(1)
    settings = {"potential": thermo.Ising(), "beta": 0.5, "min_ess": 4000, "random_state": 0}
    model = GibbsPosteriorSFT("squared", fixed={"location": [0, 3]}, **settings).fit(x)
    assert_allclose(model.log_partition_, logsumexp(heights) + 2 * np.log(0.05), atol=0.03)
    means = [model.posterior_[name].mean() for name in ("coupling", "field")]
    assert_allclose(means, np.exp(heights - logsumexp(heights)) @ grid, atol=0.01)

    free = GibbsPosteriorSFT("squared", **settings).fit(x).posterior_
    assert np.all(free["location"].std() < 0.5)  # the mirror image is folded in, not averaged with


def test_direct_observation_of_a_potential_uses_the_cylinder_probability():
    y, couplings = walk(ising_chain(0.4, 0), 50, np.random.default_rng(0)), [0.0, 0.4, 0.8]
    settings = {"potential": thermo.Ising(), "prior": {"coupling": uniform_on(couplings)}, "fixed": {"field": 0}}
    model = GibbsPosteriorSFT("direct", **settings).fit(y)
    cylinders = np.array([ising_chain(coupling, 0)[y[:-1], y[1:]].prod() / 2 for coupling in couplings])
    assert_allclose(model.posterior_.weights, cylinders / cylinders.sum())
    assert_allclose(model.log_partition_, np.log(cylinders.mean()))


def test_a_finite_prior_beside_continuous_parameters():
    x, couplings, grid = regimes(60, (0.0, 2.0), stay=0.8)[0], [0.2, 0.7, 1.2], np.linspace(-1, 5, 601)
    loss = 0.5 * (x[:, None] - np.c_[0 * grid, grid]) ** 2
    evidence = [
        logsumexp(log_partition(ising_chain(j, 0), [0.5, 0.5], loss) + stats.norm(2, 1).logpdf(grid)) for j in couplings
    ]
    prior, fixed = (
        {"coupling": uniform_on(couplings), "location": stats.norm(2, 1)},
        {"field": 0, "location": [0, np.nan]},
    )
    model = GibbsPosteriorSFT(
        "squared", beta=0.5, potential=thermo.Ising(), prior=prior, fixed=fixed, min_ess=4000, random_state=0
    ).fit(x)
    chances = model.posterior_.apply(lambda draws: draws["coupling"][:, None] == couplings).mean()
    assert_allclose(chances, np.exp(evidence - logsumexp(evidence)), atol=0.03)
    assert_allclose(model.log_partition_, logsumexp(evidence) + np.log(0.01 / 3), atol=0.05)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_long_range_potential_is_recovered(noise):
    family, truth = thermo.LongRange(depth=5), {"coupling": 0.4, "decay": 0.4, "field": 0.1}
    z = family.measure(thermo.Shift(2), **truth).sample(3000, random_state=0)
    x = 2.0 * z[:, None] + np.random.default_rng(0).normal(0, noise, (3000, 1)) if noise else z
    model = GibbsPosteriorSFT("gaussian" if noise else "direct", potential=family, min_ess=300, random_state=0).fit(x)
    for name, value in truth.items():
        assert covers(model.posterior_[name], value, 0.995)
        assert model.posterior_[name].std() < 0.08


def test_mass_outside_the_minimiser_falls_at_the_rate_that_v_gives():
    rng, y = np.random.default_rng(0), [0, 0]  # a second-order chain, outside the Ising family
    stay = np.array([0.6, 0.8])  # after a change, and after a stay
    for uniform in rng.random(20_000):
        y.append(y[-1] ^ int(uniform > stay[int(y[-1] == y[-2])]))
    share = stay[0] / (1 - stay[1] + stay[0])  # of the steps that stay, in the long run
    couplings = np.linspace(0, 1, 11)
    rate = np.log(2 * np.cosh(couplings)) - couplings * (2 * share - 1)
    is_outside = abs(couplings - couplings[rate.argmin()]) > 0.25
    settings = {"potential": thermo.Ising(), "prior": {"coupling": uniform_on(couplings)}, "fixed": {"field": 0}}
    lengths, log_masses = np.arange(4000, 20_001, 4000), []
    for n in lengths:
        posterior = GibbsPosteriorSFT("direct", **settings).fit(y[:n]).posterior_
        log_masses.append(
            np.log(posterior.weights[abs(posterior.draws["coupling"] - couplings[rate.argmin()]) > 0.25].sum())
        )
        if n == lengths[0]:
            fitted = GibbsPosteriorSFT("direct", **settings).fit(y[:n])
            assert_allclose(fitted.rate_function({"coupling": couplings}, y), rate, atol=0.01)
    assert_allclose(-np.polyfit(lengths, log_masses, 1)[0], rate[is_outside].min() - rate.min(), rtol=0.2)


GOLDEN = np.array([[0.6, 0.4], [1.0, 0.0]])
SHORT = np.array([[0.9], [1.1], [0.2], [0.7], [0.8], [-0.1]])
LOSS = (SHORT - [0, 1]) ** 2


def golden(beta):
    fixed = {"transition": GOLDEN, "location": [0, 1]}
    return GibbsPosteriorSFT("squared", beta=beta, forbidden=[(1, 1)], fixed=fixed).fit(SHORT)


def test_rate_function_splits_into_loss_and_divergence():
    paths, log_weights = every_path(GOLDEN, stationary(GOLDEN), 2 * LOSS)
    allowed = np.isfinite(log_weights)
    log_prior, log_posterior = (
        every_path(GOLDEN, stationary(GOLDEN), 0 * LOSS)[1][allowed],
        log_weights[allowed] - logsumexp(log_weights),
    )
    terms = limits.rate_terms(golden(2), {"location": [[0, 1]]}, SHORT)
    assert_allclose(terms.loss, np.exp(log_posterior) @ LOSS[np.arange(6), paths[allowed]].mean(1))
    assert_allclose(terms.divergence, np.exp(log_posterior) @ (log_posterior - log_prior) / 6)
    assert_allclose(terms.rate, golden(2).rate_function({"location": [[0, 1]]}, SHORT))


def test_the_ground_state_is_the_cold_limit():
    paths, log_weights = every_path(np.sign(GOLDEN), [1, 1], LOSS)
    ground = limits.ground_state(golden(1), {"location": [[0, 5], [0, 1]]}, SHORT)
    assert ground.draw == 1
    assert_array_equal(ground.path, paths[log_weights.argmax()])
    assert_allclose(ground.loss[1], -log_weights.max() / 6)
    assert_allclose(golden(1e5).rate_function({"location": [[0, 1]]}, SHORT) / 1e5, ground.loss[1], atol=1e-4)


def test_word_law_is_the_time_average_of_the_smoothed_words():
    paths, log_weights = every_path(GOLDEN, stationary(GOLDEN), np.vstack([[0, 0], 2 * LOSS]))
    law = limits.word_law(golden(2), SHORT, 2)
    assert_array_equal(law.words, [[0, 0], [0, 1], [1, 0]])
    assert_allclose(law.probability, marginals(2 * paths[:, :-1] + paths[:, 1:], log_weights, 4).mean(0)[:3])


def test_minimizers_finds_both_of_two_tied_points():
    y = walk(sticky(2, 0.7), 20_000, np.random.default_rng(0))  # symmetric, so fields -0.3 and 0.3 are equally wrong
    prior, fixed = {"field": uniform_on([-0.9, -0.3, 0.3, 0.9])}, {"coupling": 0.2}
    model = GibbsPosteriorSFT("direct", potential=thermo.Ising(), prior=prior, fixed=fixed).fit(y)
    assert model.posterior_.weights.max() > 0.999
    assert_allclose(np.sort(limits.minimizers(model, y)["field"]), [-0.3, 0.3])


def test_minimizers_finds_a_line_of_them():
    y = walk(ising_chain(0.5, 0), 20_000, np.random.default_rng(0))
    twice = thermo.Linear(lambda words: np.tile(2.0 * (words[:, :1] == words[:, 1:]) - 1, 2), depth=2)
    model = GibbsPosteriorSFT("direct", potential=twice, random_state=0).fit(y)
    weights = limits.minimizers(model, y)["weights"]
    assert_allclose(weights.sum(1), 0.5, atol=0.06)
    assert np.ptp(weights[:, 0]) > 2


def test_the_nile_changed_after_1898():
    nile = datasets.load_nile()
    model = GibbsPosteriorSFT(forbidden=[(1, 0)], initial="learn", fixed={"initial": [1, 0]}, random_state=0).fit(
        nile.data
    )
    assert covers(model.posterior_["location"], [1097.75, 849.97])
    change = inspection.change_time(model, nile.data)
    assert nile.time[np.bincount(change.values).argmax()] == 1899
    assert_allclose(change.mean(), model.predict_proba(nile.data)[:, 0].sum(), atol=0.15)
    halves = inspection.change_time(model, [nile.data[:15], nile.data], symbol=1)
    assert_allclose(halves.mean(), [15, change.mean()], atol=0.5)
    assert covers(model.posterior_.apply(lambda p: chains.absorption_time(p["transition"])[:, 0]), 28)


def test_time_share_and_duration_cover_the_truth():
    x, z = regimes(1000, (0.0, 2.5))
    model = GibbsPosteriorSFT(random_state=0).fit(x)
    share = inspection.time_share(model, x)
    assert covers(share, np.bincount(z) / 1000, 0.99)
    assert_allclose(share.mean(), model.predict_proba(x).mean(0), atol=0.003)
    assert covers(model.posterior_.apply(lambda p: chains.stay_duration(p["transition"])), [10, 10], 0.99)
