"""Certificates and streams with covariates, times, clusters and losses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from multistate import ILLNESS, ROLES, cohort, histories, switches
from numpy.testing import assert_allclose
from scipy import stats

from skmarkov import TemperedVBMarkov, losses
from skmarkov.models import CategoricalChain

DEATH = {"model": ILLNESS, "exact": "dead", **ROLES}
HISTORY = {"model": "categorical", "exact": "all", "time_column": "time"}
DRIVEN = {"model": "categorical", "covariates": "dose"}


def types(rng, stays):
    """Sequences on two labels, each with one of these chances of staying."""
    return [np.cumsum(rng.random(30) > rng.choice(stays)) % 2 for _ in range(200)]


def censored(rng):
    """A third of the visits only show that the patient is alive, so the next one must not depend on the state."""
    visits = cohort(600, rng, when_ill=1.5)
    is_lost = (rng.random(len(visits)) < 0.3) & (visits["state"] != "dead") & (visits["time"] > 0)
    return visits.assign(state=visits["state"].mask(is_lost))


RIGHT = {
    "covariates": (DRIVEN, lambda rng: switches(3000, rng)),
    "visits and deaths": (DEATH, lambda rng: cohort(600, rng)),
    "visits with no state": (DEATH, censored),
    "a whole history": (HISTORY, lambda rng: histories(2000, rng)),
    "clusters": ({"n_clusters": 2}, lambda rng: types(rng, [0.5, 0.9])),
    "a loss": ({"model": losses.Poisson()}, lambda rng: rng.poisson(3, 3000)),
    "a loss with a density": ({"model": losses.Gamma()}, lambda rng: rng.gamma(2, size=(3000, 1))),
}
WRONG = {
    "a wrong link": (DRIVEN, lambda rng: switches(3000, rng, np.abs), "effect of 'dose'"),
    "ageing": (DEATH, lambda rng: cohort(1000, rng, shape=3), "along each sequence|has lasted"),
    "stays that are not exponential": (HISTORY, lambda rng: histories(2000, rng, shape=2), "time since the last row"),
    "too few clusters": ({"n_clusters": 2}, lambda rng: types(rng, [0.1, 0.5, 0.95]), "move more|regimes|memory"),
    "overdispersed counts": ({"model": losses.Poisson()}, lambda rng: rng.negative_binomial(5, 0.6, 3000), "noise"),
    "a density on counts": ({"model": losses.Gaussian()}, lambda rng: rng.poisson(30, 300), "whole numbers"),
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_model_is_left_standing(case):
    settings, simulate = RIGHT[case]
    fitted = TemperedVBMarkov(confidence=0.5, **settings).fit(simulate(np.random.default_rng(0)))
    assert np.isfinite(fitted.risk_bound_) and "did not refute" in fitted.certificate_.notes[-1]
    assert fitted.record_.guard.won.log_e < 2  # the bets alone, without the price that would hide a bias
    assert pickle.loads(pickle.dumps(fitted)).record_.guard.won == fitted.record_.guard.won


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_model_is_refuted(case):
    settings, simulate, words = WRONG[case]
    certificate = TemperedVBMarkov(**settings).fit(simulate(np.random.default_rng(1))).certificate_
    assert certificate.refuted and certificate.bound == np.inf
    assert any(word in certificate.notes[0] for word in words.split("|")), certificate.notes[0]


def test_a_loss_with_no_distribution_function_is_tested_by_orbits():
    class Waits(losses.Gamma):
        splitter = losses.Loss.splitter

    rng = np.random.default_rng(2)
    assert not TemperedVBMarkov(model=Waits()).fit(rng.gamma(2, size=(2000, 1))).certificate_.refuted
    assert TemperedVBMarkov(model=Waits()).fit(stats.uniform.rvs(size=(2000, 1), random_state=rng)).certificate_.refuted


def test_the_certificate_names_the_visits_and_an_inferred_absorbing_state():
    assumptions = TemperedVBMarkov(**DEATH).fit(cohort(100, np.random.default_rng(3))).certificate_.assumptions
    assert any("unseen state" in clause for clause in assumptions) and "it never leaves 'dead'" in assumptions


def test_an_exact_state_that_can_be_entered_again_unseen_has_no_bound():
    history = histories(200, np.random.default_rng(4))
    certificate = TemperedVBMarkov(**HISTORY | {"exact": [0]}).fit(history).certificate_
    assert certificate.bound == np.inf and not certificate.refuted and "No proof" in certificate.notes[0]


def skipping(frame, rng):
    return frame.assign(time=np.arange(len(frame)))[rng.random(len(frame)) < 0.7]


def levels(rng):
    doses = rng.integers(2, size=300).repeat(2)
    return pd.DataFrame({"x": 0.1 * np.cumsum(rng.normal(size=600)) + doses + rng.normal(size=600), "dose": doses})


STREAMS = {
    "covariates": (DRIVEN, lambda rng: switches(400, rng)),
    "a text covariate": (DRIVEN, lambda rng: switches(400, rng).assign(dose=rng.choice(["low", "high"], 400))),
    "a grid": ({"time_column": "time", "step": 1}, lambda rng: skipping(switches(400, rng)[["state"]], rng)),
    "a grid with covariates": (
        {**DRIVEN, "time_column": "time", "step": 1},
        lambda rng: skipping(switches(400, rng), rng),
    ),
    "an autoregression": (
        {"covariates": "dose", "time_column": "time", "step": 1},
        lambda rng: skipping(levels(rng), rng),
    ),
    "a cohort": (DEATH, lambda rng: cohort(80, rng).sort_values("time", kind="stable")),
}


@pytest.mark.parametrize("case", STREAMS)
def test_a_stream_has_the_likelihood_of_one_fit(case):
    settings, simulate = STREAMS[case]
    frame = simulate(np.random.default_rng(5))
    whole = TemperedVBMarkov(**settings).fit(frame)
    stream = TemperedVBMarkov(**settings)
    for rows in np.split(np.arange(len(frame)), len(frame) // 2 + np.array([0, 1, 2, 3, 4, 40])):
        stream = pickle.loads(pickle.dumps(stream.partial_fit(frame.iloc[rows])))
    assert stream.certificate_.n_steps == whole.certificate_.n_steps
    draws = stream.posterior_.sample(3, 0)
    same = dict(draws)
    if "transition_effect" in draws:  # the two fits quote their parameters at different means of the covariates
        same = stream.model_.core.dynamics.at(draws, whole.design_.mean)
    expected = whole.model_.log_likelihood(same, whole.model_.statistics_)
    assert_allclose(stream.model_.log_likelihood(draws, stream.model_.statistics_), expected)


@pytest.mark.parametrize(("time", "message"), [(3, "row 0 of X is no later"), (4.5, "no whole number of steps")])
def test_a_stream_refuses_a_time_that_does_not_follow(time, message):
    fitted = TemperedVBMarkov(model=CategoricalChain([0, 1]), time_column="time", step=1)
    fitted.partial_fit(pd.DataFrame({"time": range(4), "x": [0, 1, 1, 0]}))
    with pytest.raises(ValueError, match=message):
        fitted.partial_fit(pd.DataFrame({"time": [time], "x": [1]}))


@pytest.mark.parametrize(("model", "reference"), [(losses.Gaussian(), "autoregressive"), ("auto", losses.Gaussian())])
def test_a_loss_takes_no_reference_and_is_none(model, reference):
    """They score different rows, so the bound would move with the unit of the data."""
    with pytest.raises(ValueError, match="different rows"):
        TemperedVBMarkov(model=model, reference=reference).fit(np.random.default_rng(6).normal(size=(20, 10, 1)))
