"""The path sampler, the learned prior and the checks behind `converged_`, against closed forms and enumeration."""

from itertools import product

import numpy as np
import pytest
from hidden_oracles import covers, regimes, sticky, walk
from numpy.testing import assert_allclose
from scipy import signal, stats
from scipy.special import betaln, digamma, gammaln, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

from skmarkov import GibbsPosteriorSFT, losses
from skmarkov._hidden import methods, survey
from skmarkov.inference.diagnostics import chain_worth
from skmarkov.inference.evidence import bridge
from skmarkov.parameters import LearnedSimplex


@pytest.fixture
def _by_paths(monkeypatch):
    monkeypatch.setattr(methods, "_near_the_modes", lambda *arguments: None)


def log_polya(counts, concentration):
    """The log probability of sequences with these counts (..., outcomes), under a symmetric Dirichlet."""
    total = concentration * counts.shape[-1]
    rises = gammaln(concentration + counts) - gammaln(concentration)
    return rises.sum(-1) + gammaln(total) - gammaln(total + counts.sum(-1))


def log_learned_moves(counts):
    """The same for square tables (..., 3, 3) under the prior of the manual."""
    stays = np.einsum("...ii->...i", counts)
    moves = counts[..., ~np.eye(3, dtype=bool)].reshape(*counts.shape[:-1], 2)
    staying = [(betaln(k + stays, 1 + moves.sum(-1)) - betaln(k, 1)).sum(-1) for k in (1, 4, 16, 64, 256)]
    moving = [log_polya(moves, 0.5**j).sum(-1) for j in range(6)]
    return logsumexp(staying, axis=0) + logsumexp(moving, axis=0) - np.log(30)


def test_the_learned_prior_has_the_evidence_of_the_manual_in_its_draws_and_its_density():
    counts, rng = np.array([[2.0, 1, 0], [0, 1, 1], [0, 0, 2]]), np.random.default_rng(0)
    parameter = LearnedSimplex(np.ones((3, 3), bool), stays=np.eye(3, dtype=bool))
    likelihoods = (parameter.constrain(parameter.draw(40_000, rng)) ** counts).prod((1, 2))
    assert_allclose(np.log(likelihoods.mean()), log_learned_moves(counts), atol=0.1)
    assert_allclose(parameter.row_prior().log_evidence(counts[None]), log_learned_moves(counts))

    y = walk(sticky(3, 0.7), 150, rng)
    counts = np.bincount(3 * y[:-1] + y[1:]).reshape(3, 3)
    model = GibbsPosteriorSFT("direct", fixed={"initial": np.eye(3)[y[0]]}, random_state=0).fit(y)
    assert_allclose(model.log_partition_, log_learned_moves(counts), atol=0.06)


@pytest.mark.usefixtures("_by_paths")
@pytest.mark.parametrize("n_labels", [4, 64])
def test_labels_equal_a_sum_over_every_path(n_labels):
    y = np.array([0, 0, 1, 0, 3, 3, 2, 3])
    paths = np.eye(3)[np.array(list(product(range(3), repeat=len(y))))]
    moves = np.einsum("pti,ptj->pij", paths[:, :-1], paths[:, 1:])
    shown = paths.mT @ np.eye(n_labels)[y]
    grid = 0.5 ** np.arange(2 + np.log2(n_labels))
    of_labels = logsumexp([log_polya(shown, a).sum(1) for a in grid], axis=0) - np.log(len(grid))
    weights = log_learned_moves(moves) + of_labels - np.log(3)
    together = softmax(weights) @ (paths[:, 0] * paths[:, -1]).sum(1)

    loss = losses.Categorical(range(n_labels))
    model = GibbsPosteriorSFT(loss, n_components=3, fixed={"initial": [1 / 3] * 3}, random_state=0).fit(y)
    assert model.log_partition_error_ < 0.25
    assert abs(model.log_partition_ - logsumexp(weights)) < 3.5 * model.log_partition_error_
    drawn = model.sample_paths(y, 2000, random_state=0)
    assert_allclose(np.mean(drawn[0] == drawn[-1]), together, atol=0.07)


@pytest.mark.usefixtures("_by_paths")
@pytest.mark.parametrize(
    ("loss", "shape"), [("gaussian", (60, 1)), ("student_t", (60, 1)), ("poisson", (60, 1)), ("gaussian", (12, 5, 1))]
)
def test_a_stationary_start_and_any_loss_equal_plain_monte_carlo(loss, shape):
    rng, size = np.random.default_rng(0), 200_000
    x = rng.poisson(2 + 4 * walk(sticky(2, 0.8), 60, rng)).reshape(shape)
    name, fixed = ("rate", {}) if loss == "poisson" else ("location", {"scale": 2})
    levels, leaves = rng.gamma(4, 1, (size, 2)), rng.random((size, 2))
    density = {"poisson": stats.poisson(levels).pmf, "gaussian": stats.norm(levels, 2).pdf}
    density = density.get(loss, stats.t(4, levels, 2).pdf)
    table = {value: density(value) for value in np.unique(x)}
    likelihoods = np.ones(size)
    for sequence in x.reshape(-1, shape[-2]):
        law = leaves[:, ::-1] / leaves.sum(1, keepdims=True)
        for value in sequence:
            law = law * table[value]
            law += (law * leaves)[:, ::-1] - law * leaves
        likelihoods *= law.sum(1)

    prior = {name: stats.gamma(4), "transition": 1}
    model = GibbsPosteriorSFT(loss, prior=prior, fixed=fixed, initial="stationary", random_state=0).fit(x)
    assert model.converged_
    assert_allclose(model.log_partition_, np.log(likelihoods.mean()), atol=0.15)
    for derive, values in [
        (lambda p: p[name].max((1, 2)), levels.max(1)),
        (lambda p: p["transition"][:, 0, 1] + p["transition"][:, 1, 0], leaves.sum(1)),
    ]:
        mean = np.average(values, weights=likelihoods)
        std = np.sqrt(np.average((values - mean) ** 2, weights=likelihoods))
        assert_allclose(model.posterior_.apply(derive).mean(), mean, atol=0.15 * std)
        assert_allclose(model.posterior_.apply(derive).std(), std, rtol=0.1)


def test_known_symbols_give_the_dirichlet_posterior_on_many_labels():
    rng = np.random.default_rng(0)
    z = walk(sticky(3), 1500, rng)
    y = 200 * z + np.minimum(rng.zipf(1.3, len(z)), 200) - 1
    settings = {"prior": {"emission": 0.1, "transition": 1}, "fixed": {"initial": np.eye(3)[z[0]]}}
    model = GibbsPosteriorSFT(losses.Categorical(range(600)), random_state=0, **settings).fit(y, symbols=z)
    shown, moves = np.eye(3)[z].T @ np.eye(600)[y], np.bincount(3 * z[:-1] + z[1:]).reshape(3, 3)
    exact = stats.beta(shown + 0.1, shown.sum(1, keepdims=True) + 60 - shown - 0.1)
    assert model.converged_
    assert np.max(abs(model.posterior_["emission"].mean() - exact.mean()) / exact.std()) < 0.15
    assert_allclose(model.log_partition_, log_polya(shown, 0.1).sum() + log_polya(moves, 1.0).sum())
    divergence = sum(
        counts @ (digamma(counts + a) - digamma(np.sum(counts + a))) - log_polya(counts, a)
        for table, a in [(shown, 0.1), (moves, 1.0)]
        for counts in table
    )
    assert_allclose(model.certificate_.terms["KL"], divergence, rtol=0.02)


def test_intervals_for_staying_cover_at_ten_states():
    x = regimes(2000, 4.0 * np.arange(10), stay=0.92)[0]
    model = GibbsPosteriorSFT(n_components=10, min_ess=300, random_state=0).fit(x)
    low, high = (np.diag(end) for end in model.posterior_["transition"].interval(0.95))
    assert model.converged_
    assert np.sum((low < 0.92) & (high > 0.92)) >= 9


def test_a_cohort_has_its_own_start():
    rng, stages = np.random.default_rng(0), [[0.8, 0.2, 0], [0, 0.8, 0.2], [0, 0, 1]]
    X = [rng.normal(4.0 * walk(stages, 10, rng, start=[1, 0, 0]))[:, None] for _ in range(200)]
    model = GibbsPosteriorSFT(n_components=3, min_ess=200, random_state=0).fit(X)
    assert model.posterior_["transition"].mean()[2, 0] < 0.005
    assert model.posterior_["initial"].mean()[0] > 0.98


def test_spare_symbols_stay_empty():
    x = regimes(3000, (0.0, 4.0), seed=1)[0]
    model, best = (GibbsPosteriorSFT(n_components=k, min_ess=300, random_state=0).fit(x) for k in (5, 2))
    assert model.converged_
    assert np.sort(model.predict_proba(x).mean(0))[:3].sum() < 0.02
    assert best.log_partition_ - 5 < model.log_partition_ < best.log_partition_


@pytest.mark.parametrize("size", [1, 3])
def test_auto_finds_the_number_of_symbols_and_pays_for_it(size):
    x = regimes(400, 5.0 * np.arange(3) * (size > 1))[0]
    model, told = (GibbsPosteriorSFT(n_components=k, min_ess=100, random_state=0).fit(x) for k in ("auto", size))
    assert model.n_components_ == size
    assert list(model.evidence_) == list(range(1, size + 3))
    assert model.evidence_[size] == model.log_partition_
    assert_allclose(model.certificate_.terms["price"] - told.certificate_.terms["price"], np.log(size * (size + 1)))


def test_a_column_of_two_values_is_a_label():
    x, z = regimes(300, (0.0, 4.0))
    flag = np.random.default_rng(1).integers(2, size=len(x))
    model = GibbsPosteriorSFT(random_state=0).fit(np.c_[x, flag])
    assert np.mean(model.predict(np.c_[x, flag]) == z) > 0.97
    assert covers(model.posterior_["x1__emission"], np.full((2, 2), 0.5), 0.99)


def test_fixed_emissions_may_have_labels_that_the_data_lack():
    fixed = {"emission": [[0.1, 0.2, 0.3, 0.4], [0.4, 0.3, 0.2, 0.1]], "transition": np.full((2, 2), 0.5)}
    model = GibbsPosteriorSFT("categorical", fixed=fixed)
    assert_allclose(model.fit(np.array([3, 3, 2, 2])).log_partition_, 4 * np.log(0.25))
    with pytest.raises(ValueError, match=r"Categorical\(labels="):
        model.fit(np.array(["a", "b", "b", "a"]))


@pytest.mark.usefixtures("_by_paths")
def test_chains_in_rival_modes_do_not_converge_by_their_effective_size(monkeypatch):
    """Three levels and two symbols: the middle one can join either."""
    x = np.tile(np.repeat([-4.0, 0.0, 4.0, 0.0], 50), 2)[:, None] + np.resize([-0.5, 0.5, 0.1, -0.1], (400, 1))
    monkeypatch.setattr("skmarkov._hidden.jumps._MAX_SIZE", 0)
    monkeypatch.setattr("skmarkov._hidden.path_sampler._MAX_DRAWS", 1)
    rivals = {
        "location": np.array([[[-4.0], [1.3]], [[-1.3], [4.0]]]),
        "scale": np.array([[[0.4], [1.9]], [[1.9], [0.4]]]),
        "transition": np.array([sticky(2, 0.99)] * 2),
    }
    monkeypatch.setattr(survey.Survey, "starts", lambda self, job: rivals)
    with pytest.warns(ConvergenceWarning, match="chains do not agree"):
        assert not GibbsPosteriorSFT(min_ess=10, random_state=0).fit(x).converged_


def test_searches_that_never_agree_do_not_converge(monkeypatch):
    offsets = iter([0, 20, 40, 60])

    class Fickle(survey.Search):
        def run(self, *arguments):
            found = super().run(*arguments)
            self.is_confirmed = False
            return found._replace(values=found.values + next(offsets))

    monkeypatch.setattr(survey, "Search", Fickle)
    with pytest.warns(ConvergenceWarning, match="only one reached the best mode"):
        assert not GibbsPosteriorSFT(random_state=0).fit(regimes(200, (0.0, 5.0))[0]).converged_


def test_the_effective_size_is_that_of_an_autoregression():
    noise = np.random.default_rng(0).normal(size=(4000, 8, 3))
    traces = signal.lfilter([1], [1, -0.8], noise, axis=0)
    traces[:, :4, 1] += 3
    traces[..., 2] = 7
    sizes, r_hats = chain_worth(traces)
    assert_allclose(sizes[0], 32_000 * 0.2 / 1.8, rtol=0.15)
    assert r_hats[0] < 1.01 < 1.2 < r_hats[1]
    assert sizes[1] < 50
    assert (sizes[2], r_hats[2]) == (32_000, 1)


@pytest.mark.parametrize("distance", [1.0, 4.0])
def test_the_bridge_errs_as_much_as_it_says(distance):
    noise = np.random.default_rng(0).normal(size=(200, 2, 300))
    log_ratios = 5 + distance * noise + np.array([[1], [-1]]) * distance**2 / 2  # of two unit normals, times e^5
    values, errors = np.transpose([bridge(*pair) for pair in log_ratios])
    assert abs(values.mean() - 5) < errors.mean() / 4
    assert_allclose(values.std(), errors.mean(), rtol=0.15)
