"""Generators of chains in continuous time, against SciPy's exponential, quadrature and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, sparse

from skmarkov import chains

NAMES = ["well", "ill", "dead"]
ILLNESS = np.array([[-0.3, 0.2, 0.1], [0.4, -0.9, 0.5], [0, 0, 0]])
FRAME = pd.DataFrame(ILLNESS, NAMES, NAMES)[NAMES[::-1]]
LIVING = np.linalg.inv(-ILLNESS[:2, :2])


def generator(rates):
    rates = rates * (1 - np.eye(rates.shape[-1]))
    return rates - np.eye(rates.shape[-1]) * rates.sum(axis=-1, keepdims=True)


DRAWS = generator(np.random.default_rng(0).gamma(0.7, 2, (2, 3, 4, 4)))


@pytest.mark.parametrize("given", [ILLNESS, sparse.csr_array(ILLNESS), FRAME, ILLNESS + np.diag([1e-4, 0, 0])])
def test_an_illness_death_model(given):
    assert_allclose(chains.stay_duration(given), [1 / 0.3, 1 / 0.9, np.inf])
    assert_allclose(chains.absorption_time(given), [*LIVING.sum(axis=1), 0])
    assert_allclose(chains.hitting_probability(given, 1), [2 / 3, 1, 0])
    assert_allclose(chains.expected_visits(given, start=0), [*LIVING[0], np.inf])
    assert_allclose(chains.survival(given, 2, 2.5), 1 - linalg.expm(2.5 * ILLNESS)[:, 2], atol=1e-15)
    assert_allclose(chains.timescales(given), np.sort(np.linalg.eigvals(LIVING))[::-1])
    assert chains.period(given) == 1


def test_labelled_curves_have_a_column_for_each_time():
    spent = chains.expected_visits(FRAME, start="ill", horizon=[0.5, 5])
    assert_allclose(spent.loc[NAMES, 5], integrate.quad_vec(lambda t: linalg.expm(t * ILLNESS)[1], 0, 5)[0])
    assert_allclose(chains.survival(FRAME, "dead", [0.5, 5]).loc["ill", 0.5], 1 - linalg.expm(ILLNESS / 2)[1, 2])


def test_a_batch_of_generators():
    law = linalg.expm(200 * DRAWS)[..., 0, :]
    assert_allclose(chains.stationary(DRAWS), law)
    assert_allclose(chains.time_share(DRAWS, 1), law)
    assert_allclose(chains.hitting_time(DRAWS, 0)[..., 1:], np.linalg.inv(-DRAWS[..., 1:, 1:]).sum(axis=-1))
    assert_allclose(chains.spectral_gap(DRAWS), -np.sort(np.linalg.eigvals(DRAWS).real)[..., -2])
    stopped = DRAWS[..., 1:, 1:]
    curves = np.stack([linalg.expm(time * stopped).sum(axis=-1) for time in (0, 0.3, 4)], axis=-2)
    assert_allclose(chains.survival(DRAWS, 0, [0, 0.3, 4])[..., 1:], curves)
    spent = integrate.quad_vec(lambda time: linalg.expm(time * stopped), 0, 1.5)[0]
    assert_allclose(chains.expected_visits(DRAWS, 0, horizon=1.5)[..., 1:, 1:], spent)
    distances = np.abs(linalg.expm(0.2 * DRAWS) - law[..., None, :]).sum(axis=-1) / 2
    assert_allclose(chains.beta_mixing(DRAWS, 0.2), np.vecdot(law, distances))
    time = optimize.brentq(lambda t: np.abs(linalg.expm(t * DRAWS[0, 0]) - law[0, 0]).sum(axis=1).max() - 0.5, 0, 50)
    assert_allclose(chains.mixing_time(DRAWS)[0, 0], time)


def test_visits_up_to_a_horizon_count_that_many_steps():
    step = linalg.expm(DRAWS)
    sums = [sum(matrix_power(step, k) for k in range(horizon)) + 0 * step for horizon in (0, 1, 7)]
    assert_allclose(chains.expected_visits(step, horizon=[0, 1, 7]), np.stack(sums, axis=-3))


def test_rates_of_unlike_sizes_keep_their_precision():
    stiff = generator(np.array([[0, 1e6, 0], [1e6, 0, 1e-12], [0, 0, 0]]))
    assert_allclose(chains.absorption_time(stiff)[0], 2e12)
    assert_allclose(chains.timescales(stiff), [2e12, 5e-7])
    assert_allclose(chains.survival(stiff, 2, 2e12)[0], np.exp(-1), rtol=1e-9)


def test_a_long_sparse_queue():
    births = sparse.diags_array([2.0] * 4999, offsets=1)
    queue = births - sparse.diags_array(births.sum(axis=1))
    poisson = np.exp(-3) * np.cumsum([1, 3, 4.5])
    assert_allclose(chains.survival(queue, 4999, [1.5])[0, -2:-5:-1], poisson)
    assert_allclose(chains.hitting_time(queue, 4999)[0], 4999 / 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: chains.stationary([[-1, 2], [1, -1]]), "sum to 0; row 0"),
        (lambda: chains.stationary([[-1, 1], [-1, 1]]), "non-negative rates"),
        (lambda: chains.stationary([[-1, 1], [np.nan, -1]]), "row 1"),
        (lambda: chains.survival(ILLNESS, 2, -1), "non-negative"),
        (lambda: chains.FiniteChain(ILLNESS), "not a generator"),
        (lambda: chains.alpha_mixing(ILLNESS, 1, start=0), "not a generator"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
