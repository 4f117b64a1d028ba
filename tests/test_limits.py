"""Calls past a limit are refused under a memory cap, and a fit that stops half way leaves no trace."""

import copy
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, chains, inspection, limits, losses, thermo
from skmarkov.models import BirthDeath, CategoricalChain

SPARE_MEMORY = 2**29
HUGE = 10**12
LEVELS = np.random.default_rng(0).normal(np.tile(np.repeat([0, 5], 25), 4))[:, None]
CODES = np.random.default_rng(0).integers(4, size=500)
WALK = np.random.default_rng(0).choice([-1, 1], 200).cumsum()
KNOWN = {"location": [0, 5], "scale": 1, "transition": [[0.9, 0.1], [0.1, 0.9]]}


def hidden(X=LEVELS, loss="auto", **settings):
    return GibbsPosteriorSFT(loss, random_state=0, **settings).fit(X)


def observed(X=LEVELS, **settings):
    return TemperedVBMarkov(random_state=0, **settings).fit(X)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def coin():
    return thermo.GibbsMeasure.maximal_entropy(thermo.Shift(2))


PAST_A_LIMIT = {
    "hidden symbols": lambda: hidden(n_components=1001),
    "hidden symbols observed": lambda: hidden(np.arange(50_000), "direct"),
    "hidden symbols named": lambda: GibbsPosteriorSFT().fit(noise(50_000, 1), symbols=np.arange(50_000)),
    "hidden order": lambda: hidden(order=16),
    "hidden order, huge": lambda: hidden(order=HUGE),
    "hidden order of one symbol": lambda: hidden(n_components=1, order=257),
    "hidden forbidden word": lambda: hidden(forbidden=[(1,) * 40]),
    "hidden depth": lambda: hidden(potential=thermo.LongRange(40)),
    "hidden window": lambda: hidden(loss=losses.SwitchingMean(30)),
    "hidden lags": lambda: hidden(loss=losses.Autoregressive(1001)),
    "hidden lagged values": lambda: hidden(noise(300_000, 1), losses.Autoregressive(1000), n_components=1),
    "hidden lagged columns": lambda: hidden(noise(400, 300), losses.Autoregressive(200)),
    "hidden parameters": lambda: hidden(n_components=400),
    "hidden parameters, most symbols": lambda: hidden(n_components=1000),
    "hidden parameters tempered": lambda: hidden(n_components=15, duration="negative_binomial"),
    "hidden columns": lambda: hidden(noise(20, 5000)),
    "hidden covariance": lambda: hidden(noise(20, 5000), losses.Gaussian("full")),
    "hidden labels": lambda: hidden(np.arange(50_000), "categorical"),
    "hidden atoms": lambda: hidden(prior={"location": stats.randint(0, HUGE)}),
    "hidden draws": lambda: hidden(min_ess=10**6 + 1),
    "hidden draws stored": lambda: hidden(n_components=20, min_ess=10**6),
    "hidden horizon": lambda: hidden(fixed=KNOWN).forecast(LEVELS, 10_001),
    "hidden forecasts": lambda: hidden(fixed=KNOWN).forecast([LEVELS] * 100, 10_000),
    "hidden paths": lambda: hidden(fixed=KNOWN).sample_paths(noise(1000, 1), 10**6),
    "hidden paths inspected": lambda: inspection.time_share(hidden(fixed=KNOWN), LEVELS, HUGE),
    "hidden words": lambda: limits.word_law(hidden(fixed=KNOWN), LEVELS, 40),
    "hidden sample": lambda: hidden(fixed=KNOWN).sample(HUGE),
    "hidden posterior sample": lambda: hidden().posterior_.sample(HUGE),
    "hidden prior sample": lambda: hidden().posterior_.prior.sample(HUGE),
    "observed order": lambda: observed(order=1001),
    "observed reference": lambda: observed(reference=1001),
    "observed labels": lambda: observed(np.arange(4473), model="categorical").posterior_["transition"],
    "observed labels declared": lambda: observed(CODES, model=CategoricalChain(range(100_000))).posterior_.sample(),
    "observed words": lambda: observed(CODES, order=31),
    "observed contexts": lambda: observed(CODES, order=12, prior={"transition": np.ones((1, 4))}),
    "observed stationary contexts": lambda: observed(CODES, order=5, initial="stationary"),
    "observed coordinates": lambda: observed(np.arange(33), model="categorical", family="gaussian"),
    "observed calibration": lambda: observed(np.arange(33), model="categorical", alpha="calibrate"),
    "observed lagged values": lambda: observed(noise(300, 10), order=201),
    "observed stationary lags": lambda: observed(order=129, initial="stationary"),
    "observed ends": lambda: observed(WALK, model=BirthDeath(-HUGE, HUGE)).predict_proba(WALK),
    "observed probabilities": lambda: observed(np.arange(100_000)).predict_proba(np.arange(100_000)),
    "observed horizon": lambda: observed().forecast(LEVELS, 100_001),
    "observed horizon of columns": lambda: observed(noise(200, 20)).forecast(noise(200, 20), 100_000),
    "observed horizon of a walk": lambda: observed(WALK).forecast(WALK, 100_000),
    "observed forecasts": lambda: observed().forecast([LEVELS] * 1000, 1000),
    "observed forecasts of labels": lambda: observed(CODES).forecast([CODES] * 1000, 10_000),
    "observed sample": lambda: observed().sample(HUGE),
    "observed sample of labels": lambda: observed(CODES).sample(HUGE),
    "observed sample of a walk": lambda: observed(WALK).sample(HUGE),
    "observed posterior sample": lambda: observed(CODES).posterior_.sample(HUGE),
    "observed variational sample": lambda: observed(family="gaussian").posterior_.sample(HUGE),
    "thermo symbols": lambda: thermo.Shift(HUGE),
    "thermo words": lambda: thermo.Shift(2).words(23),
    "thermo states": lambda: thermo.Shift(2).graph(21),
    "thermo length": lambda: thermo.Shift(1).words(4097),
    "thermo depth": lambda: thermo.LongRange(60).measure(thermo.Shift(2), coupling=1, decay=0.1, field=0),
    "thermo law": lambda: coin().word_law(40),
    "thermo sample": lambda: coin().sample(HUGE),
    "chains states": lambda: chains.birth_death_transition(0.3, 10**6),
    "chains pairs": lambda: chains.FiniteChain(np.full((200, 1, 60, 60), 1 / 60)).kl(
        chains.FiniteChain(np.full((200, 60, 60), 1 / 60)), 10
    ),
    "chains steps": lambda: chains.RecurrentBirthDeathChain(0.5 - 1e-9).kl(
        chains.RecurrentBirthDeathChain(0.3), HUGE, start=0
    ),
}


def cap_memory():
    """Let this process grow by `SPARE_MEMORY` at most."""
    import resource

    with open("/proc/self/statm") as status:
        cap = int(status.read().split()[0]) * resource.getpagesize() + SPARE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))


def outcome(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "It ran."


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_calls_past_a_limit_are_refused_under_a_memory_cap():
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.run([sys.executable, __file__], env=environment, stdout=subprocess.PIPE, check=True).stdout
    outcomes = json.loads(printed)
    assert "MemoryError" in outcomes.pop("the cap itself")
    assert outcomes.keys() == PAST_A_LIMIT.keys()
    is_refusal = re.compile(r"ValueError: .*(limit|at most|must be <=|, above)").match
    assert {name: text for name, text in outcomes.items() if not is_refusal(text)} == {}


def test_a_high_order_needs_no_matrix_for_each_draw():
    observed(order=2)  # compiles
    tracemalloc.start()
    observed(noise(400, 1), order=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # 5,000 starting guesses, each with a companion matrix, would take 400 MB


@contextmanager
def interrupted(at_call):
    """Raise KeyboardInterrupt at that call of one of the package's functions; yield a list that counts the calls."""
    calls = [0]

    def trace(frame, event, argument):
        is_ours = frame.f_globals.get("__name__", "").startswith("skmarkov")
        if is_ours and not frame.f_code.co_flags & inspect.CO_GENERATOR:  # Python drops an error in one that it closes
            calls[0] += 1
            if calls[0] == at_call:
                raise KeyboardInterrupt

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield calls
    finally:
        sys.settrace(earlier)


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize(
    ("estimator", "method", "X"),
    [
        (GibbsPosteriorSFT(min_ess=100), "fit", LEVELS),
        (GibbsPosteriorSFT(losses.Huber(), method="vb"), "fit", LEVELS),
        *[(TemperedVBMarkov(), method, X) for method in ("fit", "partial_fit") for X in (LEVELS, CODES, WALK)],
    ],
)
def test_an_interruption_anywhere_leaves_the_estimator_as_it_was(estimator, method, X, is_fitted):
    model = clone(estimator).set_params(random_state=0)
    if is_fitted:
        model.fit(X[:100])
    before, twin = joblib.hash(pickle.loads(pickle.dumps(model))), pickle.loads(pickle.dumps(model))
    getattr(copy.deepcopy(model), method)(X[100:])  # compiles, so that the calls counted below are the fit's own
    with interrupted(None) as calls:
        getattr(twin, method)(X[100:])
    for at_call in np.linspace(1, 0.99 * calls[0], 20).astype(int):
        with pytest.raises(KeyboardInterrupt), interrupted(at_call):
            getattr(model, method)(X[100:])
        assert joblib.hash(pickle.loads(pickle.dumps(model))) == before
    if not is_fitted:
        with pytest.raises(NotFittedError):
            model.score(X)
    assert_array_equal(getattr(model, method)(X[100:]).score_steps(X), twin.score_steps(X))


if __name__ == "__main__":
    hidden(), observed(), observed(CODES), observed(WALK)  # the compiler needs memory of its own
    cap_memory()
    calls = PAST_A_LIMIT | {"the cap itself": lambda: np.ones(SPARE_MEMORY // 4)}
    print(json.dumps({name: outcome(call) for name, call in calls.items()}))
