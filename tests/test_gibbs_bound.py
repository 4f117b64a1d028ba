"""The certificate without assumptions, against the exact risk."""

import numpy as np
import pandas as pd
import pytest
from hidden_oracles import regimes
from numpy.testing import assert_allclose
from scipy import stats

from skmarkov import GibbsPosteriorSFT, datasets
from skmarkov.bounds import loss_certificate
from skmarkov.losses import Regression

CHANCE_OF_ONE = np.array([[0.5, 0.1], [0.25, 0.2]])  # given the last two symbols: a truth outside the model


def golden_mean_run(n_steps, seed):
    """Return the certificate of a golden-mean fit to a second-order chain, and the exact risk that it bounds."""
    rng, y, chance = np.random.default_rng(seed), [0, 0], []
    for uniform in rng.random(n_steps):
        chance.append(CHANCE_OF_ONE[y[-2], y[-1]])
        y.append(int(uniform < chance[-1]))
    model = GibbsPosteriorSFT(
        "zero_one", n_components=2, beta=2, forbidden=[(1, 1)], min_ess=200, random_state=seed
    ).fit(y[2:])
    p = model.predictive_draws_.draws["transition"][:, 0, 1]
    one, risk = p / (1 + p), 0
    for symbol, q in zip(y[2:], chance, strict=True):
        risk -= q * np.log(one + (1 - one) / np.e) + (1 - q) * np.log(1 - one + one / np.e)
        odds = one / (1 - one) * np.exp(2 if symbol else -2)
        one = p / (1 + odds)
    assert model.risk_bound_ == float(model.certificate_)
    return model.certificate_, model.predictive_draws_.weights @ risk / n_steps


def test_the_bound_holds_and_its_slack_alone_makes_it_so():
    runs = [golden_mean_run(60, seed) for seed in range(100)]
    assert np.mean([float(certificate) < risk for certificate, risk in runs]) <= 0.05
    assert np.mean([certificate.terms["observed loss"] < risk for certificate, risk in runs]) > 0.3


def test_the_gap_shrinks_as_the_root_of_n():
    runs = [golden_mean_run(n, 0) for n in (50, 500, 5000)]
    slacks = [certificate.terms["slack"] for certificate, _ in runs]
    assert slacks[2] < slacks[1] / 2.8 < slacks[0] / 2.8**2  # the root of 10, less the growth of log n
    assert 0 < float(runs[2][0]) - runs[2][1] < 0.03


@pytest.mark.parametrize("n_steps", [80, 300])
def test_the_capped_bound_holds_on_heavy_tails(n_steps):
    grid, failures = stats.t(2).ppf((np.arange(2000) + 0.5) / 2000), 0
    for seed in range(30):
        x = np.random.default_rng(seed).standard_t(2, (n_steps, 1))
        model = GibbsPosteriorSFT(n_components=1, min_ess=100, random_state=seed).fit(x)
        draws, cap = model.predictive_draws_, model.certificate_.terms.get("cap", np.inf)
        loss = -stats.norm(draws.draws["location"][:, 0], draws.draws["scale"][:, 0]).logpdf(grid)
        failures += model.risk_bound_ < draws.weights @ np.minimum(loss, cap).mean(1) - 1e-9
    assert failures <= 1


def fan_bound(losses, weights, cost, cap, width):
    """Return the documented bound for losses (n_steps, n_draws), in plain loops."""
    centres = np.vstack([np.full(len(weights), cap - width / 2), *(losses[:t].mean(0) for t in range(1, len(losses)))])
    squares = (((centres - losses) / width) ** 2).sum(0) @ weights
    options = []
    for j in range(1, 60):
        rate = 2 ** (-j / 2)
        options.append(((-np.log(1 - rate) - rate) * squares + cost + np.log(j * (j + 1))) / rate)
    return losses.mean(0) @ weights + width * min(options) / len(losses)


def test_the_formula_on_a_unit_range():
    m = np.random.default_rng(0).random(40)
    expected = fan_bound(m[:, None], np.ones(1), 1.5 + 2 + np.log(10), cap=1, width=1)
    blocks = [m[:7, None], np.full((2, 1), np.nan), m[7:, None]]
    assert_allclose(float(loss_certificate(blocks, np.ones(1), 1.5, 2, 0.9, unit_range=True)), expected)


@pytest.mark.parametrize("unit_range", [True, False])
def test_the_luckiest_of_very_many_coins_needs_nearly_all_the_slack(unit_range):
    n_steps, log_n_coins = 20_000, 300.0
    log_chances = stats.binom.logcdf(np.arange(n_steps // 2), n_steps, 0.5)
    bounds, observed = [], []
    for level in np.random.default_rng(0).exponential(size=20):
        # Each coin loses with chance 1/2. The fewest losses among them follow from the law of a minimum.
        fewest = np.searchsorted(log_chances, np.log(level) - log_n_coins)
        losses = np.random.default_rng(fewest).permutation(np.arange(n_steps) < fewest).astype(float)
        bounds.append(
            float(loss_certificate([losses[:, None]], np.ones(1), log_n_coins, 0, 0.95, unit_range=unit_range))
        )
        observed.append(losses.mean())
    assert min(bounds) > 0.5
    assert np.all(np.add(observed, 0.75 * np.subtract(bounds, observed)) < 0.5)


@pytest.mark.parametrize("held_out", [False, True])
def test_the_bound_of_a_fit_is_its_formula(held_out):
    x, new = np.random.default_rng(0).normal(3, 2, (2, 300, 1))
    model = GibbsPosteriorSFT(n_components=1, min_ess=100, confidence=0.9, random_state=0).fit(x)
    certificate = model.loss_bound(new, held_out=True) if held_out else model.certificate_
    draws, terms = model.predictive_draws_, certificate.terms
    law = stats.norm(draws.draws["location"].ravel(), draws.draws["scale"].ravel())
    losses = -law.logpdf(new if held_out else x)
    fit_cost = 0 if held_out else terms["KL"] + model.posterior_.prior.price + np.log(2)
    covers = [
        (k, i)
        for k in range(20)
        for i in range(1, 20)
        if np.isclose(i * 2 ** (k / 2) / 4, terms["cap"]) and terms["cap"] - 2 ** (k / 2) <= losses.min()
    ]
    k, i = covers[0]
    cost = fit_cost + np.log(4 * (k + 1) * (k + 2) * (i + 1) * (i + 2) / 0.1)
    assert losses.max() <= terms["cap"]
    assert_allclose(float(certificate), fan_bound(losses, draws.weights, cost, terms["cap"], 2 ** (k / 2)))
    assert model.risk_bound_ == float(model.loss_bound(x))
    assert (terms["KL"] == terms["price"] == 0) == held_out


def test_new_rows_need_no_assumption_on_the_labels():
    x, new = np.random.default_rng(0).choice(3, (2, 400), p=[0.6, 0.3, 0.1])
    settings = {"prior": {"emission": [[3, 2, 1]]}, "n_components": 1, "min_ess": 100, "random_state": 0}
    model = GibbsPosteriorSFT("categorical", **settings).fit(x)
    paid, free = model.loss_bound(new), model.loss_bound(new, held_out=True)
    draws = model.predictive_draws_
    assert -draws.weights @ np.log(draws.draws["emission"][:, 0]) @ [0.6, 0.3, 0.1] < float(free) < float(paid)
    assert "labels" in paid.assumptions[0]
    assert free.assumptions == ("these rows follow the training data, or are independent of them",)
    assert float(model.loss_bound(x, held_out=True)) == np.inf


def test_with_large_values_lost_the_bound_is_about_the_rest_and_says_so():
    x = np.random.default_rng(0).normal(size=(3000, 1))
    model = GibbsPosteriorSFT(n_components=1, min_ess=100, random_state=0).fit(np.where(abs(x) > 1, np.nan, x))
    draws, cap = model.predictive_draws_, model.certificate_.terms["cap"]
    law, levels = stats.norm(draws.draws["location"][:, 0], draws.draws["scale"][:, 0]), np.arange(0.5, 2000) / 2000
    seen, every = (
        draws.weights @ np.minimum(-law.logpdf(truth.ppf(levels)), cap).mean(1)
        for truth in (stats.truncnorm(-1, 1), stats.norm)
    )
    assert seen < model.risk_bound_ < every
    assert "observed values alone" in model.certificate_.assumptions[0]
    assert not model.loss_bound(x).assumptions


def test_weights_are_an_assumption_that_repeated_fractions_refute():
    rng = np.random.default_rng(0)
    settings = {"n_components": 1, "min_ess": 100, "random_state": 0}
    counts = GibbsPosteriorSFT("poisson", **settings).fit([rng.poisson(5, (10, 1))], sequence_weight=[50])
    assert counts.risk_bound_ < np.inf
    assert "independent sequences" in counts.certificate_.assumptions[-1]
    assert GibbsPosteriorSFT(**settings).fit([rng.normal(size=(10, 1))], sequence_weight=[50]).risk_bound_ == np.inf


def test_the_levels_of_a_covariate_are_an_assumption():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"y": rng.normal(size=200), "dose": rng.random(200), "site": rng.choice(["a", "b"], 200)})
    for name, n_assumptions in ("dose", 0), ("site", 1):
        model = GibbsPosteriorSFT(Regression("gaussian", [name]), n_components=1, min_ess=100, random_state=0)
        assert len(model.fit(X[["y", name]]).certificate_.assumptions) == n_assumptions


def test_a_bound_that_a_flat_law_beats_says_so():
    def notes(X, loss):
        return " ".join(GibbsPosteriorSFT(loss, min_ess=100, random_state=0).fit(X).certificate_.notes)

    counts = np.asarray(datasets.load_earthquakes().data)
    assert f"flat law over the range of the data, which loses {np.log(41 - 6 + 1):.4g}" in notes(counts, "poisson")
    assert "flat law" not in notes(regimes(2000)[0], "gaussian")
    assert "flat law" not in notes(np.random.default_rng(0).uniform(0, 0.5, (200, 1)), "squared")


@pytest.mark.parametrize("method", ["sample", "vb"])
def test_the_divergence_is_that_of_the_conjugate_posterior(method):
    x = regimes(50, (1.0, 1.0))[0]
    settings = {"prior": {"location": stats.norm(0, 3)}, "fixed": {"scale": 1}, "method": method, "random_state": 0}
    certificate = GibbsPosteriorSFT(n_components=1, **settings).fit(x).certificate_
    variance = 1 / (50 + 1 / 9)
    exact = 0.5 * ((variance + (variance * x.sum()) ** 2) / 9 - 1 - np.log(variance / 9))
    assert_allclose(certificate.terms["KL"], exact, atol=0.15)


def test_a_prior_scaled_from_the_data_is_paid_for():
    x = regimes(50, (1.0, 1.0))[0]
    own = {"location": stats.norm(0, 3), "scale": stats.lognorm(1)}
    default, given = (GibbsPosteriorSFT(n_components=1, prior=prior, random_state=0).fit(x) for prior in (None, own))
    assert given.posterior_.prior.price == 0
    assert default.certificate_.terms["price"] > given.certificate_.terms["price"] + 3 * np.log(4)


@pytest.mark.parametrize("n_steps", [1, 5, 20])
def test_too_few_steps_give_no_bound_rather_than_the_cap(n_steps):
    model = GibbsPosteriorSFT(n_components=1, min_ess=100, random_state=0).fit(regimes(n_steps)[0])
    assert model.risk_bound_ == np.inf
    assert "too few" in " ".join(str(model.certificate_).split())


@pytest.mark.parametrize("loss", [0.0, 1e-17, 0.7, -3.0])
def test_a_constant_loss_leaves_room_for_a_rare_larger_one(loss):
    losses = loss * np.linspace(1, 1 + 1e-15, 1000)[:, None]
    certificate = loss_certificate([losses], np.ones(1), 0, 0, 0.95)
    unseen = 1 - 0.05 ** (1 / 1000)  # a step this likely is absent from 5% of such data
    assert certificate.terms["cap"] > loss + 0.04
    assert loss + unseen * (certificate.terms["cap"] - loss) < float(certificate) < loss + 0.03


def test_labels_found_in_the_data_are_paid_for_and_not_assumed():
    law = np.r_[0.6, 0.35, np.full(50, 0.001)]
    for seed in range(20):
        x = np.random.default_rng(seed).choice(len(law), 200, p=law)
        model = GibbsPosteriorSFT("categorical", n_components=1, min_ess=100, random_state=seed).fit(x)
        draws, losses = model.predictive_draws_, np.full((len(model.predictive_draws_.weights), len(law)), np.inf)
        losses[:, np.unique(x)] = -np.log(draws.draws["emission"][:, 0])
        assert not model.certificate_.assumptions
        assert draws.weights @ np.minimum(losses, model.certificate_.terms["cap"]) @ law < model.risk_bound_ < np.inf


def test_each_found_label_costs_a_step_at_the_cap():
    losses = [np.random.default_rng(0).random((1000, 1))]
    known, found = (
        loss_certificate(losses, np.ones(1), 0, 0, 0.95, unit_range=True, found_labels=k) for k in ([], [50])
    )
    assert float(found) > float(known) + 50 / 1000


@pytest.mark.parametrize("settings", [{"forbidden": [(1, 1)]}, {"prior": {"transition": [[9, 1], [1, 1]]}}])
def test_a_prior_that_tells_found_labels_apart_is_an_assumption(settings):
    model = GibbsPosteriorSFT("zero_one", min_ess=100, random_state=0, **settings).fit([0, 0, 1] * 30)
    assert "known beforehand" in model.certificate_.assumptions[0]
