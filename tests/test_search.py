"""Inputs whose best mode is hard to find. Each is judged by the true path, or by the height at the true parameters."""

import numpy as np
import pytest
from hidden_oracles import log_partition, regimes, stationary, sticky, walk
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag

from skmarkov import GibbsPosteriorSFT
from skmarkov._hidden.grouping import Grouping
from skmarkov._hidden.search import Search
from skmarkov._hidden.symmetry import Symmetry

PATH = np.tile(np.repeat([0, 1, 2, 1, 0, 2], 25), 4)


def best_draw(x, seed, **settings):
    estimator = GibbsPosteriorSFT(**settings)
    model, data = estimator._set_up(estimator._read(x, reset=True), None)
    search = Search(model, Symmetry(model, data), np.random.default_rng(seed), lambda stage: False)
    found = search.run(data, np.array([labels is not None for labels in estimator._labels_]))
    return {name: values[0] for name, values in model.space.constrain(found.points).items()}


@pytest.mark.parametrize(
    ("loss", "locations", "scales"),
    [
        *((loss, [0, 0, 0], [0.1, 1, 100]) for loss in ("gaussian", "student_t", "autoregressive")),
        *((loss, [0, 1000, 1001], [50, 0.1, 0.1]) for loss in ("gaussian", "student_t")),
    ],
)
def test_regimes_of_unlike_scale_are_found(loss, locations, scales):
    x = np.random.default_rng(0).normal(np.take(locations, PATH), np.take(scales, PATH))[:, None]
    for seed in range(3):
        found = best_draw(x, seed, loss=loss, n_components=3)["scale"].ravel()
        assert_allclose(np.sort(found), np.sort(scales), rtol=0.25)


@pytest.mark.parametrize("odd_scale", [1e-5, 1e5])
def test_the_default_priors_leave_a_regime_of_unlike_scale_alone(odd_scale):
    is_odd = np.arange(400) % 100 < 8
    x = np.random.default_rng(0).normal(0.3 * odd_scale * is_odd, np.where(is_odd, odd_scale, 1))
    model = GibbsPosteriorSFT(random_state=0).fit(x[:, None])
    odd = abs(np.log(model.posterior_["scale"].mean())).argmax()
    # Under flat priors on the location and the log scale, these are Student's t and chi-squared.
    error = x[is_odd].std(ddof=1) / np.sqrt(32)
    location = stats.t(31, x[is_odd].mean(), error).interval(0.8)
    scale = x[is_odd].std(ddof=1) * np.sqrt(31 / stats.chi2(31).ppf([0.9, 0.1]))
    assert_allclose(np.array(model.posterior_["location"].interval(0.8))[:, odd, 0], location, atol=0.35 * error)
    assert_allclose(np.array(model.posterior_["scale"].interval(0.8))[:, odd, 0], scale, rtol=0.05)


@pytest.mark.parametrize(("location", "scale"), [(1.5, 0.3), (0.2, 0.1)])
def test_a_rare_regime_among_the_common_ones_is_found(location, scale):
    path = np.arange(20_000) // 40 % 2
    path[7166:7466] = 2
    x = np.random.default_rng(0).normal(np.take([0, 3, location], path), np.take([1, 1, scale], path))[:, None]
    for seed in range(2):
        assert_allclose(np.sort(best_draw(x, seed, n_components=3)["scale"].ravel()), [scale, 1, 1], rtol=0.1)


def test_labels_that_switch_fast_are_found():
    rng = np.random.default_rng(0)
    transition = 0.1 / 5 + 0.9 * np.roll(np.eye(5), 1, axis=1)
    emission = rng.dirichlet(np.full(30, 0.3), 5)
    x = np.array([rng.choice(30, p=emission[state]) for state in walk(transition, 2000, rng)])
    labels, codes = np.unique(x, return_inverse=True)
    at_truth = log_partition(transition, stationary(transition), -np.log(emission.T[labels][codes]))
    for seed in range(2):
        draw = best_draw(x[:, None], seed, loss="categorical", n_components=5)
        start = stationary(draw["transition"])
        assert log_partition(draw["transition"], start, -np.log(draw["emission"].T[codes])) > at_truth


def test_types_of_sequence_written_as_blocks_are_found():
    rng = np.random.default_rng(0)
    sequences = [walk(sticky(3, 0.95 if i % 3 else 0.7), 40, rng)[:, None] for i in range(90)]
    forbidden = np.argwhere(block_diag(np.ones((3, 3)), np.ones((3, 3))) == 0).tolist()
    settings = {"loss": "categorical", "n_components": 6, "fixed": {"emission": np.tile(np.eye(3), (2, 1))}}
    for seed in range(3):
        stays = np.diag(best_draw(sequences, seed, forbidden=forbidden, **settings)["transition"]).reshape(2, 3)
        assert_allclose(np.sort(stays.mean(1)), [0.7, 0.95], atol=0.04)


@pytest.mark.parametrize("n_steps", [300, 50_000])
def test_an_easy_fit_tries_no_splits(n_steps, monkeypatch):
    monkeypatch.setattr(Grouping, "splits", lambda *args: pytest.fail("it looked for splits"))
    found = best_draw(regimes(n_steps, (-3.0, 0.0, 3.0))[0], 0, n_components=3)
    assert_allclose(np.sort(found["location"].ravel()), [-3, 0, 3], atol=0.3)


@pytest.mark.parametrize(("locations", "scales"), [([0, 0, 0], [0.1, 1, 100]), ([0, 1000, 1001], [50, 0.1, 0.1])])
def test_a_loss_with_no_em_step_finds_unlike_scales_too(locations, scales):
    def normal(params, symbols, y):
        return 0.5 * ((y - params["mean"][:, None]) / params["width"][:, None]) ** 2 + np.log(params["width"][:, None])

    x = np.random.default_rng(0).normal(np.take(locations, PATH), np.take(scales, PATH))[:, None]
    prior = {"mean": stats.norm([0] * 3, 1000), "width": stats.lognorm(4, scale=[1] * 3)}
    found = best_draw(x, 1, loss=normal, prior=prior, n_components=3)
    assert_allclose(np.sort(found["width"]), np.sort(scales), rtol=0.25)
