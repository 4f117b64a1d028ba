"""The posteriors of TemperedVBMarkov against closed forms, quadrature and published values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, optimize, special, stats
from tempered_oracles import (
    FAMILIES,
    KNOWN_NOISE,
    arch,
    autoregression,
    chain,
    invariant,
    second_order,
    threshold_kernel,
    threshold_path,
    walk,
    walk_matrix,
)

from skmarkov import TemperedVBMarkov, datasets
from skmarkov.inference.factors import Gamma
from skmarkov.models import Autoregression, BirthDeath, CategoricalChain, Kernel


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def free_moves(path, upper=6):
    moves = np.diff(path)[(path[:-1] != 0) & (path[:-1] != upper)]
    return (moves > 0).sum(), (moves < 0).sum()


@pytest.mark.parametrize("family", ["beta", "exact"])
def test_birth_death_is_conjugate(rng, family):
    path = walk(rng, 200)
    fitted = TemperedVBMarkov(0.3, family, model=BirthDeath(0, 6), prior={"birth": stats.beta(2, 0.5)}).fit(path)
    a, b = np.array([2, 0.5]) + 0.3 * np.array(free_moves(path))
    birth, exact = fitted.posterior_["birth"], stats.beta(a, b)
    assert_allclose(
        [birth.mean(), birth.std(), *birth.interval(0.9)], [exact.mean(), exact.std(), *exact.interval(0.9)]
    )
    assert_allclose(fitted.elbo_, special.betaln(a, b) - special.betaln(2, 0.5))
    assert_allclose(fitted.transition_matrix_, walk_matrix(exact.mean()))


def test_gamma_factors_have_scipys_quantiles_and_density():
    shape, normals = np.array([0.3, 5, 24, 25, 400, 1e6]), np.linspace(-4, 4, 17)[:, None].repeat(6, axis=1)
    factor, law = Gamma(np.arange(6), np.log(shape), shape, 1.0), stats.loggamma(shape)
    points = factor.transport(normals)
    assert_allclose(stats.norm.ppf(law.cdf(points)), normals, atol=1e-5)
    assert_allclose(factor.measure(points)[0], law.logpdf(points).sum(1), atol=1e-7)


def one_parameter_problem(name, stationary):
    """Return data, settings, the parameter's name and prior, and an independent log-likelihood."""
    rng = np.random.default_rng(1)
    if name == "ar1" or name == "ar1 with a prior":
        x = autoregression(rng, 30, [0.7], start=1.5)
        prior = stats.uniform(-1, 2) if name == "ar1" else stats.truncnorm(-2, 2, scale=0.5)

        def log_likelihood(coef):
            start = stats.norm.logpdf(x[0, 0], 0, (1 - coef**2) ** -0.5) if stationary else 0
            return stats.norm.logpdf(x[1:] - coef * x[:-1]).sum(0) + start

        return x, {"fixed": KNOWN_NOISE, "prior": {"coef": prior}}, "coef", prior, log_likelihood
    upper = None if name == "recurrent" else 6
    path = walk(rng, 60, 0.4, upper=upper)
    prior = stats.uniform(0, 0.5) if name == "recurrent" else stats.triang(0.3)
    ups, downs = free_moves(path, upper)

    def log_likelihood(birth):
        if name == "recurrent":
            start = (1 - 2 * birth) / (2 * (1 - birth) ** 2) * (birth / (1 - birth)) ** 2
        else:
            start = abs(invariant(walk_matrix(birth))[..., 3])
        return ups * np.log(birth) + downs * np.log1p(-birth) + (np.log(start + 1e-300) if stationary else 0)

    return (
        path,
        {"model": BirthDeath(0, upper, upper is None), "prior": {"birth": prior}},
        "birth",
        prior,
        log_likelihood,
    )


@pytest.mark.parametrize("initial", ["given", "stationary"])
@pytest.mark.parametrize("problem", ["finite", "recurrent", "ar1", "ar1 with a prior"])
def test_every_family_is_the_best_of_its_kind_by_quadrature(problem, initial):
    X, settings, name, prior, log_likelihood = one_parameter_problem(problem, initial == "stationary")
    (low, high), logits = prior.support(), np.linspace(-18, 18, 3001)
    shares = special.expit(logits)
    theta, log_slope = low + (high - low) * shares, np.log(shares * (1 - shares))
    target = 0.5 * log_likelihood(theta) + prior.logpdf(theta) + log_slope + np.log(high - low)

    def best(log_q):
        def loss(shape):
            return -integrate.trapezoid(np.exp(log_q(*shape)) * (target - log_q(*shape)), logits)

        found = optimize.minimize(loss, [0.5, 0.5], method="Nelder-Mead")
        return -found.fun, np.exp(log_q(*found.x))

    evidence = integrate.trapezoid(np.exp(target), logits)
    normal = best(lambda mean, log_std: stats.norm.logpdf(logits, mean, np.exp(log_std)))
    beta = best(lambda a, b: stats.beta.logpdf(shares, np.exp(a), np.exp(b)) + log_slope)
    oracles = {"exact": (np.log(evidence), np.exp(target) / evidence), "beta": beta, "gaussian": normal}
    for family in FAMILIES:
        fitted = TemperedVBMarkov(family=family, initial=initial, random_state=0, **settings).fit(X)
        elbo, density = oracles.get(family, normal)
        mean, square = integrate.trapezoid(density * [theta, theta**2], logits)
        assert fitted.converged_
        assert_allclose(fitted.elbo_, elbo, atol=3e-3 if problem == "finite" else 1e-3, err_msg=family)
        assert_allclose(fitted.posterior_[name].mean(), mean, atol=2e-3)
        assert_allclose(fitted.posterior_[name].std(), np.sqrt(square - mean**2), rtol=0.02)


def test_full_autoregression_agrees_with_quadrature(rng):
    x = 3 + autoregression(rng, 40)
    priors = {"coef": stats.norm(0, 1), "intercept": stats.t(3, 1, 2), "scale": stats.gamma(2)}
    axes = {"coef": np.linspace(-1, 2, 70), "intercept": np.linspace(-3, 6, 90), "scale": np.linspace(0.3, 2.5, 60)}
    grid = dict(zip(axes, np.meshgrid(*axes.values(), sparse=True), strict=True))
    squares = sum(
        (after - grid["intercept"] - grid["coef"] * now) ** 2 for now, after in zip(x[:-1, 0], x[1:, 0], strict=True)
    )
    logs = -20 * np.log(grid["scale"] * np.sqrt(2 * np.pi)) - squares / grid["scale"] ** 2 / 4
    mass = np.exp(logs + sum(priors[name].logpdf(grid[name]) + np.log(np.diff(axes[name])[0]) for name in axes))
    for family in FAMILIES:
        fitted = TemperedVBMarkov(family=family, prior=priors, random_state=0).fit(x)
        assert -(0.01 if family == "exact" else 0.2) < fitted.elbo_ - np.log(mass.sum()) < 0.01
        for name, values in grid.items():
            mean = (mass * values).sum() / mass.sum()
            std = np.sqrt((mass * (values - mean) ** 2).sum() / mass.sum())
            assert abs(fitted.posterior_[name].mean() - mean) < 0.1 * std
            assert_allclose(fitted.posterior_[name].std(), std, rtol=0.15)


@pytest.mark.parametrize("initial", ["given", "stationary"])
def test_no_family_beats_the_exact_one(rng, initial):
    for X, order in (rng.integers(2, size=40), 2), (autoregression(rng, 60), 3), (rng.normal(size=(60, 2)), 1):
        prior = {"transition": 1} if X.ndim == 1 else None  # a learned prior depends on the family
        settings = {"order": order, "initial": initial, "prior": prior, "random_state": 0}
        elbo = {family: TemperedVBMarkov(family=family, **settings).fit(X).elbo_ for family in FAMILIES}
        assert elbo["exact"] - 2 < elbo["meanfield"] < elbo["gaussian"] + 0.03
        assert max(elbo["beta"], elbo["gaussian"]) < elbo["exact"] + 0.03


@pytest.mark.parametrize("family", ["beta", "gaussian", "meanfield"])
def test_many_parameters_come_near_the_closed_form(rng, family):
    X = rng.integers(10, size=5000)
    exact, fitted = TemperedVBMarkov().fit(X), TemperedVBMarkov(family=family, initial="stationary").fit(X)
    assert fitted.converged_
    assert_allclose(fitted.transition_matrix_, exact.transition_matrix_, atol=0.004)
    assert -(10 if family == "meanfield" else 2) < fitted.elbo_ - exact.elbo_ - 0.5 * np.log(0.1) < 0.2


def test_categorical_rows_are_dirichlet(rng):
    X, prior = rng.integers(3, size=200), np.array([0.5, 1, 2])
    counts = np.zeros((3, 3, 3))
    np.add.at(counts, (X[:-2], X[1:-1], X[2:]), 1)
    rows = prior + 0.4 * counts.reshape(9, 3)
    fitted = TemperedVBMarkov(0.4, order=2, prior={"transition": prior}).fit(X)
    assert_array_equal(fitted.contexts_, list(np.ndindex(3, 3)))
    assert_allclose(fitted.transition_matrix_, [stats.dirichlet(row).mean() for row in rows])
    assert_allclose(fitted.posterior_["transition"].std() ** 2, [stats.dirichlet(row).var() for row in rows])
    assert_allclose(fitted.posterior_.sample(4000, 0)["transition"].mean(0), fitted.transition_matrix_, atol=0.01)

    def log_beta(a):
        return special.gammaln(a).sum(-1) - special.gammaln(a.sum(-1))

    assert_allclose(fitted.elbo_, (log_beta(rows) - log_beta(prior)).sum())


def test_stationary_categorical_chain_agrees_with_quadrature():
    sequences = [np.array(s) for s in ([0, 0, 1], [0, 1], [0], [0, 0, 0, 1, 1], [0, 1, 0])]
    p, q = np.meshgrid(*[(np.arange(400) + 0.5) / 400] * 2)
    mass = ((1 - p) ** 3 * p**4 * q * (1 - q) * (q / (p + q)) ** 5) ** 0.5
    fitted = TemperedVBMarkov(family="exact", initial="stationary", random_state=0).fit(sequences)
    assert_allclose(fitted.elbo_, np.log(mass.mean()), atol=0.005)
    assert_allclose(
        fitted.transition_matrix_[[0, 1], [1, 0]], [np.average(v, weights=mass) for v in (p, q)], atol=0.003
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_fixed_entries_stay_and_the_rest_share_what_is_left(family):
    X, nan = np.array([0, 1, 0, 2, 0, 1, 2, 2, 0, 0, 1, 1, 0]), np.nan
    fixed = {"transition": [[0.2, nan, nan], [nan, nan, nan], [0.5, 0, 0.5]]}
    fitted = TemperedVBMarkov(1, family, fixed=fixed).fit(X)
    draws = fitted.posterior_.sample(20, 0)["transition"]
    assert_allclose(draws[:, [0, 2, 2, 2], [0, 0, 1, 2]], np.tile([0.2, 0.5, 0, 0.5], (20, 1)))
    assert_allclose(fitted.transition_matrix_[0], [0.2, 0.8 * 4 / 6, 0.8 * 2 / 6], atol=0.005)
    evidence = 0.2 * 0.8**4 * special.beta(4, 2) * 2 * 2 / special.gamma(7) * 0.5**3
    assert -(1e-9 if family in ("beta", "exact") else 0.4) < fitted.elbo_ - np.log(evidence) < 0.01


def test_a_fixed_lag_gives_a_subset_autoregression(rng):
    x = autoregression(rng, 2000, [0.5, 0, -0.3])[:, 0] + 10
    design = np.c_[x[2:-1], x[:-3], np.ones(len(x) - 3)]
    (first, third, intercept), squares = np.linalg.lstsq(design, x[3:])[:2]
    fitted = TemperedVBMarkov(order=3, fixed={"coef": [np.nan, 0, np.nan]}).fit(x[:, None])
    assert_allclose(fitted.posterior_["coef"].mean(), [first, 0, third], atol=2e-3)
    assert_allclose(fitted.posterior_["intercept"].mean(), intercept, atol=0.03)
    assert_allclose(fitted.record_.supremum(), -999 * (np.log(2 * np.pi * squares[0] / 1998) + 1))


def test_every_draw_of_an_autoregression_is_stationary(rng):
    coef = TemperedVBMarkov(order=4).fit(rng.normal(size=(12, 1)).cumsum(0)).posterior_.sample(300, 0)["coef"]
    assert max(abs(np.roots(np.r_[1, -row])).max() for row in coef) < 1


def test_a_known_stationary_model_has_the_likelihood_of_one_normal_vector(rng):
    coef, noise = np.array([[[0.5, 0.2], [-0.1, 0.3]], [[0.1, 0], [0.2, -0.3]]]), np.array([[1, 0.3], [0.3, 2]])
    companion = np.block([[*coef], [np.eye(2), np.zeros((2, 2))]])
    state = linalg.solve_discrete_lyapunov(companion, linalg.block_diag(noise, np.zeros((2, 2))))
    lags = [(np.linalg.matrix_power(companion, k) @ state)[:2, :2] for k in range(6)]
    covariance = np.block([[lags[i - j] if i >= j else lags[j - i].T for j in range(6)] for i in range(6)])
    mean, X = np.linalg.solve(np.eye(2) - coef.sum(0), [1, -2]), rng.normal(size=(5, 6, 2))
    exact = stats.multivariate_normal(np.tile(mean, 6), covariance).logpdf(X.reshape(5, 12))
    fixed = {"coef": coef, "intercept": [1, -2], "covariance": noise}
    known = TemperedVBMarkov(1, order=2, initial="stationary", fixed=fixed).fit(X)
    assert_allclose(known.elbo_, exact.sum())
    assert_allclose(known.score_steps(X).sum(1), exact)


def test_vector_autoregression_in_closed_form_agrees_with_its_draws(rng):
    X = rng.normal(size=(40, 2)).cumsum(0) * [1, 100] + 50
    fitted = TemperedVBMarkov(order=2).fit(X)
    draws = fitted.posterior_.sample(8000, 0)
    for name in "coef", "intercept":
        marginal = fitted.posterior_[name]
        assert np.all(abs(draws[name].mean(0) - marginal.mean()) < 0.05 * marginal.std())
        assert_allclose(draws[name].std(0), marginal.std(), rtol=0.05)
    means = draws["intercept"][:, None] + X[1:-1] @ draws["coef"][:, 0].mT + X[:-2] @ draws["coef"][:, 1].mT
    logs = [stats.multivariate_normal(cov=draws["covariance"][m]).logpdf(X[2:] - means[m]) for m in range(600)]
    assert_allclose(fitted.score_steps(X)[2:], special.logsumexp(logs, axis=0, b=1 / 600), atol=0.08)
    assert_allclose(0.5 * np.mean(logs, axis=0).sum() - fitted.certificate_.terms["KL"], fitted.elbo_, atol=0.3)


def test_long_and_short_sequences_give_the_moments_of_least_squares(rng):
    sequences = [rng.normal(size=(n, 2)).cumsum(0) for n in (20_000, 2, 50, 3000)]
    rows = np.vstack([np.c_[np.ones(len(x) - 3), x[:-3], x[1:-2], x[2:-1], x[3:]] for x in sequences if len(x) > 3])
    residuals = rows[:, 7:] - rows[:, :7] @ np.linalg.lstsq(rows[:, :7], rows[:, 7:])[0]
    best = stats.multivariate_normal(cov=residuals.T @ residuals / len(rows)).logpdf(residuals).sum()
    assert_allclose(TemperedVBMarkov(order=3).fit(sequences).record_.supremum(), best, rtol=1e-9)


def test_sunspots_hold_the_published_values():
    fitted = TemperedVBMarkov(order=9).fit(datasets.load_sunspots().data)
    assert_allclose(fitted.record_.supremum(), -1235.559128, atol=1e-5)
    for name, published in ("coef", [1.1649422, -0.4053574, -0.1665393]), ("intercept", [6.7430536]):
        low, high = (np.ravel(end)[:3] for end in fitted.posterior_[name].interval(0.5))
        assert np.all((low < published) & (published < high))


def test_us_macro_has_the_published_likelihood():
    X = np.diff(np.log(datasets.load_us_macro().data[:, :3]), axis=0)
    fitted = TemperedVBMarkov(order=2).fit(X)
    assert_allclose(fitted.record_.supremum(), 1962.572, atol=0.002)
    least_squares = np.linalg.lstsq(np.c_[X[1:-1], X[:-2], np.ones(len(X) - 2)], X[2:])[0][:6].reshape(2, 3, 3).mT
    low, high = fitted.posterior_["coef"].interval(0.2)
    assert np.all((low < least_squares) & (least_squares < high))


def test_the_genome_has_order_two():
    genome = datasets.load_lambda_phage().data
    assert np.argmax([TemperedVBMarkov(order=order, reference=4).fit(genome).elbo_ for order in range(5)]) == 2


def test_auto_chooses_by_the_data(rng):
    rough_walk = chain(rng, 3000, [[0, 1, 0, 0], [0.1, 0, 0.9, 0], [0, 0.9, 0, 0.1], [0, 0, 1, 0]])
    for X, kind in [
        (walk(rng, 500), BirthDeath),
        (walk(rng, 5000, 0.5, None, None), BirthDeath),
        (np.arange(200), BirthDeath),
        (rough_walk, CategoricalChain),
        (np.round(3 * autoregression(rng, 40)).clip(-9, 10), CategoricalChain),
        (rng.permutation(40)[np.arange(3000) % 40], CategoricalChain),
        (datasets.load_nile().data, Autoregression),
        (datasets.load_earthquakes().data, Autoregression),
    ]:
        assert type(TemperedVBMarkov().fit(X).model_) is kind
    assert type(TemperedVBMarkov(fixed=KNOWN_NOISE).fit([0, 1, 0, -1, 2]).model_) is Autoregression


def test_an_end_needs_clear_evidence():
    free = [
        TemperedVBMarkov(model="birth_death").fit(walk(np.random.default_rng(s), 300, 0.5, None, None))
        for s in range(40)
    ]
    assert {(fitted.model_.lower, fitted.model_.upper) for fitted in free} == {(None, None)}
    queue = TemperedVBMarkov(model="birth_death").fit(walk(np.random.default_rng(0), 300, upper=None))
    assert (queue.model_.lower, queue.model_.upper) == (0, None)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_kernel_finds_its_parameters_and_its_greatest_likelihood(rng, family):
    x = threshold_path(rng, 400)
    fitted = TemperedVBMarkov(family=family, model=threshold_kernel(), random_state=0).fit(x)
    for name, truth in {"below": -0.5, "above": 0.7, "scale": 1}.items():
        low, high = fitted.posterior_[name].interval()
        assert low < truth < high < low + 0.7
    squares = np.linalg.lstsq(np.c_[np.minimum(x[:-1], 0), np.maximum(x[:-1], 0)], x[1:, 0])[1][0]
    assert_allclose(fitted.record_.supremum(), -200 * (np.log(2 * np.pi * squares / 400) + 1), atol=0.005)
    assert "optimiser" in str(fitted.certificate_)


def test_a_kernel_equals_the_shipped_model_that_it_spells_out(rng):
    x = autoregression(rng, 100)
    kernel = Kernel(
        lambda x_next, x, coef: stats.norm.logpdf(x_next - coef * x),
        {"coef": stats.uniform(-1, 2)},
        log_stationary=lambda x, coef: stats.norm.logpdf(x, 0, (1 - coef**2) ** -0.5),
    )
    own = TemperedVBMarkov(model=kernel, initial="stationary").fit(x)
    shipped = TemperedVBMarkov(fixed=KNOWN_NOISE, initial="stationary").fit(x)
    assert_allclose(own.elbo_, shipped.elbo_, atol=2e-3)
    assert_allclose(own.score_steps(x), shipped.score_steps(x), atol=0.02)


def test_a_kernel_takes_lags_columns_and_vectors(rng):
    X = np.c_[autoregression(rng, 500, [0.5, 0.3]), autoregression(rng, 500, [-0.4, 0.3])]
    kernel = Kernel(
        lambda x_next, x, first, second: stats.norm.logpdf(x_next - first * x[0] - second[..., None] * x[1]).sum(-1),
        {"first": stats.norm([0, 0], 1), "second": stats.randint(0, 2)},
    )
    fitted = TemperedVBMarkov(model=kernel, order=2, prior={"second": stats.norm()}).fit(X)
    assert_allclose(
        np.r_[fitted.posterior_["first"].mean(), fitted.posterior_["second"].mean()], [0.5, -0.4, 0.3], atol=0.1
    )
    assert np.isfinite(fitted.score_steps(X)).all()


def test_a_finite_prior_is_enumerated(rng):
    path, values = walk(rng, 30), np.array([0.2, 0.5])
    prior = {"birth": stats.rv_discrete(values=(values, [0.5, 0.5]))}
    fitted = TemperedVBMarkov(1, "exact", model=BirthDeath(0, 6), prior=prior).fit(path)
    ups, downs = free_moves(path)
    assert_allclose(fitted.posterior_["birth"].mean(), np.average(values, weights=values**ups * (1 - values) ** downs))


def covers(fitted, name, truth):
    low, high = fitted.posterior_[name].interval(0.95)
    return np.ravel((low < truth) & (truth < high))[0]


def test_calibration_restores_coverage_under_arch_noise(rng):
    paths = [arch(rng, 3000) for _ in range(100)]
    plain, calibrated = (
        np.mean([covers(TemperedVBMarkov(alpha, fixed={"intercept": 0}).fit(x), "coef", 0.3) for x in paths])
        for alpha in (1, "calibrate")
    )
    assert plain < 0.88
    assert calibrated >= 0.92


def test_calibration_restores_coverage_under_too_low_an_order(rng):
    rows = np.array([[[0.9, 0.1], [0.9, 0.1]], [[0.1, 0.9], [0.1, 0.9]]])  # each label repeats the one before last
    paths = [chain(rng, 2000, rows) for _ in range(200)]
    plain, calibrated = (
        np.mean([covers(TemperedVBMarkov(alpha).fit(x), "transition", 0.5) for x in paths])
        for alpha in (1, "calibrate")
    )
    assert plain < 0.7
    assert calibrated >= 0.92


def test_calibration_leaves_a_right_model_alone(rng):
    for simulate in (
        lambda: autoregression(rng, 3000),
        lambda: chain(rng, 3000, second_order(0)),
        lambda: walk(rng, 3000),
    ):
        assert np.median([TemperedVBMarkov("calibrate").fit(simulate()).alpha_ for _ in range(9)]) > 0.9


def test_the_default_family_keeps_the_width_of_correlated_parameters():
    counts = Kernel(
        lambda x_next, x, base, echo: stats.poisson.logpmf(x_next, base + echo * x),
        {"base": stats.expon(scale=10), "echo": stats.uniform(0, 1)},
    )
    x = datasets.load_earthquakes().data
    grid = dict(zip(("base", "echo"), np.meshgrid(np.linspace(0.1, 18, 90), np.linspace(0.1, 0.99, 90)), strict=True))
    logs = counts.log_density(x[1:, None], x[:-1, None], **grid).sum(0) / 2 - grid["base"] / 10
    fitted, weights = TemperedVBMarkov(model=counts).fit(x), special.softmax(logs).ravel()
    for name, values in grid.items():
        assert_allclose(fitted.posterior_[name].std() ** 2, np.cov(values.ravel(), aweights=weights), rtol=0.2)
    x = datasets.load_sunspots().data[:, 0]
    design = np.c_[np.lib.stride_tricks.sliding_window_view(x[:-1], 9)[:, ::-1], np.ones(300)]
    errors = np.sqrt(np.linalg.lstsq(design, x[9:])[1] / 290 * np.diag(np.linalg.inv(design.T @ design)))
    assert_allclose(TemperedVBMarkov(1, order=9).fit(x[:, None]).posterior_["coef"].std(), errors[:9], rtol=0.1)
