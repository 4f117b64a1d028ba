"""The comparison of two fits: its mean, its coverage where the truth is known, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, losses, models
from skmarkov.inspection import Comparison, compare

COUNTS = np.array([[0], [3], [1], [1], [2], [0], [5]])


def one_symbol(loss, **fixed):
    return GibbsPosteriorSFT(loss, n_components=1, fixed=fixed)


def test_the_mean_is_over_the_rows_that_both_score():
    x = np.random.default_rng(0).normal(size=(2, 50, 2))
    x[0, 3, 1] = np.nan  # the hidden model scores the other column, and the observed one skips the row
    a = one_symbol("gaussian", location=0, scale=1).fit(x)
    b = TemperedVBMarkov(order=0, fixed={"intercept": 1, "covariance": 4 * np.eye(2)}).fit(x)
    leads = (stats.norm(0, 1).logpdf(x) - stats.norm(1, 2).logpdf(x)).sum(2)
    assert_allclose(compare(a, b, list(x)).mean(), np.nanmean(leads))
    assert_allclose(compare(b, a, x).interval(), np.negative(compare(a, b, x).interval())[::-1])
    assert "the first is better" in repr(compare(a, b, x))


@pytest.mark.parametrize("chance", [0.002, 0.02, 0.1, 0.5])
@pytest.mark.parametrize("n_steps", [1, 10, 100, 300])
def test_the_exact_chance_of_a_miss_when_a_rare_step_costs_much(chance, n_steps):
    """With two outcomes, every sample can be weighed. The normal interval misses most of the time in some of these."""
    gain, loss = 0.02, -5.0
    truth = chance * loss + (1 - chance) * gain
    counts = np.arange(n_steps + 1)
    low, high = np.transpose([Comparison(np.repeat([loss, gain], [k, n_steps - k])).interval(0.8) for k in counts])
    weights = stats.binom(n_steps, chance).pmf(counts)
    assert weights @ (low > truth) <= 0.1
    assert weights @ (high < truth) <= 0.1


def test_it_covers_when_the_expected_lead_follows_the_past():
    rng = np.random.default_rng(0)
    for _ in range(30):
        noise = rng.standard_t(3, 2000)
        expected = 0.2 * np.sign(np.r_[0, noise[:-1]].cumsum())
        low, high = Comparison(expected + noise).interval(0.999)
        assert low < expected.mean() < high < low + 0.8


def test_the_ends_are_the_geometric_means_of_the_manual():
    leads = np.random.default_rng(0).normal(0.1, 1, 500)
    cap = -Comparison(leads).caps(0.9)[0]
    weight = 1 / (9 + np.log2(cap / 4) ** 2) / sum(1 / (9 + k**2) for k in range(-30, 61))
    assert_allclose(Comparison(leads).interval(0.9)[0], stats.gmean(leads + cap) * (0.05 * weight) ** (1 / 500) - cap)


@pytest.mark.parametrize("spread", [1e-3, 0.03, 1, 30])
@pytest.mark.parametrize("law", [stats.norm(), stats.chi2(1, loc=-1), stats.t(3)])
def test_the_width_at_2000_steps(law, spread):
    leads = spread * law.rvs(2000, random_state=0)
    low, high = Comparison(leads).interval()
    assert 1 < (high - low) / (2 * 1.96 * stats.sem(leads)) <= 2.5
    behind, ahead = Comparison(leads).caps()
    assert behind < leads.min() < low < leads.mean() < high < leads.max() < ahead


def test_impossible_steps():
    fits = [TemperedVBMarkov(model=models.CategoricalChain(forbidden=words)) for words in (None, ["aa"], ["bb"])]
    free, no_aa, no_bb = (fit.fit(list("abab")) for fit in fits)
    assert compare(free, no_aa, list("aab")).interval() == (np.inf, np.inf)
    assert compare(no_aa, no_bb, list("aabb")).interval() == (-np.inf, np.inf)
    assert compare(no_aa, no_aa, list("aabb")).mean() == 0


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (one_symbol("poisson"), TemperedVBMarkov(model="categorical")),
        (one_symbol("student_t"), TemperedVBMarkov(model="autoregressive")),
        (one_symbol("squared", location=1), one_symbol("squared", location=2)),
        (one_symbol(lambda params, symbols, y: y + 0 * symbols), one_symbol("gaussian")),
    ],
)
def test_scores_of_one_kind_are_compared(a, b):
    assert_allclose(compare(a.fit(COUNTS), b.fit(COUNTS), COUNTS).mean(), a.score(COUNTS) - b.score(COUNTS))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (one_symbol("poisson"), one_symbol("gaussian"), "a probability in the first fit, and by a density"),
        (TemperedVBMarkov(model="autoregressive"), TemperedVBMarkov(model="categorical"), "a density in the first"),
        (one_symbol(losses.ZeroInflated("gamma")), one_symbol("gaussian"), "with a probability at 0"),
        (one_symbol("squared"), one_symbol("gaussian"), r"the loss Squared\(\)"),
        (one_symbol(losses.Huber(1)), one_symbol(losses.Huber(2)), "delta=2"),
    ],
)
def test_scores_of_different_kinds_are_refused(a, b, message):
    with pytest.raises(ValueError, match=message):
        compare(a.fit(COUNTS), b.fit(COUNTS), COUNTS)


def test_kinds_are_matched_column_by_column():
    frame = pd.DataFrame({"id": 1, "u": COUNTS[:, 0], "v": COUNTS[::-1, 0]})
    a, b = (
        one_symbol(losses.ByColumns([("count", "poisson", count), ("size", "gaussian", size)]))
        .set_params(sequence_column="id")
        .fit(frame)
        for count, size in ["uv", "vu"]
    )
    assert compare(a, a, frame).mean() == 0
    with pytest.raises(ValueError, match="column 'u'"):
        compare(a, b, frame)


def test_bad_input():
    fit = TemperedVBMarkov(model="autoregressive").fit(COUNTS)
    with pytest.raises(NotFittedError):
        compare(fit, TemperedVBMarkov(), COUNTS)
    with pytest.raises(TypeError, match="last step"):
        compare(make_pipeline(fit), fit, COUNTS)
    with pytest.raises(ValueError, match="every row is missing"):
        compare(fit, fit, [[np.nan]])
    with pytest.raises(ValueError, match="confidence"):
        compare(fit, fit, COUNTS).interval(95)
