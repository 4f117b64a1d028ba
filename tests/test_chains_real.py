"""Matrices as users hold them: labelled, rounded, sparse, of higher order, stiff, and drawn from a sparse prior."""

import itertools
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

from skmarkov import chains

NAMES = ["sun", "cloud", "rain"]
WEATHER = np.array([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.5, 0.4]])
FRAME = pd.DataFrame(WEATHER, NAMES, NAMES)[["rain", "sun", "cloud"]]
LAW = matrix_power(WEATHER, 500)[0]


def lazy(moves):
    return sparse.csr_array(moves + sparse.diags_array(1 - moves.sum(axis=1)))


def walk(n_states, up, down):
    return lazy(sparse.diags_array([up, down], offsets=[1, -1], shape=(n_states, n_states)))


def grid(side, up, down):
    """Two walks, of which one moves at each step."""
    return sparse.csr_array(sparse.kronsum(walk(side, up, down), walk(side, up, down)) / 2)


def tangle(n_states, degree, seed=0):
    """A ring with random short cuts."""
    rng = np.random.default_rng(seed)
    ends = np.c_[(np.arange(n_states) + 1) % n_states, rng.integers(n_states, size=(n_states, degree - 1))]
    weights = rng.dirichlet([3] * degree, n_states)
    return sparse.csr_array((weights.ravel(), (np.arange(n_states).repeat(degree), ends.ravel())))


def streak(n_states, win):
    transition = np.zeros((n_states, n_states))
    transition[np.arange(n_states), np.minimum(np.arange(n_states) + 1, n_states - 1)] = win
    transition[:, 0] = 1 - win
    return transition


def exact_solve(matrix, side):
    rows = [[*row, value] for row, value in zip(matrix, side, strict=True)]
    for k in range(len(rows)):
        rows[k] = [value / rows[k][k] for value in rows[k]]
        rows = [
            row if i == k else [a - row[k] * b for a, b in zip(row, rows[k], strict=True)] for i, row in enumerate(rows)
        ]
    return [row[-1] for row in rows]


def exact_generator(transition):
    """I - P in fractions, with the diagonal that the other entries imply."""
    moves = np.vectorize(Fraction)(transition * (1 - np.eye(len(transition))))
    return np.diag(moves.sum(axis=1)) - moves


def test_a_frame_is_matched_by_name_and_labels_the_results():
    law = chains.stationary(FRAME)
    assert list(law.index) == NAMES
    assert_allclose(law, LAW)
    times = np.linalg.solve(np.eye(2) - WEATHER[:2, :2], [1, 1])
    for target in "rain", ["rain"], {"rain"}, 2, pd.Series([True, False, False], ["rain", "cloud", "sun"]):
        assert_allclose(chains.hitting_time(FRAME, target)[NAMES], [*times, 0])
    visits = chains.expected_visits(FRAME, "rain")
    assert_allclose(visits.loc[NAMES[:2], NAMES[:2]], np.linalg.inv(np.eye(2) - WEATHER[:2, :2]))
    assert_allclose(chains.survival(FRAME, "rain", [0, 1]).loc["cloud"], [1, 0.7])
    assert_allclose(chains.time_share(FRAME, {"rain": 0.5, "sun": 0.5}), LAW)
    assert chains.committor(FRAME, "sun", "rain")["cloud"] == pytest.approx(0.5)


def test_other_containers_get_their_own_kind_back():
    table = chains.stationary(pl.DataFrame({"from": NAMES} | {name: FRAME[name].to_numpy() for name in FRAME}))
    assert table["state"].to_list() == NAMES
    assert_allclose(table["stationary"], LAW)
    shop = {"visit": {"visit": 0.5, "buy": 0.1, "leave": 0.4}, "buy": {"buy": 1}, "leave": {"leave": 1}}
    assert chains.absorption_probability(shop)["visit"] == pytest.approx({"visit": 0, "buy": 0.2, "leave": 0.8})


def test_numbered_labels_are_never_taken_for_positions():
    numbered = pd.DataFrame(WEATHER, [3, 1, 2], [3, 1, 2])
    assert chains.hitting_time(numbered, 2)[2] == chains.hitting_time(numbered, 1)[1] == 0
    with pytest.raises(ValueError, match="no state '0'"):
        chains.hitting_time(numbered, 0)


def test_labelled_chains_are_compared_by_name():
    shuffled = chains.FiniteChain(FRAME.loc[["rain", "cloud", "sun"]])
    assert chains.FiniteChain(FRAME).kl(shuffled, 10, start="rain") == 0
    uniform = chains.FiniteChain(np.full((3, 3), 1 / 3))
    assert_allclose(chains.FiniteChain(FRAME).kl(uniform, 1, start="rain"), WEATHER[2] @ np.log(3 * WEATHER[2]))


@pytest.mark.parametrize("rows", [WEATHER * 0.9998, WEATHER * [[1.0002], [1], [0.9999]], np.full((3, 3), 0.33)])
def test_rounded_rows_are_scaled(rows):
    scaled = rows / rows.sum(axis=1, keepdims=True)
    for given in rows, sparse.csr_array(rows):
        assert_allclose(chains.stationary(given), matrix_power(scaled, 500)[0], rtol=1e-12)
        assert_allclose(chains.stay_duration(given), 1 / (1 - scaled.diagonal()), rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: chains.stationary(FRAME * 100), "row 'sun' .* sum 100. Divide"),
        (lambda: chains.stationary([[0.9, 0.08], [0.5, 0.5]]), "row 0 .* sum 0.98"),
        (lambda: chains.stationary(FRAME.drop("rain")), "row 'rain' .* never left"),
        (lambda: chains.stationary(sparse.csr_array((3, 3))), "never left"),
        (lambda: chains.stationary(np.full((3, 2), 0.5)), "square_matrix"),
        (lambda: chains.hitting_time(FRAME, "snow"), "no state 'snow'"),
        (lambda: chains.committor(WEATHER, [0, 1], 1), "no state in common"),
        (lambda: chains.committor(np.tri(3) / [[1], [2], [3]], 0, 2, forward=False), "irreducible"),
        (lambda: chains.timescales(WEATHER, 3), "k == 3"),
        (lambda: chains.mixing_time(WEATHER, 0), "epsilon"),
        (lambda: chains.mixing_time(walk(20_000, 0.3, 0.3)), "timescales"),
        (lambda: chains.expected_visits(walk(20_000, 0.3, 0.3), 0), "Give a `start`"),
        (lambda: chains.square_matrix([[0.5, 0.5]], [(0, 0)], [0, 1]), "no context ends with it"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_chain_of_higher_order_starts_from_contexts_and_visits_states():
    rows = np.random.default_rng(0).dirichlet([1] * 3, 9)
    words = list(itertools.product(range(3), repeat=2))
    square = np.array([[rows[i, b[1]] * (a[1] == b[0]) for b in words] for i, a in enumerate(words)])
    assert_allclose(chains.square_matrix(rows), square)
    assert_allclose(chains.square_matrix(rows[::-1], words[::-1]), square[::-1, ::-1])
    shares = matrix_power(square, 999)[0].reshape(3, 3).sum(axis=0)
    labelled = pd.DataFrame(rows, pd.MultiIndex.from_product([NAMES, NAMES]), NAMES)
    spelt = pd.DataFrame(rows, [" ".join(word) for word in labelled.index], NAMES)
    for given in rows, sparse.csr_array(rows), labelled[::-1], spelt:
        assert_allclose(chains.stationary(given), shares)
    before = [i for i, word in enumerate(words) if word[1] != 2]
    times = np.linalg.solve(np.eye(6) - square[np.ix_(before, before)], np.ones(6))
    assert_allclose(chains.hitting_time(rows, 2)[before], times)
    assert_allclose(chains.hitting_time(labelled, "rain")["sun", "cloud"], times[1])
    assert_allclose(chains.expected_visits(labelled, "rain", start=("sun", "cloud")).sum(), times[1])
    assert_allclose(chains.stay_duration(rows)[1], 1 + rows[1, 1] / (1 - rows[4, 1]))


def test_a_move_to_a_missing_context_goes_to_those_that_end_alike():
    contexts = [tuple("aab"), tuple("bab"), tuple("aba"), tuple("bba")]
    square = chains.square_matrix([[0.6, 0.4], [1, 0], [0.3, 0.7], [0, 1]], contexts)
    assert_allclose(square, [[0.2, 0.2, 0.6, 0], [0, 0, 1, 0], [0, 0.7, 0.15, 0.15], [0, 1, 0, 0]])


@pytest.mark.parametrize(
    "matrix", [grid(13, 0.2, 0.3), tangle(150, 2), tangle(200, 6), sparse.csr_array(streak(200, 0.99))]
)
def test_sparse_elimination_agrees_with_dense_algebra(matrix):
    dense, n_states = matrix.toarray(), matrix.shape[0]
    law = linalg.null_space(dense.T - np.eye(n_states))[:, 0]
    law /= law.sum()
    fundamental = np.linalg.inv(np.eye(n_states - 2) - dense[1:-1, 1:-1])
    backwards = dense.T * law / law[:, None]
    came_from_first = np.linalg.solve(np.eye(n_states - 2) - backwards[1:-1, 1:-1], backwards[1:-1, 0])
    ends = [0, n_states - 1]
    for given in matrix, dense, sparse.coo_matrix(matrix):
        assert_allclose(chains.stationary(given), law, rtol=1e-7)
        assert_allclose(chains.hitting_time(given, ends)[1:-1], fundamental.sum(axis=1))
        assert_allclose(chains.committor(given, *ends)[1:-1], fundamental @ dense[1:-1, -1])
        assert_allclose(chains.committor(given, *ends, forward=False)[1:-1], came_from_first, rtol=1e-6)
        assert_allclose(chains.expected_visits(given, ends)[1:-1, 1:-1], fundamental, atol=1e-12)
        assert_allclose(chains.expected_visits(given, ends, start=5)[1:-1], fundamental[4], atol=1e-12)
        assert_allclose(chains.survival(given, ends, [9, 2])[0, 1:-1], matrix_power(dense[1:-1, 1:-1], 9).sum(axis=1))


def test_a_dense_chain_larger_than_a_panel():
    dense = np.random.default_rng(0).dirichlet([0.5] * 170, 170)
    assert_allclose(chains.stationary(dense), matrix_power(dense, 64)[0], rtol=1e-12)
    assert_allclose(chains.hitting_time(dense, 0)[1:], np.linalg.solve(np.eye(169) - dense[1:, 1:], np.ones(169)))


def test_a_walk_of_100_000_states():
    n_states, stake = 100_001, np.arange(100_001)
    fair = walk(n_states, 0.25, 0.25)
    assert_allclose(chains.committor(fair, 0, n_states - 1), stake / stake[-1], rtol=1e-10)
    assert_allclose(chains.hitting_time(fair, [0, n_states - 1]), 2 * stake * stake[::-1], rtol=1e-10)
    assert_allclose(chains.stationary(walk(n_states, 0.25, 0.5))[:1000], 0.5 ** (1 + stake[:1000]), rtol=1e-13)
    assert_allclose(chains.timescales(fair, 2), (n_states / np.pi / np.array([1, 2])) ** 2 * 4, rtol=1e-5)
    ruin = sparse.vstack([sparse.eye_array(1, n_states), fair[1:-1], sparse.eye_array(1, n_states, k=n_states - 1)])
    assert_allclose(chains.absorption_probability(ruin)[:, [-1]].toarray()[:, 0], stake / stake[-1], rtol=1e-10)


def test_a_grid_with_a_drift_keeps_relative_precision_and_its_timescales():
    matrix, margin = grid(60, 0.05, 0.5), 0.9 * 0.1 ** np.arange(60)
    assert_allclose(chains.stationary(matrix), np.outer(margin, margin).ravel(), rtol=1e-12)
    gap = (0.55 - 2 * np.sqrt(0.025) * np.cos(np.pi / 60)) / 2
    assert_allclose(chains.spectral_gap(matrix), gap, rtol=1e-9)


def test_a_chain_too_tangled_to_eliminate_is_iterated_or_refused(monkeypatch):
    monkeypatch.setattr("skmarkov.chains._moves.plan_elimination", lambda *graph: None)
    matrix = tangle(300, 4)
    dense = matrix.toarray()
    assert_allclose(chains.stationary(matrix), matrix_power(dense, 512)[0], rtol=1e-9)
    assert_allclose(chains.hitting_time(matrix, 0)[1:], np.linalg.solve(np.eye(299) - dense[1:, 1:], np.ones(299)))
    monkeypatch.setattr("skmarkov.chains._spectrum._MAX_DENSE", 100)
    moduli = np.sort(np.abs(np.linalg.eigvals(dense)))[::-1]
    assert_allclose(chains.timescales(matrix, 3), -1 / np.log(moduli[1:4]), rtol=1e-4)
    bridge = sparse.coo_array(([1e-14, 3e-14], ([0, 300], [300, 0])), shape=(600, 600))
    with pytest.raises(ValueError, match="too tangled"):
        chains.stationary(sparse.block_diag([matrix, matrix]) + bridge)


def test_draws_with_entries_down_to_the_smallest_float_match_exact_fractions():
    rng = np.random.default_rng(0)
    draws = 10.0 ** -rng.uniform(1, 300, (40, 5, 5)) * (rng.random((40, 5, 5)) < 0.3)
    draws += np.roll(np.eye(5), 1, axis=1) * 10.0 ** -rng.uniform(1, 300, (40, 5, 1))
    draws[:, 0, 1] = draws[:, 2, 3] = 0.5
    draws[:, range(5), range(5)] = 0
    draws[:, range(5), range(5)] = 1 - draws.sum(axis=2)
    times = chains.hitting_time(draws, 0)
    assert np.isinf(times).any()
    for draw, law, time in zip(draws, chains.stationary(draws), times, strict=True):
        generator = exact_generator(draw)
        ratios = [1, *exact_solve(generator[1:, 1:].T, -generator[0, 1:])]
        assert_allclose(law, [float(ratio / sum(ratios)) for ratio in ratios], rtol=1e-13, atol=1e-300)
        exact = exact_solve(generator[1:, 1:], [1] * 4)
        assert_allclose(time[1:], [float(value) if value < 1.8e307 * 9.98 else np.inf for value in exact], rtol=1e-13)


def test_visits_are_infinite_where_the_chain_returns_for_ever():
    rng = np.random.default_rng(0)
    weights = (
        rng.uniform(1, 2, (100, 6, 6)) * (rng.random((100, 6, 6)) < 0.1) + np.eye(6)[rng.integers(6, size=(100, 6))]
    )
    draws = weights / weights.sum(axis=-1, keepdims=True)
    alive = np.diag([1, 1, 0, 1, 1, 1.0])
    expected, power = alive, draws @ alive
    for _ in range(16):  # each pass doubles the steps summed
        expected, power = expected + expected @ power, power @ power
    expected[expected @ power > 1] = np.inf
    assert 0.02 < np.isinf(expected).mean() < 0.5
    assert_allclose(chains.expected_visits(draws, 2), expected, atol=1e-9)
    assert_allclose(chains.expected_visits(draws[:, None], 2, start=np.eye(6)), expected, atol=1e-9)


def test_timescales_of_a_batch():
    draws = np.random.default_rng(0).dirichlet([0.5] * 5, (2, 3, 5))
    moduli = np.sort(np.abs(np.linalg.eigvals(draws)))[..., -2::-1]
    assert_allclose(chains.timescales(draws), -1 / np.log(moduli))
    assert_allclose(chains.timescales(draws, 2), -1 / np.log(moduli[..., :2]))
    assert_allclose(chains.timescales([[1, 0, 0], [0.25, 0.5, 0.25], [0, 0, 1]]), [np.inf, 1 / np.log(2)])
    assert_array_equal(chains.timescales(np.roll(np.eye(3), 1, axis=1)), [np.inf, np.inf])


def test_timescales_that_lie_hundreds_of_orders_apart():
    flips = np.array([1e-120, 1e-45, 1e-17, 1e-3])
    switches = [np.array([[-1, 1], [3, -3]]) * flip for flip in flips]
    transition = np.eye(16) + sum(
        np.kron(np.kron(np.eye(2**i), s), np.eye(2 ** (3 - i))) for i, s in enumerate(switches)
    )
    gaps = np.sort(np.array(list(itertools.product([0, 4], repeat=4))) @ flips)[1:]
    assert_allclose(chains.timescales(transition), -1 / np.log1p(-gaps), rtol=1e-9)
    assert_allclose(chains.timescales(np.eye(3) + 1e-40 * np.roll(np.eye(3), 1, axis=1)), [1e40 / 1.5] * 2)


@pytest.mark.parametrize(("win", "stay"), [(0.5, 0), (0.3, 0), (0.9, 0.25)])
def test_a_winning_streak_forgets_at_once(win, stay):
    order = np.random.default_rng(0).permutation(50)
    transition = (stay * np.eye(50) + (1 - stay) * streak(50, win))[np.ix_(order, order)]
    with warnings.catch_warnings(action="error"):
        assert_allclose(chains.spectral_gap(transition), 1 - stay, rtol=1e-12)


def test_eigenvalues_that_rounding_decides_come_with_their_range():
    forward = streak(50, 0.5)
    law = 0.5 ** np.minimum(np.arange(1, 51), 49)
    backward = forward.T * law / law[:, None]
    with pytest.warns(linalg.LinAlgWarning, match="anywhere from 0") as caught:
        gap = chains.spectral_gap(backward)
    assert 1 - gap <= float(str(caught[0].message).split("modulus ")[1].split()[0]) + 0.01


@pytest.mark.parametrize("epsilon", [0.9, 0.25, 1e-6])
def test_mixing_time_is_the_first_step_within_the_distance(epsilon):
    draws = 0.7 * np.eye(4) + 0.3 * np.random.default_rng(0).dirichlet([0.3] * 4, (30, 4))
    powers = np.array(list(itertools.accumulate([draws] * 3000, np.matmul, initial=np.eye(4) + 0 * draws)))
    distances = np.abs(powers - powers[-1]).sum(axis=-1).max(axis=-1) / 2
    assert_array_equal(chains.mixing_time(draws, epsilon), np.argmax(distances <= epsilon, axis=0))


def test_mixing_times_of_stiff_and_unmixing_chains():
    times = chains.mixing_time([[[1, 1e-80], [3e-80, 1]], [[0, 1], [1, 0]], np.eye(2), [[1, 0], [0.5, 0.5]]])
    assert_allclose(times, [np.log(3) / 4e-80, np.inf, np.inf, 2], rtol=1e-12)


@pytest.mark.parametrize("start", [0, [0.1, 0.2, 0.7], "stationary"])
def test_mixing_coefficients_from_any_start_are_the_largest_over_time(start):
    law = np.eye(3)[0] if start == 0 else LAW if start == "stationary" else np.array(start)
    events, found = np.array(list(itertools.product([0, 1], repeat=3))), []
    for time in range(1 - (start != 0), 80):
        before = law @ matrix_power(WEATHER, time)
        joint = before[:, None] * matrix_power(WEATHER, 2)
        excess = joint - np.outer(before, joint.sum(axis=0))
        squared = np.sort(np.linalg.eigvals(matrix_power(WEATHER, 2) @ (joint / joint.sum(axis=0)).T).real)[-2]
        found.append([np.abs(events @ excess @ events.T).max(), np.abs(excess).sum() / 2, np.sqrt(squared)])
    coefficients = [f(WEATHER, 2, start=start) for f in (chains.alpha_mixing, chains.beta_mixing, chains.rho_mixing)]
    assert_allclose(coefficients, np.max(found, axis=0))


def test_a_periodic_chain_mixes_once_its_start_fixes_the_parity():
    transition = chains.birth_death_transition(0.35, 7)
    assert chains.alpha_mixing(transition, 200, start=3) < 1e-10 < chains.alpha_mixing(transition, 20, start=3)
