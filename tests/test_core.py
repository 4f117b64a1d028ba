"""One class, whether an emission or a kind of transition, serves both estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from stored_models import Waiting

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, datasets, losses, thermo


def test_a_user_s_loss_is_an_observed_model():
    X = np.random.default_rng(0).exponential(3, (200, 1))
    model = TemperedVBMarkov(model=Waiting(), prior={"mean": stats.invgamma(2, scale=5)}).fit(X)
    expected = stats.invgamma(2 + len(X) / 2, scale=5 + X.sum() / 2)
    assert model.posterior_["mean"].mean() == pytest.approx(expected.mean(), rel=0.003)
    assert model.posterior_["mean"].std() == pytest.approx(expected.std(), rel=0.03)
    assert model.score(X) == pytest.approx(stats.expon.logpdf(X, scale=X.mean()).mean(), abs=0.01)


def test_an_emission_with_lags_is_an_autoregression():
    X = datasets.load_sunspots().data
    ours, theirs = (TemperedVBMarkov(1, order=2, model=model).fit(X) for model in (losses.Autoregressive(2), "auto"))
    assert_allclose(ours.posterior_["coef"].mean()[0], theirs.posterior_["coef"].mean(), atol=0.02)
    assert_allclose(ours.predict(X)[2:], theirs.predict(X)[2:], atol=2)
    assert_allclose(ours.forecast(X, 3).mean, theirs.forecast(X, 3).mean, atol=2)
    assert ours.certificate_.n_steps == theirs.certificate_.n_steps and ours.sample(5).shape == (5, 1)


def test_a_potential_is_an_observed_model():
    spins = thermo.Ising().measure(thermo.Shift(2), coupling=0.5, field=0.2).sample(3000, random_state=0)
    observed = TemperedVBMarkov(1, model=thermo.Ising(), initial="stationary").fit(spins)
    hidden = GibbsPosteriorSFT("direct", potential=thermo.Ising(), random_state=0).fit(spins)
    for name, marginal in hidden.posterior_.items():
        assert abs(observed.posterior_[name].mean() - marginal.mean()) < 0.15 * marginal.std()
    assert observed.elbo_ == pytest.approx(hidden.log_partition_, abs=0.1)


def test_a_loss_that_is_no_law_is_refused():
    with pytest.raises(ValueError, match="must be a law"):
        TemperedVBMarkov(model=losses.Huber()).fit([[0.1], [0.4]])
