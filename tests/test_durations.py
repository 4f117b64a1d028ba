"""Explicit durations against a sum over every path, and sequences with weights."""

from itertools import groupby, product

import numpy as np
import pytest
from hidden_oracles import covers, marginals, regimes, stationary
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from skmarkov import GibbsPosteriorSFT

LENGTHS = np.arange(1, 2000)


def length_law(mean, shape):
    """Return the chance of each of LENGTHS, as the manual defines it."""
    whole, fraction = divmod(shape, 1)
    fewer = stats.nbinom.pmf(LENGTHS - 1, whole, shape / (shape + mean - 1)) if whole else LENGTHS == 1
    return (1 - fraction) * fewer + fraction * stats.nbinom.pmf(LENGTHS - 1, whole + 1, shape / (shape + mean - 1))


def log_chance(path, laws, jumps, start):
    """The first stay is what is left of one met at a random step, and the last is known only to last this long."""
    stays = [(symbol, len(list(run))) for symbol, run in groupby(path)]
    total = np.log(start[path[0]])
    for i, (symbol, length) in enumerate(stays):
        law = laws[symbol] if i else laws[symbol][::-1].cumsum()[::-1] / (laws[symbol] @ LENGTHS)
        is_last = i == len(stays) - 1
        total += np.log(law[length - 1 :].sum() if is_last else law[length - 1] * jumps[symbol, stays[i + 1][0]])
    return total


@pytest.mark.parametrize("shapes", [(1, 3, 12), (0.4, 2.5, 1)])
@pytest.mark.parametrize("initial", [None, [0.2, 0.7, 0.1]])
def test_durations_equal_a_sum_over_every_path(shapes, initial):
    x, means = np.random.default_rng(0).normal(1, 1, (6, 1)), np.array([2.0, 4.5, 3.0])
    jumps = np.array([[0, 0.3, 0.7], [0.5, 0, 0.5], [0.9, 0.1, 0]])
    fixed = {"location": [0, 1, 2], "transition": jumps, "duration_mean": means, "duration_shape": shapes}
    fixed |= {"initial": initial} if initial else {}
    model = GibbsPosteriorSFT("squared", n_components=3, duration="negative_binomial", fixed=fixed).fit(x)

    start = initial or stationary(jumps) * means / (stationary(jumps) @ means)
    laws, paths = list(map(length_law, means, shapes)), np.array(list(product(range(3), repeat=6)))
    chances = np.array([log_chance(path, laws, jumps, start) for path in paths])
    weights = chances - ((x.T - paths) ** 2).sum(1)
    assert_allclose(model.log_partition_, logsumexp(weights))
    assert_allclose(model.predict_proba(x), marginals(paths, weights, 3))
    joint = np.bincount(3 * paths[:, 0] + paths[:, 4], np.exp(chances)).reshape(3, 3)
    assert_allclose(model.transition_at(elapsed=4).mean(), joint / joint.sum(1, keepdims=True))


def test_a_fit_finds_regular_and_geometric_stays():
    rng = np.random.default_rng(0)
    lengths = 1 + rng.negative_binomial([6, 1], [6 / 15, 1 / 5], (60, 2))
    x = rng.normal(5.0 * np.repeat([0, 1] * 60, lengths.ravel()))[:, None]
    model = GibbsPosteriorSFT(duration="negative_binomial", min_ess=200, random_state=0).fit(x)
    assert model.converged_
    assert covers(model.posterior_["duration_mean"], [10, 5])
    assert covers(model.posterior_["duration_shape"], [6, 1])
    assert model.posterior_["duration_shape"].interval()[0][0] > 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"duration": "poisson"}, "duration"),
        ({"order": 2}, "order=1"),
        ({"forbidden": [(1, 1)]}, "able to last"),
        ({"fixed": {"duration_mean": 0.5}}, "between 1"),
        ({"fixed": {"duration_shape": 13}}, "and 12"),
    ],
)
def test_what_durations_cannot_do_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        GibbsPosteriorSFT(**{"duration": "negative_binomial"} | settings).fit(regimes(50)[0])


def test_a_weight_counts_a_sequence_that_often():
    X = list(regimes(30, (0.0, 4.0))[0].reshape(3, 10, 1))
    hints = [[0] + [np.nan] * 9, [np.nan] * 10, [1] + [np.nan] * 9]
    fixed = {"location": [0, 4], "scale": 1, "transition": [[0.9, 0.1], [0.2, 0.8]]}
    model = GibbsPosteriorSFT(n_components=2, fixed=fixed, random_state=0)
    each = [model.fit(x, symbols=np.array(known)).log_partition_ for x, known in zip(X, hints, strict=True)]
    assert_allclose(model.fit(X, symbols=hints, sequence_weight=[2, 0, 3]).log_partition_, np.dot(each, [2, 0, 3]))
    with pytest.raises(ValueError, match="whole numbers"):
        model.fit(X, sequence_weight=[0.5, 1, 1])
