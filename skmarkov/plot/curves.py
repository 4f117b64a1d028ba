"""Curves against one number: the temperature, or a parameter."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from skmarkov._typing import Array, Draws
from skmarkov.parameters import Covariance, Simplex
from skmarkov.plot._display import Display, check_hidden, entries, legend_above, literal, window, wrapped
from skmarkov.posterior import Posterior

_GRIDS = {"alpha": [0.02, 0.05, 0.1, 0.2, 0.5, 1.0], "beta": [0.25, 0.5, 1.0, 2.0, 4.0]}


@dataclass(eq=False, repr=False)
class TemperatureDisplay(Display):
    """The held-out score and the risk bound against ``alpha``, or against ``beta`` for a hidden model.

    The band is one standard error, over the folds, of each score's difference from the best. Where it reaches the
    best score, the data do not tell the two settings apart.

    Parameters
    ----------
    name : str
        The parameter that varies.
    values : ndarray of shape (n_values,)
    scores : ndarray of shape (n_values, n_folds)
    bounds : ndarray of shape (n_values,)

    Attributes
    ----------
    bound_ax_ : matplotlib.axes.Axes
        The twin of ``ax_`` that holds the bound.
    score_line_, bound_line_ : matplotlib.lines.Line2D

    Examples
    --------
    .. plot::

        >>> from skmarkov import TemperedVBMarkov, datasets, plot
        >>> sunspots = datasets.load_sunspots().data
        >>> display = plot.TemperatureDisplay.from_estimator(TemperedVBMarkov(order=2, random_state=0), sunspots)
    """

    _: KW_ONLY
    name: str
    values: Array
    scores: Array
    bounds: Array

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        values: Any = None,
        *,
        cv: Any = None,
        groups: Any = None,
        n_jobs: int | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Cross-validate each temperature, and fit it to all of `X` for its bound.

        Parameters
        ----------
        estimator : TemperedVBMarkov or GibbsPosteriorSFT
            It is cloned, so it need not be fitted.
        X : array-like of shape (n_steps, n_columns), or a list of them
        values : array-like of shape (n_values,), optional
            By default `alpha` from 0.02 to 1, or `beta` from 1/4 to 4.
        cv, groups, n_jobs : optional
            As for :class:`~sklearn.model_selection.GridSearchCV`.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        TemperatureDisplay
        """
        name = next((name for name in _GRIDS if name in estimator.get_params()), None)
        if name is None or not hasattr(estimator, "loss_bound"):
            raise TypeError(f"Expected a TemperedVBMarkov or a GibbsPosteriorSFT; got {type(estimator).__name__}.")
        grid = np.unique(np.asarray(_GRIDS[name] if values is None else values, dtype=float))
        search = GridSearchCV(estimator, {name: grid}, cv=cv, n_jobs=n_jobs, refit=False, error_score="raise")
        search.fit(X, groups=groups)
        scores = np.transpose([search.cv_results_[f"split{i}_test_score"] for i in range(search.n_splits_)])
        bounds = np.array([clone(estimator).set_params(**{name: value}).fit(X).risk_bound_ for value in grid])
        return cls(name=name, values=grid, scores=scores, bounds=bounds).plot(ax)

    def _draw(self, ax: Axes) -> None:
        mean, n_folds = self.scores.mean(1), self.scores.shape[1]
        with np.errstate(invalid="ignore"):  # an impossible step scores -inf
            error = (self.scores - self.scores[mean.argmax()]).std(1) / np.sqrt(max(n_folds - 1, 1))
        (self.score_line_,) = ax.plot(self.values, mean, "o-", color="C0", label="held-out score")
        ax.fill_between(self.values, mean - error, mean + error, color="C0", alpha=0.2, linewidth=0)
        self.bound_ax_ = ax.twinx()
        label = "risk bound" if np.isfinite(self.bounds).all() else "risk bound, where it is finite"
        (self.bound_line_,) = self.bound_ax_.plot(self.values, self.bounds, "s--", color="C1", label=label)
        ax.set(xscale="log", xlabel=literal(self.name))
        ax.set_xticks(self.values, [f"{value:.2g}" for value in self.values])
        ax.xaxis.set_minor_locator(NullLocator())
        ax.set_ylabel("score, nats a step (higher is better)", color="C0")
        self.bound_ax_.set_ylabel("bound, nats a step (lower is better)", color="C1")
        legend_above(ax, [self.score_line_, self.bound_line_])


@dataclass(eq=False, repr=False)
class RateFunctionDisplay(Display):
    """The rate function along one entry of the parameters, with the others at their posterior mean.

    The shaded posterior interval lets the others vary too, so it can be wider than the curve suggests.

    Parameters
    ----------
    name : str
    values, rate : ndarray of shape (n_values,)
    interval : (float, float), optional
        The entry's 95% posterior interval.

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D

    Examples
    --------
    .. plot::

        >>> from skmarkov import GibbsPosteriorSFT, datasets, plot
        >>> counts = datasets.load_earthquakes().data
        >>> model = GibbsPosteriorSFT("poisson", random_state=0).fit(counts)
        >>> display = plot.RateFunctionDisplay.from_estimator(model, counts, "rate[1]")
    """

    _: KW_ONLY
    name: str
    values: Array
    rate: Array
    interval: tuple[float, float] | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, parameter: str | None = None, values: Any = None, *, ax: Axes | None = None
    ) -> Self:
        """Draw a slice of the rate function.

        Parameters
        ----------
        estimator : fitted GibbsPosteriorSFT
        X : array-like of shape (n_steps, n_columns), or a list of them
        parameter : str, optional
            An entry as ``posterior_.summary()`` names it; needed if several are free. As a probability moves, the
            other free ones in its row keep their proportions. A covariance stays symmetric and positive definite.
        values : array-like of shape (n_values,), optional
            By default, a range about three times as wide as the posterior.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        RateFunctionDisplay
        """
        check_hidden(estimator, cls)
        posterior = estimator.posterior_
        if len(chosen := entries(posterior, parameter)) != 1:
            raise ValueError(f"parameter must name one free entry, such as one of {list(chosen)[:12]}.")
        ((label, (name, position)),) = chosen.items()
        if values is None:
            after, before = (law.sample(1000, 0)[name].reshape(1000, -1) for law in (posterior, posterior.prior))
            values = np.linspace(*window(after[:, position], before[:, position], 1), 101)
        draws, (low, high) = _slice(posterior, name, position, np.ravel(values)), posterior[name].interval(0.95)
        rate = estimator.rate_function(draws, X)
        values = draws[name].reshape(len(rate), -1)[:, position]
        return cls(name=label, values=values, rate=rate, interval=(low.flat[position], high.flat[position])).plot(ax)

    def _draw(self, ax: Axes) -> None:
        (self.line_,) = ax.plot(self.values, self.rate)
        ax.set(xlabel=wrapped(self.name, 70), ylabel="rate function, nats a step")
        if self.interval is not None:
            legend_above(ax, [ax.axvspan(*self.interval, color="0.88", zorder=0, label="95% posterior interval")])


def _slice(posterior: Posterior, name: str, position: int, values: Array) -> Draws:
    """Return the posterior mean once for each of `values`, which one entry takes in turn."""
    draws = {key: np.repeat([marginal.mean()], len(values), axis=0) for key, marginal in posterior.items()}
    flat, parameter = draws[name].reshape(len(values), -1), posterior.prior[name]
    if isinstance(parameter, Simplex):
        places = np.arange(flat.shape[1])
        in_row = places // parameter.shape[-1] == position // parameter.shape[-1]
        others = in_row & np.isnan(parameter.fixed.ravel()) & (places != position)
        share = flat[0, others].sum()
        flat[:, others] = np.outer(share + flat[0, position] - values, flat[0, others] / share).clip(0)
    flat[:, position] = values
    if isinstance(parameter, Covariance):
        flat[:, np.arange(flat.shape[1]).reshape(parameter.shape).mT.flat[position]] = values
        is_definite = (np.linalg.eigvalsh(draws[name]) > 0).reshape(len(values), -1).all(1)
        return {key: array[is_definite] for key, array in draws.items()}
    return draws
