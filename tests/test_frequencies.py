"""Tables of counts, and sequences with weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from tempered_oracles import autoregression, chain, walk

from skmarkov import TemperedVBMarkov
from skmarkov.models import BirthDeath, CategoricalChain

FLAT = {"transition": 1}
WEIGHTS = [3, 1, 0, 5]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_array, sparse.coo_matrix, pd.DataFrame])
def test_counts_give_the_fit_of_their_path(rng, container):
    x = chain(rng, 500, 0.8 * np.eye(12) + 0.2 * np.roll(np.eye(12), 1, axis=1))
    counts = np.bincount(12 * x[:-1] + x[1:]).reshape(12, 12)
    counted = TemperedVBMarkov().fit_counts(container(counts))
    fitted = TemperedVBMarkov(model=CategoricalChain(range(12))).fit(x)
    assert_allclose(counted.posterior_["transition"].a, fitted.posterior_["transition"].a)
    assert counted.risk_bound_ == pytest.approx(fitted.risk_bound_)
    assert counted.score(x) == pytest.approx(fitted.score(x))
    assert counted.partial_fit(x).certificate_.n_steps == 2 * 499


def test_a_frame_of_counts_names_its_states():
    counts = pd.DataFrame([[0, 2, 200, 20], [3, 80, 10, 700], [30, 90, 0, 9]], list("ABC"), list("DCAB"))
    fitted = TemperedVBMarkov().fit_counts(counts)
    assert_array_equal(fitted.states_, list("ABCD"))
    assert_allclose(fitted.transition_matrix_[:3], counts[list("ABCD")].div(counts.sum(axis=1), axis=0), atol=0.03)
    assert_array_equal(fitted.transition_matrix_[3], [0, 0, 0, 1])
    assert fitted.predict(["B"]) == "B"
    declared = TemperedVBMarkov(model=CategoricalChain(list("DCBA"))).fit_counts(counts)
    assert_allclose(declared.transition_matrix_[::-1, ::-1], fitted.transition_matrix_)


def test_the_best_rating_is_the_safest():
    counts = np.diag([200, 800, 1400, 1500, 900, 800, 80, 0]) + np.diag([20, 70, 130, 70, 70, 50, 20], 1)
    counts += np.diag([5, 50, 60, 40, 50, 10, 0], -1)
    counts[2:6, 7] = 2, 5, 8, 50
    default = TemperedVBMarkov().fit_counts(counts).transition_matrix_[:, 7]
    assert default[0] < default[3] / 4


def test_counts_for_other_models_and_of_any_size():
    moves = np.diag([10, 6, 3], 1) + np.diag([12, 9, 3], -1)
    birth = TemperedVBMarkov(1, model=BirthDeath(0, 3)).fit_counts(moves).posterior_["birth"]
    assert birth.mean() == pytest.approx((9 + 1) / (9 + 21 + 2))
    huge = TemperedVBMarkov(model=CategoricalChain(["x", "y"])).fit_counts([[3e12, 1e12], [1e12, 1e12]])
    assert_allclose(huge.predict_proba(["x"]), [[0.75, 0.25]])
    assert 0 < huge.risk_bound_ < 1e-10


@pytest.mark.parametrize(
    ("counts", "settings", "message"),
    [
        ([[1, 2, 3], [4, 5, 6]], {}, "square"),
        ([1, 2], {}, "square"),
        ([[1, -1], [1, 1]], {}, "negative"),
        ([[1, np.nan], [1, 1]], {}, "finite"),
        ([[0, 0], [0, 0]], {}, "above zero"),
        ([["a", 1], [1, 1]], {}, "only numbers"),
        (np.eye(2), {"order": 2}, "order=1"),
        (np.eye(2), {"initial": "stationary"}, "initial='given'"),
        (np.eye(2), {"model": CategoricalChain(range(3))}, "declares 3"),
        ([[1000, 1000], [1, 1]], {"model": CategoricalChain(forbidden=[(0, 1)])}, "impossible"),
    ],
)
def test_bad_counts(counts, settings, message):
    with pytest.raises(ValueError, match=message):
        TemperedVBMarkov(**settings).fit_counts(counts)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda rng, i: rng.choice(["a", "b", "c" if i != 2 else "z"], 30), {"order": 2}),
        (lambda rng, i: rng.choice([0, 1, 1, np.nan], 30), {"initial": "stationary"}),
        (lambda rng, i: rng.integers(3, size=30), {"reference": 2}),
        (lambda rng, i: rng.integers(2, size=30), {"alpha": "calibrate"}),
        (lambda rng, i: walk(rng, 30), {}),
        (lambda rng, i: (i + 1) * autoregression(rng, 30), {}),
    ],
)
def test_whole_weights_are_repeats(rng, make, settings):
    X = [make(rng, i) for i in range(4)]
    weighted = TemperedVBMarkov(**settings).fit(X, sequence_weight=WEIGHTS)
    repeated = TemperedVBMarkov(**settings).fit([x for x, n in zip(X, WEIGHTS, strict=True) for _ in range(n)])
    assert weighted.certificate_.n_steps == repeated.certificate_.n_steps
    assert weighted.elbo_ == pytest.approx(repeated.elbo_)
    assert weighted.score(X[0]) == pytest.approx(repeated.score(X[0]))


def test_weights_of_a_long_frame_go_by_first_appearance_or_by_row():
    frame = pd.DataFrame({"id": [7, 3, 7, 3, 7], "x": list("aabab")})
    for weights in [2, 5], pd.Series([2, 5, 2, 5, 2]):
        fitted = TemperedVBMarkov(1, prior=FLAT, sequence_column="id").fit(frame, sequence_weight=weights)
        assert_allclose(fitted.posterior_["transition"].a, [[6, 3], [1, 3]])
    assert_allclose(fitted.partial_fit(frame, sequence_weight=[1, 1]).posterior_["transition"].a, [[7, 4], [1, 4]])
    with pytest.raises(ValueError, match="same all along"):
        fitted.fit(frame, sequence_weight=[1, 2, 3, 4, 5])


def test_fractions_count_in_proportion_and_void_the_bound(rng):
    X = [np.array([0, 1, 1]), np.array([1, 0])]
    fitted = TemperedVBMarkov(1, prior=FLAT).fit(X, sequence_weight=[2.5, 0.25])
    assert_allclose(fitted.posterior_["transition"].a, [[1, 3.5], [1.25, 3.5]])
    assert fitted.risk_bound_ == np.inf
    assert "whole numbers" in str(fitted.certificate_)
    assert np.isfinite(TemperedVBMarkov().fit_counts([[0.9, 0.1], [0.3, 0.7]]).score([0, 1]))
    for weights, message in ([1], "each of the 2"), ([1, -1], "negative"), ([0, 0], "above zero"), ([1, 0.5], "whole"):
        with pytest.raises(ValueError, match=message):
            TemperedVBMarkov().fit([autoregression(rng, 9), autoregression(rng, 9)], sequence_weight=weights)


def test_labelled_values_are_matched_by_name():
    order = ["sun", "cloud", "rain"]
    matrix = pd.DataFrame([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.3, 0.6]], order, order)
    expected = matrix.loc[sorted(order), sorted(order)]
    x = ["sun", "sun", "rain"]  # which never shows a cloud
    assert_allclose(TemperedVBMarkov(fixed={"transition": matrix[order[::-1]]}).fit(x).transition_matrix_, expected)
    assert_allclose(TemperedVBMarkov(prior={"transition": 1e9 * matrix}).fit(x).transition_matrix_, expected, atol=1e-6)
    row = TemperedVBMarkov(order=2, prior={"transition": matrix.loc["sun"]}).fit(x).predict_proba(["rain", "rain"])[-1]
    assert_allclose(row, [0.2, 0.1, 0.7])


def test_the_margins_of_a_crosstab_are_no_state():
    x = pd.Series(list("aabcbbacca"))
    with pytest.raises(ValueError, match="margins"):
        TemperedVBMarkov().fit_counts(pd.crosstab(x.shift(), x, margins=True))
