"""The displays of prevalence, of covariates and of several sequences, against closed forms."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov
from skmarkov.plot import StateDisplay
from skmarkov.plot.transitions import CovariateDisplay, PrevalenceDisplay

plt.switch_backend("agg")

STEP = np.array([[0.7, 0.2, 0.1], [0, 0.6, 0.4], [0, 0, 1]])
COHORT = [np.array(list(path)) for path in ("aaab", "aac", "ab", "abbc", "bc")]
RATES = np.array([[-0.3, 0.3], [0.1, -0.1]])
KNOWN = {"location": [0, 5], "scale": 1, "transition": [[0.9, 0.1], [0.1, 0.9]]}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def cohort():
    return TemperedVBMarkov(fixed={"transition": STEP}).fit(COHORT)


@pytest.fixture(scope="module")
def dosed():
    rng = np.random.default_rng(0)
    dose, arm = rng.uniform(-2, 2, 500), rng.choice(["$x$", "y"], 500)
    state = np.roll(rng.random(500) < special.expit(dose), 1)
    frame = pd.DataFrame({"state": np.where(state, "on", "off"), "dose": dose, "arm": arm})
    return TemperedVBMarkov(covariates=["dose", "arm"], random_state=0).fit(frame), frame


def test_prevalence_allows_for_those_who_drop_out():
    display = PrevalenceDisplay.from_estimator(cohort(), COHORT, times=[0, 1, 2, 3])
    predicted = [[0.8, 0.2, 0] @ matrix_power(STEP, steps) for steps in range(4)]
    assert_allclose([line.get_ydata() for line in display.lines_], np.transpose(predicted))
    # After step 1 the third sequence is lost, so the fourth speaks for both that are in b.
    observed = [[0.8, 0.2, 0], [0.4, 0.4, 0.2], [0.2, 0.4, 0.4], [0, 0.2, 0.8]]
    assert_allclose([points.get_ydata() for points in display.points_], np.transpose(observed))
    assert list(PrevalenceDisplay.from_estimator(cohort(), COHORT, states=["c"]).states) == ["c"]


def test_prevalence_in_continuous_time_counts_from_each_first_visit():
    visits = pd.DataFrame({"id": [7, 7, 7, 3, 3], "year": [10, 10.5, 12, 1, 3.5], "state": list("abbab")})
    settings = {"sequence_column": "id", "time_column": "year", "fixed": {"intensity": RATES}}
    display = PrevalenceDisplay.from_estimator(TemperedVBMarkov(**settings).fit(visits), visits, times=[0.4, 1.5])
    assert_allclose(display.predicted, [linalg.expm(span * RATES)[0] for span in (0.4, 1.5)])
    assert_allclose(display.observed, [[1, 0], [0.5, 0.5]])


def test_prevalence_of_a_hidden_model_is_of_its_decoded_symbols():
    series = [np.array([[0.0], [0.0], [5.0]]), np.array([[0.0], [5.0], [5.0]])]
    display = PrevalenceDisplay.from_estimator(GibbsPosteriorSFT(fixed=KNOWN).fit(series), series)
    assert_allclose([display.observed[:, 1], display.predicted[:, 1]], [[0, 0.5, 1], [0, 0.1, 0.18]])


def test_the_band_against_a_covariate_holds_the_true_curve(dosed):
    display = CovariateDisplay.from_estimator(*dosed, moves=[("off", "on")], confidence=0.99)
    dose = display.lines_[0].get_xdata()
    assert_allclose(dose[[0, -1]], [dosed[1]["dose"].min(), dosed[1]["dose"].max()])
    low, high = (end[:, 0] for end in display.interval)
    assert np.all((low < special.expit(dose)) & (special.expit(dose) < high) & (high - low < 0.4))
    assert display.lines_[0].get_label() == "off → on"


def test_a_covariate_of_labels_is_drawn_as_points(dosed):
    display = CovariateDisplay.from_estimator(*dosed, "arm", others={"dose": 2})
    assert display.moves == [("off", "on"), ("on", "off")]
    assert_allclose(display.mean, [special.expit([2, -2])] * 2, atol=0.12)
    assert [label.get_text() for label in display.ax_.get_xticklabels()] == [r"\$x\$", "y"]


def test_several_sequences_get_a_lane_each():
    frame = pd.DataFrame({"id": list("pqpqp"), "level": [0.0, 5, 0, 5, 5]})
    model = GibbsPosteriorSFT(fixed=KNOWN, sequence_column="id").fit(frame)
    display = StateDisplay.from_estimator(model, frame, sequences=["q", "p"])
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == ["q", "p"]
    assert_array_equal([display.time, display.values], [[0, 1, 0, 1, 2], [5, 5, 0, 0, 5]])
    assert_allclose(display.proba[:, 1], [1, 1, 0, 0, 1], atol=1e-3)
    in_lane_p = [[path.contains_point((step, 1)) for step in (1, 2)] for path in display.bands_[1].get_paths()]
    assert np.any(in_lane_p, axis=0).tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dosed: PrevalenceDisplay.from_estimator(cohort(), COHORT[0]), "several sequences"),
        (lambda dosed: PrevalenceDisplay.from_estimator(cohort(), COHORT, times=[2, 1]), "rising"),
        (lambda dosed: PrevalenceDisplay.from_estimator(cohort(), COHORT, states=["z"]), "no state 'z'"),
        (lambda dosed: PrevalenceDisplay.from_estimator(TemperedVBMarkov(order=2).fit(COHORT), COHORT), "order 1"),
        (lambda dosed: CovariateDisplay.from_estimator(cohort(), COHORT), "without `covariates`"),
        (lambda dosed: CovariateDisplay.from_estimator(*dosed, "age"), "one of"),
        (lambda dosed: CovariateDisplay.from_estimator(*dosed, moves=("off", "on")), "list of pairs"),
    ],
)
def test_bad_input_is_named(call, message, dosed):
    with pytest.raises(ValueError, match=message):
        call(dosed)
