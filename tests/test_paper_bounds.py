"""The paper's bounds: their terms against closed forms, and their coverage by simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special, stats

from skmarkov import TemperedVBMarkov
from skmarkov.bounds.oracle import (
    OracleTerms,
    best_oracle_terms,
    concentration_bound,
    misspecified_bound,
    mixing_variance_bound,
    oracle_bound,
    oracle_terms,
    pac_bayes_bound,
    pac_bayes_terms,
    parameter_moment,
)
from skmarkov.chains import (
    AR1Chain,
    ARChain,
    FiniteChain,
    RecurrentBirthDeathChain,
    alpha_mixing,
    birth_death_transition,
)
from skmarkov.models import BirthDeath

BIRTH, START, FLAT, RUNS = 0.35, 3, stats.uniform(), 1000
GRID = (np.arange(1000) + 0.5) / 1000


def walk(birth):
    return FiniteChain(birth_death_transition(birth, 7))


def moments(truth, n_steps, baseline=None):
    offset = 0 if baseline is None else truth.kl(baseline, n_steps, start=START)
    return lambda birth: (
        truth.kl(walk(birth), n_steps, start=START) - offset,
        truth.log_ratio_variance(walk(birth), n_steps, start=START, baseline=baseline),
    )


def expected_moves(transition, n_steps):
    """The expected numbers of interior moves up and down."""
    law, visits = np.eye(7)[START], np.zeros(7)
    for _ in range(n_steps):
        law, visits = law @ transition, visits + law
    return visits[1:-1] @ np.diag(transition, 1)[1:], visits[1:-1] @ np.diag(transition, -1)[:-1]


def simulate(truth, n_steps, alpha):
    """Return each run's interior moves, and the exact risk of its tempered posterior under the flat prior."""
    rng, birth = np.random.default_rng(0), np.r_[np.diag(truth.transition, 1), 0]
    state, ups, downs = np.full(RUNS, START), np.zeros(RUNS), np.zeros(RUNS)
    for _ in range(n_steps):
        up, interior = rng.random(RUNS) < birth[state], (state > 0) & (state < 6)
        state, ups, downs = state + 2 * up - 1, ups + (up & interior), downs + (~up & interior)
    posterior = special.softmax(alpha * (np.outer(ups, np.log(GRID)) + np.outer(downs, np.log1p(-GRID))), axis=1)
    return ups, downs, posterior @ walk(GRID).renyi(truth, n_steps, order=alpha, start=START)


def beta_terms(a, b, ups, downs):
    """The mean log-likelihood ratio of some moves under Beta(a, b), and that law's divergence from the flat prior."""
    log_up, log_down = special.digamma(a) - special.digamma(a + b), special.digamma(b) - special.digamma(a + b)
    prior_kl = (a - 1) * log_up + (b - 1) * log_down - special.betaln(a, b)
    return ups * (np.log(BIRTH) - log_up) + downs * (np.log1p(-BIRTH) - log_down), prior_kl


@pytest.mark.parametrize("shapes", [(1, 1), (0.8, 2), (7, 13), (7000, 13000)])
def test_terms_match_the_beta_integrals(shapes):
    terms = oracle_terms(moments(walk(BIRTH), 50), stats.beta(*shapes), FLAT)
    expected = beta_terms(*shapes, *expected_moves(walk(BIRTH).transition, 50))
    assert_allclose([terms.mean, terms.prior_kl], expected, rtol=1e-6, atol=1e-12)


def test_terms_of_a_gaussian_law():
    terms = oracle_terms(lambda theta: (theta**2 / 2, theta**4), stats.norm(0, 0.5), stats.norm(1, 2))
    assert_allclose(terms, [0.125, 3 / 16, np.log(4) + 1.25 / 8 - 0.5])


@pytest.mark.parametrize(("n_steps", "rounded"), [(20, 15.7), (200, 20.2), (2000, 25.0)])
def test_theorem_2_1_with_the_variance_taken_as_twice_the_divergence(n_steps, rounded):
    def doubled(birth):
        kl = walk(BIRTH).kl(walk(birth), n_steps, start=START)
        return kl, 2 * kl

    total = np.geomspace(3, 3000, 20_000)
    kl, prior_kl = beta_terms(BIRTH * total, (1 - BIRTH) * total, *expected_moves(walk(BIRTH).transition, n_steps))
    radius = np.maximum(2 * kl, prior_kl).min()
    bound = oracle_bound(best_oracle_terms(doubled, BIRTH, FLAT))
    assert_allclose(bound, 3 * radius + np.sqrt(40 * radius) + 2 * np.log(40), rtol=1e-4)
    assert round(bound, 1) == rounded


def test_the_search_scales_the_beta_law_to_the_prior():
    wide = best_oracle_terms(lambda x: (100 * (x - 0.5) ** 2, 0), 0.5, stats.uniform(-1, 2))
    unit = best_oracle_terms(lambda x: (400 * (x - 0.75) ** 2, 0), 0.75, FLAT)
    assert_allclose(wide, unit, rtol=1e-6)


@pytest.mark.parametrize("epsilon", [0.05, 0.5])
def test_proposition_2_1_covers(epsilon):
    ups, downs, risk = simulate(walk(BIRTH), 200, 0.5)
    terms = zip(*beta_terms(1 + ups / 2, 1 + downs / 2, ups, downs), strict=True)
    bounds = np.array([pac_bayes_bound(*pair, epsilon=epsilon) for pair in terms])
    assert np.mean(risk > bounds) <= epsilon
    assert np.median(bounds - risk) < 2 * np.log(200 / epsilon)


@pytest.mark.parametrize("alpha", [0.2, 0.5, 0.9])
@pytest.mark.parametrize("n_steps", [20, 200, 2000])
def test_theorem_2_1_and_its_corollary_cover(n_steps, alpha):
    risk = simulate(walk(BIRTH), n_steps, alpha)[2]
    terms = best_oracle_terms(moments(walk(BIRTH), n_steps), BIRTH, FLAT)
    separate = oracle_bound(terms, alpha=alpha, separate=True)
    assert np.quantile(risk, 0.95) <= separate <= oracle_bound(terms, alpha=alpha) < np.inf
    bound, confidence = concentration_bound(terms, alpha=alpha)
    assert np.mean(risk <= bound) >= confidence


def test_the_corollary_is_the_theorem_at_one_choice_of_probabilities():
    terms = OracleTerms(1, 10, 3)
    assert_allclose(
        concentration_bound(terms, alpha=0.3), (oracle_bound(terms, alpha=0.3, epsilon=np.exp(-10), eta=0.1), 0.8)
    )
    assert concentration_bound(OracleTerms(1, 2, 1)) == (np.inf, 0)


def test_theorem_5_1_covers_a_wrong_model_where_theorem_2_1_fails():
    births = [1, 0.8, 0.7, 0.5, 0.2, 0.1]
    truth, n_steps = FiniteChain(np.diag(births, 1) + np.diag(1 - np.r_[births[1:], 0], -1)), 2000
    ups, downs = expected_moves(truth.transition, n_steps)
    closest = ups / (ups + downs)
    terms = best_oracle_terms(moments(truth, n_steps, baseline=walk(closest)), closest, FLAT)
    bound = misspecified_bound(terms, *moments(truth, n_steps)(closest))
    risk = simulate(truth, n_steps, 0.5)[2]
    assert oracle_bound(terms) < risk.min()
    assert np.quantile(risk, 0.95) <= bound < 4 * np.median(risk)


def test_theorem_5_1_by_hand():
    bound = misspecified_bound(OracleTerms(1, 2, 1), kl=8, variance=3, alpha=0.25, epsilon=np.exp(-3), eta=0.1)
    assert_allclose(bound, (2.5 + 2 + 2.5 + 3) / 0.75)


@pytest.mark.parametrize("n_steps", [1, 2, 9])
def test_mixing_bound_is_the_lemma_summed_over_pairs(n_steps):
    rng = np.random.default_rng(0)
    mixing, all_moments = rng.uniform(0, 0.25, n_steps), rng.uniform(0, 2, (3, n_steps + 1))
    expected = all_moments[:, 0] ** 0.8
    for i, j in list(np.ndindex(n_steps + 1, n_steps + 1))[1:]:
        c, d = all_moments[:, i], all_moments[:, j]
        coefficient = 0.25 if i == j else mixing[abs(i - j) - 1]
        expected += (4 / n_steps + 2 * n_steps**0.25 * (c + d + np.sqrt(c * d))) * coefficient**0.2
    assert_allclose(mixing_variance_bound(mixing, all_moments[:, 1:], all_moments[:, 0], delta=0.5), expected)
    assert_allclose(mixing_variance_bound(mixing, 0.7, 0.2), mixing_variance_bound(mixing, [0.7] * n_steps, 0.2))


@pytest.mark.parametrize("delta", [0.1, 1, 4])
@pytest.mark.parametrize("n_steps", [1, 10, 300])
def test_mixing_bound_exceeds_the_exact_variance(n_steps, delta):
    transitions = np.random.default_rng(0).dirichlet([0.5] * 3, (50, 3))
    for truth, others, mixing in [
        (FiniteChain(transitions[0]), FiniteChain(transitions), alpha_mixing(transitions[0], range(n_steps))),
        (walk(BIRTH), walk(GRID[::20]), alpha_mixing(walk(BIRTH).transition, range(n_steps))),
        (AR1Chain(0.8), AR1Chain(GRID[::20]), AR1Chain(0.8).alpha_mixing(range(n_steps))),
    ]:
        step, first = truth.absolute_moments(others, 2 + delta)
        bound = mixing_variance_bound(mixing, step[:, None], first, delta=delta)
        assert np.isfinite(bound).all() and (bound > truth.log_ratio_variance(others, n_steps)).all()


def test_a_bound_whose_conditions_fail_is_infinite():
    assert oracle_bound(oracle_terms(lambda x: (x, x), stats.norm(0.5, 0.01), FLAT)) == np.inf
    assert oracle_bound(best_oracle_terms(lambda x: (np.inf, np.inf), 0.5, FLAT)) == np.inf
    assert misspecified_bound(OracleTerms(1, 1, 1), np.inf, np.inf) == np.inf
    assert mixing_variance_bound([0.25, 0.0], [1, np.inf]) == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: oracle_bound(OracleTerms(1, 1, 1), alpha=1), "alpha == 1"),
        (lambda: oracle_bound(OracleTerms(1, 1, 1), epsilon=0.6, eta=0.6), "eta == 0.6"),
        (lambda: oracle_bound(OracleTerms(1, np.nan, 1)), "must be numbers"),
        (lambda: misspecified_bound(OracleTerms(1, 1, 1), -3.0, 1.0), "kl == -3"),
        (lambda: best_oracle_terms(lambda x: (x, x), 0.5, stats.norm()), "bounded support"),
        (lambda: oracle_terms(lambda x: (x, x), stats.beta(1, 0.05), FLAT), "too close to an end"),
        (lambda: mixing_variance_bound([0.25, 0.1], [1, 1, 1]), "must have shape"),
        (lambda: mixing_variance_bound([0.25, -0.1], 1), "non-negative"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("n_states", [2, 4])
def test_terms_of_dirichlet_rows(n_states):
    truth = np.random.default_rng(0).dirichlet([4] * n_states, n_states)
    shapes = 30 * truth
    terms = oracle_terms(
        lambda rows: (FiniteChain(truth).kl(FiniteChain(rows), 50, start=0), rows[:, 0, -1] ** 2),
        [stats.dirichlet(row) for row in shapes],
        stats.dirichlet([2] * n_states),
    )
    visits = sum(np.linalg.matrix_power(truth, step)[0] for step in range(50))
    logs = special.digamma(shapes) - special.digamma(30)
    draws = [stats.dirichlet(row).rvs(20_000, 0).T for row in shapes]
    ratios = [
        stats.dirichlet.logpdf(x, row) - stats.dirichlet.logpdf(x, [2] * n_states)
        for x, row in zip(draws, shapes, strict=True)
    ]
    assert_allclose(terms.mean, visits @ (truth * (np.log(truth) - logs)).sum(axis=1), rtol=3e-3)
    assert_allclose(terms.variance, shapes[0, -1] * (shapes[0, -1] + 1) / 930, rtol=3e-3)
    assert_allclose(terms.prior_kl, np.mean(ratios) * n_states, rtol=0.02)


@pytest.mark.parametrize("size", [2, 9])
def test_terms_of_a_multivariate_normal_law(size):
    covariance = (np.eye(size) + 0.5) / 10
    rho = stats.multivariate_normal(np.ones(size), covariance)
    prior_kl = (np.trace(covariance) / 4 + size / 4 - size - np.linalg.slogdet(covariance / 4)[1]) / 2
    for prior in stats.multivariate_normal(np.zeros(size), 4), stats.norm(0, 2):
        terms = oracle_terms(lambda theta: (theta.sum(axis=1) ** 2, 0), rho, prior)
        assert_allclose(terms, [size**2 + covariance.sum(), 0, prior_kl], rtol=2e-3)
    assert oracle_terms(lambda theta: (0, 0), rho, FLAT).prior_kl == np.inf


def test_theorem_2_1_covers_a_transition_matrix():
    truth, rng = np.array([[0.8, 0.2], [0.4, 0.6]]), np.random.default_rng(0)
    chain = FiniteChain(truth)
    terms = best_oracle_terms(
        lambda rows: (
            chain.kl(FiniteChain(rows), 200, start=0),
            chain.log_ratio_variance(FiniteChain(rows), 200, start=0),
        ),
        truth,
        stats.dirichlet([1, 1]),
    )
    state, counts = np.zeros(200, int), np.zeros((200, 2, 2))
    for _ in range(200):
        following = (rng.random(200) < truth[state, 1]).astype(int)
        counts[np.arange(200), state, following] += 1
        state = following
    draws = rng.gamma(1 + counts / 2, size=(100, 200, 2, 2))
    risk = FiniteChain(draws / draws.sum(-1, keepdims=True)).renyi(chain, 200, start=0).mean(axis=0)
    assert np.quantile(risk, 0.95) < oracle_bound(terms, separate=True) < 10 * risk.max()


def test_theorem_5_1_covers_an_autoregression_of_too_low_an_order():
    truth, closest, n_steps = ARChain([0.3, 0.5]), AR1Chain(0.6), 1000
    kl, variance = truth.kl(closest, n_steps, start=0), truth.log_ratio_variance(closest, n_steps, start=0)

    def against_closest(coef):
        other = AR1Chain(coef)
        spread = truth.log_ratio_variance(other, n_steps, start=0, baseline=closest)
        return truth.kl(other, n_steps, start=0) - kl, spread

    terms = best_oracle_terms(against_closest, 0.6, stats.uniform(-1, 2))
    x = signal.lfilter([1], [1, -0.3, -0.5], np.random.default_rng(0).normal(size=(300, n_steps)))
    grid = 2 * GRID - 1
    heights = np.outer(np.vecdot(x[:, 1:], x[:, :-1]), grid) - np.outer(np.vecdot(x[:, :-1], x[:, :-1]), grid**2 / 2)
    risk = special.softmax(heights / 2, axis=1) @ AR1Chain(grid).renyi(truth, n_steps, start=0)
    assert oracle_bound(terms) < risk.min()
    assert risk.max() < misspecified_bound(terms, kl, variance) < 2 * kl + np.sqrt(80 * variance)


def test_proposition_2_1_takes_its_terms_from_a_fit():
    path = np.array([3, 4, 3, 2, 1, 0, 1, 2, 1, 2, 3, 2])
    model = TemperedVBMarkov(model=BirthDeath(lower=0, upper=6), prior={"birth": FLAT}).fit(path)
    expected = beta_terms(1 + 4 / 2, 1 + 6 / 2, 4, 6)
    assert_allclose(pac_bayes_terms(model, {"birth": BIRTH}), expected)
    assert_allclose(pac_bayes_terms(model, 4 * np.log(BIRTH) + 6 * np.log1p(-BIRTH)), expected)
    with pytest.raises(ValueError, match="lacks values"):
        pac_bayes_terms(model, {})


def test_proposition_2_1_pays_for_a_learned_prior():
    path, truth = np.random.default_rng(0).integers(3, size=60), np.full((3, 3), 1 / 3)
    flat = TemperedVBMarkov(model="categorical", prior={"transition": 1}).fit(path)
    shapes = 1 + np.bincount(3 * path[:-1] + path[1:]).reshape(3, 3) / 2
    logs = special.digamma(shapes) - special.digamma(shapes.sum(axis=1, keepdims=True))
    assert_allclose(pac_bayes_terms(flat, {"transition": truth})[0], np.sum(2 * (shapes - 1) * (np.log(truth) - logs)))
    learned = TemperedVBMarkov(model="categorical").fit(path)
    terms = learned.certificate_.terms
    assert pac_bayes_terms(learned, {"transition": truth})[1] >= terms["KL"] + terms["price"] - 1e-9


def test_parameter_moments_are_those_of_the_law():
    assert_allclose(
        parameter_moment(lambda x: np.c_[x, 2 * x], stats.norm(0, 0.1), 3),
        np.array([1, 8]) * (8 / np.pi) ** 0.5 / 1e3,
        rtol=1e-3,
    )


@pytest.mark.parametrize("start", [0, [0.5, 0, 0.5]])
def test_mixing_bound_exceeds_the_exact_variance_from_any_start(start):
    transitions = np.random.default_rng(0).dirichlet([0.5] * 3, (30, 3))
    for truth, others, law in [
        (FiniteChain(transitions[0]), FiniteChain(transitions), start),
        (AR1Chain(0.8), AR1Chain(GRID[::200]), stats.norm(5, 4) if start else 20.0),
        (RecurrentBirthDeathChain(0.2), RecurrentBirthDeathChain([0.1, 0.4]), 5),
    ]:
        steps, first = truth.absolute_moments(others, 3, 40, start=law)
        bound = mixing_variance_bound(truth.alpha_mixing(range(40), start=law), steps, first)
        assert np.isfinite(bound).all() and (bound > truth.log_ratio_variance(others, 40, start=law)).all()


@pytest.mark.parametrize("coef", [0, -0.5, 0.95])
def test_assumption_4_1_holds_for_the_squared_state(coef):
    drift = AR1Chain(coef).square_drift()
    x, noise = np.linspace(0, 12, 50)[:, None], np.linspace(-30, 30, 6001)
    steps, weights = (coef * x + noise) ** 2 - x**2, stats.norm.pdf(noise) / 100
    assert np.all((steps @ weights)[x[:, 0] ** 2 > drift.level] <= -drift.margin)
    assert_allclose(np.max(np.exp(drift.rate * steps) @ weights), drift.bound)
