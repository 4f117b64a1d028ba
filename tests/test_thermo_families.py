import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

from skmarkov.thermo import Custom, Ising, Linear, LongRange, MarkovMeasure, Shift

BINARY = Shift(2)


def spin_features(words):
    spins = 2 * words - 1
    return np.column_stack([spins[:, 0] * spins[:, 1], spins[:, 0]])


def table(params, words):
    return params["energy"][:, words[:, 0], words[:, 1]]


FAMILIES = [Ising(), LongRange(), LongRange(4), Linear(spin_features, 2)]
FAMILIES += [Custom(table, {"energy": stats.norm(np.zeros((2, 2)))}, 2)]


def prior_draws(family, size):
    rng, priors = np.random.default_rng(0), family.priors(BINARY)
    return {name: prior.rvs((size, *np.shape(prior.mean())), random_state=rng) for name, prior in priors.items()}


def draw(params, index):
    return {name: values[index] for name, values in params.items()}


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_batches_copies_and_single_draws_agree(family):
    params, words = prior_draws(family, 3), BINARY.words(family.depth)
    values = family(params, words)
    assert values.shape == (3, len(words)) and family.truncation_error(params).shape == (3,)
    assert_allclose(family.potential(BINARY, **draw(params, 1)).values, values[1])
    for copy in clone(family), pickle.loads(pickle.dumps(family)):
        assert_array_equal(copy(params, words), values)


@pytest.mark.parametrize(("coupling", "field"), [(0.7, 0.0), (-1.3, 0.4), (2.0, -1.0)])
def test_every_route_to_ising_gives_its_pressure(coupling, field):
    root = np.sqrt(np.exp(2 * coupling) * np.sinh(field) ** 2 + np.exp(-2 * coupling))
    energy = coupling * np.array([[1, -1], [-1, 1]]) + field * np.array([[-1], [1]])
    for measure in [
        Ising().measure(BINARY, coupling=coupling, field=field),
        LongRange().measure(BINARY, coupling=coupling, decay=0, field=field),
        FAMILIES[-2].measure(BINARY, weights=[coupling, field]),
        FAMILIES[-1].measure(BINARY, energy=energy),
    ]:
        assert measure.pressure == pytest.approx(np.log(np.exp(coupling) * np.cosh(field) + root), abs=1e-13)
        assert measure.word_law(1) @ [-1, 1] == pytest.approx(np.exp(coupling) * np.sinh(field) / root, abs=1e-12)
        assert measure.potential.error == 0


@pytest.mark.parametrize("family", [Ising(), LongRange(5)])
def test_relabelling_swaps_the_symbols_of_the_measure(family):
    params = prior_draws(family, 1)
    law = family.measure(BINARY, **draw(params, 0)).word_law(6)
    assert_allclose(family.measure(BINARY, **draw(family.relabel(params, [1, 0]), 0)).word_law(6), law[::-1])
    assert_array_equal(family.relabel(params, [0, 1])["field"], params["field"])


def test_long_range_error_is_the_distance_to_the_uncut_potential():
    family = LongRange(4)
    params, spins = prior_draws(family, 20), np.random.default_rng(0).choice([-1, 1], size=(200, 60))
    spins[0] = 1
    pull = sum(np.outer(params["coupling"] * params["decay"] ** (k - 1), spins[:, k]) for k in range(1, 60))
    uncut = spins[:, 0] * (pull + params["field"][:, None])
    distance = np.abs(uncut - family(params, (spins[:, :4] + 1) // 2)).max(axis=1)
    assert_allclose(family.truncation_error(params), distance, atol=1e-13)
    assert_array_equal(family.truncation_error({"coupling": np.ones(2), "decay": np.array([1, -1.5])}), np.inf)


def test_the_cut_moves_pressure_and_divergence_within_their_bounds():
    params, rival = prior_draws(LongRange(), 20), MarkovMeasure(BINARY, [0.9, 0.1, 0.3, 0.7])
    for index in range(20):
        cut, deep = (LongRange(depth).measure(BINARY, **draw(params, index)) for depth in (3, 10))
        error = cut.potential.error - deep.potential.error + 1e-13  # the couplings that only `deep` has
        assert abs(cut.pressure - deep.pressure) <= error
        assert abs(rival.divergence_rate(cut) - rival.divergence_rate(deep)) <= 2 * error


@pytest.mark.parametrize("family", [LongRange(), LongRange(tolerance=1e-4, max_coupling=1.0, max_decay=0.3)])
def test_long_range_takes_the_least_depth_that_covers_its_prior(family):
    corner = {name: np.array([prior.support()[1]]) for name, prior in family.priors(BINARY).items()}
    assert family.truncation_error(corner) <= family.tolerance < LongRange(family.depth - 1).truncation_error(corner)


def test_parameters_are_kept_as_given():
    assert repr(clone(LongRange())) == "LongRange()"
    assert clone(LongRange()).set_params(tolerance=0.1).depth < LongRange().depth <= 9
    assert repr(LongRange().set_params(depth=5)) == "LongRange(depth=5)"
    priors = {"energy": stats.uniform()}
    assert clone(FAMILIES[-1]).set_params(priors=priors).priors(BINARY) == priors


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Ising().priors(Shift(3)), "needs 2 symbols"),
        (lambda: Ising().measure(BINARY, coupling=1), "field"),
        (lambda: Ising().set_params(depth=3), "Invalid parameters"),
        (lambda: LongRange(max_decay=1).depth, "max_decay < 1"),
        (lambda: LongRange(0).depth, "depth"),
        (lambda: Linear(spin_features, 2).measure(BINARY, weights=[1, 2, 3]), "shapes"),
        (lambda: Linear(lambda words: words[:, 0], 2).priors(BINARY), "n_features"),
        (lambda: Custom(table, {"energy": stats.norm}, 2).priors(BINARY), "frozen"),
        (lambda: Custom(lambda p, w: w[:, 0], {"a": stats.norm()}, 1).measure(BINARY, a=0), "n_draws, n_words"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
