"""GibbsPosteriorSFT as a scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hidden_oracles import regimes
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.callback import FitCallback
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skmarkov import GibbsPosteriorSFT, losses

X, Z = regimes(400, (0.0, 3.0))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::UserWarning")
@estimator_checks.parametrize_with_checks([GibbsPosteriorSFT()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_column_names_and_set_output(check):
    check("GibbsPosteriorSFT", GibbsPosteriorSFT(n_components=1, min_ess=50))  # these test only names and containers


def test_pipeline_clone_and_pickle():
    pipeline = make_pipeline(StandardScaler(), GibbsPosteriorSFT(random_state=0), LogisticRegression()).fit(X, Z)
    assert pipeline.score(X, Z) > 0.93
    for twin in pickle.loads(pickle.dumps(pipeline)), clone(pipeline).fit(X, Z):
        assert_array_equal(twin.predict_proba(X), pipeline.predict_proba(X))


@pytest.mark.parametrize("layout", ["one sequence", "time series split", "list", "long frame"])
def test_grid_search_prefers_the_beta_of_the_true_likelihood(layout):
    model, data, cv, groups = GibbsPosteriorSFT(min_ess=100, random_state=0), X, None, None
    if layout == "time series split":
        cv = TimeSeriesSplit(3)
    elif layout == "list":
        data = np.split(X, [50, 120, 200, 260, 330])
    elif layout == "long frame":
        groups = np.tile(np.arange(4), 100)
        data = pd.DataFrame({"id": groups, "level": X.reshape(4, 100).T.ravel()})
        model, cv = model.set_params(sequence_column="id"), GroupKFold(4)
    search = GridSearchCV(model, {"beta": [0.05, 1.0]}, cv=cv, error_score="raise").fit(data, groups=groups)
    assert search.best_params_ == {"beta": 1.0}


def test_evidence_and_held_out_score_find_the_number_of_states():
    x = regimes(900, (-4.0, 0.0, 4.0))[0]
    for method in "sample", "vb":
        model = GibbsPosteriorSFT(losses.Gaussian(tied=True), method=method, min_ess=200, random_state=0)
        evidence = [model.set_params(n_components=size).fit(x).log_partition_ for size in (1, 2, 3, 4)]
        assert np.argmax(evidence) == 2
    search = GridSearchCV(model.set_params(method="sample"), {"n_components": [2, 3, 4]}, cv=2).fit(x)
    assert search.best_params_ == {"n_components": 3}


def test_evidence_finds_the_order():
    rng, y = np.random.default_rng(0), [0, 1]
    for flip in rng.random(600) < 0.1:
        y.append(y[-1] ^ y[-2] ^ flip)
    evidence = [GibbsPosteriorSFT("direct", order=order, random_state=0).fit(y).log_partition_ for order in (1, 2, 3)]
    assert np.argmax(evidence) == 1


class Recorder(FitCallback):
    def __init__(self, interrupt_at=None):
        self.tasks, self.interrupt_at = [], interrupt_at

    def setup(self, estimator, context): ...

    def teardown(self, estimator, context): ...

    def on_fit_task_begin(self, estimator, context): ...

    def on_fit_task_end(self, estimator, context):
        self.tasks.append(context.task_name)
        if context.task_name == self.interrupt_at:
            raise KeyboardInterrupt


def test_callbacks_see_progress_and_an_interruption_keeps_the_earlier_fit():
    recorder = Recorder()
    model = GibbsPosteriorSFT(random_state=0).set_callbacks(recorder).fit(X)
    assert list(dict.fromkeys(recorder.tasks)) == ["search", "modes", "importance sampling", "posterior", "fit"]
    before = model.transform(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_callbacks(Recorder("modes")).fit(np.c_[X, -(X**3)])
    assert_array_equal(model.transform(X), before)
