"""Measures that mix very slowly, zero temperature, and the fluctuations of an observable."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from sklearn.exceptions import ConvergenceWarning

from skmarkov import GibbsPosteriorSFT
from skmarkov.thermo import GibbsMeasure, Ising, LongRange, MarkovMeasure, Potential, Shift, markov_chains

BINARY = Shift(2)
SPIN = Potential(BINARY, [-1, 1])
GOLDEN = (5 + 5**0.5) / 10
TWO_WELLS = Potential(Shift(3), [0, -2, -1, -2, 0, -9, -1, -9, -9], depth=2)


@pytest.mark.parametrize(("depth", "coupling"), [(12, 2), (6, 40), (9, 1)])
def test_spins_in_no_field_are_even_however_slowly_they_mix(depth, coupling):
    measure = LongRange(depth).measure(BINARY, coupling=coupling, decay=0.7, field=0)
    assert_allclose(measure.word_law(1), 0.5, rtol=1e-9)


@pytest.mark.parametrize("beta", [17, 23.7, 50, 200])
def test_two_wells_at_a_low_temperature(beta):
    # To first order the wells exchange mass through [[1, 1], [1, 0]] * exp(-2 beta).
    cold = beta * TWO_WELLS
    assert_allclose(GibbsMeasure(cold).word_law(1)[0], GOLDEN, rtol=1e-7)
    assert_allclose(
        markov_chains(cold.shift.graph(1), [cold.values, cold.values + 8 * (beta % 1 == 0)]).stationary[:, 0], GOLDEN
    )
    assert_allclose(cold.pressure_gradient()[0], GOLDEN, rtol=1e-7)


@pytest.mark.parametrize("field", [2.0**-30, 2.0**-44])
def test_a_faint_field_competes_with_a_strong_coupling(field):
    mean = np.exp(15) * np.sinh(field) / np.hypot(np.exp(15) * np.sinh(field), np.exp(-15))
    values = 15 * np.array([1, -1, -1, 1]) + field * np.array([-1, -1, 1, 1])
    if field > 1e-10:
        assert_allclose(1 - GibbsMeasure(Potential(BINARY, values, 2)).integrate(SPIN), 1 - mean, rtol=1e-6)
    else:  # the field is in the last bits of the values
        with pytest.raises(ValueError, match="rounding decides"):
            GibbsMeasure(Potential(BINARY, values, 2))


def test_a_measure_that_cannot_be_found_is_refused():
    potential = LongRange(9).potential(BINARY, coupling=3, decay=0.7, field=1e-14)
    with pytest.raises(ValueError, match="rounding decides"):
        GibbsMeasure(potential)
    with pytest.warns(ConvergenceWarning, match="first number 1"):
        markov_chains(BINARY.graph(8), [0 * potential.values, potential.values])


@pytest.mark.parametrize("size", [3, 40])
def test_a_nearly_decomposable_chain(size):
    transition = linalg.block_diag(*[np.full((size, size), 1 / size)] * 2)
    transition[0, size], transition[size, 0] = 1e-14, 3e-14
    assert_allclose(MarkovMeasure.from_matrix(transition).word_law(1)[:size].sum(), 0.75)


def test_the_maximizing_cycle_beats_every_periodic_word():
    shift = Shift("abc", ["cc", "aba"])
    for values in np.random.default_rng(0).normal(size=(10, shift.n_words(2))):
        potential = Potential(shift, values, 2)
        words = (word for n in range(1, 8) for word in itertools.product("abc", repeat=n) if word * 3 in shift)
        means = {word: potential(np.c_[shift.encode(word), np.roll(shift.encode(word), -1)]).mean() for word in words}
        cycle, mean = potential.maximizing_cycle()
        assert_allclose([mean, means[tuple(cycle)]], max(means.values()))
        assert_allclose(GibbsMeasure.zero_temperature(potential).integrate(potential), mean)


def test_limits_at_zero_temperature():
    assert_allclose(GibbsMeasure.zero_temperature(TWO_WELLS).word_law(1), [GOLDEN, 1 - GOLDEN, 0], rtol=1e-7)
    no_pairs = GibbsMeasure.zero_temperature(Potential(BINARY, [0, 0, 0, -1], 2))
    assert_allclose([no_pairs.entropy, no_pairs.word_law(1)[0]], [np.log((1 + 5**0.5) / 2), GOLDEN])
    magnet = GibbsMeasure.zero_temperature(LongRange(7).potential(BINARY, coupling=0.3, decay=0.4, field=0))
    assert_allclose(magnet.word_law(2), [0.5, 0, 0, 0.5])
    assert len(set(magnet.sample(20, random_state=0))) == 1
    one_is_fed = Potential(Shift(3), [0, -9, -1, -9, 0, -9, -1, -9, -9], depth=2)
    assert_allclose(GibbsMeasure.zero_temperature(one_is_fed).word_law(1), [1, 0, 0])


def test_the_spins_of_the_ising_chain_have_their_known_fluctuations():
    measure = Ising().measure(BINARY, coupling=0.7, field=0)
    assert_allclose(measure.correlation(3 * SPIN + 1, [[0, 1], [9, 2]]), np.tanh(0.7) ** np.array([[0, 1], [9, 2]]))
    assert_allclose(measure.asymptotic_variance(SPIN), np.exp(1.4))
    assert_allclose(Ising().measure(BINARY, coupling=30, field=0).asymptotic_variance(SPIN), np.exp(60))
    field = np.array([-2, -0.1, 0, 0.4])
    root = np.hypot(np.sinh(field), np.exp(-1.4))
    means = np.sinh(field) / root
    rates = field * means - np.log((np.cosh(field) + root) / (1 + np.exp(-1.4)))
    assert_allclose(measure.large_deviation_rate(SPIN, means), rates, atol=1e-12)
    assert_allclose(measure.large_deviation_rate(SPIN, [1, 1.01]), [np.log1p(np.exp(-1.4)), np.inf], rtol=1e-6)


def test_covariances_match_long_cylinders_and_sum_to_the_curvature_of_the_pressure():
    shift, rng = Shift(3, [(0, 0), (1, 2, 1)]), np.random.default_rng(0)
    potential, first, second = (Potential(shift, rng.normal(size=shift.n_words(depth)), depth) for depth in (2, 4, 1))
    measure, words = GibbsMeasure(potential), shift.words(6)
    expected = np.cov(first(words), second(words[:, 5:]), aweights=measure.word_law(6), ddof=0)[0, 1]
    assert_allclose(measure.covariance(first, 5, second), expected)
    pressures = [(potential + step * first).pressure() for step in (-1e-4, 0, 1e-4)]
    assert_allclose(measure.asymptotic_variance(first), np.diff(pressures, 2)[0] / 1e-8, rtol=1e-5)


def test_large_deviations_of_a_coin_are_cramers():
    coin, means = MarkovMeasure(BINARY, [0.7, 0.3, 0.7, 0.3]), np.array([0, 0.1, 0.3, 0.9])
    rates = special.rel_entr(means, 0.3) + special.rel_entr(1 - means, 0.7)
    assert_allclose(coin.large_deviation_rate(Potential(BINARY, [0, 1]), means), rates, atol=1e-7)
    no_pairs = MarkovMeasure(BINARY, [0.5, 0.5, 1, 0])
    assert_allclose(
        no_pairs.large_deviation_rate(Potential(BINARY, [0, 1]), [0.5, 0.6]), [np.log(2) / 2, np.inf], rtol=1e-6
    )


def test_the_depth_follows_the_prior_that_is_used():
    def depth(prior=None, fixed=None):
        return LongRange().for_prior(BINARY, prior, fixed).depth

    assert depth() == LongRange().depth
    assert depth({"decay": stats.uniform(0, 0.95)}) == depth({"decay": stats.norm()}) == 10
    assert depth(fixed={"decay": 0.1, "coupling": 1, "location": 0}) == 3  # 0.1**2 / 0.9 < 0.02 < 0.1 / 0.9
    assert LongRange(5).for_prior(BINARY, {"decay": stats.uniform(0, 0.95)}).depth == 5


def test_a_fit_warns_when_its_data_can_feel_the_cut():
    spins = LongRange(13).measure(BINARY, coupling=0.1, decay=0.8, field=0).sample(20_000, random_state=0)
    prior = {"decay": stats.rv_discrete(values=([0.2, 0.8, 0.9], [0.4, 0.3, 0.3]))}
    settings = {"prior": prior, "fixed": {"coupling": 0.1, "field": 0}}
    with pytest.warns(ConvergenceWarning, match="cut at depth 5"):
        assert not GibbsPosteriorSFT("direct", potential=LongRange(5), **settings).fit(spins).converged_
    model = GibbsPosteriorSFT("direct", potential=LongRange(), **settings).fit(spins[:500])
    assert model.converged_ and model.contexts_.shape == (512, 9)
