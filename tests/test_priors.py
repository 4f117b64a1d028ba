"""The priors that users give for single entries, and the default prior of a magnitude."""

from itertools import product

import numpy as np
import pytest
from hidden_oracles import log_partition, sticky
from numpy.testing import assert_allclose
from scipy import integrate, stats

from skmarkov import GibbsPosteriorSFT, losses
from skmarkov.parameters import Entrywise, Magnitude

X = np.random.default_rng(0).normal(0.5, 1, (12, 1))


def location_fit(prior):
    return GibbsPosteriorSFT(n_components=1, prior={"location": prior}, fixed={"scale": 1}, random_state=0).fit(X)


@pytest.mark.parametrize("prior", [stats.randint(0, 5, loc=0.1), stats.randint(0, 5, 0.1), stats.randint(-3, 2, 3.1)])
def test_a_shifted_discrete_prior_keeps_every_atom(prior):
    atoms = 0.1 + np.arange(5)
    likelihood = stats.norm.pdf(X, atoms).prod(0)
    model = location_fit(prior)
    assert_allclose(model.posterior_.draws["location"].ravel(), atoms)
    assert_allclose(model.log_partition_, np.log(likelihood.mean()))


def test_atoms_of_tiny_mass_are_reached():
    parameter = Entrywise.of(stats.binom(200, 0.5))
    assert_allclose(parameter.constrain(parameter.unconstrain(np.arange(201.0))), np.arange(201))


@pytest.mark.parametrize("prior", [stats.norm, stats.rv_histogram(([1, 4, 2, 1], [-2, 0, 0.5, 1, 3]), density=False)])
def test_a_prior_that_needs_no_arguments_may_come_bare(prior):
    grid = np.linspace(-4, 4, 80_001)
    joint = prior.pdf(grid) * stats.norm.pdf(X, grid).prod(0)
    model = location_fit(prior)
    assert_allclose(model.log_partition_, np.log(np.trapezoid(joint, grid)), atol=0.06)
    assert_allclose(model.posterior_["location"].mean(), np.average(grid, weights=joint), atol=0.03)


def test_a_prior_that_lacks_its_arguments_says_which():
    with pytest.raises(TypeError, match=r"stats.beta\(a, b\)"):
        location_fit(stats.beta)


def test_the_prior_of_a_magnitude_is_a_density_that_its_draws_follow():
    parameter = Magnitude(())
    grid = np.linspace(-15, 15, 30_001)
    cdf = integrate.cumulative_trapezoid(np.exp(parameter.log_density(grid[:, None])[:, 0]), grid, initial=0)
    assert_allclose(cdf[-1], 1, atol=1e-6)
    draws = parameter.draw(200_000, np.random.default_rng(0))[:, 0]
    assert stats.kstest(draws, lambda u: np.interp(u, grid, cdf)).pvalue > 0.01
    assert_allclose(np.mean(abs(draws) > 3), 2 * np.interp(-3, grid, cdf), rtol=0.1)


@pytest.mark.parametrize(("n_rows", "direction", "turn"), [(30, -3.1, 2 * np.pi), (1, 3.0, 2 * np.pi), (30, 11.9, 24)])
def test_an_angle_has_no_seam(n_rows, direction, turn):
    unit = turn / (2 * np.pi)
    y = unit * np.random.default_rng(0).vonmises(direction / unit, 2, (n_rows, 1))
    prior = stats.vonmises(0.3, scale=unit)

    def loss(params, symbols, y):
        return -2 * np.cos((y - params["direction"][:, None, None]) / unit)

    model = GibbsPosteriorSFT(loss, n_components=1, prior={"direction": prior}, min_ess=4000, random_state=0).fit(y)
    mean = unit * np.angle(0.3 + 2 * np.exp(1j * y / unit).sum())  # the posterior is von Mises
    grid = mean + np.linspace(-turn / 2, turn / 2, 2001)
    joint = prior.pdf(grid) * np.exp(2 * np.cos((y - grid) / unit).sum(0))
    std = np.sqrt(np.average((grid - mean) ** 2, weights=joint))
    posterior = model.posterior_["direction"]
    assert model.converged_
    assert_allclose(model.log_partition_, np.log(np.trapezoid(joint, grid)), atol=0.05)
    assert_allclose([posterior.mean(), posterior.std()], [mean, std], atol=0.07 * std)
    ends = np.interp([0.05, 0.95], joint.cumsum() / joint.sum(), grid)
    assert_allclose(posterior.interval(0.9), ends, atol=0.2 * std)
    assert np.all(abs(model.posterior_.draws["direction"]) <= turn / 2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "prior", [stats.rv_discrete(values=([0, 4], [0.5, 0.5])), stats.binom(5, 0.5), stats.randint(-9, 9, loc=0.5)]
)
def test_a_discrete_prior_beside_continuous_ones_is_summed_over(prior, seed):
    x = np.random.default_rng(0).normal(4.0 * np.tile(np.repeat([0, 1], 10), 3))[:, None]
    settings = {"fixed": {"transition": sticky(2)}, "prior": {"location": prior, "scale": stats.uniform(0.5, 1.5)}}
    model = GibbsPosteriorSFT(losses.Gaussian(tied=True), random_state=seed, **settings).fit(x)
    atoms = np.arange(prior.support()[0], prior.support()[1] + 1)
    atoms = atoms[prior.pmf(atoms) > 0]
    pairs = np.array(list(product(atoms, repeat=2)))
    scales = np.linspace(0.5, 2, 60)[:, None, None]
    log_z = log_partition(sticky(2), [0.5, 0.5], -stats.norm.logpdf(x[..., None, None], pairs, scales))
    masses = np.trapezoid(np.exp(log_z), scales.ravel(), axis=0) / 1.5 * prior.pmf(pairs).prod(1)
    assert model.converged_
    assert_allclose(model.log_partition_, np.log(masses.sum()), atol=0.1)
    assert_allclose(model.posterior_["location"].mean().ravel(), masses @ np.sort(pairs) / masses.sum(), atol=0.05)
