import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from skmarkov.thermo import GibbsMeasure, MarkovMeasure, Potential, Shift

CASES = [
    (Shift(2), 1),
    (Shift(2), 4),
    (Shift.golden_mean(), 2),
    (Shift.run_length_limited(1, 3), 2),
    (Shift("abc", ["aa", "bcb", "cc"]), 3),
    (Shift.from_adjacency([[0, 1, 1], [1, 0, 0], [1, 0, 0]]), 3),
]


def random_potential(shift, depth, seed=0):
    return Potential(shift, np.random.default_rng(seed).normal(size=shift.n_words(depth)), depth)


def random_markov_measure(shift, order, rng):
    source = shift.graph(order).source
    weights = rng.exponential(size=len(source))
    return MarkovMeasure(shift, weights / np.bincount(source, weights)[source], order)


def log_gauss_map_contraction(words):
    x = 0.5
    for digit in words.T[::-1] + 1:
        x = 1 / (digit + x)
    return 2 * np.log(x)


def continued_fraction_potential(tolerance):
    return Potential.from_holder(
        Shift([1, 2]), log_gauss_map_contraction, constant=2 * np.log(2), rate=1 - 3**-0.5, tolerance=tolerance
    )


DIMENSION = 0.531280506277205  # Jenkinson and Pollicott; OEIS A279903


def test_dimension_of_the_continued_fractions_with_digits_one_and_two():
    potential = continued_fraction_potential(2e-6)
    assert potential.depth == 16
    assert optimize.brentq(lambda s: (s * potential).pressure(), 0.5, 0.6) == pytest.approx(DIMENSION, abs=1e-9)


@pytest.mark.parametrize("tolerance", [1, 0.1, 1e-2, 1e-4])
def test_reported_error_covers_the_true_pressure_at_the_least_depth(tolerance):
    potential = continued_fraction_potential(tolerance)
    assert potential.error <= tolerance < potential.error / (1 - 3**-0.5)
    assert abs((DIMENSION * potential).pressure()) <= (DIMENSION * potential).error


@pytest.mark.parametrize(("shift", "depth"), CASES)
@pytest.mark.parametrize("seed", range(3))
def test_gibbs_inequality_holds_on_every_word_and_is_attained(shift, depth, seed):
    potential = random_potential(shift, depth, seed)
    measure, worst = GibbsMeasure(potential), 0
    for n in range(1, 11):
        points = shift.words(n + depth - 1)
        birkhoff = potential(sliding_window_view(points, depth, axis=1)).sum(axis=1)
        cylinder = measure.word_law(n)[shift.index(points[:, :n])]
        worst = max(worst, np.abs(np.log(cylinder) - birkhoff + n * measure.pressure).max())
    assert np.exp(worst) == pytest.approx(measure.gibbs_constant, rel=1e-10)


@pytest.mark.parametrize(("shift", "depth"), CASES)
def test_variational_principle(shift, depth):
    potential, rng = random_potential(shift, depth), np.random.default_rng(1)
    gibbs, pressure = GibbsMeasure(potential), potential.pressure()
    assert gibbs.entropy + gibbs.integrate(potential) == pytest.approx(pressure, abs=1e-13)
    for order in shift.memory + rng.integers(4, size=15):
        rival = random_markov_measure(shift, order, rng)
        shortfall = pressure - rival.entropy - rival.integrate(potential)
        assert shortfall > 0
        assert rival.divergence_rate(gibbs) == pytest.approx(shortfall, abs=1e-12)


@pytest.mark.parametrize(("shift", "depth"), CASES)
def test_pressure_gradient_matches_finite_differences(shift, depth):
    potential = random_potential(shift, depth)
    steps = [Potential(shift, 1e-5 * row, depth) for row in np.eye(len(potential.values))]
    slopes = [((potential + step).pressure() - (potential - step).pressure()) / 2e-5 for step in steps]
    assert_allclose(potential.pressure_gradient(), slopes, atol=1e-8)
    assert_allclose(GibbsMeasure(potential).word_law(depth), slopes, atol=1e-8)


def test_pressure_on_a_reducible_shift_is_that_of_its_best_part():
    shift = Shift.from_adjacency([[1, 1, 1], [1, 1, 1], [0, 0, 1]])
    assert Potential(shift, [0, 0, 0.5]).pressure() == pytest.approx(np.log(2))
    assert Potential(shift, [0, 0, 0.9]).pressure() == pytest.approx(0.9)


def test_arithmetic_carries_values_and_errors():
    first, second = Potential(Shift(2), [1, 2], error=0.1), Potential(Shift(2), [0, 4, 8, 12], 2, error=0.2)
    total = 1 - np.float64(-2) * first - second / 4
    assert_allclose(total.values, [3, 2, 3, 2])
    assert total.error == pytest.approx(0.25)


def test_parry_measure_of_the_golden_mean_shift():
    golden = (1 + np.sqrt(5)) / 2
    parry = pickle.loads(pickle.dumps(GibbsMeasure.maximal_entropy(Shift("ab", ["bb"]))))
    assert parry.entropy == pytest.approx(np.log(golden))
    assert parry.probability("b") == pytest.approx(1 / (1 + golden**2))
    assert parry.log_probability("ba" * 5000) == pytest.approx(-np.log(1 + golden**2) - 9998 * np.log(golden))
    assert parry.probability("abba") == 0 and parry.probability("") == pytest.approx(1)


def test_cylinders_are_consistent_and_shift_invariant():
    shift = Shift("abc", ["aa", "bcb", "cc"])
    measure = GibbsMeasure(random_potential(shift, 4))
    for length in range(1, 6):
        words = ["".join(word) for word in shift.symbols[shift.words(length)]]
        assert_allclose([sum(measure.probability(w + s) for s in "abc") for w in words], measure.word_law(length))
        assert_allclose([sum(measure.probability(s + w) for s in "abc") for w in words], measure.word_law(length))


def test_divergence_between_shifts():
    coin, parry = MarkovMeasure(Shift(2), [0.5] * 4), GibbsMeasure.maximal_entropy(Shift.golden_mean())
    assert parry.divergence_rate(coin) == pytest.approx(np.log(4 / (1 + np.sqrt(5))))
    assert coin.divergence_rate(parry) == np.inf
    zeros, sticky = MarkovMeasure(Shift(2), [1, 0, 1, 0]), MarkovMeasure(Shift(2), [0.5, 0.5, 0, 1])
    assert zeros.entropy == 0 and zeros.divergence_rate(coin) == pytest.approx(np.log(2))
    assert zeros.divergence_rate(sticky) == np.inf  # `sticky` lives on the sequence of 1s


def test_samples_follow_the_word_law_from_the_first_symbol():
    shift = Shift("ab", ["bbb"])
    measure, rng = GibbsMeasure(random_potential(shift, 3)), np.random.default_rng(0)
    path = measure.sample(200_000, random_state=0)
    rows = shift.index(sliding_window_view(shift.encode(path), 4))
    assert_allclose(np.bincount(rows) / len(rows), measure.word_law(4), atol=0.005)
    starts = np.bincount(shift.index([shift.encode(measure.sample(2, rng)) for _ in range(500)]))
    assert stats.chisquare(starts, 500 * measure.word_law(2)).pvalue > 0.001
    assert_array_equal(*(measure.sample(50, np.random.RandomState(1)) for _ in range(2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Potential(Shift.golden_mean(), [0, 0, 0, 0], 2), "each of the 3 rows"),
        (lambda: Potential(Shift(2), [0, -np.inf]), "forbid it"),
        (lambda: Potential(Shift(2), [0, -1e30]), "forbid it"),
        (lambda: Potential(Shift(2), [0], 0), "depth"),
        (lambda: Potential(Shift(2), [0, 0], error=-1), "error"),
        (lambda: Potential(Shift.golden_mean(), [0, 0, 0], 2)([1, 1]), "allows"),
        (lambda: Potential(Shift.golden_mean(), [0, 0, 0], 2)([1]), "reads 2 symbols"),
        (lambda: Potential(Shift(2), [0, 0]) + Potential(Shift("ab"), [0, 0]), "share a shift"),
        (lambda: continued_fraction_potential(0), "tolerance > 0"),
        (lambda: continued_fraction_potential(1e-15), "larger tolerance"),
        (lambda: GibbsMeasure.maximal_entropy(Shift(2, [(1, 0)])), "not irreducible"),
        (lambda: GibbsMeasure.maximal_entropy(Shift(2)).probability("01"), "Unknown symbol"),
        (lambda: GibbsMeasure.maximal_entropy(Shift(2)).sample(-1), "n_samples"),
        (lambda: GibbsMeasure.maximal_entropy(Shift(2)).integrate(Potential(Shift(1), [0])), "is on Shift"),
        (lambda: MarkovMeasure(Shift(1), [1]).divergence_rate(MarkovMeasure(Shift("a"), [1])), "same symbols"),
        (lambda: MarkovMeasure(Shift(2), [0.5, 0.5]), "each of the 4 rows"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_transition_matrix_is_read_row_by_row():
    measure = MarkovMeasure.from_matrix([[0.9, 0.1], [1, 0]], "ab")
    assert measure.shift == Shift("ab", ["bb"])
    assert measure.probability("aab") == pytest.approx(0.9 * 0.1 / 1.1)
