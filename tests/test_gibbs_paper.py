"""Inference on potentials, the limit objects, and questions about the hidden path."""

from itertools import product

import numpy as np
import pytest
from hidden_oracles import covers, every_path, log_partition, marginals, regimes, stationary, sticky, walk
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from skmarkov import GibbsPosteriorSFT, chains, datasets, inspection, limits, thermo


def ising_chain(coupling, field):
    """Return the Markov chain of the Ising measure, from the eigenvector of its transfer matrix."""
    spins = np.array([-1.0, 1.0])
    matrix = np.exp(coupling * np.outer(spins, spins) + field * spins[:, None])
    values, vectors = np.linalg.eig(matrix)
    right = abs(vectors[:, values.real.argmax()])
    return matrix * right / (values.real.max() * right[:, None])


def uniform_on(values):
    return stats.rv_discrete(values=(values, np.full(len(values), 1 / len(values))))


def test_hidden_ising_posterior_equals_quadrature_and_counts_the_spin_flip():
    rng = np.random.default_rng(0)
    x = 3.0 * walk(ising_chain(0.5, 0.2), 80, rng)[:, None] + rng.normal(size=(80, 1))
    grid = np.array(list(product(np.linspace(-1, 2, 61), np.linspace(-1.5, 1.5, 61))))
    transition = np.array([ising_chain(*point) for point in grid])
    start = np.array([stationary(matrix) for matrix in transition])
    heights = log_partition(transition, start, 0.5 * (x[:, None] - [0, 3]) ** 2) + stats.norm.logpdf(grid).sum(1)
    settings = {"potential": thermo.Ising(), "beta": 0.5, "min_ess": 4000, "random_state": 0}
    model = GibbsPosteriorSFT("squared", fixed={"location": [0, 3]}, **settings).fit(x)
    assert_allclose(model.log_partition_, logsumexp(heights) + 2 * np.log(0.05), atol=0.03)
    means = [model.posterior_[name].mean() for name in ("coupling", "field")]
    assert_allclose(means, np.exp(heights - logsumexp(heights)) @ grid, atol=0.01)

    free = GibbsPosteriorSFT("squared", **settings).fit(x).posterior_
    assert np.all(free["location"].std() < 0.5)  # the mirror image is folded in, not averaged with


def test_direct_observation_of_a_potential_uses_the_cylinder_probability():
    y, couplings = walk(ising_chain(0.4, 0), 50, np.random.default_rng(0)), [0.0, 0.4, 0.8]
    settings = {"potential": thermo.Ising(), "prior": {"coupling": uniform_on(couplings)}, "fixed": {"field": 0}}
    model = GibbsPosteriorSFT("direct", **settings).fit(y)
    cylinders = np.array([ising_chain(coupling, 0)[y[:-1], y[1:]].prod() / 2 for coupling in couplings])
    assert_allclose(model.posterior_.weights, cylinders / cylinders.sum())
    assert_allclose(model.log_partition_, np.log(cylinders.mean()))


def test_a_finite_prior_beside_continuous_parameters():
    x, couplings, grid = regimes(60, (0.0, 2.0), stay=0.8)[0], [0.2, 0.7, 1.2], np.linspace(-1, 5, 601)
    loss = 0.5 * (x[:, None] - np.c_[0 * grid, grid]) ** 2
    evidence = [
        logsumexp(log_partition(ising_chain(j, 0), [0.5, 0.5], loss) + stats.norm(2, 1).logpdf(grid)) for j in couplings
    ]
    prior, fixed = (
        {"coupling": uniform_on(couplings), "location": stats.norm(2, 1)},
        {"field": 0, "location": [0, np.nan]},
    )
    model = GibbsPosteriorSFT(
        "squared", beta=0.5, potential=thermo.Ising(), prior=prior, fixed=fixed, min_ess=4000, random_state=0
    ).fit(x)
    chances = model.posterior_.apply(lambda draws: draws["coupling"][:, None] == couplings).mean()
    assert_allclose(chances, np.exp(evidence - logsumexp(evidence)), atol=0.03)
    assert_allclose(model.log_partition_, logsumexp(evidence) + np.log(0.01 / 3), atol=0.05)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_long_range_potential_is_recovered(noise):
    family, truth = thermo.LongRange(depth=5), {"coupling": 0.4, "decay": 0.4, "field": 0.1}
    z = family.measure(thermo.Shift(2), **truth).sample(3000, random_state=0)
    x = 2.0 * z[:, None] + np.random.default_rng(0).normal(0, noise, (3000, 1)) if noise else z
    model = GibbsPosteriorSFT("gaussian" if noise else "direct", potential=family, min_ess=300, random_state=0).fit(x)
    for name, value in truth.items():
        assert covers(model.posterior_[name], value, 0.995)
        assert model.posterior_[name].std() < 0.08


def test_mass_outside_the_minimiser_falls_at_the_rate_that_v_gives():
    rng, y = np.random.default_rng(0), [0, 0]  # a second-order chain, outside the Ising family
    stay = np.array([0.6, 0.8])  # after a change, and after a stay
    for uniform in rng.random(20_000):
        y.append(y[-1] ^ int(uniform > stay[int(y[-1] == y[-2])]))
    share = stay[0] / (1 - stay[1] + stay[0])  # of the steps that stay, in the long run
    couplings = np.linspace(0, 1, 11)
    rate = np.log(2 * np.cosh(couplings)) - couplings * (2 * share - 1)
    is_outside = abs(couplings - couplings[rate.argmin()]) > 0.25
    settings = {"potential": thermo.Ising(), "prior": {"coupling": uniform_on(couplings)}, "fixed": {"field": 0}}
    lengths, log_masses = np.arange(4000, 20_001, 4000), []
    for n in lengths:
        posterior = GibbsPosteriorSFT("direct", **settings).fit(y[:n]).posterior_
        log_masses.append(
            np.log(posterior.weights[abs(posterior.draws["coupling"] - couplings[rate.argmin()]) > 0.25].sum())
        )
        if n == lengths[0]:
            fitted = GibbsPosteriorSFT("direct", **settings).fit(y[:n])
            assert_allclose(fitted.rate_function({"coupling": couplings}, y), rate, atol=0.01)
    assert_allclose(-np.polyfit(lengths, log_masses, 1)[0], rate[is_outside].min() - rate.min(), rtol=0.2)


GOLDEN = np.array([[0.6, 0.4], [1.0, 0.0]])
SHORT = np.array([[0.9], [1.1], [0.2], [0.7], [0.8], [-0.1]])
LOSS = (SHORT - [0, 1]) ** 2


def golden(beta):
    fixed = {"transition": GOLDEN, "location": [0, 1]}
    return GibbsPosteriorSFT("squared", beta=beta, forbidden=[(1, 1)], fixed=fixed).fit(SHORT)


def test_rate_function_splits_into_loss_and_divergence():
    paths, log_weights = every_path(GOLDEN, stationary(GOLDEN), 2 * LOSS)
    allowed = np.isfinite(log_weights)
    log_prior, log_posterior = (
        every_path(GOLDEN, stationary(GOLDEN), 0 * LOSS)[1][allowed],
        log_weights[allowed] - logsumexp(log_weights),
    )
    terms = limits.rate_terms(golden(2), {"location": [[0, 1]]}, SHORT)
    assert_allclose(terms.loss, np.exp(log_posterior) @ LOSS[np.arange(6), paths[allowed]].mean(1))
    assert_allclose(terms.divergence, np.exp(log_posterior) @ (log_posterior - log_prior) / 6)
    assert_allclose(terms.rate, golden(2).rate_function({"location": [[0, 1]]}, SHORT))


def test_the_ground_state_is_the_cold_limit():
    paths, log_weights = every_path(np.sign(GOLDEN), [1, 1], LOSS)
    ground = limits.ground_state(golden(1), {"location": [[0, 5], [0, 1]]}, SHORT)
    assert ground.draw == 1
    assert_array_equal(ground.path, paths[log_weights.argmax()])
    assert_allclose(ground.loss[1], -log_weights.max() / 6)
    assert_allclose(golden(1e5).rate_function({"location": [[0, 1]]}, SHORT) / 1e5, ground.loss[1], atol=1e-4)


def test_word_law_is_the_time_average_of_the_smoothed_words():
    paths, log_weights = every_path(GOLDEN, stationary(GOLDEN), np.vstack([[0, 0], 2 * LOSS]))
    law = limits.word_law(golden(2), SHORT, 2)
    assert_array_equal(law.words, [[0, 0], [0, 1], [1, 0]])
    assert_allclose(law.probability, marginals(2 * paths[:, :-1] + paths[:, 1:], log_weights, 4).mean(0)[:3])


def test_minimizers_finds_both_of_two_tied_points():
    y = walk(sticky(2, 0.7), 20_000, np.random.default_rng(0))  # symmetric, so fields -0.3 and 0.3 are equally wrong
    prior, fixed = {"field": uniform_on([-0.9, -0.3, 0.3, 0.9])}, {"coupling": 0.2}
    model = GibbsPosteriorSFT("direct", potential=thermo.Ising(), prior=prior, fixed=fixed).fit(y)
    assert model.posterior_.weights.max() > 0.999
    assert_allclose(np.sort(limits.minimizers(model, y)["field"]), [-0.3, 0.3])


def test_minimizers_finds_a_line_of_them():
    y = walk(ising_chain(0.5, 0), 20_000, np.random.default_rng(0))
    twice = thermo.Linear(lambda words: np.tile(2.0 * (words[:, :1] == words[:, 1:]) - 1, 2), depth=2)
    model = GibbsPosteriorSFT("direct", potential=twice, random_state=0).fit(y)
    weights = limits.minimizers(model, y)["weights"]
    assert_allclose(weights.sum(1), 0.5, atol=0.06)
    assert np.ptp(weights[:, 0]) > 2


def test_the_nile_changed_after_1898():
    nile = datasets.load_nile()
    model = GibbsPosteriorSFT(forbidden=[(1, 0)], initial="learn", fixed={"initial": [1, 0]}, random_state=0).fit(
        nile.data
    )
    assert covers(model.posterior_["location"], [1097.75, 849.97])
    change = inspection.change_time(model, nile.data)
    assert nile.time[np.bincount(change.values).argmax()] == 1899
    assert_allclose(change.mean(), model.predict_proba(nile.data)[:, 0].sum(), atol=0.15)
    halves = inspection.change_time(model, [nile.data[:15], nile.data], symbol=1)
    assert_allclose(halves.mean(), [15, change.mean()], atol=0.5)
    assert covers(model.posterior_.apply(lambda p: chains.absorption_time(p["transition"])[:, 0]), 28)


def test_time_share_and_duration_cover_the_truth():
    x, z = regimes(1000, (0.0, 2.5))
    model = GibbsPosteriorSFT(random_state=0).fit(x)
    share = inspection.time_share(model, x)
    assert covers(share, np.bincount(z) / 1000, 0.99)
    assert_allclose(share.mean(), model.predict_proba(x).mean(0), atol=0.003)
    assert covers(model.posterior_.apply(lambda p: chains.stay_duration(p["transition"])), [10, 10], 0.99)


def test_the_standard_error_of_the_rate_is_its_spread_over_data_sets():
    fixed = {"transition": sticky(2, 0.9), "location": [0, 2]}
    series = [regimes(2000, (0.0, 2.5), seed=seed)[0] for seed in range(150)]
    model = GibbsPosteriorSFT("squared", fixed=fixed).fit(series[0])
    terms = [limits.rate_terms(model, {"location": [[0, 2], [0, 1]]}, x) for x in series]
    spread = np.std([each.rate for each in terms], axis=0)
    assert_allclose(np.mean([each.std_error for each in terms], axis=0), spread, rtol=0.15)


def test_the_mode_is_in_the_parameters_own_units():
    y = walk(sticky(3, 0.6), 40, np.random.default_rng(0))
    settings = {"prior": {"transition": 2}, "initial": "learn", "fixed": {"initial": [0.2, 0.3, 0.5]}}
    model = GibbsPosteriorSFT("direct", random_state=0, **settings).fit(y)
    counts = np.bincount(3 * y[:-1] + y[1:], minlength=9).reshape(3, 3) + 1
    assert_allclose(limits.map_estimate(model, y)["transition"][0], counts / counts.sum(1, keepdims=True), atol=1e-3)
    events = np.array([[0], [2], [1]])
    model = GibbsPosteriorSFT("poisson", n_components=1, prior={"rate": stats.gamma(2)}, random_state=0).fit(events)
    assert_allclose(limits.map_estimate(model, events)["rate"], (3 + 2 - 1) / (3 + 1), rtol=1e-3)


def test_the_mode_of_a_finite_prior_weighs_its_masses():
    y = np.array([0, 0, 0, 1, 1])
    for masses, expected in ([0.5, 0.5], 0.5), ([0.7, 0.3], 0):  # the likelihood ratio is 1.68
        prior = {"coupling": stats.rv_discrete(values=([0, 0.5], masses))}
        model = GibbsPosteriorSFT("direct", potential=thermo.Ising(), prior=prior, fixed={"field": 0}).fit(y)
        assert limits.map_estimate(model, y)["coupling"] == [expected]


def test_annealing_ends_at_the_least_loss_of_any_path():
    model = GibbsPosteriorSFT("squared", forbidden=[(1, 1)], fixed={"transition": GOLDEN, "location": [0, np.nan]})
    paths = np.array([path for path in product([0, 1], repeat=6) if any(path) and "1, 1" not in str(path)])
    levels = paths @ SHORT[:, 0] / paths.sum(1)
    losses = np.mean((SHORT.T - paths * levels[:, None]) ** 2, axis=1)
    cooled = limits.anneal(model.set_params(random_state=0), SHORT, [1, 30, 1000])
    assert_allclose(cooled.params["location"][-1, 1], levels[losses.argmin()], atol=2e-3)
    assert np.all(np.diff(cooled.rate) < 0)
    assert_allclose([cooled.rate[-1], cooled.loss[-1]], losses.min(), atol=1e-3)


def test_joint_word_law_is_the_time_average_of_hidden_and_observed_words():
    paths, log_weights = every_path(GOLDEN, stationary(GOLDEN), 2 * LOSS)
    hidden = marginals(2 * paths[:, :-1] + paths[:, 1:], log_weights, 4)[:, :3]
    high = (SHORT[:, 0] > 0.5).astype(int)
    law = limits.joint_word_law(golden(2), [SHORT, SHORT], 2, bins=[0.5])
    assert_array_equal(law.observed[..., 0], [[0, 1], [1, 0], [1, 1]])
    assert_allclose(law.probability, hidden.T @ np.eye(4)[2 * high[:-1] + high[1:], 1:] / 5)
    with pytest.raises(ValueError, match="Pass `bins`"):
        limits.joint_word_law(golden(2), SHORT)


def test_joint_word_law_of_labels_with_a_gap():
    letters = ["a", "b", None, "b", "b", "a"]
    model = GibbsPosteriorSFT("direct", fixed={"transition": sticky(2, 0.7)}).fit(letters)
    law = limits.joint_word_law(model, letters, 2)
    assert law.observed[..., 0].tolist() == law.words[1:].tolist() == [["a", "b"], ["b", "a"], ["b", "b"]]
    assert_allclose(law.probability, np.eye(4, 3, -1) / 3)


def test_a_parameter_shared_by_the_potential_and_the_loss():
    def shifted(params, symbols, y):
        return (y - params["coupling"][:, None, None] * 4 * symbols) ** 2 / 2

    rng, grid = np.random.default_rng(0), np.linspace(-0.5, 1.5, 801)
    x = 2.0 * walk(ising_chain(0.5, 0), 80, rng)[:, None] + rng.normal(size=(80, 1))
    transition = np.array([ising_chain(coupling, 0) for coupling in grid])
    heights = log_partition(transition, [0.5, 0.5], 0.5 * (x[:, None] - np.c_[0 * grid, 4 * grid]) ** 2)
    heights += stats.norm.logpdf(grid)
    model = GibbsPosteriorSFT(shifted, potential=thermo.Ising(), fixed={"field": 0}, random_state=0).fit(x)
    assert_allclose(model.log_partition_, logsumexp(heights) + np.log(0.0025), atol=0.05)
    assert_allclose(model.posterior_["coupling"].mean(), np.exp(heights - logsumexp(heights)) @ grid, atol=0.01)


def test_the_square_matrix_of_a_hidden_chain_of_order_2():
    rows = np.array([[0.7, 0.3], [1, 0], [0.4, 0.6]])  # after 00, 01 and 10
    fixed = {"transition": rows, "location": [0, 1]}
    model = GibbsPosteriorSFT("squared", order=2, forbidden=[(1, 1)], fixed=fixed).fit(SHORT)
    square = [[0.7, 0.3, 0], [0, 0, 1], [0.4, 0.6, 0]]
    assert_allclose(model.transition_matrix_, square)
    assert_allclose(chains.square_matrix(rows[None], model.contexts_, model.shift_.symbols), [square])
