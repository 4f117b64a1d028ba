"""The maximum-likelihood fit of an estimator's model, as other software reports it."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch

from skmarkov._core.gradients import Gradient
from skmarkov._joined import JoinedChain
from skmarkov._typing import Draws
from skmarkov.gibbs import GibbsPosteriorSFT
from skmarkov.inspection._access import check_estimator, hidden_problem, observed_view
from skmarkov.inspection._climbing import Surface, highest_peak
from skmarkov.inspection._kinds import check_law
from skmarkov.losses import Loss
from skmarkov.models import Autoregression, CategoricalChain
from skmarkov.models.base import Likelihood
from skmarkov.parameters import Circular, ParameterSpace, Real
from skmarkov.tempered import TemperedVBMarkov

_MIN_ESS = 200
_DRAWS = 1024


def maximum_likelihood(estimator: GibbsPosteriorSFT | TemperedVBMarkov, X: Any, *, symbols: Any = None) -> Bunch:
    """Maximise the likelihood of the estimator's model on `X`, with no prior and no tempering.

    The model keeps `fixed`, `forbidden` and `initial`. A prior matters only where it declares a parameter of your own,
    whose values stay within its support. Read more in :doc:`/checking`.

    Parameters
    ----------
    estimator : GibbsPosteriorSFT or TemperedVBMarkov
        It is cloned, so it need not be fitted. If it is, the kind, order and size of its model are kept.
    X : array-like of shape (n_steps, n_columns), or a list of them
    symbols : array-like of shape (n_steps,), or a list of them, optional
        The hidden symbols that are known, as in :meth:`GibbsPosteriorSFT.fit <skmarkov.GibbsPosteriorSFT.fit>`.

    Returns
    -------
    Bunch
        params : dict of str to ndarray
            Named and shaped like the means of ``posterior_``.
        log_likelihood : float
            The total over the rows.
        n_parameters : int
            Those that are free. A row of k free probabilities has k - 1.
        n_steps : int
            The rows that the likelihood covers. Compare only fits that cover the same.
        aic, bic : float
            Lower is better.

    Examples
    --------
    >>> from skmarkov import GibbsPosteriorSFT, datasets
    >>> counts = datasets.load_earthquakes().data
    >>> best = maximum_likelihood(GibbsPosteriorSFT("poisson", random_state=0), counts)
    >>> round(best.log_likelihood, 3), best.n_parameters
    (-342.318, 4)
    """
    check_estimator(estimator)
    if isinstance(estimator, GibbsPosteriorSFT):
        return _of_hidden(estimator, X, symbols)
    if symbols is not None:
        raise TypeError("TemperedVBMarkov hides no symbols, so it takes no `symbols`.")
    return _of_observed(estimator, X)


def _of_hidden(estimator: GibbsPosteriorSFT, X: Any, symbols: Any) -> Bunch:
    declares_parameters = not isinstance(estimator.loss, str | Loss)
    settings = {"beta": 1, "min_ess": _MIN_ESS, "prior": estimator.prior if declares_parameters else None}
    if hasattr(estimator, "shift_") and estimator.n_components == "auto":
        settings["n_components"] = estimator.shift_.n_symbols
    fit = _refit(estimator, settings, X, symbols=symbols)
    check_law(fit, "likelihood")
    model, data = hidden_problem(fit, X, symbols)
    surface = Surface(
        model.space,
        model.partition_function(data),
        fit.posterior_.sample(_DRAWS, random_state=0),
        data.count_used(),
        lambda space: Gradient(replace(model, space=space), data, with_prior=False),
    )
    params = highest_peak(surface)
    return _report(params, surface.height(params)[0], model.space, surface.n_rows)


def _of_observed(estimator: TemperedVBMarkov, X: Any) -> Bunch:
    fit = _refit(estimator, {"alpha": 1, "prior": None, **_choices(estimator)}, X)
    if isinstance(fit.model_, CategoricalChain):  # its default prior may rule moves out
        fit = _refit(fit, {"prior": {"transition": 1}, **_choices(fit)}, X)
    model = fit.model_
    likelihood: Any = Likelihood(model, model.statistics_) if fit.reference is None else fit.record_.likelihood
    n_steps = _count_steps(fit, likelihood.statistics, X)
    params = model.estimate(likelihood.statistics)
    if params is None:
        space = dict(model.space_)
        if isinstance(model, Autoregression) and not likelihood.statistics.n_starts:  # only its prior is stationary
            space["coef"] = Real(space["coef"].shape).with_fixed(space["coef"].fixed)
        params = highest_peak(Surface(space, likelihood, fit.posterior_.spread(_DRAWS), n_steps))
    return _report(params, likelihood(params)[0], model.space_, n_steps)


def _choices(estimator: TemperedVBMarkov) -> dict[str, Any]:
    """Return the settings that keep what a fit has chosen."""
    if not hasattr(estimator, "model_") or isinstance(estimator.model_, JoinedChain):
        return {}
    model = type(estimator.model_)() if estimator.model == "auto" else estimator.model
    return {"model": model, "order": estimator.model_.settings_.order}


def _count_steps(fit: TemperedVBMarkov, statistics: Any, X: Any) -> int:
    """Count the rows that the likelihood covers: the steps, the first rows if they are scored, and those after gaps."""
    if fit.reference is not None or isinstance(fit.model_, JoinedChain):
        return statistics.n_steps
    runs = observed_view(fit, X)[1]
    order = fit.model_.settings_.order
    n_steps = statistics.n_steps + order * len(runs.openings(order)) * (fit.initial == "stationary")
    if getattr(statistics, "bridges", None) is not None:
        n_steps += np.minimum(runs.stops - runs.starts, order)[~runs.opens].sum()
    return int(n_steps)


def _refit(estimator: Any, settings: dict[str, Any], X: Any, **fit_params: Any) -> Any:
    """Fit a copy under other settings. Its posterior only starts the search, and so need not have converged."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return clone(estimator).set_params(**settings).fit(X, **fit_params)


def _report(params: Draws, log_likelihood: float, space: ParameterSpace, n_steps: int) -> Bunch:
    n_parameters = sum(each.size // 2 if isinstance(each, Circular) else each.size for each in space.values())
    log_likelihood = float(log_likelihood)
    return Bunch(
        params={name: values[0] for name, values in params.items()},
        log_likelihood=log_likelihood,
        n_parameters=n_parameters,
        n_steps=n_steps,
        aic=2 * n_parameters - 2 * log_likelihood,
        bic=float(np.log(n_steps) * n_parameters - 2 * log_likelihood),
    )
