"""Properties of one chain, against closed forms, exact fractions and brute force."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, stats
from scipy.sparse.csgraph import connected_components

from skmarkov import chains


def lazy_walk(up, down):
    transition = np.diag(up, 1) + np.diag(down, -1)
    return transition + np.diag(1 - transition.sum(axis=1))


def cycle(length):
    return np.roll(np.eye(length), 1, axis=1)


STIFF = lazy_walk([0.05] * 59, [0.5] * 59)


@pytest.fixture(scope="module")
def sparse():
    """Chains of every structure: reducible, periodic, absorbing."""
    rng = np.random.default_rng(0)
    weights = rng.uniform(1, 2, (200, 6, 6)) * (rng.random((200, 6, 6)) < 0.1)
    weights += np.eye(6)[rng.integers(6, size=(200, 6))]
    return weights / weights.sum(axis=-1, keepdims=True)


def long_run(transition):
    """The lazy chain has the same long-run shares, and its powers converge."""
    return matrix_power((transition + np.eye(6)) / 2, 2**14)


@pytest.mark.parametrize("order", [np.arange(60), np.arange(60)[::-1], np.random.default_rng(0).permutation(60)])
def test_stiff_stationary_law_has_full_relative_precision(order):
    exact = np.array([float(Fraction(9 * 10 ** (59 - i), 10**60 - 1)) for i in range(60)])
    assert exact[40] == 9e-41
    assert_allclose(chains.stationary(STIFF[np.ix_(order, order)]), exact[order], rtol=2e-14)


def test_two_wells_across_a_barrier_below_the_smallest_float_share_the_time():
    slope = [1e-11] * 40 + [0.1] * 40
    law = chains.stationary(lazy_walk(slope, slope[::-1]))
    assert_allclose(law[[0, 40, 80]], [0.5, 0, 0.5])


def test_stationary_law_is_returned_exactly_when_it_is_unique(sparse):
    unique = np.ptp(long_run(sparse), axis=1).max(axis=1) < 1e-9
    assert 20 < unique.sum() < 180
    law = chains.stationary(sparse[unique])
    assert_allclose(law, long_run(sparse[unique])[:, 0], atol=1e-10)
    assert_array_equal(law > 0, chains.recurrent_states(sparse[unique]))
    for transition in sparse[~unique]:
        with pytest.raises(ValueError, match="not unique"):
            chains.stationary(transition)


def test_time_share_from_every_start(sparse):
    assert_allclose(chains.time_share(sparse[:, None], np.eye(6)), long_run(sparse), atol=1e-10)
    assert_allclose(chains.time_share(sparse, 4), long_run(sparse)[:, 4], atol=1e-10)


def test_classes_are_the_strong_components_in_order_of_appearance(sparse):
    for transition, labels in zip(sparse, chains.communicating_classes(sparse), strict=True):
        components = list(connected_components(transition, connection="strong")[1])
        assert list(labels) == [list(dict.fromkeys(components)).index(component) for component in components]


def test_period_is_the_cycle_of_the_powers(sparse):
    late = matrix_power(sparse, 2**14)
    repeats = [np.abs(late @ matrix_power(sparse, k) - late).max(axis=(1, 2)) < 1e-9 for k in range(1, 7)]
    assert_array_equal(chains.period(sparse), np.argmax(repeats, axis=0) + 1)
    assert chains.period(linalg.block_diag(cycle(4), cycle(6))) == 12
    assert chains.period(chains.birth_death_transition(0.3, 7)) == 2


def test_hitting_matches_the_sum_of_the_survival_curve(sparse):
    stopped = sparse.copy()
    stopped[:, [1, 4]] = 0
    alive = np.array(list(itertools.accumulate([stopped] * 3000, np.matmul, initial=np.eye(6) + 0 * stopped)))
    alive = np.moveaxis(alive[..., [0, 2, 3, 5]].sum(axis=-1), 0, 1)
    assert_allclose(chains.survival(sparse, [1, 4], [7, 0, 30]), alive[:, [7, 0, 30]], atol=1e-14)
    assert_allclose(chains.hitting_probability(sparse, [1, 4]), 1 - alive[:, -1], atol=1e-9)
    expected = np.where(alive[:, -1] > 1e-9, np.inf, alive.sum(axis=1))
    assert 0.1 < np.isinf(expected).mean() < 0.9
    assert_allclose(chains.hitting_time(sparse, [1, 4]), expected)


def test_stiff_hitting_time_has_full_relative_precision():
    climbs = [20 * sum(10**j for j in range(i + 1)) for i in range(59)]
    assert_allclose(chains.hitting_time(STIFF, 59), [float(sum(climbs[i:])) for i in range(60)], rtol=1e-13)


def test_gamblers_ruin():
    fair, unfair = (lazy_walk([0] + [up] * 49, [1 - up] * 49 + [0]) for up in (0.5, 0.125))
    stake = np.arange(51)
    assert_allclose(chains.absorption_time(fair), stake * (50 - stake))
    ends = chains.absorption_probability(unfair)
    assert_allclose(ends[:, 50], (7.0**stake - 1) / (7.0**50 - 1), rtol=1e-13)
    assert_allclose(ends[:, 0] + ends[:, 50], 1)
    assert not ends[:, 1:50].any()


def test_a_chain_without_an_absorbing_state_is_never_absorbed():
    assert np.isinf(chains.absorption_time(STIFF)).all()
    assert not chains.absorption_probability(STIFF).any()


def test_stay_duration_sees_a_leak_too_small_to_show_on_the_diagonal():
    assert_allclose(chains.stay_duration([[0.75, 0.25, 0], [0, 1, 1e-30], [0, 0, 1]]), [4, 1e30, np.inf])


def test_spectral_gap(sparse):
    second = np.sort(np.abs(np.linalg.eigvals(sparse)))[:, -2]
    assert_allclose(chains.spectral_gap(sparse), 1 - second, atol=1e-7)
    assert_array_equal(chains.spectral_gap(sparse) == 0, second > 1 - 1e-9)
    assert chains.spectral_gap([[1.0]]) == 1


def test_spectral_gap_of_a_long_walk_with_drift():
    gap = 0.55 - 2 * np.sqrt(0.05 * 0.5) * np.cos(np.pi / 200)
    assert_allclose(chains.spectral_gap(lazy_walk([0.05] * 199, [0.5] * 199)), gap, rtol=1e-12)


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_mixing_coefficients_match_every_pair_of_events(lag):
    transition = np.random.default_rng(0).dirichlet([0.3] * 5, 5)
    law = matrix_power(transition, 1000)[0]
    dependence = law[:, None] * matrix_power(transition, lag) - np.outer(law, law)
    events = np.array(list(itertools.product([0, 1], repeat=5)))
    assert_allclose(chains.alpha_mixing(transition, lag), np.abs(events @ dependence @ events.T).max())
    assert_allclose(chains.beta_mixing(transition, lag), dependence[dependence > 0].sum())


def test_mixing_coefficients_decay_below_rounding_error():
    lags = np.array([0, 1, 10, 200])
    assert_allclose(chains.alpha_mixing([[0.9, 0.1], [0.3, 0.7]], lags), 0.75 * 0.25 * 0.6**lags)


def test_mixing_coefficients_of_many_draws_at_many_lags():
    stay = np.linspace(0.1, 0.99, 300)[:, None]
    sticky = stay[..., None] * np.eye(4) + (1 - stay[..., None]) / 4
    assert_allclose(chains.beta_mixing(sticky, range(250)), 0.75 * stay ** np.arange(250))


def test_a_periodic_chain_does_not_mix():
    transition = chains.birth_death_transition(0.35, 7)
    assert_allclose(chains.alpha_mixing(transition, [1, 1000, 1001]), 0.25)
    assert_allclose(chains.beta_mixing(transition, [1000, 1001]), 0.5)


def test_alpha_mixing_of_a_large_chain_is_an_upper_bound():
    sticky = 0.5 * np.eye(20) + 0.5 / 20
    exact = 0.5 ** np.arange(5) / 4
    bound = chains.alpha_mixing(sticky, range(5))
    assert (exact <= bound).all() and (bound < 2 * exact).all()


@pytest.mark.parametrize("correlation", [1e-6, 1e-3, 0.3, 0.9, 0.9999])
def test_ar1_beta_mixing_is_the_mean_total_variation(correlation):
    def distance(x):
        mean, variance = correlation * x, 1 - correlation**2
        crossings = np.sort(np.roots([correlation**2, -2 * mean, mean**2 + variance * np.log1p(-(correlation**2))]))
        excess = stats.norm.cdf(crossings, mean, np.sqrt(variance)) - stats.norm.cdf(crossings)
        return 2 * stats.norm.pdf(x) * (excess[1] - excess[0])

    expected = integrate.quad(distance, 0, 9, points=[10 * correlation**2 / (2 + correlation)], epsabs=1e-12)[0]
    assert_allclose(chains.AR1Chain(-math.sqrt(correlation)).beta_mixing([0, 2]), [1, expected], rtol=1e-6)


def test_ar1_alpha_mixing_is_what_a_search_over_unions_of_intervals_finds():
    edges = np.array([-9, -1.5, -0.6, 0, 0.4, 1, 9])
    cdf = stats.multivariate_normal(cov=[[1, 0.49], [0.49, 1]]).cdf(np.stack(np.meshgrid(edges, edges), axis=-1))
    margin = np.diff(stats.norm.cdf(edges))
    dependence = np.diff(np.diff(cdf, axis=0)) - np.outer(margin, margin)
    events = np.array(list(itertools.product([0, 1], repeat=6)))
    assert_allclose(chains.AR1Chain(-0.7).alpha_mixing(2), np.abs(events @ dependence @ events.T).max(), rtol=1e-3)


@pytest.mark.parametrize("power", [1, 2, 6])
@pytest.mark.parametrize("coef", [0, -0.5, 0.99])
def test_ar1_drift_condition_holds(coef, power):
    drift = chains.AR1Chain(coef, intercept=1, scale=2).drift(power)
    x, noise = 1 / (1 - coef) + np.r_[0, np.geomspace(0.01, 1e5, 100)], np.linspace(-12, 12, 2001)
    following = integrate.simpson(drift.function(1 + coef * x[:, None] + 2 * noise) * stats.norm.pdf(noise), x=noise)
    value = drift.function(x)
    assert (value > drift.level).any()
    assert (following - value <= -drift.decay * value + drift.offset * (value <= drift.level)).all()


def test_recurrent_birth_death_agrees_with_its_transition_matrix():
    chain, transition = chains.RecurrentBirthDeathChain(0.3), chains.birth_death_transition(0.3, 300)
    assert_allclose(chain.stationary(range(299)), chains.stationary(transition)[:-1])
    drift = chain.drift()
    value = drift.function(np.arange(300))
    assert_allclose(
        (transition @ value - value)[:-1], (drift.offset * (value <= drift.level) - drift.decay * value)[:-1]
    )
    spectrum = linalg.eigvalsh(np.sqrt(transition * transition.T))
    assert_allclose(chain.geometric_rate(), spectrum[-2], rtol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        chains.stationary,
        chains.communicating_classes,
        chains.recurrent_states,
        chains.period,
        chains.spectral_gap,
        chains.stay_duration,
        chains.absorption_time,
        chains.absorption_probability,
        lambda transition: chains.time_share(transition, 0),
        lambda transition: chains.hitting_time(transition, 1),
        lambda transition: chains.hitting_probability(transition, [True, False, False, False]),
        lambda transition: chains.survival(transition, 1, range(5)),
        lambda transition: chains.alpha_mixing(transition, [[1, 2]]),
        lambda transition: chains.beta_mixing(transition, 3),
    ],
)
def test_a_batch_in_any_layout_gives_what_its_draws_give(function):
    draws = np.asfortranarray(np.random.default_rng(0).dirichlet([1] * 4, (2, 3, 4)))
    draws[0, 1, 2] = [0, 0, 1, 0]
    draws.flags.writeable = False
    assert_allclose(function(draws), [[function(draw.tolist()) for draw in row] for row in draws], atol=1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: chains.stationary([0.5, 0.5]), "must have shape"),
        (lambda: chains.stationary([[0.9, 0.3], [0.1, 0.7]]), "Each row .* sum to 1"),
        (lambda: chains.stationary([[1.5, -0.5], [0, 1]]), "non-negative"),
        (lambda: chains.stationary([[np.nan, 1], [0, 1]]), "nan"),
        (lambda: chains.hitting_time(cycle(3), "sick"), "row numbers"),
        (lambda: chains.hitting_time(cycle(3), [True, False]), "mask"),
        (lambda: chains.time_share(cycle(3), [0, 1]), "one state or a law"),
        (lambda: chains.survival(cycle(3), 0, [-1]), "steps must be whole"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_time_beyond_floating_point_is_refused():
    with pytest.raises(OverflowError, match="1e308"):
        chains.hitting_time(lazy_walk([1e-11] * 40, [0.1] * 40), 40)
