"""The bound of risk="forecast": its e-values by enumeration, its suprema by search, and its coverage."""

import itertools
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from tempered_oracles import FAMILIES, KNOWN_NOISE, autoregression, chain, threshold_kernel, threshold_path, walk

from skmarkov import TemperedVBMarkov
from skmarkov.models import BirthDeath, CategoricalChain, linear_risk, row_evidence, rows_risk
from skmarkov.models.linear import System
from skmarkov.models.row_moments import RowMoments, dirichlet_moments, drawn_moments

THREE_LABELS = np.array([[0.8, 0.15, 0.05], [0.3, 0.4, 0.3], [0.1, 0.2, 0.7]])
TEN_LABELS = np.random.default_rng(1).dirichlet(np.full(10, 2.0), 10)
SURPRISE = 3.0


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def nats(fitted):
    return fitted.risk_bound_ * fitted.certificate_.n_steps


def as_rows(counts):
    row = np.nonzero(counts)[0]
    return row_evidence.Rows(row, counts[counts > 0], counts.sum(1), (counts == 0).sum(1), counts.shape[1])


def log_dirichlet_evidence(counts, p, strength):
    """Return the log e-value of one row against candidates (..., n_labels)."""
    mixed = stats.dirichlet_multinomial.logpmf(counts, strength * p + 1 / len(counts), counts.sum())
    return mixed - stats.multinomial.logpmf(counts, counts.sum(), p)


def log_rate_evidence(counts, p, strength, atom):
    """The same for independent rates. A Poisson count with a Gamma rate is negative binomial."""
    total = counts.sum()
    gammas = sum(
        share * stats.nbinom.pmf(counts, precision * p + 1 / len(counts), precision / (precision + total))
        for share, precision in [(0.9, strength), (0.1, strength / 32)]
    )
    at_zero = atom * np.exp(-0.07 * strength * p)
    return np.sum(np.log(at_zero * (counts == 0) + (1 - at_zero) * gammas) - stats.poisson.logpmf(counts, total * p))


@pytest.mark.parametrize("p", [[0.5, 0.3, 0.2], [0.96, 0.03, 0.01], [0.7, 0.2, 0.06, 0.03, 0.01]])
@pytest.mark.parametrize("strength", [0.25, 8.0])
def test_each_e_value_has_mean_at_most_one(p, strength):
    p, means = np.array(p), 0.0
    for draw in itertools.combinations_with_replacement(range(len(p)), 6):
        counts = np.bincount(draw, minlength=len(p))
        with mock.patch.object(row_evidence, "_strengths", return_value=(np.array([strength]), 0.0)):
            mixtures = row_evidence.mixtures(as_rows(counts[None]))
        rest = np.array([[p[counts == 0].sum()]])
        logs = [
            np.sum(sum(each.seen(np.log(p[counts > 0, None])))) + each.empty(rest).item() + each.constant
            for each in mixtures
        ]
        if len(p) == 3:
            assert_allclose(logs, log_dirichlet_evidence(counts, p, strength), atol=1e-9)
        else:
            assert np.all(
                np.array(logs) < [log_rate_evidence(counts, p, strength, atom) + 1e-9 for atom in (0, 0.3, 0.85)]
            )
        means = means + stats.multinomial.pmf(counts, 6, p) * np.exp(logs)
    assert np.all(means < 1 + 1e-9)


def test_the_prices_of_the_strengths_are_those_of_a_code():
    prices = {}
    for totals in itertools.product(2.0 ** np.arange(0, 40, 0.5), repeat=2):
        strengths, price = row_evidence._strengths(np.array(totals), ratio=1.0)
        prices[tuple(strengths)] = min(price, prices.get(tuple(strengths), np.inf))
    assert 0.3 < np.exp(-np.array(list(prices.values()))).sum() <= 1


def moments_of(draws, counts, order):
    powers, logs = (draws**order).mean(0), np.log(np.where(counts > 0, draws, 1))
    variance = (logs * counts / counts.sum(1, keepdims=True)).sum(2).var(0)
    return RowMoments(powers[counts > 0], logs.mean(0)[counts > 0], np.where(counts, 1, powers).min(1), variance)


def greatest_row_risk(counts, draws, order, log_evidence, level, rng):
    """Climb from several starts to the candidate with the greatest risk, among those with evidence below `level`."""

    def candidate(logits):
        return special.softmax(logits.reshape(counts.shape), axis=1)

    def risk(logits):
        affinities = (powers * candidate(logits) ** (1 - order)).sum(2)
        return np.log(affinities).mean(0) @ counts.sum(1) / (order - 1)

    def room(logits):
        return level - log_evidence(candidate(logits))

    powers, found = draws**order, []
    for _ in range(4):
        start = np.log(counts + 0.5) + rng.normal(size=counts.shape) / np.sqrt(counts + 1)
        with np.errstate(all="ignore"):
            best = optimize.minimize(
                lambda logits: -risk(logits),
                start.ravel(),
                method="SLSQP",
                bounds=[(-15, 15)] * counts.size,
                constraints={"type": "ineq", "fun": room},
                options={"ftol": 1e-3},
            ).x
        found += [risk(best)] * bool(room(best) > -0.01)
    return max(found)


@pytest.mark.parametrize(
    ("counts", "order", "most"),
    [
        ([[700, 300]], 0.5, 1.1),
        ([[7000, 3000], [900, 2000]], 0.1, 1.2),
        ([[400, 90, 0], [100, 200, 150]], 0.9, 1.2),
        ([[700, 300], [2, 1]], 0.5, 2),  # a short row has only Jensen's bound, which counts its error twice
        ([[900, 500, 300, 200, 100]], 0.5, 1.15),
        ([[300, 200, 1, 0, 0]], 0.5, 1.3),
    ],
)
def test_the_bound_on_rows_is_just_above_the_worst_member_of_the_set(rng, counts, order, most):
    counts = np.array(counts)
    rows, concentration = as_rows(counts), 0.5 + counts / 2
    draws = np.stack([rng.dirichlet(row, 4000) for row in concentration], axis=1)
    moments = moments_of(draws, counts, order)
    mixtures, worst = row_evidence.mixtures(rows), []
    for mixture in mixtures:

        def log_evidence(p, mixture=mixture):
            if len(mixtures) == 1:
                return sum(map(log_dirichlet_evidence, counts, p, mixture.strength))
            return log_rate_evidence(counts[0], p[0], mixture.strength[0], mixture.atom)

        level = SURPRISE + mixture.price + np.log(len(mixtures))
        worst.append(greatest_row_risk(counts, draws, order, log_evidence, level, rng))
    assert min(worst) < rows_risk.worst_risk(rows, moments, order, SURPRISE) < most * min(worst)


@pytest.mark.parametrize("family", ["beta", "gaussian"])
def test_the_moments_of_rows_are_those_of_their_draws(rng, family):
    x = np.array([0, 0, 1, 1, 0, 2, 0, 1, 1, 1, 0] * 2)
    counts = np.bincount(3 * x[:-1] + x[1:], minlength=9).reshape(3, 3)
    settings = {
        "prior": {"transition": [[1, 2, 3], [4, 5, 1.5], [1, 3, 2]]},
        "fixed": {"transition": np.where(np.arange(9).reshape(3, 3) == 2, 0.2, np.nan)},
    }
    fitted = TemperedVBMarkov(1, family, **settings).fit(x)
    expected = moments_of(fitted.posterior_.sample(200_000, rng)["transition"], counts, 0.3)
    arguments = fitted.record_.certified, as_rows(counts), 0.3
    if family == "beta":
        for found, value in zip(dirichlet_moments(fitted.posterior_.law, *arguments), expected, strict=True):
            assert_allclose(found, value, rtol=0.02)
    else:
        found = drawn_moments(fitted.posterior_, *arguments)
        assert np.all((0.98 * expected.power < found.power) & (found.power <= expected.power + 1e-9))
        assert np.all((expected.log - 0.06 < found.log) & (found.log <= expected.log + 1e-9))
        assert np.all((expected.variance < found.variance) & (found.variance < 2 * expected.variance))


def gaussian_risk(errors, scale, true_scale, order):
    """Return the Rényi divergence between two normal laws whose means differ by `errors`."""
    both = order * true_scale**2 + (1 - order) * scale**2
    spread = np.log(both / scale ** (2 - 2 * order) / true_scale ** (2 * order)) / (2 - 2 * order)
    return order * errors**2 / (2 * both) + spread


@pytest.mark.parametrize(("lags", "order", "most"), [(0, 0.5, 1.15), (1, 0.5, 1.2), (2, 0.2, 1.3)])
def test_the_bound_on_a_regression_is_just_above_the_worst_member_of_the_set(rng, lags, order, most):
    n_steps, shortfall = 1000, 40.0
    x = 3 + 2 * autoregression(rng, n_steps + lags - 1, [0.3])[:, 0]
    inputs, outputs = np.c_[np.ones(n_steps), *(x[lag : lag + n_steps] for lag in range(lags))], x[lags:]
    inputs = inputs.reshape(n_steps, -1)
    joint = np.linalg.qr(np.c_[inputs, outputs], mode="r")
    regression = linear_risk.Regression(joint[:-1, :-1], joint[:-1, -1], joint[-1, -1] ** 2, n_steps)
    centre, noise = np.linalg.lstsq(inputs, outputs)[0], np.sqrt(regression.rss / n_steps)
    spread = noise * np.linalg.inv(regression.root)
    slopes = centre + (0.5 + rng.normal(size=(20, lags + 1))) @ spread.T
    scales, weights = noise * np.exp(rng.normal(size=20) / np.sqrt(n_steps)), rng.dirichlet(np.full(20, 5.0))
    strength, eigenvalues, price = linear_risk._tuned(regression, x[0], SURPRISE)
    shifted = inputs[:, 1:] - x[0]
    unit = np.sqrt((shifted**2).sum() / (eigenvalues.sum() - n_steps)) / noise if lags else 1.0
    assert_allclose(np.log2(unit), np.round(np.log2(unit)), atol=1e-9)

    def candidate(offsets):
        return centre + spread @ offsets[1:], noise * np.exp(offsets[0] / np.sqrt(2 * n_steps))

    def risk(offsets):
        slope, scale = candidate(offsets)
        return gaussian_risk(inputs @ (slopes - slope).T, scales, scale, order).sum(0) @ weights

    def room(offsets):
        """By the chain rule: each residual is Student-t given those before it."""
        slope, scale = candidate(offsets)
        errors, design = (outputs - inputs @ slope) / scale, np.c_[np.ones(n_steps), shifted / (unit * scale)]
        precisions = strength * np.eye(lags + 1) + np.cumsum(np.einsum("ti,tj->tij", design, design), 0)
        precisions -= np.einsum("ti,tj->tij", design, design)
        sums = np.cumsum(design * errors[:, None], 0) - design * errors[:, None]
        means, gains = np.linalg.solve(precisions, np.stack([sums, design], 2)).transpose(2, 0, 1)
        dof = strength + np.arange(n_steps)
        scatter = strength + np.cumsum(errors**2) - errors**2 - (means * sums).sum(1)
        widths = np.sqrt(scatter / dof * (1 + (gains * design).sum(1)))
        mixed = stats.t.logpdf(errors, dof, (means * design).sum(1), widths)
        return SURPRISE + price - np.sum(mixed - stats.norm.logpdf(errors))

    constraint = {"type": "ineq", "fun": room}
    climbs = [
        optimize.minimize(lambda offsets: -risk(offsets), start, constraints=constraint, tol=1e-3)
        for start in 3 * rng.normal(size=(3, lags + 2))
    ]
    worst = max(-climb.fun for climb in climbs if room(climb.x) > -0.01)
    pieces = linear_risk.narrowed(linear_risk.confined(n_steps, shortfall), regression, x[0], SURPRISE)
    system = System(slopes[..., None], scales[:, None, None])
    assert worst < linear_risk.worst_risk(pieces, regression, system, weights, order) < most * worst


@pytest.mark.parametrize(("n_rows", "shortfall"), [(3, 20.0), (50, 8.0), (5000, 60.0)])
def test_the_pieces_hold_every_candidate_that_is_likely_enough(n_rows, shortfall):
    pieces = linear_risk.confined(n_rows, shortfall)
    u = n_rows * np.exp(np.sinh(np.linspace(-4, 4, 20_001)))
    z = 2 * shortfall - (u - n_rows - n_rows * np.log(u / n_rows))
    u, z = u[z >= 0], z[z >= 0]
    assert pieces.low[0] <= u.min() < u.max() <= pieces.high[-1]
    assert np.all(z <= pieces.z[np.searchsorted(pieces.high, u)] + 1e-9)


def test_a_fit_reports_the_worst_case_in_the_units_of_its_data(rng):
    x = 100 + 7 * autoregression(rng, 2000)[:, 0]
    fitted, direct = (TemperedVBMarkov(**own).fit(x[:, None]) for own in ({"risk": "forecast"}, {"confidence": 0.975}))
    joint = np.linalg.qr(np.c_[np.ones(2000), x[:-1], x[1:]], mode="r")
    regression = linear_risk.Regression(joint[:2, :2], joint[:2, 2], joint[2, 2] ** 2, 2000)
    pieces = linear_risk.narrowed(linear_risk.confined(2000, nats(direct)), regression, x[0], np.log(40))
    draws, weights = fitted.posterior_.quadrature()
    system = System(np.c_[draws["intercept"], draws["coef"]][..., None], draws["scale"][:, None, None])
    assert_allclose(nats(fitted), linear_risk.worst_risk(pieces, regression, system, weights, 0.5))

    x = chain(rng, 2000, THREE_LABELS)
    counts = np.bincount(3 * x[:-1] + x[1:]).reshape(3, 3)
    fitted = TemperedVBMarkov(risk="forecast", prior={"transition": 1}).fit(x)
    moments = dirichlet_moments(fitted.posterior_.law, fitted.record_.certified, as_rows(counts), 0.5)
    assert_allclose(nats(fitted), rows_risk.worst_risk(as_rows(counts), moments, 0.5, np.log(40)))


@pytest.mark.parametrize("family", FAMILIES)
def test_labels_with_gaps_get_the_sharp_bound_in_every_family(rng, family):
    x = np.where(rng.random(5000) < 0.2, np.nan, chain(rng, 5000, THREE_LABELS))
    fitted = TemperedVBMarkov(family=family, risk="forecast", random_state=0).fit(x)
    affinities = np.sqrt(fitted.posterior_.sample(200, rng)["transition"] * THREE_LABELS).sum(2)
    risk = -2 * np.log(affinities).mean(0)[x[:-1][~np.isnan(np.diff(x))].astype(int)].sum()
    assert risk < nats(fitted) < nats(TemperedVBMarkov(family=family, random_state=0).fit(x)) / 2


def label_run(rng, truth, n_steps, **settings):
    x = chain(rng, n_steps + 1, truth)
    fitted = TemperedVBMarkov(risk="forecast", **settings).fit(x)
    order = fitted.risk_order
    affinities = (fitted.posterior_.sample(100, rng)["transition"] ** order * truth ** (1 - order)).sum(2)
    return fitted, np.log(affinities).mean(0)[x[:-1]].sum() / (order - 1)


def autoregression_run(rng, coef, n_steps, **settings):
    x = 7 * autoregression(rng, n_steps + len(coef) - 1, coef)[:, 0]
    fitted = TemperedVBMarkov(risk="forecast", order=len(coef), **settings).fit(100 + x[:, None])
    draws = fitted.posterior_.sample(100, rng)
    lagged = np.array([x[len(coef) - lag : -lag] for lag in range(1, len(coef) + 1)]).T
    errors = draws["intercept"] + (100 + lagged) @ draws["coef"].T - 100 - (lagged @ coef)[:, None]
    return fitted, gaussian_risk(errors, draws["scale"], 7, fitted.risk_order).sum(0).mean()


@pytest.mark.parametrize(
    ("run", "truth", "n_runs"),
    [
        (label_run, THREE_LABELS, 80),
        (label_run, TEN_LABELS, 15),
        (label_run, np.random.default_rng(2).dirichlet(np.full(10, 0.3), 10), 15),
        (autoregression_run, [0.5], 80),
        (autoregression_run, [0.5, -0.3, 0.2], 40),
    ],
)
def test_the_bound_holds_and_is_within_three_times_the_risk(rng, run, truth, n_runs):
    fits, risks = zip(*(run(rng, truth, 2000) for _ in range(n_runs)), strict=True)
    bounds = [nats(fitted) for fitted in fits]
    assert np.mean(np.less(bounds, risks)) <= 0.05
    assert np.median(bounds) < 3 * np.quantile(risks, 0.95)
    assert "one-step forecasts" in fits[0].certificate_.quantity


@pytest.mark.filterwarnings("ignore:The posterior sits")
@pytest.mark.parametrize(("alpha", "order"), [(1, 0.9), (0.05, 0.1), (0.02, 0.5)])
@pytest.mark.parametrize("n_steps", [8, 300])
def test_the_bound_holds_at_other_settings(rng, alpha, order, n_steps):
    settings = {"alpha": alpha, "risk_order": order}
    runs = [autoregression_run(rng, [coef], n_steps, **settings) for coef in (-0.9, 0.99, 1.0)]
    runs.append(autoregression_run(rng, [0.5], n_steps, initial="stationary", **settings))
    for size, concentration in itertools.product([2, 4, 7], [0.1, 3]):
        truth = rng.dirichlet(np.full(size, concentration), size)
        runs.append(label_run(rng, truth, n_steps, model=CategoricalChain(range(size)), **settings))
    assert all(risk < nats(fitted) for fitted, risk in runs)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda rng: chain(rng, 30, TEN_LABELS), {"order": 2}),
        (lambda rng: chain(rng, 300, THREE_LABELS), {"family": "gaussian"}),
        (lambda rng: autoregression(rng, 6), {}),
        (lambda rng: autoregression(rng, 100), {"fixed": {"scale": 1}, "family": "exact", "random_state": 0}),
    ],
)
def test_the_bound_is_never_looser_than_the_default_at_half_the_chance_of_failure(rng, make, settings):
    X = make(rng)
    halved = TemperedVBMarkov(confidence=0.975, **settings).fit(X)
    assert 0 < TemperedVBMarkov(risk="forecast", **settings).fit(X).risk_bound_ <= halved.risk_bound_ * (1 + 1e-12)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda rng: rng.normal(size=(100, 2)), {}),
        (lambda rng: threshold_path(rng, 50), {"model": threshold_kernel()}),
        (lambda rng: chain(rng, 300, THREE_LABELS), {"reference": 2}),
    ],
)
def test_a_model_with_no_bound_of_its_own_keeps_the_default(rng, make, settings):
    X = make(rng)
    default, forecast = (TemperedVBMarkov(risk=risk, **settings).fit(X) for risk in ("path", "forecast"))
    assert forecast.risk_bound_ == default.risk_bound_ < np.inf


def test_one_unknown_gets_the_one_step_risk_at_the_worse_end_of_its_set(rng):
    path = walk(rng, 500)
    fitted = TemperedVBMarkov(risk="forecast", model=BirthDeath(0, 6)).fit(path)
    birth, ends = fitted.posterior_["birth"], list(fitted.certificate_.terms.values())[:2]
    coins = [
        stats.beta(birth.a, birth.b).expect(lambda p, q=q: -2 * np.log(np.sqrt(p * q) + np.sqrt((1 - p) * (1 - q))))
        for q in ends
    ]
    assert 1 < nats(fitted) / (max(coins) * np.count_nonzero(path[:-1] % 6)) < 1.005
    x = autoregression(rng, 500)
    fitted = TemperedVBMarkov(risk="forecast", fixed=KNOWN_NOISE).fit(x)
    coef, ends = fitted.posterior_["coef"], np.array(list(fitted.certificate_.terms.values())[:2])
    assert 1 < nats(fitted) / (max((coef.mean() - ends) ** 2 + coef.std() ** 2) * (x[:-1] ** 2).sum() / 4) < 1.005


@pytest.mark.parametrize("settings", [{}, {"fixed": KNOWN_NOISE}])
def test_a_doubted_model_gets_the_direct_bound(rng, settings):
    x = autoregression(rng, 500)
    trusted = TemperedVBMarkov(risk="forecast", **settings).fit(x)
    with mock.patch.object(type(trusted.record_), "is_doubted", True):
        doubted = TemperedVBMarkov(risk="forecast", **settings).fit(x)
    assert "KL" in doubted.certificate_.terms.keys() - trusted.certificate_.terms.keys()
    assert "hint at a fault" in " ".join(doubted.certificate_.notes)


def test_the_units_of_a_series_cost_nothing(rng):
    x = autoregression(rng, 2000)
    bounds = [TemperedVBMarkov(risk="forecast").fit(moved).risk_bound_ for moved in (x, 1e-9 * x, 1e6 + 50 * x)]
    assert_allclose(bounds, bounds[0], rtol=0.03)


@pytest.mark.parametrize("make", [lambda rng: chain(rng, 2000, THREE_LABELS), lambda rng: autoregression(rng, 2000)])
def test_a_stream_gets_the_bound_of_one_fit(rng, make):
    X, streamed = make(rng), TemperedVBMarkov(risk="forecast")
    for batch in np.array_split(X, 4):
        streamed.partial_fit(batch)
    assert_allclose(streamed.risk_bound_, TemperedVBMarkov(risk="forecast").fit(X).risk_bound_, rtol=0.03)
