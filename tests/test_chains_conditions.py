"""Autoregressions of any order, and the moments, rates and drifts that the paper's conditions ask of every chain."""

import itertools

import numpy as np
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

from skmarkov.chains import AR1Chain, ARChain, FiniteChain, RecurrentBirthDeathChain, birth_death_transition

TRUTH, OTHER, BASELINE = ([0.5, -0.3, 0.2], 1.0, 1.2), ([0.7], -0.5, 0.8), ([0.2, 0.1], 0.3, 1.5)


def gaussian_path(coef, intercept, scale, n_steps, start):
    """The mean and covariance of the whole path; a stationary start is a long run-in."""
    size = n_steps + (400 if start == "stationary" else 0)
    column = np.r_[1, -np.array(coef), np.zeros(size + 3)]
    operator = linalg.toeplitz(column[: size + 3], np.zeros(size + 3))[3:]
    past = np.zeros(3) if start == "stationary" else np.array(start)[::-1]
    inverse = np.linalg.inv(operator[:, 3:])
    kept = slice(size - n_steps - (start == "stationary"), None)
    return (inverse @ (intercept - operator[:, :3] @ past))[kept], (scale**2 * inverse @ inverse.T)[kept, kept]


@pytest.mark.parametrize("start", ["stationary", [2.0, -1.0, 0.5]])
@pytest.mark.parametrize("n_steps", [1, 4, 150])
def test_autoregressions_of_unlike_orders_match_the_joint_gaussian(n_steps, start):
    (mean, cov), (other_mean, other_cov), (base_mean, base_cov) = (
        gaussian_path(*parameters, n_steps, start) for parameters in (TRUTH, OTHER, BASELINE)
    )
    truth, other, baseline = ARChain(*TRUTH), AR1Chain(0.7, -0.5, 0.8), ARChain(*BASELINE)
    gap, precision = mean - other_mean, np.linalg.inv(other_cov)
    log_det, other_log_det = np.linalg.slogdet(cov)[1], np.linalg.slogdet(other_cov)[1]
    kl = (np.trace(precision @ cov) + gap @ precision @ gap - len(mean) + other_log_det - log_det) / 2
    assert_allclose(truth.kl(other, n_steps, start=start), kl)
    curve = (precision - np.linalg.inv(base_cov)) @ cov
    slope = precision @ gap - np.linalg.solve(base_cov, mean - base_mean)
    variance = np.trace(curve @ curve) / 2 + slope @ cov @ slope
    assert_allclose(truth.log_ratio_variance(other, n_steps, start=start, baseline=baseline), variance)
    blend = 0.3 * cov + 0.7 * other_cov
    renyi = (
        0.15 * gap @ np.linalg.solve(blend, gap)
        + (np.linalg.slogdet(blend)[1] - 0.3 * log_det - 0.7 * other_log_det) / 1.4
    )
    assert_allclose(other.renyi(truth, n_steps, order=0.3, start=start), renyi)


def test_rates_of_autoregressions_are_spectral_integrals():
    def ratio(angle):
        lags = np.exp(1j * angle * np.arange(1, 3))
        return abs(1 - 0.6 * lags[0]) ** 2 / abs(1 - lags @ [0.5, 0.3]) ** 2

    truth, others = ARChain([0.5, 0.3]), AR1Chain([0.6, 0.6])
    kl = integrate.quad(lambda angle: ratio(angle) - 1 - np.log(ratio(angle)), 0, np.pi)[0] / (2 * np.pi)
    renyi = integrate.quad(lambda angle: np.log((1 + ratio(angle)) / 2 / ratio(angle) ** 0.5), 0, np.pi)[0] / np.pi
    assert_allclose([truth.kl_rate(others), truth.renyi_rate(others)], [[kl] * 2, [renyi] * 2])
    assert truth.kl(truth, 10**9) == pytest.approx(0, abs=1e-5)
    assert_allclose(truth.geometric_rate(), (0.5 + np.sqrt(1.45)) / 2)


def test_a_finite_chain_of_order_2_against_one_of_order_1():
    rng = np.random.default_rng(0)
    long, short = rng.dirichlet([2] * 2, 4), rng.dirichlet([2] * 2, 2)
    paths = np.array([(0, 1, *rest) for rest in itertools.product(range(2), repeat=5)])
    mine = long[2 * paths[:, :-2] + paths[:, 1:-1], paths[:, 2:]].prod(axis=1)
    theirs = short[paths[:, 1:-1], paths[:, 2:]].prod(axis=1)
    assert_allclose(FiniteChain(long).kl(FiniteChain(short), 5, start=1), mine @ np.log(mine / theirs))
    assert_allclose(FiniteChain(short).renyi(FiniteChain(long), 5, start=1), -2 * np.log(np.sqrt(mine * theirs).sum()))


def test_finite_moments_follow_the_law_at_each_step():
    mine, theirs = np.random.default_rng(0).dirichlet([2] * 3, (2, 3))
    by_state, law = (mine * np.abs(np.log(mine / theirs)) ** 3).sum(axis=1), [0.2, 0, 0.8]
    steps, first = FiniteChain(mine).absolute_moments(FiniteChain(theirs), 3, 6, start=law)
    assert_allclose([*steps, first], [*(law @ matrix_power(mine, t) @ by_state for t in range(6)), 0])
    escapes = FiniteChain([[0, 1], [0.5, 0.5]]).absolute_moments(FiniteChain([[0, 1], [1, 0]]), 3, 2, start=0)[0]
    assert list(escapes) == [0, np.inf]
    with pytest.raises(ValueError, match="give n_steps"):
        FiniteChain(mine).absolute_moments(FiniteChain(theirs), 3, start=0)


@pytest.mark.parametrize("start", ["stationary", 0, 3])
def test_unbounded_birth_death_agrees_with_a_chain_whose_top_is_out_of_reach(start):
    births = np.array([0.2, 0.35])
    mine, theirs = FiniteChain(birth_death_transition(0.25, 70)), FiniteChain(birth_death_transition(births, 70))
    chain = RecurrentBirthDeathChain(0.25)
    moments = chain.absolute_moments(RecurrentBirthDeathChain(births), 2.5, 9, start=start)
    for found, expected in zip(moments, mine.absolute_moments(theirs, 2.5, 9, start=start), strict=True):
        assert_allclose(found, expected, atol=1e-15)
    lags = [1, 30, 60]
    bound, half_beta = chain.alpha_mixing(lags, start=start), mine.beta_mixing(lags, start=start) / 2
    assert np.all(np.minimum(half_beta, 0.25) <= bound + 1e-12)
    assert bound[-1] == pytest.approx(0.25) if start == "stationary" else bound[-1] < 0.003


@pytest.mark.parametrize(
    ("truth", "start"),
    [(AR1Chain(0.8, 1), 9.0), (AR1Chain(0.8, 1), stats.norm(9, 3)), (ARChain([0.8, -0.4], 1), [9, 2])],
)
def test_autoregressive_moments_match_simulation(truth, start):
    rng = np.random.default_rng(0)
    coef = np.r_[truth.coef, 0][:2]
    lags = np.c_[start.rvs(200_000, rng), np.zeros(200_000)] if hasattr(start, "rvs") else np.full((200_000, 2), start)
    expected = []
    for _ in range(4):
        new = rng.normal(1 + lags @ coef)
        ratios = stats.norm.logpdf(new, 1 + lags @ coef) - stats.norm.logpdf(new, 0.6 * lags[:, 0], 1.3)
        expected.append(np.mean(np.abs(ratios) ** 3))
        lags = np.c_[new, lags[:, 0]]
    assert_allclose(truth.absolute_moments(AR1Chain(0.6, 0, 1.3), 3, 4, start=start)[0], expected, rtol=0.03)


def test_stationary_moments_of_an_order_1_chain_written_as_order_2():
    other = AR1Chain([0.3, 0.6], 0.5, 1.1)
    assert_allclose(ARChain([0.5, 0]).absolute_moments(other, 3), AR1Chain(0.5).absolute_moments(other, 3), rtol=1e-3)


@pytest.mark.parametrize("std", [0.5, 6])
def test_ar1_mixing_from_a_normal_start_is_the_largest_correlation_over_time(std):
    variances = 0.64 ** np.arange(200) * (std**2 - 1 / 0.36) + 1 / 0.36
    correlation = np.max(0.8**3 * np.sqrt(variances[:-3] / variances[3:]))
    assert_allclose(AR1Chain(-0.8).rho_mixing(3, start=stats.norm(5, std)), correlation)
    assert_allclose(AR1Chain(-0.8).alpha_mixing(3, start=stats.norm(5, std)), np.arcsin(correlation) / (2 * np.pi))


def test_rate_and_drift_of_finite_chains():
    births = np.array([0.35, 0.6])
    transition = birth_death_transition(births, 7)
    chain = FiniteChain(transition)
    assert_allclose(chain.geometric_rate(), 2 * np.sqrt(births * (1 - births)) * np.cos(np.pi / 6))
    drift = chain.drift()
    value = drift.function(np.arange(7)[:, None])
    change = np.matvec(transition, value.T).T - value
    assert np.all(change <= -drift.decay * value + drift.offset * (value <= drift.level) + 1e-12)
    assert np.all(drift.decay > 0.03) and np.all((value <= drift.level).sum(axis=0) == 1)


def test_drift_of_an_autoregression():
    drift = ARChain(*TRUTH).drift()
    lags = np.random.default_rng(0).normal(size=(500, 3)) * np.geomspace(0.1, 100, 500)[:, None]
    following = [drift.function(np.c_[1 + lags @ TRUTH[0] + noise, lags[:, :2]]) for noise in (-1.2, 1.2)]
    value = drift.function(lags)
    assert 0 < np.mean(value > drift.level) < 1
    assert np.all(np.mean(following, axis=0) - value <= -drift.decay * value + drift.offset * (value <= drift.level))
