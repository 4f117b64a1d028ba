"""Maximum likelihood against published fits, closed forms and direct searches."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize, minimize_scalar

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, datasets, losses, models, thermo
from skmarkov.inspection import maximum_likelihood

WEATHER = list("dwwdwwdwdw")  # d -> d 0 times, d -> w 4, w -> d 3, w -> w 2


def hidden(loss="auto", **settings):
    return GibbsPosteriorSFT(loss, random_state=0, **settings)


def normal_maximum(residuals):
    """The log-likelihood of residuals (n, D) under the centred normal law that suits them best."""
    return stats.multivariate_normal(cov=residuals.T @ residuals / len(residuals)).logpdf(residuals).sum()


@pytest.mark.parametrize(
    ("model", "load", "log_likelihood", "n_parameters", "params"),
    [
        (hidden("poisson"), datasets.load_earthquakes, -342.3183, 4, {}),
        (  # Zucchini and MacDonald; one probability is 0
            hidden("poisson", n_components=3),
            datasets.load_earthquakes,
            -329.4603,
            9,
            {
                "rate": [13.146, 19.721, 29.714],
                "transition": [[0.9546, 0.0244, 0.0209], [0.0498, 0.8994, 0.0509], [0, 0.1966, 0.8034]],
            },
        ),
        (  # Stata
            hidden(losses.Gaussian(tied=True)),
            datasets.load_fedfunds,
            -508.63592,
            5,
            {"location": [3.70877, 9.556793], "scale": 2.107562},
        ),
        (
            hidden(losses.Autoregressive(1, ["intercept", "coef"])),
            datasets.load_fedfunds,
            -264.71069,
            7,
            {"scale": 0.6915759},
        ),
        (  # EViews
            hidden(losses.SwitchingMean(4)),
            datasets.load_hamilton_gnp,
            -181.26339,
            9,
            {"location": [-0.358811, 1.163516], "coef": [0.013486, -0.057521, -0.246983, -0.212923]},
        ),
        (TemperedVBMarkov(order=9), datasets.load_sunspots, -1235.559128, 11, {"intercept": 6.7430536}),  # Stata
    ],
)
def test_published_fits(model, load, log_likelihood, n_parameters, params):
    best = maximum_likelihood(model, load().data)
    assert_allclose(best.log_likelihood, log_likelihood, rtol=0, atol=1e-4)
    assert best.n_parameters == n_parameters
    for name, values in params.items():
        assert_allclose(np.squeeze(best.params[name]), values, atol=1e-3)


def test_a_vector_autoregression_is_least_squares():
    growth = np.diff(np.log(datasets.load_us_macro().data[:, :3]), axis=0)
    design = np.c_[np.ones(200), growth[1:-1], growth[:-2]]
    weights = np.linalg.lstsq(design, growth[2:])[0]
    best = maximum_likelihood(TemperedVBMarkov(order=2), growth)
    assert_allclose(best.params["coef"], weights[1:].reshape(2, 3, 3).mT)
    assert_allclose(best.log_likelihood, normal_maximum(growth[2:] - design @ weights))
    assert_allclose(best.log_likelihood, 1962.572, rtol=0, atol=0.002)  # Stata, as precisely as it is recorded
    assert_allclose([best.aic, best.bic], np.multiply(27, [2, np.log(200)]) - 2 * best.log_likelihood)


def test_a_reference_puts_all_orders_on_the_same_steps():
    genome = datasets.load_lambda_phage().data
    fits = [maximum_likelihood(TemperedVBMarkov(order=order, reference=3), genome) for order in range(4)]
    assert {fit.n_steps for fit in fits} == {48_502 - 3}
    assert np.argmin([fit.bic for fit in fits]) == 2


@pytest.mark.parametrize(
    "model",
    [
        TemperedVBMarkov(alpha=0.01, prior={"transition": 50}),
        hidden("direct", initial="learn", beta=3, prior={"transition": 50}),
    ],
)
def test_a_chain_of_labels_has_its_frequencies(model):
    best = maximum_likelihood(model, WEATHER)
    assert_allclose(best.params["transition"], [[0, 1], [0.6, 0.4]], atol=1e-4)
    assert_allclose(best.log_likelihood, 3 * np.log(0.6) + 2 * np.log(0.4), atol=1e-6)
    assert not hasattr(model, "posterior_")


def test_an_absorbing_state_still_has_parameters_unless_its_moves_are_forbidden():
    cohort = [np.array(list("aabbc" + "c" * 20)), np.array(list("abaccc"))] * 50
    known = models.CategoricalChain(forbidden=["ca", "cb"])
    free, closed = (maximum_likelihood(TemperedVBMarkov(model=model), cohort) for model in ("auto", known))
    assert (free.n_parameters, closed.n_parameters) == (6, 4)
    assert_allclose([free.log_likelihood, closed.log_likelihood], 50 * np.log(0.25**2 * 0.5**2 / 27))


@pytest.mark.parametrize(
    ("make", "n_starts"), [(TemperedVBMarkov, 0), (lambda **k: hidden("direct", initial="learn", **k), 2)]
)
def test_free_probabilities_share_what_the_fixed_ones_leave(make, n_starts):
    fixed = [[0.5, np.nan, np.nan], [0, np.nan, np.nan], [1, 0, 0]]
    best = maximum_likelihood(make(fixed={"transition": fixed}), list("aabbcacabcab"))
    assert_allclose(best.params["transition"], [[0.5, 0.375, 0.125], [0, 1 / 3, 2 / 3], [1, 0, 0]], atol=1e-4)
    assert best.n_parameters == 2 + n_starts


def test_a_gap_is_summed_over():
    def depth(rows):
        moves = np.c_[rows, 1 - rows]
        return -np.log(moves[0, 0] * moves[0, 1] ** 2 * moves[1, 1] * moves[1, 0] * (moves @ moves)[1, 0])

    best = maximum_likelihood(TemperedVBMarkov(), ["a", "a", "b", "b", "a", "b", None, "a"])
    assert_allclose(best.log_likelihood, -minimize(depth, [0.5, 0.5], bounds=[(0.01, 0.99)] * 2).fun, atol=1e-6)
    assert best.n_steps == 6


def test_a_stationary_start_counts():
    def depth(back):  # d -> w stays certain
        return -np.log(back / (1 + back) * back**3 * (1 - back) ** 2)

    best = maximum_likelihood(TemperedVBMarkov(initial="stationary"), WEATHER)
    assert_allclose(best.log_likelihood, -minimize_scalar(depth, bounds=(0, 1)).fun, atol=1e-6)
    assert best.n_steps == 10


@pytest.mark.filterwarnings("ignore:The posterior sits")
def test_an_explosive_autoregression_is_not_held_stationary():
    x = 1.05 ** np.arange(60) + np.random.default_rng(0).normal(0, 0.1, 60)
    coef = x[1:] @ x[:-1] / (x[:-1] @ x[:-1])
    best = maximum_likelihood(TemperedVBMarkov(fixed={"intercept": 0}), x[:, None])
    assert_allclose(best.params["coef"], coef, rtol=1e-5)
    assert_allclose(best.log_likelihood, normal_maximum((x[1:] - coef * x[:-1])[:, None]))


def test_a_birth_death_chain_counts_the_moves_that_no_end_forces():
    best = maximum_likelihood(TemperedVBMarkov(model=models.BirthDeath(0, None)), [0, 1, 0, 1, 2, 1, 0, 1, 0])
    assert_allclose([best.params["birth"], best.log_likelihood], [0.2, np.log(0.2 * 0.8**4)], atol=1e-4)


def test_a_kernel_whose_maximum_is_at_a_cliff():
    x = np.random.default_rng(0).uniform(0, 3, (50, 1))
    kernel = models.Kernel(lambda x_next, x, top: stats.uniform.logpdf(x_next, 0, top), {"top": stats.expon()})
    best = maximum_likelihood(TemperedVBMarkov(family="exact", model=kernel, random_state=0), x)
    assert_allclose(best.log_likelihood, -49 * np.log(x[1:].max()), atol=1e-4)


def test_regimes_of_unlike_scale_under_a_wrong_prior():
    """The regimes are so far apart that the path is certain, and each has its own mean and deviation."""
    rng = np.random.default_rng(0)
    path = np.tile(np.repeat([0, 1], 20), 3)
    x = rng.normal(np.array([0, 1e4])[path], np.array([1e-3, 100])[path])[:, None]
    model = hidden(prior={"location": stats.norm(5, 0.01)}, initial="learn").fit(x)
    moves = 57 * np.log(57 / 60) + 3 * np.log(3 / 60) + 57 * np.log(57 / 59) + 2 * np.log(2 / 59)
    expected = moves + sum(normal_maximum(x[path == k] - x[path == k].mean()) for k in (0, 1))
    assert_allclose(maximum_likelihood(model, x).log_likelihood, expected, rtol=0, atol=1e-4)


def test_a_scale_goes_below_the_floor_of_its_prior():
    x = np.r_[np.zeros(100), np.arange(2000, 2100.0)][:, None]
    x[0] = 1
    model = hidden("gaussian").fit(x)
    assert model.posterior_["scale"].mean()[0] > 1.5 * x[:100].std()
    assert_allclose(maximum_likelihood(model, x).params["scale"][0], x[:100].std(), rtol=1e-4)


def test_columns_that_are_nearly_alike():
    x = np.random.default_rng(0).normal(size=(40, 3)) @ [[1, 1, 1], [0, 1e-3, 0], [0, 0, 1e-2]]
    best = maximum_likelihood(hidden(losses.Gaussian("full"), n_components=1), x)
    assert_allclose(best.log_likelihood, normal_maximum(x - x.mean(0)), rtol=0, atol=1e-4)


def test_known_symbols_mixed_columns_and_missing_rows():
    rng = np.random.default_rng(0)
    path = np.tile(np.repeat([0, 1], 10), 3)
    frame = pd.DataFrame({"a": rng.normal(size=60), "n": rng.poisson(3, 60), "b": rng.normal(size=60)}, dtype=float)
    frame.loc[7] = np.nan
    loss = losses.ByColumns([("size", losses.Gaussian("full"), ["a", "b"]), ("count", "poisson", "n")])
    best = maximum_likelihood(hidden(loss), frame, symbols=path)
    groups = frame.dropna().groupby(np.delete(path, 7))
    assert_allclose(best.params["size__covariance"], [group[["a", "b"]].cov(ddof=0) for _, group in groups], atol=1e-4)
    assert_allclose(best.params["count__rate"], groups[["n"]].mean(), atol=1e-4)
    assert (best.n_steps, best.n_parameters) == (59, 14)


def test_the_prior_of_a_function_declares_its_parameter_but_does_not_pull_it():
    def exponential(params, symbols, y):
        return y / params["mean"][:, None, None] + np.log(params["mean"][:, None, None])

    waits = np.random.default_rng(0).exponential(5, (30, 1))
    best = maximum_likelihood(hidden(exponential, n_components=1, prior={"mean": stats.lognorm(0.05)}), waits)
    assert_allclose(best.params["mean"], waits.mean(), rtol=1e-4)


def test_a_potential_reaches_the_maximum_of_the_chains_that_it_spans():
    spins = np.cumsum(np.random.default_rng(0).random(200) < 0.2) % 2
    ising = maximum_likelihood(hidden("direct", potential=thermo.Ising()), spins)
    chain = maximum_likelihood(TemperedVBMarkov(model="categorical", initial="stationary"), spins)
    assert_allclose(ising.log_likelihood, chain.log_likelihood, rtol=0, atol=1e-5)


def test_with_everything_fixed_it_is_the_likelihood():
    best = maximum_likelihood(hidden(n_components=1, fixed={"location": 1, "scale": 2}), [[0.5], [4.0], [1.5]])
    assert_allclose(best.log_likelihood, stats.norm(1, 2).logpdf([0.5, 4, 1.5]).sum())
    assert best.n_parameters == 0


STUCK = np.r_[np.zeros(30), np.random.default_rng(0).normal(5, 1, 30)][:, None]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model", "X", "error", "message"),
    [
        (hidden("gaussian"), STUCK, ValueError, "no maximum"),
        (hidden(losses.Gaussian("full"), n_components=1), np.c_[STUCK, 2 * STUCK], ValueError, "no maximum"),
        (TemperedVBMarkov(), np.c_[STUCK, 2 * STUCK], ValueError, "no maximum"),
        (hidden("squared"), STUCK, TypeError, "no likelihood"),
        (stats.norm, STUCK, TypeError, "Expected a TemperedVBMarkov"),
    ],
)
def test_where_there_is_no_maximum_the_error_says_why(model, X, error, message):
    with pytest.raises(error, match=message):
        maximum_likelihood(model, X)
