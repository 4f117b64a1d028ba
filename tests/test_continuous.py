"""Chains in continuous time, in both estimators, against `scipy.linalg.expm`, enumeration and closed forms."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hidden_oracles import covers
from numpy.testing import assert_allclose, assert_equal
from scipy import stats
from scipy.linalg import expm

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, inspection, losses, models

STATES = ["well", "ill", "dead"]
RATES = np.array([[-0.35, 0.3, 0.05], [0.2, -0.6, 0.4], [0, 0, 0]])
ROLES = {"sequence_column": "id", "time_column": "time"}
ILLNESS = models.CategoricalChain(STATES, [("dead", "well"), ("dead", "ill")])


def history(rates, end, rng):
    """Return the times and states of every move from state 0, up to `end`."""
    times, states = [0.0], [0]
    while (leaving := -rates[states[-1], states[-1]]) and (time := times[-1] + rng.exponential(1 / leaving)) < end:
        times.append(time)
        states.append(rng.choice(len(rates), p=np.maximum(rates[states[-1]], 0) / leaving))
    return np.array(times), np.array(states)


def panel(n_subjects, hazard_ratio=1.0, seed=0):
    """Visits at uneven times, with death timed exactly. Treatment multiplies the rate of falling ill."""
    rng, rows = np.random.default_rng(seed), []
    for subject in range(n_subjects):
        rates = RATES + subject % 2 * (hazard_ratio - 1) * np.array([[-0.3, 0.3, 0], [0, 0, 0], [0, 0, 0]])
        visits = np.r_[0, np.cumsum(rng.uniform(0.3, 2, 4))]
        times, states = history(rates, visits[-1], rng)
        visits = np.r_[visits[visits < times[-1]], times[-1]] if states[-1] == 2 else visits
        seen = states[np.searchsorted(times, visits, side="right") - 1]
        rows += [(subject, time, STATES[state], subject % 2) for time, state in zip(visits, seen, strict=True)]
    return pd.DataFrame(rows, columns=["id", "time", "state", "treated"])


def dying(rates, span):
    """The matrix of a span whose last column is the density of dying at its end."""
    matrix = expm(rates * span)
    matrix[:2, 2] = matrix[:2, :2] @ rates[:2, 2]
    return matrix


VISITS = pd.DataFrame({"id": [7, 7, 7, 7, 3, 3], "time": [0, 0.5, 2.5, 2.6, 1, 4]})
VISITS["state"] = ["well", "ill", "well", "dead", "ill", "dead"]
MOVES = [(0, 1, 0.5), (1, 0, 2), (0, 2, 0.1), (1, 2, 3)]


@pytest.mark.parametrize(("exact", "matrix"), [(None, lambda rates, span: expm(rates * span)), ("dead", dying)])
def test_the_likelihood_of_visits(exact, matrix):
    model = TemperedVBMarkov(alpha=1, model=ILLNESS, exact=exact, fixed={"intensity": RATES}, **ROLES).fit(VISITS)
    expected = np.log([matrix(RATES, span)[i, j] for i, j, span in MOVES])
    assert_allclose(model.score_steps(VISITS)[[1, 2, 3, 5]], expected)
    assert model.elbo_ == pytest.approx(expected.sum())
    assert_allclose(model.predict_proba(VISITS)[[0, 1, 2, 4]], [expm(RATES * span)[i] for i, _, span in MOVES])


def test_a_visit_with_no_state_changes_nothing():
    X = pd.concat([VISITS, pd.DataFrame({"id": [7, 3], "time": [1.0, 2.0], "state": None})]).sort_values("time")
    model = TemperedVBMarkov(alpha=1, model=ILLNESS, exact="dead", fixed={"intensity": RATES}, **ROLES)
    assert model.fit(X).elbo_ == pytest.approx(np.log([dying(RATES, span)[i, j] for i, j, span in MOVES]).sum())


def test_an_exact_state_that_is_left_was_not_entered_unseen():
    rates = np.array([[-1.0, 0.7, 0.3], [0.5, -0.9, 0.4], [2, 0, -2]])
    X = pd.DataFrame({"time": [0, 1.0, 1.5, 3.5], "state": [0, 1, 2, 0]})
    model = TemperedVBMarkov(1, model="categorical", time_column="time", exact=2, fixed={"intensity": rates}).fit(X)
    taboo = rates * [[1, 1, 0], [1, 1, 0], [1, 1, 1]]
    expected = expm(taboo)[0, 1] * (expm(taboo / 2)[1, :2] @ rates[:2, 2]) * expm(2 * taboo)[2, 0]
    assert model.elbo_ == pytest.approx(np.log(expected))


def test_whole_histories_are_conjugate():
    rates = np.array([[-1e-2, 1e-2, 0], [30, -50, 20], [0, 1, -1]])
    times, states = history(rates, 2e4, np.random.default_rng(0))
    X = pd.DataFrame({"time": times, "state": states})
    prior = {"intensity": stats.gamma(2, scale=4)}
    model = TemperedVBMarkov(0.5, model="categorical", time_column="time", exact="all", prior=prior).fit(X)
    counts = pd.crosstab(states[:-1], states[1:]).to_numpy()
    exposure = np.bincount(states[:-1], np.diff(times))[:, None]
    expected, is_move = stats.gamma(2 + counts / 2, scale=1 / (1 / 4 + exposure / 2)), ~np.eye(3, dtype=bool)
    assert_allclose(model.posterior_["intensity"].mean()[is_move], expected.mean()[is_move], rtol=0.005)
    assert_allclose(model.posterior_["intensity"].std()[is_move], expected.std()[is_move], rtol=0.02)
    low, high = model.set_params(prior=None).fit(X).posterior_["intensity"].interval(0.99)
    assert np.all(((low < rates) & (rates < high))[rates != 0])


@pytest.fixture(scope="module")
def cohort():
    X = panel(500, hazard_ratio=0.5)
    model = TemperedVBMarkov(1, model=models.CategoricalChain(STATES), covariates="treated", exact="dead", **ROLES)
    return model.fit(X), X


def test_a_default_fit_finds_rates_hazard_ratios_and_that_death_absorbs(cohort):
    model, X = cohort
    assert model.converged_ and covers(model.transition_at({"treated": 0}, elapsed=5), expm(5 * RATES), 0.99)
    assert covers(model.posterior_.apply(lambda p: np.exp(p["transition_effect"][:, 0, 1, 0])), 0.5)
    assert_equal(model.posterior_["intensity"].mean()[2], 0)
    assert_equal(pickle.loads(pickle.dumps(model)).score_steps(X), model.score_steps(X))
    assert covers(model.posterior_["intensity"], inspection.maximum_likelihood(model, X).params["intensity"])


def test_the_unit_of_time_does_not_matter():
    X = panel(100).drop(columns="treated")
    dated = X.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(X["time"] * 365, "D"))
    years, days = (TemperedVBMarkov(exact="dead", **ROLES).fit(data).posterior_["intensity"] for data in (X, dated))
    assert np.all(abs(days.mean() * 365 - years.mean()) <= 0.1 * years.std())


def test_a_rate_that_visits_cannot_resolve_stays_finite():
    X = pd.DataFrame({"time": np.arange(300.0), "state": np.random.default_rng(0).choice(["on", "off"], 300)})
    model = TemperedVBMarkov(1, "exact", time_column="time", random_state=0).fit(X)
    low, high = model.posterior_["intensity"].interval()
    assert model.converged_ and 0.5 < low[0, 1] < high[0, 1] < 20


MISREAD = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
HIDDEN = {"loss": losses.Categorical(STATES), "n_components": 3, "exact": 2, "forbidden": [(2, 0), (2, 1)], **ROLES}


def test_misread_states_are_summed_over():
    start = np.array([0.6, 0.4, 0])
    model = GibbsPosteriorSFT(fixed={"intensity": RATES, "emission": MISREAD, "initial": start}, **HIDDEN)
    X = VISITS[:4]
    expected = sum(
        start[path[0]]
        * MISREAD[path, [0, 1, 0, 2]].prod()
        * np.prod([dying(RATES, span)[i, j] for i, j, span in zip(path, path[1:], [0.5, 2, 0.1], strict=False)])
        for path in product(range(3), repeat=4)
    )
    assert model.fit(X).log_partition_ == pytest.approx(np.log(expected))
    now = model.transform(X[:3])[-1]
    assert_allclose(model.forecast(X[:3], [1, 4]).proba, [now @ expm(RATES * span) @ MISREAD for span in (1, 4)])
    first, state = model.filter(X[:2])
    assert_allclose(np.r_[first, model.filter(X[2:], state)[0]], model.transform(X))


def test_a_hidden_fit_finds_how_often_states_are_misread():
    X, rng = panel(300).drop(columns="treated"), np.random.default_rng(1)
    is_first = X["time"] == 0
    X.loc[~is_first, "state"] = [rng.choice(STATES, p=MISREAD[STATES.index(state)]) for state in X["state"][~is_first]]
    fixed = {"emission": np.where(MISREAD > 0, np.nan, 0)}
    model = GibbsPosteriorSFT(fixed=fixed, min_ess=200, random_state=0, **HIDDEN)
    model.fit(X.assign(state=X["state"].mask(is_first)), symbols=np.where(is_first, 0, np.nan))
    assert model.converged_ and covers(model.posterior_["emission"], MISREAD, 0.99)
    assert covers(model.posterior_["intensity"], RATES, 0.99)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (TemperedVBMarkov(order=2, time_column="time"), VISITS[:4][["time", "state"]]),
        (TemperedVBMarkov(time_column="time"), pd.DataFrame({"time": [0, 1, 3.5], "level": [0.3, 0.1, 0.8]})),
        (GibbsPosteriorSFT("autoregressive", time_column="time"), pd.DataFrame({"time": [0, 1, 3.5], "level": 0.3})),
    ],
)
def test_a_model_with_no_continuous_form_asks_for_step(model, X):
    with pytest.raises(ValueError, match="`step`"):
        model.fit(X)


def test_a_queue_has_one_rate_up_and_one_down():
    rates = 0.8 * np.eye(60, k=1) + np.eye(60, k=-1)
    times, states = history(rates - np.diag(rates.sum(1)), 500, np.random.default_rng(0))
    X = pd.DataFrame({"time": times, "waiting": states})
    prior = dict.fromkeys(["birth", "death"], stats.expon())
    model = TemperedVBMarkov(1, time_column="time", exact="all", prior=prior, model="birth_death").fit(X)
    busy = np.diff(times) @ (states[:-1] > 0)
    assert model.posterior_["birth"].mean() == pytest.approx(
        (1 + np.sum(np.diff(states) > 0)) / (1 + times[-1]), rel=1e-3
    )
    assert model.posterior_["death"].mean() == pytest.approx((1 + np.sum(np.diff(states) < 0)) / (1 + busy), rel=1e-3)
    default = TemperedVBMarkov(time_column="time", exact="all").fit(X)
    assert covers(default.posterior_["birth"], 0.8) and covers(default.posterior_["death"], 1)
    assert pickle.loads(pickle.dumps(default)).forecast(X, [1, 5]).proba.shape == (2, len(default.states_))
