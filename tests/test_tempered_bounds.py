"""The certificates of TemperedVBMarkov against the exact risk."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from tempered_oracles import (
    FAMILIES,
    KNOWN_NOISE,
    ar1_renyi,
    autoregression,
    chain,
    finite_renyi,
    invariant,
    on_pairs,
    second_order,
    walk,
    walk_matrix,
)

from skmarkov import TemperedVBMarkov
from skmarkov.bounds.record import Record
from skmarkov.models import BirthDeath, CategoricalChain, Kernel

LEVELS = stats.norm.cdf(special.roots_hermitenorm(10)[0]), special.roots_hermitenorm(10)[1] / np.sqrt(2 * np.pi)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def undoubted(monkeypatch):
    """Keep the confidence set even in the runs whose data happen to hint at a fault."""
    monkeypatch.setattr(Record, "is_doubted", False)


def nats(fitted):
    return fitted.risk_bound_ * fitted.certificate_.n_steps


def untested_nats(fitted):
    """Return the bound as it stood before the data could refute its assumption."""
    certificate = fitted.certificate_
    return (certificate.void_bound if certificate.refuted else certificate.bound) * certificate.n_steps


def quantiles(marginal):
    return marginal.loc + marginal.scale * stats.beta.ppf(LEVELS[0], marginal.a, marginal.b)


def walk_renyi(fitted, truth, size, start, n_steps, order):
    """Return the divergence between walks. Detailed balance keeps a far state's stationary chance from rounding."""
    ours, theirs = walk_matrix(fitted, size), walk_matrix(truth, size)
    if start is not None:
        return finite_renyi(ours, theirs, start, n_steps, order)
    laws = []
    for matrix in ours, theirs:
        ratios = np.diagonal(matrix, 1, -2, -1) / np.diagonal(matrix, -1, -2, -1)
        law = np.insert(ratios.cumprod(-1), 0, 1, axis=-1)
        laws.append(law / law.sum(-1, keepdims=True))
    affinities = np.linalg.matrix_power(ours**order * theirs ** (1 - order), n_steps).sum(-1)
    return np.log((laws[0] ** order * laws[1] ** (1 - order) * affinities).sum(-1)) / (order - 1)


def walk_run(rng, n_steps, **settings):
    fitted = TemperedVBMarkov(model=BirthDeath(0, 6), **settings).fit(walk(rng, n_steps))
    risks = finite_renyi(walk_matrix(quantiles(fitted.posterior_["birth"])), walk_matrix(0.35), 3, n_steps)
    return fitted, LEVELS[1] @ risks


def ar1_run(rng, n_steps, **settings):
    fitted = TemperedVBMarkov(fixed=KNOWN_NOISE, **settings).fit(autoregression(rng, n_steps, [0.5], 1.0))
    return fitted, LEVELS[1] @ ar1_renyi(quantiles(fitted.posterior_["coef"]), 0.5, 1.0, n_steps)


def categorical_run(rng, n_steps, **settings):
    truth = np.array([[0.8, 0.15, 0.05], [0.3, 0.4, 0.3], [0.1, 0.2, 0.7]])
    fitted = TemperedVBMarkov(model=CategoricalChain([0, 1, 2]), **settings).fit(chain(rng, n_steps + 1, truth))
    return fitted, finite_renyi(fitted.posterior_.sample(50, rng)["transition"], truth, 0, n_steps).mean()


def holds(bounds, risks, confidence=0.95):
    """Tell whether the failures are few enough for the confidence."""
    return np.sum(np.less(bounds, risks)) <= stats.binom.ppf(0.99, len(risks), 1 - confidence)


@pytest.mark.parametrize("n_steps", [20, 500])
@pytest.mark.parametrize(("run", "most"), [(walk_run, 4), (ar1_run, 4), (categorical_run, 12)])
def test_the_bound_holds_and_is_tight_while_a_broken_one_fails(rng, run, most, n_steps):
    fits, risks = zip(*(run(rng, n_steps) for _ in range(80)), strict=True)
    bounds = np.array([nats(fitted) for fitted in fits])
    assert holds(bounds, risks)
    assert np.median(bounds) < most * np.quantile(risks, 0.95)
    assert not holds(bounds / 2 / most, risks)


def test_a_bound_that_drops_its_penalties_fails(rng):
    fits, risks = zip(*(categorical_run(rng, 20, alpha=1) for _ in range(60)), strict=True)
    assert holds([nats(fitted) for fitted in fits], risks)
    assert not holds([fitted.certificate_.terms["KL"] / 2 for fitted in fits], risks)


@pytest.mark.parametrize("run", [walk_run, ar1_run, categorical_run])
def test_the_bound_shrinks_as_log_n_over_n(rng, run):
    short, long = (run(rng, n_steps)[0].risk_bound_ for n_steps in (100, 10_000))
    assert 1 / 110 < long / short < 3 / 100


@pytest.mark.parametrize(("alpha", "order"), [(0.5, 0.5), (1, 0.5), (0.2, 0.8)])
def test_pac_bayes_is_its_formula(rng, alpha, order):
    X = rng.integers(2, size=100)
    counts = np.bincount(2 * X[:-1] + X[1:]).reshape(2, 2)
    rows = [stats.beta(*(1 + alpha * row)) for row in counts]
    expected = sum(law.expect(lambda p, n=n: n @ np.log([p, 1 - p])) for law, n in zip(rows, counts, strict=True))
    best = (counts * np.log(counts / counts.sum(1, keepdims=True))).sum()
    total = order * (best - expected) - sum(law.entropy() for law in rows) + np.log(10)
    fitted = TemperedVBMarkov(
        alpha, model="categorical", prior={"transition": 1}, risk_order=order, confidence=0.9
    ).fit(X)
    assert_allclose(fitted.risk_bound_, total / (1 - order) / 99)
    assert_allclose(fitted.certificate_.forecast_error, np.sqrt(fitted.risk_bound_ / 2 / order))
    assert float(fitted.certificate_) == fitted.risk_bound_


def test_the_confidence_set_is_where_the_likelihood_beats_the_evidence(rng, undoubted):
    path = walk(rng, 2000, upper=None, lower=None)
    ups, downs = (np.diff(path) > 0).sum(), (np.diff(path) < 0).sum()

    def excess(birth):
        return ups * np.log(birth) + downs * np.log1p(-birth) - special.betaln(ups + 1, downs + 1) + np.log(20)

    terms = TemperedVBMarkov(model=BirthDeath(None, None)).fit(path).certificate_.terms
    low, high = optimize.brentq(excess, 0.01, ups / 2000), optimize.brentq(excess, ups / 2000, 0.99)
    assert low - 5e-4 < terms["least birth"] <= low
    assert high <= terms["greatest birth"] < high + 5e-4


@pytest.mark.parametrize("initial", ["given", "stationary"])
@pytest.mark.parametrize("order", [0.1, 0.5, 0.9])
def test_the_bound_covers_the_exact_risk_of_every_member_of_the_set(rng, undoubted, initial, order):
    settings = {"initial": initial, "risk_order": order}
    for n_steps, upper, birth in (5, 2, 0.5), (40, 3, 0.5), (40, 6, 0.8), (300, 6, 0.45), (30, None, 0.3):
        model = BirthDeath(0, upper, recurrent=upper is None)
        fitted = TemperedVBMarkov(model=model, **settings).fit(walk(rng, n_steps, birth, 0, upper, start=2))
        ends, size = list(fitted.certificate_.terms.values())[:2], (upper or 39) + 1
        ours, theirs = quantiles(fitted.posterior_["birth"]), np.linspace(*np.clip(ends, 1e-3, 1 - 1e-3), 7)[:, None]
        risks = walk_renyi(ours, theirs, size, 2 if initial == "given" else None, n_steps, order)
        assert risks.min() > 0
        assert (risks @ LEVELS[1]).max() <= nats(fitted)
    for n_steps, coef, x0 in (5, 0.5, 3.0), (40, 0.95, 0.0), (300, -0.7, 1.0):
        fitted = TemperedVBMarkov(fixed=KNOWN_NOISE, **settings).fit(autoregression(rng, n_steps, [coef], x0))
        theirs = np.linspace(*list(fitted.certificate_.terms.values())[:2], 7)[:, None]
        start = x0 if initial == "given" else None
        risks = ar1_renyi(quantiles(fitted.posterior_["coef"]), theirs, start, n_steps, order)
        assert (risks @ LEVELS[1]).max() <= nats(fitted)


@pytest.mark.parametrize("initial", ["given", "stationary"])
@pytest.mark.parametrize("order", [0.1, 0.5, 0.9])
def test_the_bound_on_a_piece_covers_the_truths_inside_it(rng, initial, order):
    settings, is_given = {"initial": initial, "risk_order": order}, initial == "given"
    fitted, edges = np.array([[0.03], [0.4], [0.97]]), np.array([0.01, 0.3, 0.8, 0.99])
    inside = np.linspace(edges[:-1], edges[1:], 41)[:, None]
    model = TemperedVBMarkov(model=BirthDeath(0, 3), **settings).fit(walk(rng, 40, upper=3, start=2)).model_
    exact = walk_renyi(fitted, inside, 4, 2 if is_given else None, 40, order)
    assert np.all(exact.max(0) <= model.scalar_risk().totals(fitted, edges, order)[0])
    model = TemperedVBMarkov(fixed=KNOWN_NOISE, **settings).fit(autoregression(rng, 40, start=1.0)).model_
    exact = ar1_renyi(2 * fitted - 1, 2 * inside - 1, 1.0 if is_given else None, 40, order)
    assert np.all(exact.max(0) <= model.scalar_risk().totals(2 * fitted - 1, 2 * edges - 1, order)[0])


def test_the_calls_of_a_sampled_posterior_share_one_chance_of_failure(rng):
    x, streamed = autoregression(rng, 199), TemperedVBMarkov(family="exact", random_state=0)
    prices = [streamed.partial_fit(batch).certificate_.terms["new draws"] for batch in np.split(x, 5)]
    assert_allclose(np.exp(-np.array(prices)).sum(), 1 - 0.1 / 5)
    assert "new draws" not in TemperedVBMarkov().fit(x).certificate_.terms


@pytest.mark.parametrize("family", FAMILIES)
def test_the_bound_holds_for_the_one_step_forecasts_of_a_full_autoregression(rng, family):
    bounds, risks = [], []
    for _ in range(12):
        x = 1e3 + 7 * autoregression(rng, 30)
        fitted = TemperedVBMarkov(family=family, random_state=0).fit(x)
        draws = fitted.posterior_.sample(300, rng)
        error = draws["intercept"] + draws["coef"][:, 0] * x[:-1] - 400 - 0.6 * x[:-1]
        both = draws["scale"] ** 2 + 49
        risks.append((error**2 / both / 2 + np.log(both / 14 / draws["scale"])).mean())
        bounds.append(fitted.risk_bound_)
    assert np.all(np.less(risks, bounds))
    assert fitted.certificate_.terms["price"] > 15


def test_only_priors_that_saw_the_data_are_paid_for(rng):
    priors = {"intercept": stats.norm(), "scale": stats.expon()}
    assert TemperedVBMarkov(prior=priors).fit(autoregression(rng, 30)).certificate_.terms["price"] == 0
    path = walk(rng, 3000)
    assert TemperedVBMarkov(model=BirthDeath(0, 6)).fit(path).certificate_.terms["price"] == 0
    ends = 2 * np.log(2) + 2 * np.log(2 * 4 * 5)
    assert_allclose(TemperedVBMarkov(model="birth_death").fit(path).certificate_.terms["price"], ends)
    assert_allclose(TemperedVBMarkov().fit(path).certificate_.terms["price"], ends + np.log(3))


def test_a_search_over_the_order_needs_its_reference(rng):
    first = np.tile([0.6, 0.4], 16) + 0.075 * np.repeat([1, -1], 16)  # the fifth lag matters, but hardly enough to win
    rows, shift = np.c_[first, 1 - first], np.tile(np.eye(16).repeat(2, axis=1), (2, 1))
    naive, widened, risks = [], [], []
    for _ in range(12):
        X = chain(rng, 6005, rows.reshape((2,) * 6))
        best = max((TemperedVBMarkov(order=k, reference=5).fit(X) for k in (1, 5)), key=lambda fitted: fitted.elbo_)
        draws = best.posterior_.sample(10, rng)["transition"]
        fitted = np.tile(draws, (1, 32 // draws.shape[1], 16)) * shift
        risks.append(finite_renyi(fitted, np.tile(rows, 16) * shift, 0, 6000).mean())
        widened.append(nats(best))
        naive.append(untested_nats(TemperedVBMarkov(order=best.order).fit(X)))
    assert holds(widened, risks)
    assert not holds(naive, risks)
    assert "order at most 5" in str(best.certificate_)


def test_a_wrong_model_needs_its_reference(rng):
    rows = second_order(0.2)
    X = chain(rng, 5000, rows)
    naive, widened = TemperedVBMarkov().fit(X), TemperedVBMarkov(reference=2).fit(X)
    draws = naive.posterior_.sample(50, rng)["transition"][:, None].repeat(2, axis=1)
    risk = finite_renyi(on_pairs(draws), on_pairs(rows), 0, 4998).mean()
    assert untested_nats(naive) < risk < nats(widened) < 3 * risk
    assert_allclose(widened.transition_matrix_, naive.transition_matrix_)


def test_auto_allows_for_the_rival_that_it_did_not_choose(rng):
    tilt = 0.06 * np.array([0, 1, -1, 1, -1, 1, 0])[:, None]
    truth = walk_matrix(0.5) + tilt * (np.eye(7, k=1) - np.eye(7, k=-1))
    naive, auto, risks = [], [], []
    for _ in range(15):
        X = chain(rng, 6001, truth)
        fitted = TemperedVBMarkov().fit(X)
        assert repr(fitted.model_) == "BirthDeath(lower=0, upper=6)"
        risks.append(LEVELS[1] @ finite_renyi(walk_matrix(quantiles(fitted.posterior_["birth"])), truth, 0, 6000))
        auto.append(nats(fitted))
        naive.append(untested_nats(TemperedVBMarkov(model=BirthDeath(0, 6)).fit(X)))
    assert holds(auto, risks)
    assert not holds(naive, risks)
    assert "categorical" in str(fitted.certificate_)


def test_an_end_that_was_missed_is_allowed_for(rng):
    bounds, risks = [], []
    for _ in range(30):
        fitted = TemperedVBMarkov(model=BirthDeath(0, "auto")).fit(walk(rng, 60, 0.45, upper=4))
        ours = walk_matrix(quantiles(fitted.posterior_["birth"]), 1 + (fitted.model_.upper or 9))[:, :5, :5]
        truth = walk_matrix(0.45, 5)
        risks.append(LEVELS[1] @ finite_renyi(ours, truth, 3, 60))
        bounds.append(nats(fitted))
    assert holds(bounds, risks)


@pytest.mark.filterwarnings("ignore:The posterior sits")
def test_data_outside_the_stationary_range_do_not_get_a_false_bound(rng):
    x = autoregression(rng, 100, [1.08], 1.0)
    fitted = TemperedVBMarkov(fixed=KNOWN_NOISE).fit(x)
    assert fitted.risk_bound_ > ((fitted.posterior_["coef"].mean() - 1.08) ** 2 * x[:-1] ** 2).mean() / 4


def test_an_unbounded_kernel_has_no_bound():
    kernel = Kernel(lambda x_next, x, scale: stats.norm.logpdf(x_next, x, scale), {"scale": stats.lognorm(0.5)})
    assert TemperedVBMarkov(model=kernel).fit(np.full((5, 1), 0.5)).risk_bound_ == np.inf


def test_a_kernel_far_from_its_prior_still_has_a_bound(rng):
    kernel = Kernel(lambda x_next, x, mean: stats.norm.logpdf(x_next, mean), {"mean": stats.norm()})
    x = rng.normal(50, 1, (40, 1))
    assert_allclose(
        TemperedVBMarkov(model=kernel).fit(x).record_.supremum(),
        stats.norm.logpdf(x[1:], x[1:].mean()).sum(),
        atol=1e-3,
    )


@pytest.mark.filterwarnings("ignore:The posterior sits")
@pytest.mark.parametrize(("alpha", "order", "initial"), [(1, 0.9, "stationary"), (0.1, 0.1, "given")])
def test_the_bound_holds_on_few_steps_near_the_boundary(rng, alpha, order, initial):
    settings, runs = {"alpha": alpha, "risk_order": order, "initial": initial}, []
    for n_steps, n_sequences in [(1, 1), (3, 1), (1, 30)] * 8:
        starts = rng.choice(7, n_sequences, p=abs(invariant(walk_matrix(0.03))))
        paths = [walk(rng, n_steps, 0.03, start=start) for start in starts]
        fitted = TemperedVBMarkov(model=BirthDeath(0, 6), **settings).fit(paths)
        ours = walk_matrix(quantiles(fitted.posterior_["birth"]).clip(0.01, 0.99))
        given = starts if initial == "given" else [None] * n_sequences
        runs.append(
            (nats(fitted), LEVELS[1] @ sum(finite_renyi(ours, walk_matrix(0.03), s, n_steps, order) for s in given))
        )
        paths = [
            autoregression(rng, n_steps, [0.99], start) for start in rng.normal(0, (1 - 0.99**2) ** -0.5, n_sequences)
        ]
        fitted = TemperedVBMarkov(fixed=KNOWN_NOISE, **settings).fit(paths)
        ours = quantiles(fitted.posterior_["coef"]).clip(-1 + 1e-12, 1 - 1e-12)
        given = [x[0, 0] for x in paths] if initial == "given" else given
        runs.append((nats(fitted), LEVELS[1] @ sum(ar1_renyi(ours, 0.99, s, n_steps, order) for s in given)))
    assert holds(*np.transpose(runs))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("power", [1, 2])
def test_the_bound_holds_when_rare_labels_were_not_seen(rng, power, order):
    law = np.arange(1.0, 100_001) ** -power / np.sum(np.arange(1.0, 100_001) ** -power)
    for n_rows in [3, 10, 30, 100] * 4:
        x = rng.choice(len(law), n_rows, p=law)
        fitted = TemperedVBMarkov(model="categorical", order=order).fit(x)
        affinities = np.sqrt(fitted.posterior_.sample(20, rng)["transition"] * law[fitted.states_]).sum(2)
        assert -2 * np.log(affinities[:, order * np.searchsorted(fitted.states_, x[:-1])]).mean() < fitted.risk_bound_


def test_labels_that_never_repeat_have_a_bound_only_if_declared():
    assert "No label was reached twice" in str(TemperedVBMarkov().fit(list("abcd")).certificate_)
    assert TemperedVBMarkov(model=CategoricalChain(list("abcd"))).fit(list("abcd")).risk_bound_ < np.inf


@pytest.mark.parametrize("birth", [0.0, 1.0])
@pytest.mark.parametrize(("alpha", "order"), [(0.5, 0.5), (0.02, 0.99)])
def test_the_bound_holds_for_a_truth_at_the_end_of_its_range(birth, alpha, order):
    path = np.arange(51) * (2 * birth - 1)
    fitted = TemperedVBMarkov(alpha, model=BirthDeath(None, None), risk_order=order).fit(path)
    assert order / (1 - order) / (1 + 50 * alpha) <= fitted.risk_bound_  # the mean of -log Beta(b, 1) is 1 / b


@pytest.mark.parametrize(
    ("settings", "clause"),
    [
        ({"model": BirthDeath(0, 6), "initial": "stationary"}, "starts from the invariant law"),
        ({"model": BirthDeath(0, 6), "fixed": {"birth": 0.4}}, "with birth as fixed"),
        ({"fixed": {"transition": walk_matrix(0.4)}, "model": CategoricalChain(range(7))}, "with transition as fixed"),
        ({"fixed": KNOWN_NOISE}, "coef lies in [-1, 1]"),
    ],
)
def test_the_certificate_names_what_it_relies_on(rng, settings, clause):
    X = walk(rng, 50)
    assert clause in " ".join(TemperedVBMarkov(**settings).fit(X).certificate_.assumptions)
    assert clause not in " ".join(TemperedVBMarkov(reference=2, **settings).fit(X).certificate_.assumptions)


def test_the_bound_holds_at_every_stop_of_a_stream(rng):
    failures = 0
    for _ in range(15):
        path, streamed, excess = walk(rng, 199), TemperedVBMarkov(model=BirthDeath(0, 6)), []
        for stop in range(20, 201, 20):
            birth = quantiles(streamed.partial_fit(path[stop - 20 : stop]).posterior_["birth"])
            coin = -2 * np.log(np.sqrt(0.35 * birth) + np.sqrt(0.65 * (1 - birth))) @ LEVELS[1]
            excess.append(coin * np.mean(path[: stop - 1] % 6 != 0) - streamed.risk_bound_)
        failures += max(excess) > 0
    assert failures <= 2


def test_the_loss_bound_holds_and_is_within_a_tenth_at_the_wrong_order(rng):
    rows = second_order(0.2)
    for n_rows, most in (200, 1.7), (20_000, 1.1):
        bounds, observed, risks = [], [], []
        for _ in range(30 if n_rows == 200 else 3):
            X = chain(rng, n_rows, rows)
            fitted = TemperedVBMarkov(random_state=rng).fit(X)
            certificate, logs = fitted.loss_bound(X), np.log(fitted.posterior_.sample(500, rng)["transition"]).mean(0)
            risks.append(-(rows[X[:-2], X[1:-1]] * logs[X[1:-1]]).sum(1).mean())
            bounds.append(float(certificate))
            observed.append(certificate.terms["observed loss"])
        assert holds(bounds, risks)
        assert np.all(np.less(bounds, most * np.array(risks)))
        assert n_rows > 200 or not holds(observed, risks)
    pairs = invariant(on_pairs(rows)).reshape(2, 2)
    assert_allclose(risks, -(pairs * np.log(pairs / pairs.sum(1, keepdims=True))).sum(), rtol=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_bound_rests_on_random_draws_whose_log_ratios_average_to_the_divergence(rng, family):
    x = rng.normal(size=(200, 1))
    settings = {"order": 0, "fixed": {"scale": 1}, "prior": {"intercept": stats.norm(0, 3)}}
    fitted = TemperedVBMarkov(1, family, random_state=0, **settings).fit(x)
    found = [fitted.set_params(random_state=seed).loss_bound(x).terms["KL"] for seed in [0, *range(30)]]
    variance = 1 / (200 + 1 / 9)
    assert found[0] == found[1]
    assert_allclose(
        np.mean(found), ((variance + (variance * x.sum()) ** 2) / 9 - 1 - np.log(variance / 9)) / 2, atol=0.06
    )
    assert_allclose(np.std(found), np.sqrt(0.5 / 64), rtol=0.5)  # each log ratio is a constant less half a chi-square


def test_held_out_rows_pay_nothing_for_the_fit(rng):
    truth = rng.dirichlet(np.full(6, 2.0), (6, 6))
    bounds, paid, observed, risks = [], [], [], []
    for _ in range(30):
        X, new = np.split(chain(rng, 1500, truth), [1000])
        fitted = TemperedVBMarkov(order=2, random_state=rng).fit(X)
        certificate = fitted.loss_bound(new, held_out=True)
        losses = np.minimum(-np.log(fitted.posterior_.sample(200, rng)["transition"]), certificate.terms["cap"])
        if len(fitted.contexts_) == 36:
            risks.append((losses.mean(0).reshape(truth.shape) * truth).sum(2)[new[:-2], new[1:-1]].mean())
            bounds.append(float(certificate))
            paid.append(float(fitted.loss_bound(new)))
            observed.append(certificate.terms["observed loss"])
    assert len(risks) > 20
    assert holds(bounds, risks)
    assert not holds(observed, risks)
    assert np.all(np.subtract(bounds, observed) < 0.7 * np.subtract(paid, observed))
    assert certificate.terms["KL"] == certificate.terms["price"] == 0
    assert "no states but" not in str(certificate)
    assert float(fitted.loss_bound(X, held_out=True)) == np.inf


def test_the_loss_bound_names_missing_rows_and_a_flat_law_that_beats_it(rng):
    x = autoregression(rng, 3000)
    fitted, gappy = TemperedVBMarkov(random_state=0).fit(x), np.where(x > 2, np.nan, x)
    assert not fitted.loss_bound(x).assumptions
    assert "observed values alone" in fitted.loss_bound(gappy).assumptions[0]
    assert "flat law" not in " ".join(fitted.loss_bound(x).notes)
    coins = rng.integers(2, size=500)
    assert "which loses 0.6931 nats" in TemperedVBMarkov(random_state=0).fit(coins).loss_bound(coins).notes[0]
