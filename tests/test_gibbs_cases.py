"""Hard inputs for hidden models, and the errors that bad ones get."""

import re

import numpy as np
import pytest
from hidden_oracles import covers, log_partition, regimes, sticky
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from skmarkov import GibbsPosteriorSFT, losses

Z = np.tile(np.repeat([0, 1], 25), 4)
X = (5.0 * Z + np.random.default_rng(0).normal(size=200))[:, None]
KNOWN = {"location": [0, 5], "scale": 1, "transition": sticky(2)}


def fit(data, *args, **settings):
    return GibbsPosteriorSFT(*args, **{"random_state": 0} | settings).fit(data)


def test_an_outlier_does_not_underflow():
    assert_allclose(fit([[0.0], [60.0], [0.0]], fixed=KNOWN).log_partition_, -1520.555066, atol=1e-6)


def test_structural_zeros_do_not_underflow():
    x = np.repeat([5.0, 0.0], [100, 200])[:, None]
    model = fit(x, initial="learn", fixed=KNOWN | {"transition": [[0.9, 0.1], [0, 1]], "initial": [1, 0]})
    assert_allclose(model.log_partition_, -1557.184354, atol=1e-6)
    assert_allclose(model.predict_proba(x)[:-1, 0], 1, atol=1e-5)
    assert not model.predict(x).any()
    assert not model.sample_paths(x, 5)[:-1].any()


def test_one_underflowing_draw_among_others():
    x, transition = np.repeat([5.0, 0.0], [300, 500])[:, None], np.array([[0.9, 0.1], [1e-250, 1]])
    model = fit(x, initial="learn", fixed=KNOWN | {"initial": [1, 0]})
    transitions = np.array([sticky(2), transition] * 70)
    expected = log_partition(transitions[:2], [1, 0], -stats.norm([0, 5]).logpdf(x))
    assert_allclose(-800 * model.rate_function({"transition": transitions}, x), np.tile(expected, 70))


@pytest.mark.parametrize(("factor", "offset"), [(1e-4, 0), (1, 1e9), (1e12, 0), (1e-30, 0)])
@pytest.mark.parametrize("method", ["sample", "vb"])
def test_units_do_not_matter(factor, offset, method):
    x = X * factor + offset
    model = fit(x, method=method)
    assert_array_equal(model.predict(x), fit(X).predict(X))
    assert_allclose(model.posterior_["scale"].mean().ravel() / factor, [0.94, 0.99], atol=0.03)
    coefs = [fit(data, "autoregressive", n_components=1, method=method).posterior_["coef"].mean() for data in (x, X)]
    assert_allclose(*coefs, atol=0.01)


def test_narrow_dtypes_are_widened():
    narrow = (X + 1e4).astype("f4")
    assert fit(narrow).log_partition_ == fit(narrow.astype(float)).log_partition_
    labels = (255 * Z).astype(np.uint8)
    assert_array_equal(fit(labels, "zero_one", beta=5).predict(labels), labels)


def test_a_scale_does_not_collapse():
    x = np.r_[np.zeros(100), np.random.default_rng(0).normal(3, 1, 100)][:, None]
    model = fit(x)
    assert np.isfinite(model.score(x))
    assert np.all(model.posterior_.draws["scale"] > 0)
    assert_array_equal(model.predict(x), np.repeat([0, 1], 100))


def test_states_far_apart_keep_their_own_scales():
    x = X + 1e6 * Z[:, None]
    assert_allclose(fit(x).posterior_["scale"].mean().ravel(), [0.94, 0.99], atol=0.04)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_constant_and_duplicate_columns():
    constant = np.full((30, 1), 4.0)
    assert_allclose(fit(constant, "autoregressive").forecast(constant, 2).mean, 4, atol=0.2)
    twice = np.c_[X, X] * 1e6
    model = fit(twice, losses.Gaussian("full"))
    assert np.isfinite(model.score(twice))
    assert np.mean(model.predict(twice) == Z) > 0.99


def test_every_seed_gives_the_same_states_in_the_same_order():
    paths = [fit(X, random_state=seed).predict(X) for seed in range(20)]
    assert_array_equal(paths, [paths[0]] * 20)
    assert np.mean(paths[0] == Z) > 0.99


def test_every_seed_reaches_the_best_mode_of_five_states():
    locations = [-6.0, -3.0, 0.0, 3.0, 9.0]
    x = regimes(1500, locations)[0]
    for seed in range(20):
        model = fit(x, n_components=5, min_ess=100, random_state=seed)
        assert_allclose(model.posterior_["location"].mean().ravel(), locations, atol=0.3)


def test_a_rare_state_is_not_lost_in_the_subsample():
    x = regimes(30_000, (0.0, 4.0))[0]
    x[12_345:12_375] += 50 - 4 * (x[12_345:12_375] > 2)
    assert_allclose(fit(x, n_components=3, min_ess=100).posterior_["location"].mean().ravel(), [0, 4, 50], atol=0.7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_too_many_states_lower_the_evidence():
    model = fit(X, n_components=4)
    assert -np.inf < model.log_partition_ < fit(X).log_partition_
    assert model.converged_ == (model.posterior_.ess >= 1000)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_untrustworthy_approximation_gives_way_to_sampling():
    assert fit(X[:60], n_components=3, min_ess=100, method="vb").method_ == "sample"


def test_gaps_are_summed_over():
    x = X.copy()
    x[::10] = np.nan
    model = fit(x)
    assert_array_equal(np.isnan(model.score_steps(x)), np.isnan(x[:, 0]))
    assert model.certificate_.n_steps == 180
    assert covers(model.posterior_["location"], [0, 5], 0.99)


def test_sequences_of_one_row_leave_the_prior_of_the_transitions():
    transition = fit(list(X[:, None]), initial="learn", prior={"transition": 1}).posterior_["transition"]
    assert_allclose(transition.mean(), 0.5, atol=0.04)
    assert_allclose(transition.std(), np.sqrt(1 / 12), atol=0.02)


def test_transform_does_not_look_ahead():
    model = fit(X, fixed=KNOWN)
    assert_allclose(model.transform([[0.0], [2.5], [5.0]])[1], [0.9, 0.1], atol=1e-5)


def test_a_forbidden_word_never_appears():
    model = fit(Z ^ (np.arange(200) % 2), "zero_one", forbidden=[(1, 1, 1), (0, 0, 0)])
    for path in (model.predict(Z), model.sample_paths(Z)[:, 0], model.sample(500)[:, 0]):
        text = "".join(map(str, path))
        assert "111" not in text
        assert "000" not in text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "gauss"}, "must be one of"),
        ({"beta": 0}, "beta"),
        ({"beta": np.nan}, "beta is NaN"),
        ({"n_components": 0}, "n_components"),
        ({"order": 1.5}, "order"),
        ({"initial": "given"}, "initial"),
        ({"method": "nuts"}, "method"),
        ({"confidence": 95}, "confidence"),
        ({"potential": np.sum}, "thermo.Custom"),
        ({"forbidden": [(1, 0)], "initial": "stationary"}, "initial='learn'"),
        ({"forbidden": [(2, 2)]}, "2"),
        ({"prior": {"mean": stats.norm()}}, "parameters are"),
        ({"prior": {"location": 3}}, "frozen"),
        ({"prior": {"scale": stats.uniform(-2, 1)}}, "put mass"),
        ({"prior": {"transition": stats.norm()}}, "Dirichlet"),
        ({"fixed": {"location": [1, 2, 3]}}, r"shape is \(2, 1\)"),
        ({"fixed": {"scale": 0}}, "between"),
        ({"fixed": {"transition": [[0.5, 0.6], [0.5, 0.5]]}}, "sum to 1"),
        ({"fixed": {"transition": np.eye(2)}, "initial": "stationary"}, "initial='learn'"),
        ({"forbidden": [(1, 1)], "fixed": {"transition": sticky(2)}}, "forbidden word"),
        ({"loss": "poisson"}, "needs counts"),
        ({"loss": "categorical"}, "holds fractions"),
        ({"loss": lambda params, symbols, y: y[:, 0]}, "must return shape"),
        ({"loss": lambda params, symbols, y: y * np.nan}, "returned NaN"),
        ({"loss": losses.Autoregressive(500)}, "lacks the earlier rows"),
        ({"loss": losses.ByColumns([("a", "gaussian", [3])])}, "asks for columns"),
        ({"n_components": 500}, "The limit is"),
        ({"order": 40}, "limit"),
    ],
)
def test_bad_settings_name_their_cause_and_keep_the_earlier_fit(settings, message):
    model = fit(X, fixed=KNOWN)
    before = model.predict_proba(X)
    with pytest.raises((TypeError, ValueError), match=message):
        model.set_params(**{"fixed": None} | settings).fit(X)
    assert_array_equal(model.predict_proba(X), before)


def test_impossible_data_are_an_error_and_leave_nothing_fitted():
    model = GibbsPosteriorSFT("direct", forbidden=[(1, 1)])
    with pytest.raises(ValueError, match="impossible"):
        model.fit(Z)
    with pytest.raises(NotFittedError):
        model.predict(Z)
    model.fit(np.array([0, 1, 0, 0, 1, 0]))
    assert model.score(Z) == -np.inf
    assert float(model.loss_bound(Z)) == np.inf
    for method in (model.predict, model.predict_proba, model.transform, model.sample_paths, model.forecast):
        with pytest.raises(ValueError, match="No allowed path"):
            method(Z)


def test_hmmlearns_lengths_are_refused():
    with pytest.raises(ValueError, match="several sequences"):
        GibbsPosteriorSFT().fit(X, [50] * 4)


@pytest.mark.parametrize(
    ("named", "n_components", "expected"),
    [("busy", None, ["busy", "other"]), ("other", 3, ["other", "other 2", "other 3"]), (7, 2, [0, 7]), (0, 2, [0, 1])],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_symbols_may_name_only_some(named, n_components, expected):
    hints = [named if 25 <= row < 40 else None for row in range(200)]
    model = GibbsPosteriorSFT(n_components=n_components, min_ess=200, random_state=0).fit(X, symbols=hints)
    assert model.shift_.symbols.tolist() == expected
    assert np.mean((model.predict(X) == named) == Z) > 0.95


def test_minus_one_is_a_symbol_only_if_it_must_be():
    model = GibbsPosteriorSFT(min_ess=200, random_state=0)
    with pytest.raises(ValueError, match="NaN or None"):
        model.fit(X, symbols=np.where(np.arange(200) % 10, -1, Z))
    spins = np.where(np.arange(200) % 10, np.nan, 2 * Z - 1)
    assert np.mean(model.fit(X, symbols=spins).predict(X) == 2 * Z - 1) > 0.98
    assert model.set_params(n_components=2).fit(X, symbols=2 * Z - 1).shift_.symbols.tolist() == [-1, 1]


def test_the_rate_function_takes_only_true_covariances():
    x, covariance = regimes(50, [[0, 0], [0, 0]])[0], np.array([[2, 0.5], [0.5, 1]])
    model = fit(x, losses.Gaussian("full"), n_components=1, fixed={"location": 0}, min_ess=100)
    expected = -stats.multivariate_normal(cov=covariance).logpdf(x).mean()
    assert_allclose(model.rate_function({"covariance": [[covariance]]}, x), expected)
    for wrong in np.tril(covariance), 1e-12 * np.triu(covariance), [[1, 2], [2, 1]]:
        with pytest.raises(ValueError, match="symmetric, positive definite"):
            model.rate_function({"covariance": [[wrong]]}, x)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_loss_without_a_scale_warns_of_large_units():
    with pytest.warns(UserWarning, match="too narrow") as caught:
        fit(1000 * X, "squared")
    advised = float(re.search(r"Try beta=([^,]+),", str(caught[0].message))[1])
    spread = fit(1000 * X, "squared", beta=advised).posterior_["location"].std()
    assert_allclose(spread, 1000 / np.sqrt(100), rtol=0.3)  # the standard error of a mean of 100 rows
    fit(X, "squared")


def test_a_seam_that_spells_a_forbidden_word_starts_a_new_sequence():
    half = np.tile([1, 0, 0, 1, 0], 10)[:-1]
    with pytest.warns(UserWarning, match=r"\[1, 1\], at row 49 of sequence 0"):
        joined = fit(np.r_[half, half], "direct", forbidden=[(1, 1)])
    p = np.linspace(0, 1, 10_001)  # of 0 -> 1. Each half starts at 1, and has 19 such steps and 10 of 0 -> 0.
    evidence = np.trapezoid((p / (1 + p) * p**19 * (1 - p) ** 10) ** 2, p)
    assert_allclose(joined.log_partition_, np.log(evidence), atol=0.03)
    assert joined.risk_bound_ == np.inf  # the certificate is of the data as they were given


@pytest.mark.filterwarnings("ignore:.*starts a new sequence")
@pytest.mark.parametrize(("word", "period"), [((1, 1), [1, 0, 0, 1, 0]), ((0, 1, 0), [0, 1, 1, 0, 0, 1, 1])])
def test_cross_validation_survives_its_seams(word, period):
    model = GibbsPosteriorSFT("direct", forbidden=[word], min_ess=100, random_state=0)
    for length in range(100, 107):
        assert np.isfinite(cross_val_score(model, np.resize(period, length), error_score="raise")).all()


@pytest.mark.parametrize(
    ("loss", "wild", "message"),
    [("gaussian", 1.7e308, "set it to NaN"), ("squared", 1e20, "rounding"), ("poisson", 2.0**63, "rounding")],
)
def test_values_too_wild_to_compute_with_are_refused(loss, wild, message):
    x = abs(X).round()
    x[[50, 60, 70], 0] = wild, wild / 2, wild / 4
    with pytest.raises(ValueError, match=message):
        fit(x, loss)


@pytest.mark.parametrize("wild", [-999, 1e9, 9.97e36])
def test_a_wild_value_leaves_a_robust_fit_alone(wild):
    x = X.copy()
    x[60] = wild
    model = fit(x, "student_t")
    assert_allclose(model.posterior_["location"].mean().ravel(), [X[Z == 0].mean(), X[Z == 1].mean()], atol=0.15)
    assert model.score_steps(x).argmin() == 60
