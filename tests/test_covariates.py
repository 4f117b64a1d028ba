"""Covariates on transitions, in both estimators."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hidden_oracles import covers, stationary
from numpy.testing import assert_allclose, assert_equal
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, inspection, models

TRANSITION = np.array([[0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0.25, 0.25, 0.5]])
EFFECT = np.array([[0, 0.8, -0.5], [-0.6, 0, 0.4], [0.3, 1.0, 0]])


def matrix(offset):
    return softmax(np.log(TRANSITION) + EFFECT * offset, axis=1)


def doses(n_steps, seed=0):
    """Three states that a dose in the hundreds moves, and a noisy level for each."""
    rng = np.random.default_rng(seed)
    offsets = stats.zscore(rng.normal(size=n_steps))
    states = [0]
    for offset in offsets[:-1]:
        states.append(rng.choice(3, p=matrix(offset)[states[-1]]))
    frame = pd.DataFrame({"state": np.array(list("abc"))[states], "dose": 500 + 100 * offsets})
    return frame, frame.assign(state=rng.normal(5.0 * np.array(states)))


KNOWN = {"transition": TRANSITION, "transition_effect": EFFECT[..., None] / 100}
LABELS, LEVELS = doses(3000)


@pytest.fixture(scope="module")
def chain():
    return TemperedVBMarkov(alpha=1, covariates=["dose"], random_state=0).fit(LABELS)


@pytest.mark.parametrize("initial", ["stationary", "learn"])
def test_the_hidden_likelihood_is_the_sum_over_paths(initial):
    X = doses(6)[1].assign(id=[0, 0, 0, 1, 1, 1])
    X.loc[4, "state"] = np.nan
    start = np.array([0.5, 0.3, 0.2])
    fixed = KNOWN | {"location": [0, 5, 10], "scale": 3} | ({"initial": start} if initial == "learn" else {})
    model = GibbsPosteriorSFT(n_components=3, covariates="dose", fixed=fixed, initial=initial, sequence_column="id")
    expected = 0
    for _, rows in X.groupby("id"):
        moves = [matrix((dose - 500) / 100) for dose in rows["dose"]]
        first = start if initial == "learn" else stationary(moves[0])
        logs = np.nan_to_num(stats.norm.logpdf(rows[["state"]], [0, 5, 10], 3))
        expected += logsumexp(
            [
                np.log(first[i] * moves[0][i, j] * moves[1][j, k]) + logs[[0, 1, 2], [i, j, k]].sum()
                for i, j, k in product(range(3), repeat=3)
            ]
        )
    assert model.fit(X).log_partition_ == pytest.approx(expected)
    assert np.nansum(model.score_steps(X)) == pytest.approx(expected)


def test_an_observed_chain_sums_over_a_gap_under_that_row_s_covariates():
    X = pd.DataFrame({"state": ["a", "b", None, "c"], "dose": [400, 450, 700, 450]})
    model = TemperedVBMarkov(alpha=1, model=models.CategoricalChain(list("abc")), covariates="dose", fixed=KNOWN).fit(X)
    expected = np.log([matrix(-1)[0, 1], np.nan, (matrix(-0.5) @ matrix(2))[1, 2]])
    assert_allclose(model.score_steps(X)[1:], expected)
    assert model.elbo_ == pytest.approx(np.nansum(expected))
    assert_allclose(
        model.predict_proba(X), [matrix(-1)[0], matrix(-0.5)[1], (matrix(-0.5) @ matrix(2))[1], matrix(-0.5)[2]]
    )


def test_the_posterior_is_that_of_a_multinomial_regression(chain):
    leaves_a = LABELS["state"][:-1] == "a"
    peer = LogisticRegression(C=np.inf, tol=1e-10)
    peer.fit((LABELS[["dose"]][:-1][leaves_a] - 500) / 100, LABELS["state"][1:][leaves_a.to_numpy()])
    expected = (peer.coef_ - peer.coef_[0]) / 100
    effect = chain.posterior_["transition_effect"]
    assert np.all(abs(effect.mean()[0] - expected) <= 0.2 * effect.std()[0])
    assert_allclose(inspection.maximum_likelihood(chain, LABELS).params["transition_effect"][0], expected, atol=1e-5)
    assert covers(effect, EFFECT / 100, 0.99) and covers(chain.posterior_["transition"], TRANSITION, 0.99)
    assert "transition_effect[a, b" in repr(chain.posterior_)


@pytest.mark.parametrize("family", ["gaussian", "meanfield", "exact"])
def test_every_family_agrees(chain, family):
    other = TemperedVBMarkov(1, family, covariates=["dose"], random_state=0).fit(LABELS)
    ours, theirs = (model.posterior_["transition_effect"] for model in (chain, other))
    assert other.converged_ and np.all(abs(ours.mean() - theirs.mean()) <= 0.2 * ours.std())


def test_a_hidden_fit_finds_the_effects():
    model = GibbsPosteriorSFT(n_components=3, covariates=["dose"], random_state=0).fit(LEVELS)
    assert model.converged_ and covers(model.posterior_["transition_effect"], EFFECT / 100, 0.995)
    assert covers(model.transition_at({"dose": 650}), matrix(1.5), 0.995)
    first, state = model.filter(LEVELS[:100])
    assert_allclose(np.r_[first, model.filter(LEVELS[100:150], state)[0]], model.transform(LEVELS[:150]))


def test_the_units_of_a_covariate_do_not_matter(chain):
    other = TemperedVBMarkov(alpha=1, covariates=["dose"]).fit(LABELS.assign(dose=LABELS["dose"] * 1e-6 + 3))
    assert_allclose(
        other.posterior_["transition_effect"].mean() * 1e-6, chain.posterior_["transition_effect"].mean(), rtol=0.01
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_forecasts_follow_the_future_covariates(hidden):
    X = pd.DataFrame({"state": list("abcab"), "dose": [500, 500, 500, 400, 600]})
    model = (
        GibbsPosteriorSFT("direct", covariates="dose", fixed=KNOWN)
        if hidden
        else TemperedVBMarkov(covariates="dose", fixed=KNOWN)
    ).fit(X)
    expected = [matrix(1)[1], (matrix(1) @ matrix(-2))[1], (matrix(1) @ matrix(-2) @ matrix(0))[1]]
    assert_allclose(model.forecast(X, 3, covariates={"dose": [300, 500, 900]}).proba, expected)
    assert_allclose(model.transition_at({"dose": 300}, elapsed=2).mean(), matrix(-2) @ matrix(-2))
    assert_allclose(model.transition_at({"dose": [300, 700]}).mean(), [matrix(-2), matrix(2)])
    with pytest.raises(ValueError, match="needs its future values"):
        model.forecast(X, 3)
    path = model.sample(20_000, random_state=0, covariates={"dose": 700})
    assert_allclose([np.mean(path == label) for label in "abc"], stationary(matrix(2)), atol=0.015)


def test_separation_leaves_a_proper_posterior():
    inputs = np.random.default_rng(0).normal(size=200)
    X = pd.DataFrame({"wet": np.r_[False, inputs[:-1] > 0], "pressure": inputs})
    model = TemperedVBMarkov(alpha=1, family="exact", covariates="pressure", random_state=0).fit(X)
    low, high = model.posterior_["transition_effect"].interval()
    assert 3 < low[0, 1, 0] < high[0, 1, 0] < 1e4
    assert model.transition_at({"pressure": 1}).mean()[0, 1] > expit(3)


def test_forbidden_and_fixed_moves_have_no_effect():
    X = LABELS[LABELS["state"].shift() + LABELS["state"] != "ac"][:40].assign(state=list("abcba") * 8)
    fixed = {"transition": [[np.nan] * 3, [np.nan] * 3, [0, np.nan, np.nan]]}
    model = TemperedVBMarkov(model=models.CategoricalChain(forbidden=[("a", "c")]), covariates="dose", fixed=fixed).fit(
        X
    )
    assert_equal(model.posterior_["transition_effect"].std()[..., 0] > 0, [[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    assert_equal(model.transition_at({"dose": 900}).mean()[[0, 2], [2, 0]], 0)


def test_one_frame_goes_through_a_search_and_a_pickle(chain):
    search = GridSearchCV(TemperedVBMarkov(covariates="dose"), {"order": [1, 2]}, cv=TimeSeriesSplit(2)).fit(
        LABELS[:900]
    )
    assert search.best_params_ == {"order": 1}
    assert_equal(pickle.loads(pickle.dumps(chain)).score_steps(LABELS), chain.score_steps(LABELS))


def test_covariates_that_nearly_determine_each_other_get_no_bound():
    rng = np.random.default_rng(0)
    start, length = np.sort(rng.uniform(1.6e9, 1.7e9, 1000)), rng.exponential(size=1000)
    is_long = np.roll(rng.random(1000) < expit(1.5 * (length - 1)), 1)
    X = pd.DataFrame({"is_long": is_long, "start": start, "end": start + length})
    assert TemperedVBMarkov(covariates=["start", "end"]).fit(X).risk_bound_ == np.inf
    assert TemperedVBMarkov(covariates=["start", "end"]).fit(X.assign(end=length)).risk_bound_ < 0.1
