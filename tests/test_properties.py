"""Properties of both estimators, on generated models and data. HYPOTHESIS_PROFILE=long selects a long run."""

import os
import pickle
from typing import NamedTuple
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hidden_oracles import sticky, walk
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import stats
from sklearn.base import clone

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, losses, thermo
from skmarkov.models import CategoricalChain, Kernel

# Shrinking would cost a fit a step, and a case is a few numbers as it is.
SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
settings.register_profile("quick", SEEDED, max_examples=25)
settings.register_profile("long", SEEDED, max_examples=400)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def poisson_step(x_next, x, base, echo):
    return stats.poisson.logpmf(x_next, base + echo * x)


def poisson_draw(x, rng, base, echo):
    return rng.poisson(base + echo * x)


COUNTING = Kernel(poisson_step, {"base": stats.expon(scale=10), "echo": stats.uniform(0, 1)}, poisson_draw)
MIXED = losses.ByColumns([("level", "student_t", [0]), ("rest", "gaussian", [1])])

# Each is the kind of data, and the settings that suit it.
OBSERVED = [
    ("labels", {}),
    ("labels", {"order": 0}),
    ("labels", {"order": 2, "model": "categorical"}),
    ("labels", {"initial": "stationary"}),
    ("walk", {}),
    ("walk", {"model": "birth_death"}),
    ("counts", {"model": COUNTING}),
    ("levels", {}),
    ("levels", {"order": 2}),
    ("levels", {"initial": "stationary"}),
    ("pairs", {}),
]
HIDDEN = [
    *[("levels", {"loss": loss}) for loss in ("auto", "student_t", "autoregressive", losses.SwitchingMean())],
    *[("levels", {"loss": loss}) for loss in ("squared", "absolute", "huber")],
    ("levels", {"order": 2}),
    ("levels", {"initial": "learn"}),
    ("levels", {"potential": thermo.Ising()}),
    ("pairs", {"loss": losses.Gaussian("full")}),
    ("pairs", {"loss": MIXED}),
    ("counts", {"loss": "poisson"}),
    *[("labels", {"loss": loss}) for loss in ("categorical", "zero_one", "direct")],
]


class Case(NamedTuple):
    estimator: object
    kind: str
    sequences: list

    @property
    def is_hidden(self):
        return isinstance(self.estimator, GibbsPosteriorSFT)

    def fit(self, X=None, **changes):
        return clone(self.estimator).set_params(**changes).fit(self.sequences if X is None else X)


def simulate(kind, n_steps, rng):
    """Return (n_steps, n_columns) floats that a float32 holds exactly."""
    states = walk(sticky(2), n_steps, rng)
    if kind == "labels":
        values = np.where(rng.random(n_steps) < 0.25, 2, states)
    elif kind == "walk":
        values = np.r_[0, rng.choice([-1, 1], n_steps - 1).cumsum()] + 100
    elif kind == "counts":
        values = rng.poisson(2 + 10 * states)
    else:
        values = rng.normal(5 * states, size=(1 + (kind == "pairs"), n_steps)).T
    return values.reshape(n_steps, -1).astype(np.float32).astype(float)


@st.composite
def cases(draw, kinds=None, observed=OBSERVED, hidden=HIDDEN):
    recipes = [(TemperedVBMarkov, *own) for own in observed] + [(GibbsPosteriorSFT, *own) for own in hidden]
    make, kind, own = draw(st.sampled_from([own for own in recipes if kinds is None or own[1] in kinds]))
    if make is TemperedVBMarkov:
        options = {"alpha": [0.5, 1.0, 0.1], "family": ["beta", "gaussian", "meanfield", "exact"]}
    else:
        options = {"beta": [1.0, 0.5, 2.0], "method": ["sample", "vb"], "min_ess": [200]}
    own = own | {name: draw(st.sampled_from(values)) for name, values in options.items()}
    seed = draw(st.integers(0, 2**16))
    rng = np.random.default_rng(seed)
    lengths = [draw(st.integers(60, 120)), *draw(st.lists(st.integers(1, 30), max_size=3))]
    sequences, gaps = [simulate(kind, length, rng) for length in lengths], draw(st.sampled_from([0, 0.1]))
    for x in sequences:
        x[rng.random(x.shape) < gaps] = np.nan
    return Case(make(**own, random_state=seed), kind, sequences)


def flat(results):
    return np.concatenate(results) if isinstance(results, list) else results


def row_methods(model):
    return [name for name in ("predict", "predict_proba", "transform", "score_steps") if hasattr(model, name)]


def answers(model, X):
    """Return what a user would quote from a fit, and its results for each row."""
    fitted = {name: (model.posterior_[name].mean(), model.posterior_[name].std()) for name in model.posterior_}
    rows = {name: flat(getattr(model, name)(X)) for name in row_methods(model)}
    return fitted | rows | {"elbo": model.elbo_, "bound": model.risk_bound_}


def assert_close(found, expected, tolerance=1e-7):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(found[name], value, rtol=tolerance, atol=tolerance, err_msg=name)


def assert_alike(model, other, X, other_X, shift=0.0):
    """Check that two fits give the same scores, up to Monte Carlo error; `shift` is the log of a change of units."""
    tolerance = 0.15 if hasattr(model, "predictive_draws_") else 0.05  # it averages over 256 draws only
    difference = flat(other.score_steps(other_X)) + shift - flat(model.score_steps(X))
    assert np.nanmean(abs(difference)) < tolerance


def long_frame(sequences):
    frame = pd.DataFrame(np.concatenate(sequences)).add_prefix("value ")
    return frame.assign(unit=np.repeat(np.arange(len(sequences)), [len(x) for x in sequences]))


CONTAINERS = {
    "float32": lambda x: x.astype(np.float32),
    "object": lambda x: np.where(np.isnan(x), None, x),
    "strided": lambda x: np.asfortranarray(x.repeat(2, axis=0))[::2],
    "masked": lambda x: np.ma.array(np.nan_to_num(x, nan=-999), mask=np.isnan(x)),
    "pandas": pd.DataFrame,
    "nullable": lambda x: pd.DataFrame(x).convert_dtypes(),
    "polars": lambda x: pl.DataFrame(x, orient="row").fill_nan(None),
}


@given(cases(), st.sampled_from([*CONTAINERS, "long pandas", "long polars"]))
def test_the_container_and_dtype_do_not_matter(case, container):
    if container in CONTAINERS:
        X, changes = [CONTAINERS[container](x) for x in case.sequences], {}
    else:
        X, changes = long_frame(case.sequences), {"sequence_column": "unit"}
        X = pl.DataFrame(X.to_dict("list")) if container == "long polars" else X
    assert_close(answers(case.fit(X, **changes), X), answers(case.fit(), case.sequences))


@given(
    cases(["labels"]),
    st.sampled_from([["dry", "fog", "wet"], [-7, 3, 200], ["<b>", "é", "雨"]]),
    st.permutations(range(3)),
)
def test_the_names_of_labels_do_not_matter(case, names, order):
    names = np.array([*np.array(names, object)[order], None])
    renamed = [names[np.nan_to_num(x, nan=3).astype(int)] for x in case.sequences]
    assume(len(set(np.concatenate(renamed).ravel()) - {None}) == 3)
    model, other = case.fit(), case.fit(renamed)
    assert_alike(model, other, case.sequences, renamed)
    assert set(other.sample(30).ravel()) <= set(names[:3])


SCALE_FREE = [own for own in HIDDEN if own[1].get("loss") not in ("squared", "absolute", "huber")]


@given(cases(["levels", "pairs"], hidden=SCALE_FREE), st.integers(-40, 40), st.sampled_from([0, -3, 1e6]))
def test_units_do_not_matter(case, exponent, offset):
    factor = 2.0 ** (exponent / 1.7)
    moved = [(x + offset) * factor for x in case.sequences]
    model, other = case.fit(), case.fit(moved)
    is_seen = ~np.isnan(np.concatenate(moved))
    n_values = is_seen.sum(1) if case.is_hidden else is_seen.shape[1]
    assert_alike(model, other, case.sequences, moved, n_values * np.log(factor))


@given(cases(), st.data())
def test_the_order_of_sequences_does_not_matter(case, data):
    sequences = case.sequences + np.array_split(case.sequences[0], 2)
    order = data.draw(st.permutations(range(len(sequences))))
    model, shuffled = case.fit(sequences), [sequences[i] for i in order]
    assert_alike(model, case.fit(shuffled), sequences, sequences)
    for name in row_methods(model)[case.kind == "counts" and not case.is_hidden :]:  # a Kernel predicts by simulation
        results = getattr(model, name)(sequences)
        assert_allclose(flat(getattr(model, name)(shuffled)), flat([results[i] for i in order]), atol=1e-9)


@given(cases(observed=[]))
def test_the_number_of_workers_does_not_matter(case):
    with mock.patch("skmarkov._core.model._PARALLEL_WORK", 0):
        assert_equal(answers(case.fit(n_jobs=2), case.sequences), answers(case.fit(), case.sequences))


@given(cases(observed=[]), st.integers(1, 50))
def test_the_size_of_blocks_does_not_matter(case, size):
    def results():
        X = case.sequences
        rows = {name: flat(getattr(model, name)(X)) for name in row_methods(model)}
        return rows | {
            "bound": float(model.loss_bound(X)),
            "rate": model.rate_function(model.posterior_.sample(9, 0), X),
        }

    model = case.fit()
    with mock.patch.multiple("skmarkov._recursions.passes", BLOCK_SIZE=0, SHORTEST_BLOCK=size, KEPT_SIZE=100 * size):
        in_small_blocks = results()
    assert_close(in_small_blocks, results())


@given(cases(["labels"], hidden=[]), st.integers(1, 20))
def test_the_size_of_a_streams_batches_does_not_matter(case, size):
    x = case.sequences[0]
    assume(set(x[:40, 0]) >= {0, 1, 2})
    stream = clone(case.estimator).set_params(model="categorical")
    for batch in np.split(x, range(40, len(x), size))[:4]:
        stream.partial_fit(batch)
    whole = case.fit(x[: 40 + 3 * size], model="categorical")
    assert_allclose(stream.transition_matrix_, whole.transition_matrix_, atol=0.02)


@given(cases())
def test_probabilities_sum_to_one_and_only_gaps_go_unscored(case):
    model, X = case.fit(), case.sequences
    laws = [flat(getattr(model, name)(X)) for name in ("predict_proba", "transform") if hasattr(model, name)]
    laws += [model.posterior_[name].mean() for name in ("transition", "emission") if name in model.posterior_]
    if case.kind == "labels":
        laws += [forecast.proba for forecast in model.forecast(X, 3)]
    for law in laws:
        assert law.min() >= 0
        assert_allclose(law.sum(-1), 1)
    is_missing = np.isnan(np.concatenate(X))
    assert_array_equal(
        np.isfinite(flat(model.score_steps(X))), ~(is_missing.all(1) if case.is_hidden else is_missing.any(1))
    )
    assert not np.isnan([model.risk_bound_, float(model.loss_bound(X))]).any()


def spells(path, word):
    return "".join(map(str, word)) in "".join(str(int(symbol)) for symbol in np.ravel(path))


@given(
    cases(observed=[], hidden=[own for own in HIDDEN if own[1].get("loss") != "direct"]),
    st.sampled_from([(1, 1), (0, 1, 0), (1, 1, 1), (1, 0), (0, 0, 1)]),
)
def test_no_hidden_path_spells_a_forbidden_word(case, word):
    assume(case.estimator.potential is None)
    model, x = case.fit(forbidden=[word], initial="learn"), case.sequences[0]
    paths = [model.predict(x), *model.sample_paths(x, 10).T, model.sample(200, return_symbols=True)[1]]
    assert not any(spells(path, word) for path in paths)


@given(cases(["labels"], hidden=[]), st.lists(st.integers(0, 2), min_size=2, max_size=3))
def test_no_observed_chain_spells_a_forbidden_word(case, word):
    assume(len(word) <= case.estimator.order + 1)
    kept = []
    for label in case.sequences[0][~np.isnan(case.sequences[0])].astype(int).tolist():
        kept += [label] * ([*kept, label][-len(word) :] != word)
    model = case.fit(kept, model=CategoricalChain([0, 1, 2], [tuple(word)]))
    assert not spells(model.sample(300), word)
    assert model.score_steps(word)[-1] == -np.inf


@given(cases(), st.integers(1, 59))
def test_no_result_for_a_row_sees_the_future(case, cut):
    model, x = case.fit(), case.sequences[0]
    causal = ["transform", "score_steps"] if case.is_hidden else row_methods(model)
    for name in causal:
        assert_allclose(getattr(model, name)(x[:cut]), getattr(model, name)(x)[:cut], atol=1e-9, err_msg=name)


@given(cases())
def test_a_fit_changes_neither_its_input_nor_its_parameters(case):
    model = clone(case.estimator)
    before = joblib.hash([case.sequences, model.get_params()])
    answers(model.fit(case.sequences), case.sequences)
    assert joblib.hash([case.sequences, model.get_params()]) == before


@given(cases())
def test_refits_and_pickles_change_nothing(case):
    model, X = case.fit(), case.sequences
    expected = answers(model, X), model.sample(20), repr(model.forecast(X, 2)), repr(model.loss_bound(X))
    for twin in pickle.loads(pickle.dumps(model)), model.fit(X):
        assert_equal((answers(twin, X), twin.sample(20), repr(twin.forecast(X, 2)), repr(twin.loss_bound(X))), expected)
