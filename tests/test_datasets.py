"""The bundled data, checked against the values that their descriptions quote."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skmarkov import datasets
from skmarkov._sequences import read


@pytest.mark.parametrize(
    ("load", "shape", "kind", "first", "last"),
    [
        (datasets.load_earthquakes, (107, 1), "i", 1900, 2006),
        (datasets.load_fedfunds, (226, 1), "f", 1954.5, 2010.75),
        (datasets.load_taylor_rule, (222, 4), "f", 1955.5, 2010.75),
        (datasets.load_filardo, (519, 2), "f", 1948 + 1 / 12, 1991.25),
        (datasets.load_hamilton_gnp, (135, 1), "f", 1951.25, 1984.75),
        (datasets.load_nile, (100, 1), "i", 1871, 1970),
        (datasets.load_sunspots, (309, 1), "f", 1700, 2008),
        (datasets.load_us_macro, (203, 6), "f", 1959, 2009.5),
        (datasets.load_lambda_phage, (48502, 1), "U", 1, 48502),
    ],
)
@pytest.mark.filterwarnings("error")
def test_array_and_frame_hold_one_regular_sequence(load, shape, kind, first, last):
    bunch, frame = load(), load(as_frame=True).data
    assert (bunch.data.shape, bunch.data.dtype.kind) == (shape, kind)
    assert_allclose(bunch.time, np.linspace(first, last, shape[0]))
    assert "Credit" in bunch.DESCR
    assert_array_equal(frame, bunch.data)
    assert_array_equal(frame.index, bunch.time)
    assert list(frame.columns) == bunch.feature_names
    read(bunch.data).check_for_fit()
    read(frame).check_for_fit()


def hidden_log_likelihood(transition, densities):
    law, total = np.linalg.matrix_power(transition, 2000)[0], 0.0
    for density in densities:
        total += np.log(law @ density)
        law = (law * density / (law @ density)) @ transition
    return total


def lagged(x, order):
    return np.hstack([x[order - lag : -lag] for lag in range(1, order + 1)])


def least_squares_log_likelihood(x, order):
    design = np.c_[np.ones(len(x) - order), lagged(x, order)]
    residuals = x[order:] - design @ np.linalg.lstsq(design, x[order:])[0]
    return stats.multivariate_normal(cov=residuals.T @ residuals / len(residuals)).logpdf(residuals).sum()


def test_earthquakes_give_the_published_likelihood():
    transition = np.array([[0.9546, 0.0244, 0.0209], [0.0498, 0.8994, 0.0509], [0, 0.1966, 0.8034]])
    transition /= transition.sum(axis=1, keepdims=True)
    densities = stats.poisson.pmf(datasets.load_earthquakes().data, [13.146, 19.721, 29.714])
    assert hidden_log_likelihood(transition, densities) == pytest.approx(-329.4603, abs=1e-4)


def test_fedfunds_give_the_published_likelihood():
    transition = np.array([[0.9820939, 0.0179061], [0.0503587, 0.9496413]])
    densities = stats.norm.pdf(datasets.load_fedfunds().data, [3.70877, 9.556793], 2.107562)
    assert hidden_log_likelihood(transition, densities) == pytest.approx(-508.63592, abs=1e-4)


def test_gnp_gives_the_published_likelihood():
    x, step = datasets.load_hamilton_gnp().data, np.array([[0.754673, 0.245327], [0.095915, 0.904085]])
    windows = np.array(list(np.ndindex((2,) * 5)))  # the last five regimes, newest first
    follows = (windows[:, None, :-1] == windows[None, :, 1:]).all(axis=2)
    transition = follows * step[windows[:, :1], windows[:, 0]]
    deviations = np.c_[x[4:], lagged(x, 4)][:, None] - np.array([-0.358811, 1.163516])[windows]
    densities = stats.norm.pdf(deviations @ [1, -0.013486, 0.057521, 0.246983, 0.212923], scale=np.exp(-0.262658))
    assert hidden_log_likelihood(transition, densities) == pytest.approx(-181.26339, abs=1e-4)


def test_nile_has_the_published_means():
    nile = datasets.load_nile()
    means = [nile.data[nile.time <= 1898].mean(), nile.data[nile.time > 1898].mean()]
    assert_allclose(means, [1097.75, 849.97], atol=0.005)


def test_sunspots_give_the_published_likelihood():
    assert least_squares_log_likelihood(datasets.load_sunspots().data, 9) == pytest.approx(-1235.559128, abs=1e-4)


def test_us_macro_gives_the_published_likelihood():
    growth = np.diff(np.log(datasets.load_us_macro().data[:, :3]), axis=0)
    assert least_squares_log_likelihood(growth, 2) == pytest.approx(1962.572, abs=0.002)


def test_bic_picks_order_two_for_the_genome():
    genome = "".join(datasets.load_lambda_phage().data[:, 0])

    def bic(order):
        words = Counter(genome[t - order : t + 1] for t in range(3, len(genome)))
        fit = sum(n * np.log(n / sum(words[word[:-1] + base] for base in "ACGT")) for word, n in words.items())
        return 3 * 4**order * np.log(len(genome)) - 2 * fit

    assert set(genome) == set("ACGT")
    assert min(range(4), key=bic) == 2
