"""TemperedVBMarkov among scikit-learn's tools, and as a stream."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from tempered_oracles import FAMILIES, autoregression, chain, second_order, threshold_kernel, threshold_path, walk

from skmarkov import TemperedVBMarkov
from skmarkov.models import BirthDeath, CategoricalChain

ALPHAS = {"alpha": [0.01, 0.5, 1.0]}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def problems(rng):
    return [
        (walk(rng, 200), {"model": BirthDeath(0, 6), "initial": "stationary"}),
        (rng.choice(list("abc"), 100), {"order": 2}),
        (autoregression(rng, 100), {"order": 2}),
        (rng.normal(size=(50, 2)), {}),
        (threshold_path(rng, 50), {"model": threshold_kernel()}),
    ]


@pytest.mark.filterwarnings("ignore:X reads as one sequence")
def test_estimator_checks_all_pass():
    results = check_estimator(TemperedVBMarkov(), on_fail=None)
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] != "passed"] == []
    check_dataframe_column_names_consistency("TemperedVBMarkov", TemperedVBMarkov())


def test_pipelines(rng):
    X = 100 + 5 * autoregression(rng, 500, [0.8])
    scaled = make_pipeline(StandardScaler(), TemperedVBMarkov()).fit(X)
    assert_allclose(scaled[-1].posterior_["coef"].mean(), 0.8, atol=0.06)
    binned = make_pipeline(KBinsDiscretizer(3, encode="ordinal"), TemperedVBMarkov()).fit(X)
    assert binned.predict_proba(X).shape == (501, 3)
    assert binned.score(X) > np.log(1 / 3)


@pytest.mark.parametrize("family", FAMILIES)
def test_clones_and_pickles_change_nothing(rng, family):
    for X, settings in problems(rng):
        before = X.copy()
        fitted = TemperedVBMarkov(family=family, random_state=0, **settings).fit(X)
        stored = pickle.dumps(fitted)
        for other in pickle.loads(stored), clone(fitted).fit(X):
            assert other.risk_bound_ == fitted.risk_bound_
            assert_array_equal(other.score_steps(X), fitted.score_steps(X))
            assert_array_equal(other.sample(5), fitted.sample(5))
        assert_array_equal(X, before)
        names = [text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)]
        assert not [name for name in names if name.startswith("skmarkov") and "._" in name]
        assert "getattr" not in names  # as for a bound method


def test_fit_leaves_the_model_that_was_passed(rng):
    model = BirthDeath()
    fitted = TemperedVBMarkov(model=model).fit(walk(rng, 3000))
    assert vars(model) == vars(BirthDeath())
    assert repr(fitted.model_) == "BirthDeath(lower=0, upper=6)"


@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(3)])
def test_grid_search_on_one_sequence(rng, cv):
    for X in autoregression(rng, 300, [0.8]), chain(rng, 300, [[0.9, 0.1], [0.2, 0.8]]):
        search = GridSearchCV(TemperedVBMarkov(), ALPHAS, cv=cv, error_score="raise").fit(X)
        assert np.isfinite(search.cv_results_["mean_test_score"]).all()
        assert search.best_params_["alpha"] > 0.01


@pytest.mark.parametrize("model", ["auto", "birth_death"])
def test_grid_search_across_the_seams_of_a_walk(rng, model):
    with pytest.warns(UserWarning, match="starts a new sequence"):
        search = GridSearchCV(TemperedVBMarkov(model=model), ALPHAS, error_score="raise").fit(walk(rng, 1004))
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_grid_search_on_a_list_and_on_a_long_frame(rng):
    sequences = [chain(rng, 20 + i, [[0.9, 0.1], [0.2, 0.8]]) for i in range(12)]
    frame = pd.concat(pd.DataFrame({"id": i, "state": states}) for i, states in enumerate(sequences))
    frame = frame.sort_index(kind="stable").reset_index(drop=True)
    listed = GridSearchCV(TemperedVBMarkov(), ALPHAS, cv=3, error_score="raise").fit(sequences)
    long = GridSearchCV(TemperedVBMarkov(sequence_column="id"), ALPHAS, cv=GroupKFold(3), error_score="raise")
    long.fit(frame, groups=frame["id"])
    assert min(listed.best_params_["alpha"], long.best_params_["alpha"]) > 0.01
    long, listed = TemperedVBMarkov(sequence_column="id").fit(frame), TemperedVBMarkov().fit(sequences[::-1])
    assert_allclose(long.transition_matrix_, listed.transition_matrix_)
    assert_allclose(long.score_steps(frame)[frame["id"] == 3], listed.score_steps(sequences)[3])


@pytest.mark.parametrize("kind", ["labels", "numbers"])
def test_elbo_and_score_recover_the_order(rng, kind):
    X = chain(rng, 3000, second_order(0.2)) if kind == "labels" else 1e6 * autoregression(rng, 600, [0.5, -0.4])
    elbos = [TemperedVBMarkov(order=order, reference=5).fit(X).elbo_ for order in range(6)]
    assert np.argmax(elbos) == 2
    assert GridSearchCV(TemperedVBMarkov(reference=8), {"order": [0, 1, 2, 8]}).fit(X).best_params_ == {"order": 2}


def test_only_models_with_states_have_probabilities(rng):
    assert not hasattr(TemperedVBMarkov(model="autoregressive"), "predict_proba")
    fitted = TemperedVBMarkov().fit(autoregression(rng, 20))
    assert not any(hasattr(fitted, name) for name in ("predict_proba", "states_", "transition_matrix_"))
    with pytest.raises(NotFittedError):
        TemperedVBMarkov().sample()


def test_a_failed_call_leaves_the_earlier_fit(rng):
    X = walk(rng, 100)
    fitted = TemperedVBMarkov(model="birth_death").fit(X)
    stored = pickle.dumps(fitted)
    for method in fitted.fit, fitted.partial_fit:
        with pytest.raises(ValueError, match="impossible"):
            method(rng.integers(7, size=100))
        assert pickle.dumps(fitted) == stored


def assert_same_fit(streamed, whole, tolerance=1e-6):
    assert streamed.certificate_.n_steps == whole.certificate_.n_steps
    assert_allclose([streamed.elbo_, streamed.risk_bound_], [whole.elbo_, whole.risk_bound_], rtol=tolerance)
    for name, marginal in whole.posterior_.items():
        assert_allclose(streamed.posterior_[name].mean(), marginal.mean(), atol=tolerance)


@pytest.mark.parametrize("initial", ["given", "stationary"])
def test_partial_fit_equals_one_fit(rng, initial):
    labels = rng.choice(np.array(["b", "c", "a", None], object), 200, p=[0.5, 0.3, 0.15, 0.05])
    labels[:6] = "c", "c", "b", "c", "b", "b"  # so that "a" comes late, and sorts first
    numbers = np.where(rng.random((301, 1)) < 0.03, np.nan, autoregression(rng, 300))
    priors = {"intercept": stats.norm(0, 5), "scale": stats.lognorm(1)}
    for X, settings, tolerance in [
        (labels, {"order": 2}, 1e-6),
        (labels, {"order": 1, "reference": 3}, 1e-6),
        (walk(rng, 300), {"model": BirthDeath(0, 6)}, 1e-6),
        (numbers, {"order": 2, "prior": priors}, 3e-3),
    ]:
        streamed = TemperedVBMarkov(initial=initial, **settings)
        for chunk in np.split(X, [1, 2, 3, 50, 51, 140]):
            streamed.partial_fit(chunk)
        assert_same_fit(streamed, TemperedVBMarkov(initial=initial, **settings).fit(X), tolerance)


def test_partial_fit_finds_ends_as_they_show(rng):
    X, streamed = walk(rng, 3000), TemperedVBMarkov(model="birth_death")
    assert streamed.partial_fit(X[:10]).model_.upper is None
    assert_same_fit(streamed.partial_fit(X[10:]), TemperedVBMarkov(model="birth_death").fit(X))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_partial_fit_continues_each_id_and_starts_each_listed_sequence(rng, make_frame):
    frame = make_frame({"id": rng.choice(list("pqrst"), 300), "state": rng.choice(list("xy"), 300)})
    settings = {"model": CategoricalChain(["y", "x"]), "order": 2, "initial": "stationary"}
    streamed = TemperedVBMarkov(sequence_column="id", **settings)
    for start, stop in (0, 4), (4, 9), (9, 12), (12, 300):
        streamed.partial_fit(frame[start:stop])
    assert_same_fit(streamed, TemperedVBMarkov(sequence_column="id", **settings).fit(frame))
    sequences = list(rng.integers(3, size=(6, 10)))
    assert_same_fit(TemperedVBMarkov().fit(sequences[:1]).partial_fit(sequences[1:]), TemperedVBMarkov().fit(sequences))


def test_a_stream_keeps_no_data(rng):
    for X in rng.integers(3, size=40_000), autoregression(rng, 39_999):
        streamed = TemperedVBMarkov().partial_fit(X[:200])
        size = len(pickle.dumps(streamed))
        assert len(pickle.dumps(streamed.partial_fit(X[200:]))) < size + 200
