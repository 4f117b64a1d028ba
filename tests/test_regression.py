"""Covariates on the values of a hidden model, against enumeration and published values."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit, logsumexp

from skmarkov import GibbsPosteriorSFT, datasets, inspection
from skmarkov.losses import ByColumns, Gaussian, Regression, SwitchingMean

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MOVES = np.array([[0.9, 0.1], [0.2, 0.8]])
START = np.array([2, 1]) / 3
EFFECT = np.array([[0.5, -0.3], [-0.2, 0.4]])
LEVEL = np.array([0.4, 0.7])
OTHER = np.array([0.5, 2.0])
# loss: the names of its level and other parameter, its link and inverse, and its law in SciPy
FAMILIES = {
    "gaussian": (["location", "scale"], (np.array, np.array), stats.norm),
    "student_t": (["location", "scale"], (np.array, np.array), lambda mean, scale: stats.t(4, mean, scale)),
    "poisson": (["rate"], (np.log, np.exp), lambda mean, _: stats.poisson(mean)),
    "gamma": (["mean", "shape"], (np.log, np.exp), lambda mean, shape: stats.gamma(shape, scale=mean / shape)),
    "negative_binomial": (
        ["mean", "dispersion"],
        (np.log, np.exp),
        lambda mean, dispersion: stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean)),
    ),
    "bernoulli": (["probability"], (logit, expit), lambda mean, _: stats.bernoulli(mean)),
}


def law_of(name, inputs, symbols, effect=EFFECT, level=LEVEL):
    _, (link, inverse), law = FAMILIES[name]
    return law(inverse(link(level[symbols]) + (effect[symbols] * inputs).sum(-1)), OTHER[symbols])


def log_density(law, values):
    return law.logpmf(values) if hasattr(law.dist, "pmf") else law.logpdf(values)


def known(name, switching=True):
    fixed = dict(zip(FAMILIES[name][0], [LEVEL, OTHER], strict=False))
    fixed |= {"transition": MOVES, "effect": EFFECT if switching else EFFECT[0]}
    return GibbsPosteriorSFT(Regression(name, ["dose", "sex"], switching), fixed=fixed, random_state=0)


def simulated(name, n_rows, **truth):
    rng = np.random.default_rng(0)
    symbols = np.cumsum(rng.random(n_rows) < 0.04) % 2
    inputs = np.c_[rng.normal(2, 1, n_rows), np.arange(n_rows) % 3 == 0]
    values = law_of(name, inputs, symbols, **truth).rvs(random_state=rng).astype(float)
    return pd.DataFrame({"dose": inputs[:, 0], "y": values, "sex": np.where(inputs[:, 1], "M", "F")}), inputs


@pytest.mark.parametrize("switching", [True, False])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_likelihood_is_the_sum_over_every_path(name, switching):
    X, inputs = simulated(name, 7)
    X.loc[2, "y"] = X.loc[4] = np.nan
    paths = np.array(list(product([0, 1], repeat=7)))
    logs = log_density(law_of(name, inputs, paths, EFFECT if switching else EFFECT[[0, 0]]), X["y"].to_numpy())
    prior = np.log(START[paths[:, 0]]) + np.log(MOVES[paths[:, :-1], paths[:, 1:]]).sum(1)
    expected = logsumexp(prior + logs[:, X["y"].notna()].sum(1))
    model = known(name, switching).fit(X)
    assert_allclose([model.log_partition_, 5 * model.score(X)], expected, rtol=1e-9)
    assert model.certificate_.n_steps == 5
    assert np.isnan(inspection.residuals(model, X)).tolist() == X["y"].isna().tolist()


@pytest.mark.parametrize("name", FAMILIES)
def test_forecasts_samples_and_residuals_follow_the_covariates(name):
    X, _ = simulated(name, 20)
    model = known(name).fit(X)
    laws = model.transform(X)[-1] @ np.array([MOVES, MOVES @ MOVES])
    means = law_of(name, np.array([[[0, 1]], [[3, 1]]]), np.arange(2)).mean()
    forecast = model.forecast(X, 2, covariates={"dose": [0, 3], "sex": "M"})
    assert_allclose(forecast.mean[:, 0], (laws * means).sum(1))

    inputs = simulated(name, 3000)[0].drop(columns="y")
    values, symbols = model.sample(3000, covariates=inputs, return_symbols=True)
    law = law_of(name, np.c_[inputs["dose"], inputs["sex"] == "M"], symbols)
    errors = (values[:, 0] - law.mean()) / law.std()
    assert abs(errors.mean()) < 0.06 and abs(errors.std() - 1) < 0.1
    scores = inspection.residuals(model, inputs.assign(y=values)[X.columns])
    assert stats.kstest(scores, "norm").pvalue > 0.001


@pytest.mark.parametrize("name", FAMILIES)
def test_default_fits_recover_effects_far_from_zero(name):
    effect = np.array([[1.0, -0.5], [-1.0, 0.5]])
    level = FAMILIES[name][1][1](np.array([-2.0, 4.0]))
    X, _ = simulated(name, 1500, effect=effect, level=level)
    X["dose"] = 1000 * (X["dose"] + 5)
    model = GibbsPosteriorSFT(Regression(name, ["dose", "sex"]), min_ess=300, random_state=0).fit(X)
    found = model.posterior_["effect"]
    order = np.argsort(-found.mean()[:, 0, 0])
    errors = (found.mean()[order, 0] - effect / [1000, 1]) / found.std()[order, 0]
    assert np.abs(errors).max() < 3.5
    assert np.all(found.std()[:, 0, 0] < 0.3 / 1000)
    assert "effect[0, sex[M]]" in model.posterior_.entry_names("effect")


def test_the_prior_of_a_level_is_the_users_at_covariates_zero():
    X, _ = simulated("poisson", 60)
    model = GibbsPosteriorSFT(Regression("poisson", ["dose", "sex"]), n_components=1, random_state=0)
    model.set_params(prior={"rate": stats.uniform(3, 0.01)}).fit(X)
    assert_allclose(model.posterior_["rate"].interval(1), 3.005, atol=0.005)
    model.set_params(prior=None, fixed={"rate": 3}).fit(X)
    assert model.posterior_["rate"].std() == 0


def test_the_evidence_of_one_symbol_matches_its_closed_form():
    X, inputs = simulated("gaussian", 40)
    prior = {"location": stats.norm(0, 2), "effect": stats.norm(0, 2)}
    model = GibbsPosteriorSFT(Regression("gaussian", ["dose", "sex"]), n_components=1, random_state=0)
    model.set_params(prior=prior, fixed={"scale": 1}).fit(X)
    covariance = np.eye(40) + 4 * (1 + inputs @ inputs.T)
    assert_allclose(model.log_partition_, stats.multivariate_normal(cov=covariance).logpdf(X["y"]), atol=0.06)


def test_statas_switching_regression_of_the_federal_funds_rate():
    X = datasets.load_taylor_rule(as_frame=True).data
    rule = Regression(Gaussian(tied=True), ["last_rate", "output_gap", "inflation"])
    model = GibbsPosteriorSFT(rule, random_state=0).fit(X)
    published = {
        "location": [[-0.0944924], [0.6554954]],
        "effect": [[[0.9292574, 0.0343072, 0.2125275]], [[0.8314458, 0.1355425, -0.0273928]]],
        "scale": [0.5764495],
        "transition": [[0.7885422, 0.2114578], [0.2720712, 0.7279288]],
    }
    best = inspection.maximum_likelihood(model, X)
    assert round(best.log_likelihood, 5) == -229.25614
    for name, values in published.items():
        low, high = model.posterior_[name].interval()
        assert np.all((low < values) & (values < high))
        assert_allclose(best.params[name], values, atol=1e-4)
    assert pickle.loads(pickle.dumps(model)).score(X) == model.score(X)


def test_filardos_time_varying_probabilities():
    X = datasets.load_filardo(as_frame=True).data
    model = GibbsPosteriorSFT(SwitchingMean(4), covariates="leading", random_state=0).fit(X)
    best = inspection.maximum_likelihood(model, X)
    assert round(best.log_likelihood, 4) == -586.5718
    published = {"location": [[-0.865888], [0.517298]], "transition_effect": [[[0], [0.99457]], [[-1.77021], [0]]]}
    for name, values in published.items():
        low, high = model.posterior_[name].interval()
        assert np.all((low <= values) & (values <= high))
        assert_allclose(best.params[name], values, atol=1e-3)


def test_groups_of_columns_and_moves_may_share_covariates():
    X, inputs = simulated("poisson", 30)
    X["size"] = np.random.default_rng(1).normal(size=30)
    X["sky"] = ["dry", "wet", "wet"] * 10
    X.loc[3, "y"] = np.nan
    loss = ByColumns(
        [
            ("count", Regression("poisson", ["dose", "sex"]), ["y"]),
            ("sky", "categorical", ["sky"]),
            ("size", Regression("gaussian", "dose", switching=False), ["size"]),
        ]
    )
    fixed = {
        "count__rate": 0.4,
        "count__effect": EFFECT[0],
        "sky__emission": [0.25, 0.75],
        "size__location": 1,
        "size__effect": -0.5,
        "size__scale": 2,
    }
    model = GibbsPosteriorSFT(loss, fixed=fixed, covariates=["sex"], min_ess=100, random_state=0).fit(X)
    expected = np.nan_to_num(law_of("poisson", inputs, 0).logpmf(X["y"]))
    expected += np.log(np.where(X["sky"] == "dry", 0.25, 0.75)) + stats.norm.logpdf(X["size"], 1 - X["dose"] / 2, 2)
    assert_allclose(model.score_steps(X), expected)
    forecast = model.forecast(X, 1, covariates={"dose": 4, "sex": "F"})
    assert_allclose([forecast["count"].mean.item(), forecast["size"].mean.item()], [0.4 * np.exp(2), -1])
    assert model.sample(4).shape == (4, 3)
    assert inspection.residuals(model, X).shape == (30, 3)


def test_a_level_that_rounding_would_hide_is_reported():
    X, _ = simulated("bernoulli", 300, effect=np.full((2, 2), -3.0), level=expit(np.array([7.0, 7.0])))
    model = GibbsPosteriorSFT(Regression("bernoulli", ["dose", "sex"]), n_components=1, min_ess=100, random_state=0)
    with pytest.raises(ValueError, match=r"'dose' lies .* Subtract a typical value"):
        model.fit(X.assign(dose=X["dose"] + 2000))
    with pytest.warns(UserWarning, match="Subtract a typical value"):
        model.fit(X.assign(dose=X["dose"] + 15))


@pytest.mark.parametrize(
    ("loss", "change", "message"),
    [
        (Regression("categorical", ["dose", "sex"]), {}, "Regression takes"),
        (Regression(Gaussian("full"), ["dose", "sex"]), {}, "independent columns"),
        (Regression("gaussian", []), {}, "needs the names"),
        (Regression("gaussian", ["dosis"]), {}, "'dosis' is not among"),
        (Regression("gaussian", ["dose", "sex"]), {"dose": 1.0}, "'dose' has one value"),
        (Regression("gaussian", ["dose", "sex"]), {"dose": [1, np.nan] * 5}, "'dose' is missing.*row 1 of X"),
        (Regression("poisson", ["dose", "sex"]), {}, "column 'y'"),
    ],
)
def test_bad_regressions(loss, change, message):
    with pytest.raises(ValueError, match=message):
        GibbsPosteriorSFT(loss).fit(simulated("gaussian", 10)[0].assign(**change))


def test_a_forecast_asks_for_the_covariates_that_change():
    X, _ = simulated("gaussian", 10)
    with pytest.raises(ValueError, match="'dose' changes"):
        known("gaussian").fit(X).forecast(X, 2, covariates={"sex": "F"})
