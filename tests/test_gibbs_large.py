"""The normal approximation against the sampler, and on a large model."""

import numpy as np
import pytest
from hidden_oracles import regimes, sticky, walk
from numpy.testing import assert_allclose

from skmarkov import GibbsPosteriorSFT, losses


def noisy_labels(n_steps):
    rng = np.random.default_rng(0)
    emission = np.array([[0.6, 0.3, 0.09, 0.01], [0.1, 0.2, 0.3, 0.4]]).cumsum(1)
    return (rng.random((n_steps, 1)) > emission[walk(sticky(2, 0.95), n_steps, rng)]).sum(1)


@pytest.mark.parametrize(
    ("settings", "data"),
    [
        ({"n_components": 3}, regimes(3000)[0]),
        ({"n_components": 3, "loss": "student_t"}, regimes(3000, (-3.0, 0.0, 3.0))[0]),
        ({"loss": losses.Gaussian("full")}, regimes(2000, [[0.0, 0.0], [1.5, 1.0]])[0]),
        ({"loss": "huber", "beta": 0.7, "order": 2}, regimes(10_000, (0.0, 3.0), stay=0.7)[0]),
        ({"loss": "categorical"}, noisy_labels(3000)),
        ({"loss": "direct"}, walk(sticky(5, 0.4), 600, np.random.default_rng(0))),
        ({"initial": "learn"}, regimes(3000, (0.0, 2.5))[0].reshape(600, 5, 1)),
        ({"loss": losses.SwitchingMean(2)}, regimes(2000, (0.0, 3.0))[0]),
    ],
    ids=["overlapping", "student", "correlated", "second order", "labels", "direct", "short sequences", "window"],
)
def test_interval_widths_are_within_10_percent_of_the_samplers(settings, data):
    exact, fast = (
        GibbsPosteriorSFT(method=m, min_ess=3000, random_state=0, **settings).fit(data) for m in ("sample", "vb")
    )
    assert fast.converged_
    # With the second order, a probability lies within two deviations of 0, which no normal can follow.
    assert fast.method_ == ("sample" if settings.get("order") == 2 else "vb")
    for name in exact.posterior_:
        widths = [np.subtract(*model.posterior_[name].interval(0.95)) for model in (fast, exact)]
        assert_allclose(*widths, rtol=0.1, err_msg=name)
        offsets = abs(fast.posterior_[name].mean() - exact.posterior_[name].mean()) / exact.posterior_[name].std()
        assert offsets.max() < 0.15
    assert exact.log_partition_ - 1.5 < fast.elbo_ < exact.log_partition_ + 0.3
    assert_allclose(fast.log_partition_, exact.log_partition_, atol=0.1)


def test_auto_fits_a_large_model_and_its_intervals_cover():
    locations = 2.0 * np.random.default_rng(0).normal(size=(8, 6))
    locations = locations[np.argsort(locations[:, 0])]
    x, z = regimes(20_000, locations)
    model = GibbsPosteriorSFT(losses.Gaussian("full"), n_components=8, random_state=0).fit(x)
    assert (model.method_, model.converged_) == ("vb", True)
    assert np.mean(model.predict(x) == z) > 0.99
    truth = {"location": locations, "covariance": np.eye(6), "transition": sticky(8)}
    inside = [
        (low <= truth[name]) & (truth[name] <= high)
        for name in truth
        for low, high in [model.posterior_[name].interval(0.9)]
    ]
    assert 0.84 < np.mean(np.concatenate([hits.ravel() for hits in inside])) < 0.96
