import decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy
from sklearn.exceptions import ConvergenceWarning

from skmarkov.thermo import LongRange, Shift, markov_chains, stationary_laws

PERIOD_TWO = Shift.from_adjacency([[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 0], [1, 0, 0, 0]])


def dense(graph, weights):
    matrix = np.zeros((len(graph.words),) * 2, dtype=weights.dtype)
    matrix[graph.source, graph.target] = weights
    return matrix


def decimal_chain(graph, values):
    """The Gibbs chain from the 2**70-th power of the matrix, in 50 digits."""

    def square_out(matrix):
        log_root = 0
        for step in range(70):
            log_root += decimal.Decimal(matrix.max()).ln() / 2**step
            matrix = matrix / decimal.Decimal(matrix.max())
            matrix = matrix @ matrix
        return log_root, matrix

    with decimal.localcontext(prec=50, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):
        weights = np.array([decimal.Decimal(value).exp() for value in values])
        pressure, _ = square_out(dense(graph, weights))
        weights /= pressure.exp()
        _, projection = square_out(dense(graph, weights) + np.eye(len(graph.words), dtype=object))
        right, law = projection.sum(axis=1), projection.diagonal() / projection.trace()
        return float(pressure), (weights * right[graph.target] / right[graph.source]).astype(float), law.astype(float)


def assert_equilibrium(graph, values, chains):
    """The chains are stationary and attain their pressures."""
    flow = chains.stationary[:, graph.source] * chains.probability
    for end in graph.source, graph.target:
        assert_allclose([np.bincount(end, row) for row in flow], chains.stationary, atol=1e-11, equal_nan=False)
    free_energy = (flow * values - xlogy(flow, chains.probability)).sum(axis=1)
    assert_allclose(free_energy, chains.pressure, rtol=0, atol=1e-11 * np.abs(values).max())


@pytest.mark.parametrize("scale", [1, 8, 400])
@pytest.mark.parametrize(
    "graph", [Shift(2).graph(1), Shift(2).graph(2), PERIOD_TWO.graph(1), Shift.run_length_limited(1, 3).graph(3)]
)
def test_chains_match_high_precision_arithmetic(graph, scale):
    values = scale * np.random.default_rng(scale).normal(size=(4, len(graph.source)))
    for row, *chain in zip(values, *markov_chains(graph, values), strict=True):
        pressure, probability, stationary = decimal_chain(graph, row)
        assert chain[0] == pytest.approx(pressure, abs=1e-12)
        assert_allclose(chain[1], probability, rtol=1e-11, atol=1e-300)
        assert_allclose(chain[2], stationary, rtol=1e-11, atol=1e-300)


@pytest.mark.filterwarnings("ignore:For 1 of the potentials")  # a field of 1e-9 is in the last digits of 300
def test_ising_pressure_has_its_closed_form_far_from_the_origin():
    coupling, field = (a.ravel() for a in np.meshgrid([-300, -20, -1, 0, 0.3, 5, 20, 300], [-30, -1, 0, 1e-9, 1e-3, 2]))
    values = np.outer(coupling, [1, -1, -1, 1]) + np.outer(field, [-1, -1, 1, 1])
    root = np.hypot(np.exp(coupling) * np.sinh(field), np.exp(-coupling))
    chains = markov_chains(Shift(2).graph(1), values)
    assert_allclose(chains.pressure, np.log(np.exp(coupling) * np.cosh(field) + root), rtol=1e-14)
    assert_allclose(chains.stationary @ [-1, 1], np.exp(coupling) * np.sinh(field) / root, atol=1e-7)


@pytest.mark.parametrize("graph", [Shift(3).graph(2), Shift.run_length_limited(2, 7).graph(7), Shift(2).graph(6)])
@pytest.mark.parametrize(("step", "noise"), [(0, 5), (300, 0), (300, 1e-9), (30, 1), (0, 1e6), (0, 1e200)])
def test_ties_and_wild_values_give_equilibria(graph, step, noise):
    rng, shape = np.random.default_rng(0), (300, len(graph.source))
    values = step * rng.integers(-1, 2, size=shape) + noise * rng.normal(size=shape)
    assert_equilibrium(graph, values, markov_chains(graph, values, refine=False))


def test_finite_differences_of_the_pressure_give_the_edge_law():
    graph = Shift(2).graph(3)
    steps = 1e-5 * np.eye(len(graph.source))
    for values in 3 * np.random.default_rng(0).normal(size=(20, len(graph.source))):
        _, probability, stationary = markov_chains(graph, [values])
        slope = (markov_chains(graph, values + steps).pressure - markov_chains(graph, values - steps).pressure) / 2e-5
        assert_allclose(slope, stationary[0, graph.source] * probability[0], atol=1e-8)


@pytest.mark.parametrize(("length", "coupling", "field"), [(15, 0.5, 0.2), (12, 2.5, 1e-3), (12, -2.5, 0.5)])
def test_large_graphs_agree_with_the_small_graph_of_the_same_potential(length, coupling, field):
    shift, family = Shift(2), LongRange(3)
    params = {"coupling": np.array([coupling]), "decay": np.array([0.1]), "field": np.array([field])}
    pressure, _, stationary = decimal_chain(shift.graph(2), family(params, shift.words(3))[0])
    chains = markov_chains(shift.graph(length), family(params, shift.words(length + 1)[:, :3]))
    assert chains.pressure[0] == pytest.approx(pressure, abs=1e-13)
    assert_allclose(chains.stationary.reshape(4, -1).sum(axis=1), stationary, atol=1e-11)


def test_an_unfinished_solution_warns_with_a_true_bound(monkeypatch):
    monkeypatch.setattr("skmarkov.thermo._perron._noda", lambda *args: None)
    graph, values = Shift(2).graph(1), np.array([0, -5, -9, 0.001])
    with pytest.warns(ConvergenceWarning, match="mixes too slowly") as caught:
        pressure = markov_chains(graph, [values]).pressure[0]
    distance = float(str(caught[0].message).split("within ")[1].split()[0])
    assert 0 < pressure - decimal_chain(graph, values)[0] <= distance


@pytest.mark.parametrize("length", [1, 3, 7, 9])
def test_stationary_laws_solve_the_balance_equations(length):
    graph = Shift(2).graph(length)
    ones = np.random.default_rng(length).uniform(0.05, 0.95, size=(6, 2**length))
    ones[:2, 1::2] = 0  # no 1 follows a 1
    ones[2] = 1
    probability = np.stack([1 - ones, ones], axis=2).reshape(6, -1)
    laws = stationary_laws(graph, probability)
    for law, row in zip(laws, probability, strict=True):
        assert_allclose(law, np.linalg.matrix_power(dense(graph, row), 4096)[0], atol=1e-12)
    assert_array_equal(laws[2], np.eye(2**length)[-1])
    assert stationary_laws(graph, probability[:0]).shape == markov_chains(graph, probability[:0]).stationary.shape


@pytest.mark.parametrize("length", [1, 7, 9])
def test_several_closed_classes_are_refused(length):
    graph = Shift(2).graph(length)
    with pytest.raises(ValueError, match="not unique"):
        stationary_laws(graph, [graph.words[graph.source, -1] == graph.symbol])


@pytest.mark.parametrize(
    ("function", "shift", "values", "message"),
    [
        (markov_chains, Shift(2), [0, 0, 0, 0], r"shape \(m, 4\)"),
        (markov_chains, Shift(2), [[0, 0, 0, np.nan]], "finite"),
        (markov_chains, Shift(2), [[0, 0, 0, -np.inf]], "forbid it"),
        (markov_chains, Shift(2, [(1, 0)]), [[0, 0, 0]], "not irreducible"),
        (stationary_laws, Shift(2), [[0.5, 0.6, 0.5, 0.5]], "sum to 1"),
        (stationary_laws, Shift(2), [[-0.5, 1.5, 0.5, 0.5]], "non-negative"),
    ],
)
def test_bad_input_names_its_cause(function, shift, values, message):
    with pytest.raises(ValueError, match=message):
        function(shift.graph(1), values)
