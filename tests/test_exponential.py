"""The matrix exponential of generators, against SciPy and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from skmarkov._recursions.exponential import exponentials, product_cells


def generator(rates):
    rates = np.array(rates, dtype=float)
    return rates - np.diag(rates.sum(1))


GENERATORS = {
    "dense": generator(np.random.default_rng(0).exponential(size=(5, 5))),
    "complex spectrum": generator(np.roll(np.eye(4), 1, axis=1)),
    "defective": generator(np.eye(4, k=1)),
    "still": generator(np.zeros((2, 2))),
}


@pytest.mark.parametrize("n_spans", [1, 200])
@pytest.mark.parametrize("name", GENERATORS)
def test_it_agrees_with_scipy(name, n_spans):
    rng = np.random.default_rng(0)
    rates = GENERATORS[name][None, ..., None] * rng.lognormal(size=(2, 1, 1, 3))
    spans, which = np.geomspace(30, 1e-3, n_spans), rng.integers(2, size=n_spans)
    expected = np.moveaxis(linalg.expm(np.moveaxis(rates[which], -1, 1) * spans[:, None, None, None]), 1, -1)
    assert_allclose(exponentials(rates, spans, which), expected, atol=1e-12)
    after = rng.random(rates.shape)
    cells, chosen = rng.integers(rates.shape[1], size=(3, 2)), rng.integers(3, size=n_spans)
    products = np.einsum("tikm,tkjm->tijm", expected, after[which])[range(n_spans), *cells[chosen].T]
    assert_allclose(product_cells(rates, after, cells, spans, which, chosen)[:, 0], products, atol=1e-12)


def test_a_rare_long_move_keeps_its_relative_precision():
    spans = np.array([1e-6, 0.01, 3, 200])
    found = exponentials(generator(np.eye(30, k=1))[None, ..., None], spans)[:, 0, :-1, 0]
    assert_allclose(found, stats.poisson.pmf(np.arange(29), spans[:, None]), rtol=1e-10)


def test_a_stiff_chain_keeps_its_slow_decay():
    fast, slow = 1e12, 1e-3
    rates = generator([[0, fast, 0], [fast, 0, slow], [0, 0, 0]])
    found = exponentials(rates[None, ..., None], np.array([0, 1000, 1e5]))[:, 0, :2, 0].sum(1)
    assert_allclose(found, np.exp(-slow / 2 * np.array([0, 1000, 1e5])), rtol=1e-9)
