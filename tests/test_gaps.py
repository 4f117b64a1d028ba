"""A categorical chain sums over its missing rows."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tempered_oracles import chain

from skmarkov import TemperedVBMarkov
from skmarkov.models import CategoricalChain

FLAT = {"transition": 1}
NAN = np.nan


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def enumerated(x, table, order):
    """The probability of the rows seen after the first `order`, as a sum over every filling of the gaps."""
    n_labels = table.shape[1]
    total = 0.0
    for filled in itertools.product(*(range(n_labels) if np.isnan(value) else [int(value)] for value in x)):
        words = np.lib.stride_tricks.sliding_window_view(filled, order + 1)
        total += table.flat[words @ n_labels ** np.arange(order, -1, -1)].prod()
    return total / n_labels ** np.isnan(x[:order]).sum()


def gappy(rng, x, share):
    return np.where(rng.random(len(x)) < share, NAN, x)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_likelihoods_scores_and_predictions_agree_with_enumeration(rng, order):
    table = rng.dirichlet(np.ones(3), 3**order)
    for _ in range(5):
        X = [np.r_[rng.integers(3), gappy(rng, rng.integers(3, size=8), 0.35)] for _ in range(2)]
        known = TemperedVBMarkov(model=CategoricalChain(range(3)), order=order, fixed={"transition": table}).fit(X)
        expected = [np.log(enumerated(x, table, order)) for x in X]
        model = known.model_
        assert_allclose(model.log_likelihood({"transition": table[None]}, model.statistics_), sum(expected))
        assert_allclose([np.nansum(scores[order:]) for scores in known.score_steps(X)], expected)
        for x, proba in zip(X, known.predict_proba(X), strict=True):
            for t in order - 1, 5, 8:
                joint = np.array([enumerated(np.r_[x[: t + 1], label], table, order) for label in range(3)])
                assert_allclose(proba[t], joint / joint.sum())


@pytest.mark.parametrize("family", ["beta", "exact", "gaussian", "large"])
def test_the_posterior_agrees_with_quadrature(rng, family, monkeypatch):
    if is_large := family == "large":  # as a chain of many states is fitted
        monkeypatch.setattr("skmarkov.models.completion._FEW_PARAMETERS", 0)
        family = "beta"
    x = gappy(rng, chain(rng, 1500, [[0.9, 0.1], [0.2, 0.8]]), 0.6)
    seen = np.flatnonzero(~np.isnan(x))
    p, q = np.meshgrid(*[np.linspace(0.002, 0.5, 150)] * 2, indexing="ij")
    matrices = np.stack([1 - p, p, q, 1 - q], axis=-1).reshape(*p.shape, 2, 2)
    moves, counts = np.unique(np.c_[np.diff(seen), x[seen[:-1]], x[seen[1:]]].astype(int), axis=0, return_counts=True)
    logs = sum(
        n * np.log(np.linalg.matrix_power(matrices, s)[..., i, j]) for (s, i, j), n in zip(moves, counts, strict=True)
    )
    mass = np.exp(0.5 * (logs - logs.max()))
    means = np.array([np.average(values, weights=mass) for values in (p, q)])
    stds = np.sqrt([np.average(values**2, weights=mass) for values in (p, q)] - means**2)
    law = TemperedVBMarkov(family=family, prior=FLAT, random_state=0).fit(x).posterior_["transition"]
    assert np.all(abs(law.mean()[[0, 1], [1, 0]] - means) < (0.3 if is_large else 0.1) * stds)
    ratios = law.std()[[0, 1], [1, 0]] / stds
    assert np.all((ratios > 0.9) & (ratios < (1.6 if is_large else 1.1)))


def test_a_large_chain_seen_at_every_third_step(rng):
    x = (np.cumsum(rng.choice([-1, 0, 1], 30_000, p=[0.05, 0.85, 0.1])) % 40).astype(float)
    x[np.arange(len(x)) % 3 > 0] = NAN
    fitted = TemperedVBMarkov(model="categorical").fit(x)
    means = [np.diag(np.roll(fitted.transition_matrix_, -shift, axis=1)).mean() for shift in (-1, 0, 1)]
    assert_allclose(means, [0.05, 0.85, 0.1], atol=0.01)
    assert fitted.risk_bound_ == np.inf  # no step has a whole context


def test_survival_in_a_cohort_whose_deaths_are_always_recorded(rng):
    truth = np.array([[0.85, 0.1, 0.05], [0.2, 0.6, 0.2], [0, 0, 1]])
    X = []
    for path in (chain(rng, 12, truth) for _ in range(800)):
        path = path[: np.append(path, 2).argmax() + 1] if 2 in path else path
        X.append(np.where((np.arange(len(path)) % 2 == 1) & (path < 2), NAN, path))
    matrix = TemperedVBMarkov().fit(X).transition_matrix_
    assert matrix[2, 2] == 1
    assert np.linalg.matrix_power(matrix, 5)[0, 2] == pytest.approx(np.linalg.matrix_power(truth, 5)[0, 2], abs=0.04)


@pytest.mark.parametrize("order", [1, 2])
def test_a_stream_is_the_fit_wherever_it_is_cut(rng, order):
    x = gappy(rng, np.r_[rng.integers(1, 3, 100), rng.integers(3, size=100)], 0.4)
    x[0] = 1
    x[50:80] = NAN
    x[120:160:2] = NAN
    frame = pd.DataFrame({"id": np.tile(["a", "b"], 200), "x": np.c_[x, x[::-1]].ravel()})
    settings = {"model": "categorical", "order": order, "sequence_column": "id"}
    stream = TemperedVBMarkov(**settings)
    for start, stop in itertools.pairwise([0, *np.sort(rng.choice(np.arange(9, 400), 25, replace=False)), 400]):
        stream.partial_fit(frame[start:stop])
    whole = TemperedVBMarkov(**settings).fit(frame)
    assert_allclose(stream.transition_matrix_, whole.transition_matrix_, atol=1e-6)
    assert stream.certificate_.n_steps == whole.certificate_.n_steps


def test_an_impossible_move_across_a_gap_is_a_break():
    model = CategoricalChain([0, 1], forbidden=[(1, 0)])
    x = np.array([0, 0, NAN, 1, 1, NAN, 0, 0, 1])
    joined, apart = (TemperedVBMarkov(model=model).fit(X) for X in (x, [x[:5], x[6:]]))
    assert_allclose(joined.transition_matrix_, apart.transition_matrix_)
    assert joined.score_steps(x)[6] == -np.inf
    with pytest.warns(UserWarning, match="moves at gaps were left out"):
        TemperedVBMarkov(model=model).fit(np.tile(x[:6], 20))


def test_gaps_past_the_limit_are_cut_with_a_warning(rng):
    x = gappy(rng, rng.integers(2000, size=4000), 0.3)
    with pytest.warns(UserWarning, match="past the limit"):
        assert np.isfinite(TemperedVBMarkov(model="categorical").fit(x).score(x))


def test_a_fast_chain_never_seen_twice_in_succession_is_doubted(rng):
    x = chain(rng, 3000, np.full((7, 7), 0.02) + 0.86 * np.roll(np.eye(7), 1, axis=1)).astype(float)
    x[1::2] = NAN
    with pytest.warns(UserWarning, match="Other chains may explain"):
        TemperedVBMarkov(model="categorical").fit(x)
