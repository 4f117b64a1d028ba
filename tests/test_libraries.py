"""Installs that cannot be written to or were upgraded, and the libraries around the estimators."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.callback import ScoringMonitor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import skmarkov
from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, plot
from skmarkov.models import CategoricalChain

PACKAGE = Path(skmarkov.__file__).parent
Z = np.tile(np.repeat([0, 1], 25), 4)
X = (5.0 * Z + np.random.default_rng(0).normal(size=200))[:, None]
HIDDEN = GibbsPosteriorSFT(n_components=2, min_ess=100, random_state=0)


@pytest.fixture(scope="module")
def hidden():
    return clone(HIDDEN).fit(X)


def run(program, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment = inherited | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"} | environment
    return subprocess.check_output([sys.executable, "-c", program], cwd=folder, env=environment, text=True).split()


def test_only_one_module_caches_machine_code():
    assert [path.name for path in PACKAGE.rglob("*.py") if "cache=True" in path.read_text("utf-8")] == ["_compiled.py"]


def test_an_install_runs_where_no_cache_can_be_made(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "skmarkov", ignore=shutil.ignore_patterns("__pycache__"))
    for module in copy.rglob("__init__.py"):  # a file in the folder's place stops even a user who may write anywhere
        (module.parent / "__pycache__").touch()
    nowhere = str(copy / "__pycache__")
    program = "from skmarkov import chains; print(*chains.stationary([[0.5, 0.5], [1, 0]]).round(3))"
    assert run(program, tmp_path, HOME=nowhere, XDG_CACHE_HOME=nowhere) == ["0.667", "0.333"]


def test_a_change_in_inlined_code_reaches_cached_kernels(tmp_path):
    package = tmp_path / "skmarkov"
    package.mkdir()
    shutil.copy(PACKAGE / "_compiled.py", package)
    kernel = "from skmarkov._compiled import compiled\n{}\n@compiled\ndef {}():\n    return {}\n"
    files = {
        "__init__": "",
        "sizes": "SIZE = 100",
        "inner": kernel.format("", "inner", 1),
        "middle": kernel.format("from skmarkov.inner import inner", "middle", "inner()"),
        "outer": kernel.format(
            "from skmarkov.middle import middle\nfrom skmarkov.sizes import SIZE", "outer", "middle() + SIZE"
        ),
    }

    def result_and_hits(**changed):
        for name, text in changed.items():
            (package / f"{name}.py").write_text(text)
        return run("from skmarkov.outer import outer; print(outer(), len(outer.stats.cache_hits))", tmp_path)

    assert result_and_hits(**files) == ["101", "0"]
    assert result_and_hits() == ["101", "1"]
    assert result_and_hits(inner=kernel.format("", "inner", 2)) == ["102", "0"]
    assert result_and_hits(sizes="SIZE = 200") == ["202", "0"]


def test_without_compilation_chains_run_and_hidden_models_say_why_not():
    program = """
import skmarkov
print(*skmarkov.TemperedVBMarkov(1, prior={"transition": 1}).fit(list("aabab")).transition_matrix_[0].round(3))
try:
    skmarkov.GibbsPosteriorSFT(n_components=2).fit([[0.5], [1.5], [0.2], [1.7]])
except RuntimeError as error:
    print(error)
"""
    words = run(program, PACKAGE.parent, NUMBA_DISABLE_JIT="1")
    assert words[:2] == ["0.4", "0.6"]
    assert words[-2:] == ["Unset", "NUMBA_DISABLE_JIT."]


@pytest.mark.parametrize(
    "change", ["del sklearn.callback.with_callbacks", "sklearn.callback.CallbackContext.subcontext = lambda self: 0"]
)
def test_a_change_in_the_callback_module_does_not_break_fit(change):
    program = f"""
import sklearn.callback, sklearn.model_selection, sklearn.pipeline
{change}
from skmarkov import TemperedVBMarkov
model = TemperedVBMarkov().fit([[0.5], [1.5], [0.2], [1.7]])
print(model.converged_, hasattr(model, "set_callbacks"))
"""
    assert run(program, PACKAGE.parent) == ["True", "False"]


@pytest.mark.parametrize("estimator", [TemperedVBMarkov(), HIDDEN], ids=["observed", "hidden"])
def test_the_scoring_monitor_gets_what_it_needs(estimator):
    monitor = ScoringMonitor(scoring={"score": lambda model, X, y: model.score(X)})
    model = clone(estimator).set_callbacks(monitor).fit(X)
    assert monitor.get_logs().data[0]["score"] == model.score(X)


class Counter:
    def __init__(self, stops):
        self.stops = stops
        self.n_stages = 0

    def setup(self, estimator, context): ...

    def teardown(self, estimator, context): ...

    def on_fit_task_begin(self, estimator, context): ...

    def on_fit_task_end(self, estimator, context):
        self.n_stages += 1
        return self.stops


@pytest.mark.parametrize("method", ["sample", "vb"])
def test_a_request_to_stop_leaves_a_usable_fit(method):
    estimator = clone(HIDDEN).set_params(method=method, min_ess=5000)
    patient, hasty = Counter(stops=False), Counter(stops=True)
    clone(estimator).set_callbacks(patient).fit(X)
    with pytest.warns(UserWarning, match="callback"):
        model = estimator.set_callbacks(hasty).fit(X)
    assert hasty.n_stages <= patient.n_stages
    assert not model.converged_
    assert np.mean(model.predict(X) == Z) > 0.95


@pytest.mark.parametrize(("library", "frame"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_gives_a_frame_for_each_sequence(library, frame):
    model = clone(HIDDEN).set_output(transform=library)
    for sequences in [X[:120], X[120:]], X.reshape(2, 100, 1):
        parts = model.fit_transform(sequences)
        assert [type(part) for part in parts] == [frame, frame]
        assert list(parts[1].columns) == ["symbol_0", "symbol_1"]
        assert_allclose(parts[1], model.transform(sequences[1]))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_pipeline_may_pass_its_target_through():
    assert make_pipeline(clone(HIDDEN), LogisticRegression()).fit(X, Z).score(X, Z) > 0.95
    with pytest.raises(UserWarning, match="symbols="):
        clone(HIDDEN).fit(X, Z)
    with pytest.raises(ValueError, match="lengths"):
        clone(HIDDEN).fit_transform(X, [50] * 4)


def test_cross_validated_probabilities_line_up_or_say_why_not():
    letters = np.array(list("aab" * 10 + "bbc" * 10))
    with pytest.warns(UserWarning, match="do not line up"):
        cross_val_predict(TemperedVBMarkov(), letters, cv=2, method="predict_proba")
    declared = TemperedVBMarkov(model=CategoricalChain(states=list("abc")))
    proba = cross_val_predict(declared, letters, cv=2, method="predict_proba")
    assert_allclose(proba[:30], declared.fit(letters[30:]).predict_proba(letters[:30]))
    with pytest.raises(AttributeError, match="leave out y"), pytest.warns(UserWarning):
        cross_val_predict(declared, letters, np.roll(letters, -1), cv=2, method="predict_proba")


HOURS = pd.date_range("2021-03-01 09:00", periods=200, freq="h", tz="Asia/Tokyo")


@pytest.mark.parametrize(
    "given",
    [
        {"X": pd.Series(X[:, 0], HOURS)},
        {"X": X, "time": pd.Series(HOURS)},
        {"X": X, "time": pl.from_pandas(pd.Series(HOURS))},
        {"X": X, "time": list(HOURS.to_pydatetime())},
    ],
    ids=["index", "pandas", "polars", "list"],
)
@pytest.mark.parametrize("display", [plot.StateDisplay, plot.ForecastDisplay])
def test_plots_keep_the_time_zone(hidden, display, given):
    ax = display.from_estimator(hidden, **given).ax_
    last = ax.lines[0].get_xydata()[-1, 0]
    assert mdates.num2date(last) == HOURS[-1]
    assert mdates.DateFormatter("%H", ax.xaxis.get_units())(last) == "16"
    plt.close(ax.figure)
