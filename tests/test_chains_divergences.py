"""Divergences between path laws, against enumerated paths, dense Gaussian algebra and closed forms."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

from skmarkov.chains import AR1Chain, FiniteChain, RecurrentBirthDeathChain, birth_death_transition

ORDER = 0.3


def summary(p, q, n_steps, start):
    return [
        p.kl(q, n_steps, start=start),
        p.log_ratio_variance(q, n_steps, start=start),
        p.renyi(q, n_steps, order=ORDER, start=start),
    ]


def eigen_law(transition):
    vector = linalg.null_space(transition.T - np.eye(len(transition)))[:, 0]
    return vector / vector.sum()


def enumerated(p, q, first_p, first_q, n_steps):
    paths = np.array(list(itertools.product(range(len(p)), repeat=n_steps + 1)))
    mine = first_p[paths[:, 0]] * p[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    theirs = first_q[paths[:, 0]] * q[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    mine, theirs = mine[mine > 0], theirs[mine > 0]
    ratio = np.log(mine / theirs)
    mean = mine @ ratio
    return mean, mine @ (ratio - mean) ** 2, np.log(mine**ORDER @ theirs ** (1 - ORDER)) / (ORDER - 1)


@pytest.mark.parametrize("n_steps", [0, 1, 2, 7])
@pytest.mark.parametrize("start", ["stationary", 1, [0.2, 0.0, 0.8]])
@pytest.mark.parametrize("periodic", [False, True])
def test_finite_chain_matches_every_path(n_steps, start, periodic):
    p, q = birth_death_transition([0.3, 0.6], 3) if periodic else np.random.default_rng(0).dirichlet([1] * 3, (2, 3))
    given = np.eye(3)[1] if start == 1 else np.array(start)
    firsts = (eigen_law(p), eigen_law(q)) if start == "stationary" else (given, given)
    assert_allclose(
        summary(FiniteChain(p), FiniteChain(q), n_steps, start), enumerated(p, q, *firsts, n_steps), atol=1e-12
    )


def test_a_million_independent_steps_add_up():
    p, q = np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.3, 0.1])
    one_step = np.array(enumerated(np.eye(3), np.eye(3), p, q, 0))
    assert_allclose(summary(FiniteChain([p] * 3), FiniteChain([q] * 3), 10**6, 0), 10**6 * one_step, rtol=1e-11)


def test_finite_rates_match_eigenvalues():
    p, q = np.random.default_rng(1).dirichlet([1] * 4, (2, 4))
    radius = np.abs(np.linalg.eigvals(p**ORDER * q ** (1 - ORDER))).max()
    assert_allclose(FiniteChain(p).renyi_rate(FiniteChain(q), order=ORDER), np.log(radius) / (ORDER - 1), rtol=1e-12)
    assert_allclose(FiniteChain(p).kl_rate(FiniteChain(q)), eigen_law(p) @ stats.entropy(p, q, axis=1), rtol=1e-12)


def test_a_divergence_is_infinite_only_once_an_impossible_move_is_in_reach():
    p = FiniteChain([[0, 1, 0], [0, 0, 1], [0.5, 0, 0.5]])
    q = FiniteChain([[0, 1, 0], [0, 0, 1], [0, 0, 1]])
    assert summary(p, q, 2, 0) == [0, 0, 0]
    assert_allclose(summary(p, q, 3, 0), [np.inf, np.inf, ORDER * np.log(0.5) / (ORDER - 1)])
    assert p.kl(q, 0) == p.kl_rate(q, start=0) == np.inf
    assert p.absolute_moments(q, 3) == (np.inf, np.inf)
    assert_allclose(q.kl_rate(p), np.log(2))
    assert FiniteChain(np.eye(2)).renyi(FiniteChain([[0, 1], [1, 0]]), 5, start=0) == np.inf


def test_a_class_out_of_reach_does_not_swamp_the_one_visited():
    p = FiniteChain(linalg.block_diag([[0.9, 0.1]] * 2, 1))
    q = FiniteChain(linalg.block_diag([[0.1, 0.9]] * 2, 1))
    assert_allclose(p.renyi(q, 10**6, start=0), -2e6 * np.log(0.6))
    assert_allclose(p.renyi_rate(q, start=np.eye(3)), [-2 * np.log(0.6)] * 2 + [0])
    assert_allclose(p.kl_rate(q, start=[0.25, 0, 0.75]), 0.25 * 0.8 * np.log(9))


def test_a_stationary_law_below_the_smallest_float_gives_a_finite_divergence():
    mine, theirs = np.array([0.9, 1e-4])[:, None], np.arange(1, 120)
    log_laws = np.c_[[0, 0], (theirs - 1) * np.log(mine / (1 - mine)) - np.log(1 - mine)]
    log_laws[:, -1] += np.log(1 - mine[:, 0])
    log_p, log_q = log_laws - np.logaddexp.reduce(log_laws, axis=1, keepdims=True)
    p, q = (FiniteChain(birth_death_transition(birth, 120)) for birth in (0.9, 1e-4))
    assert log_q[-1] < -1000
    assert_allclose(p.kl(q, 0), np.exp(log_p) @ (log_p - log_q))


def test_finite_absolute_moments():
    p, q = np.random.default_rng(2).dirichlet([1] * 3, (2, 3))
    law = eigen_law(p)
    expected = law @ (p * np.abs(np.log(p / q)) ** 3).sum(axis=1), law @ np.abs(np.log(law / eigen_law(q))) ** 3
    assert_allclose(FiniteChain(p).absolute_moments(FiniteChain(q), 3), expected)


@pytest.mark.parametrize("n_steps", [0, 1, 2, 9, 100, 1001, 10**6, 10**6 + 1])
@pytest.mark.parametrize("start", ["stationary", 0, 1, 20])
def test_unbounded_birth_death_matches_a_chain_whose_top_is_out_of_reach(n_steps, start):
    mine, theirs = np.array([0.3, 0.01, 0.2]), np.array([0.1, 0.35, 0.21])
    finite = FiniteChain(birth_death_transition(mine, 70)), FiniteChain(birth_death_transition(theirs, 70))
    unbounded = RecurrentBirthDeathChain(mine), RecurrentBirthDeathChain(theirs)
    assert_allclose(summary(*unbounded, n_steps, start), summary(*finite, n_steps, start), rtol=1e-8, atol=1e-11)


def test_unbounded_birth_death_rates():
    finite = FiniteChain(birth_death_transition(0.3, 70)), FiniteChain(birth_death_transition(0.1, 70))
    p, q = RecurrentBirthDeathChain(0.3), RecurrentBirthDeathChain(0.1)
    assert_allclose(p.kl_rate(q), finite[0].kl_rate(finite[1]))
    assert_allclose(p.renyi_rate(q, order=ORDER), finite[0].renyi_rate(finite[1], order=ORDER))


def stepped(mine, theirs, n_steps, start):
    """The same three numbers, by one backward step at a time over every state in reach."""

    def step(values, up, down, from_zero):
        return np.r_[from_zero * values[1], up * values[2:] + down * values[:-2]]

    up, down = np.log(mine / theirs), np.log((1 - mine) / (1 - theirs))
    one = affinity = np.ones(start + n_steps + 1)
    mean = square = 0 * one
    for _ in range(n_steps):
        one, mean, square = (
            one[:-1],
            step(mean, mine, 1 - mine, 1) + step(one, mine * up, (1 - mine) * down, 0),
            step(square, mine, 1 - mine, 1)
            + 2 * step(mean, mine * up, (1 - mine) * down, 0)
            + step(one, mine * up**2, (1 - mine) * down**2, 0),
        )
        affinity = step(affinity, theirs * np.exp(ORDER * up), (1 - theirs) * np.exp(ORDER * down), 1)
    return mean[start], square[start] - mean[start] ** 2, np.log(affinity[start]) / (ORDER - 1)


@pytest.mark.parametrize(("mine", "theirs", "start"), [(0.499999, 0.48, 3), (0.3, 0.2, 2200), (0.3, 0.2, 7000)])
def test_unbounded_birth_death_near_one_half_and_far_from_zero(mine, theirs, start):
    chains = RecurrentBirthDeathChain(mine), RecurrentBirthDeathChain(theirs)
    assert_allclose(summary(*chains, 5500, start), stepped(mine, theirs, 5500, start), rtol=1e-8)


def path_law(coef, intercept, scale, n_steps, start):
    """Mean and covariance of the random part of an AR(1) path."""
    means, stds = np.full(n_steps + 1, float(intercept)), np.full(n_steps + 1, float(scale))
    if start == "stationary":
        means[0], stds[0] = intercept / (1 - coef), scale / np.sqrt(1 - coef**2)
    else:
        means, stds = means[1:], stds[1:]
        means[0] += coef * start
    response = np.linalg.inv(np.eye(len(means)) - coef * np.eye(len(means), k=-1))
    return response @ means, response * stds**2 @ response.T


def gaussian_summary(mine, theirs):
    gap, relative = mine[0] - theirs[0], np.linalg.solve(theirs[1], mine[1])
    pull, excess = np.linalg.solve(theirs[1], gap), relative - np.eye(len(gap))
    blend = ORDER * theirs[1] + (1 - ORDER) * mine[1]
    log_dets = np.linalg.slogdet(np.array([blend, mine[1], theirs[1]]))[1] @ [1, ORDER - 1, -ORDER]
    return (
        (np.trace(excess) - np.linalg.slogdet(relative)[1] + gap @ pull) / 2,
        np.trace(excess @ excess) / 2 + pull @ mine[1] @ pull,
        ORDER / 2 * gap @ np.linalg.solve(blend, gap) + log_dets / (2 - 2 * ORDER),
    )


@pytest.mark.parametrize("n_steps", [1, 2, 45])
@pytest.mark.parametrize(
    ("mine", "theirs", "start"),
    [
        ((0.5, 0, 1), (0.8, 0, 1), "stationary"),
        ((0.5, 0, 1), (0.8, 0, 1), 3.0),
        ((-0.7, 1, 2), (0.9, -0.5, 0.6), "stationary"),
        ((0.95, 1, 0.5), (0.2, 2, 1.5), -4.0),
        ((1, 0.1, 1), (-1, 0, 2), 1.0),
    ],
)
def test_ar1_matches_the_joint_gaussian(mine, theirs, start, n_steps):
    expected = gaussian_summary(path_law(*mine, n_steps, start), path_law(*theirs, n_steps, start))
    assert_allclose(summary(AR1Chain(*mine), AR1Chain(*theirs), n_steps, start), expected, rtol=1e-9)


def test_ar1_rates_are_the_slopes_of_the_joint_gaussian():
    mine, theirs = (0.6, 1, 0.5), (-0.2, 2, 1.5)
    short, long = (gaussian_summary(path_law(*mine, n, 0.0), path_law(*theirs, n, 0.0)) for n in (80, 81))
    slopes = np.subtract(long, short)
    p, q = AR1Chain(*mine), AR1Chain(*theirs)
    assert_allclose([p.kl_rate(q), p.renyi_rate(q, order=ORDER)], slopes[[0, 2]], rtol=1e-9)
    assert_allclose(summary(p, q, 10**6, 0.0), short + (10**6 - 80) * slopes, rtol=1e-9)


def test_ar1_does_not_depend_on_the_units():
    def chain(coef, shift, unit):
        return AR1Chain(coef, (1 - coef) * shift, unit)

    expected = summary(chain(0.5, 0, 1), chain(0.75, 0, 1), 1000, 2.0)
    assert_allclose(summary(chain(0.5, 1e9, 1), chain(0.75, 1e9, 1), 1000, 1e9 + 2), expected, rtol=1e-9)
    assert_allclose(summary(chain(0.5, 0, 1e-9), chain(0.75, 0, 1e-9), 1000, 2e-9), expected, rtol=1e-9)


def test_ar1_absolute_moments():
    p, q = stats.norm(0, 1 / np.sqrt(0.75)), stats.norm(0, 1 / np.sqrt(0.36))
    x = np.linspace(-12, 12, 801)
    log_p, log_q = (stats.norm.logpdf(x[:, None], coef * x) for coef in (0.5, 0.8))
    step = integrate.simpson(integrate.simpson(np.exp(log_p) * np.abs(log_p - log_q) ** 3 * p.pdf(x), x=x), x=x)
    first = integrate.simpson(p.pdf(x) * np.abs(p.logpdf(x) - q.logpdf(x)) ** 3, x=x)
    assert_allclose(AR1Chain(0.5).absolute_moments(AR1Chain(0.8), 3), (step, first), rtol=1e-3)


@pytest.mark.parametrize("start", ["stationary", 2])
def test_variance_between_two_wrong_finite_chains(start):
    matrices = np.random.default_rng(3).dirichlet([1] * 3, (3, 3))
    paths = np.array([path for path in itertools.product(range(3), repeat=6) if start in ("stationary", path[0])])
    truth, other, baseline = (
        (eigen_law(p)[paths[:, 0]] if start == "stationary" else 1) * p[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        for p in matrices
    )
    expected = np.cov(np.log(baseline / other), aweights=truth, ddof=0)
    p, q, r = map(FiniteChain, matrices)
    assert_allclose(p.log_ratio_variance(q, 5, start=start, baseline=r), expected)


@pytest.mark.parametrize("start", ["stationary", 2])
def test_variance_between_two_wrong_unbounded_chains(start):
    p, q, r = map(RecurrentBirthDeathChain, (0.3, 0.1, 0.2))
    finite_p, finite_q, finite_r = map(FiniteChain, birth_death_transition([0.3, 0.1, 0.2], 70))
    expected = finite_p.log_ratio_variance(finite_q, 50, start=start, baseline=finite_r)
    assert_allclose(p.log_ratio_variance(q, 50, start=start, baseline=r), expected)


@pytest.mark.parametrize("start", ["stationary", 2])
def test_variance_between_two_wrong_autoregressions(start):
    parameters = (0.6, 1, 0.5), (-0.2, 2, 1.5), (0.8, 0, 0.7)
    truth, other, baseline = (path_law(*values, 21, start) for values in parameters)
    slope = np.linalg.solve(other[1], truth[0] - other[0]) - np.linalg.solve(baseline[1], truth[0] - baseline[0])
    curve = np.linalg.solve(other[1], truth[1]) - np.linalg.solve(baseline[1], truth[1])
    p, q, r = (AR1Chain(*values) for values in parameters)
    expected = np.trace(curve @ curve) / 2 + slope @ truth[1] @ slope
    assert_allclose(p.log_ratio_variance(q, 21, start=start, baseline=r), expected)


def reflecting(birth):
    return FiniteChain(birth_death_transition(birth, 5))


@pytest.mark.parametrize("family", [reflecting, RecurrentBirthDeathChain, AR1Chain])
@pytest.mark.parametrize("start", ["stationary", 2])
@pytest.mark.parametrize("n_steps", [0, 33])
def test_both_parameters_broadcast(family, start, n_steps):
    def results(p, q):
        return [*summary(p, q, n_steps, start), p.kl_rate(q, start=start), p.renyi_rate(q, start=start)]

    mine, theirs = np.array([0.1, 0.4]), np.array([0.1, 0.2, 0.3])
    one_by_one = [[results(family(a), family(b)) for b in theirs] for a in mine]
    assert_allclose(np.stack(results(family(mine[:, None]), family(theirs)), axis=-1), one_by_one, atol=1e-13)


@pytest.mark.parametrize("family", [reflecting, RecurrentBirthDeathChain, AR1Chain])
@pytest.mark.parametrize("start", ["stationary", 2])
def test_renyi_rises_with_its_order_from_zero_to_kl_even_at_extremes(family, start):
    values = np.array([1e-200, 1e-9, 0.2, 0.2 + 1e-9, np.nextafter(0.5, 0)])
    p, q = family(values[:, None]), family(values)
    ladder = np.array(
        [p.renyi(q, 5000, order=a, start=start) for a in (0.01, 0.5, 0.99)] + [p.kl(q, 5000, start=start)]
    )
    assert np.isfinite(ladder).all() and np.isfinite(p.log_ratio_variance(q, 5000, start=start)).all()
    assert (np.diff(ladder, axis=0) > -1e-9).all()
    assert_allclose(np.diagonal(ladder, axis1=1, axis2=2), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AR1Chain(1.2), r"coef must lie in \[-1, 1\]; got 1.2"),
        (lambda: AR1Chain(0.5, scale=[1, 0]), "scale must be positive"),
        (lambda: AR1Chain(1.0).kl(AR1Chain(0.5), 5), "stationary law needs"),
        (lambda: AR1Chain(0.5).kl(AR1Chain(0.5), 5, start=np.nan), "start must be finite"),
        (lambda: AR1Chain(0.5).kl(AR1Chain(0.5), 5, start="given"), 'must be "stationary" or numeric'),
        (lambda: AR1Chain(0.5).kl(AR1Chain(0.5), -1), "n_steps == -1, must be >= 0"),
        (lambda: AR1Chain(0.5).renyi(AR1Chain(0.5), 5, order=1), "order must lie strictly between"),
        (lambda: RecurrentBirthDeathChain([0.2, 0.5]), "between 0 and 1/2; got 0.5"),
        (lambda: RecurrentBirthDeathChain(0.2).kl(RecurrentBirthDeathChain(0.3), 5, start=1.5), "must be whole"),
        (lambda: RecurrentBirthDeathChain(0.499999).renyi(RecurrentBirthDeathChain(0.499999), 10**9), "limited to"),
        (lambda: birth_death_transition(np.nan, 3), "birth must lie in"),
        (lambda: reflecting(0.3).kl(reflecting(0.4), 5, start=5), "0 to 4"),
        (lambda: reflecting(0.3).kl(FiniteChain([[1.0]]), 5), "same states"),
        (lambda: reflecting(np.full((3000, 1), 0.3)).renyi(reflecting(np.full(3000, 0.4)), 5), "in slices"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_families_cannot_be_mixed():
    with pytest.raises(TypeError, match="AR1Chain"):
        AR1Chain(0.3).kl(RecurrentBirthDeathChain(0.3), 5)
