"""What `forecast` returns, and where a value falls within its forecast."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats

from skmarkov._typing import Array
from skmarkov.posterior import Marginal


class Forecast:
    """The predictive distribution of the next steps of a numeric sequence, parameter uncertainty included.

    Parameters
    ----------
    paths : ndarray of shape (n_paths, horizon, n_columns)
        Simulated futures, each under its own posterior draw.
    mean : ndarray of shape (horizon, n_columns), optional
        The predictive mean, where it is known better than from `paths`.
    """

    def __init__(self, paths: Array, mean: Array | None = None) -> None:
        self.paths = paths
        self.mean = paths.mean(0) if mean is None else mean

    def interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Return the ends, each (horizon, n_columns), of the intervals that hold each value with this probability."""
        return Marginal(self.paths).interval(confidence)

    def __repr__(self) -> str:
        return f"Forecast(mean={np.array2string(self.mean, precision=4, threshold=20, prefix='Forecast(mean=')})"


class LabelForecast:
    """The predictive probabilities of the next labels of a sequence.

    Parameters
    ----------
    draws : ndarray of shape (n_draws, horizon, n_labels)
        The probabilities under each posterior draw.
    labels : ndarray of shape (n_labels,)
    proba : ndarray of shape (horizon, n_labels), optional
        The predictive probabilities, where they are known better than from `draws`.
    """

    def __init__(self, draws: Array, labels: Array, proba: Array | None = None) -> None:
        self.draws = draws
        self.labels = labels
        self.proba = draws.mean(0) if proba is None else proba

    def interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Return the ends, each (horizon, n_labels), of the posterior interval of each probability."""
        return Marginal(self.draws).interval(confidence)

    def __repr__(self) -> str:
        return f"LabelForecast(labels={self.labels.tolist()}, proba=\n{np.array2string(self.proba, precision=4)})"


class Split(NamedTuple):
    """How some laws divide their probability about the values that were seen.

    A loss or a model makes these for :func:`skmarkov.inspection.residuals`. Each array has the values on its first
    axis, and the laws that the forecast mixes on any others.

    Attributes
    ----------
    below, above : ndarray
        The log probability of a smaller value, and of a greater one.
    at : ndarray
        The log probability of the value itself, or its log density.
    is_mass : bool or ndarray of shape (n_values,)
        Whether `at` is a probability.
    """

    below: Array
    above: Array
    at: Array
    is_mass: bool | Array

    @classmethod
    def of(cls, family: Any, values: Array, **parameters: Any) -> Self:
        """Split the laws of a ``scipy.stats`` family, whose `parameters` broadcast against `values`."""
        above = family.logsf(values, **parameters)
        if isinstance(family, stats.rv_discrete):
            return cls(family.logcdf(values - 1, **parameters), above, family.logpmf(values, **parameters), True)
        return cls(family.logcdf(values, **parameters), above, family.logpdf(values, **parameters), False)

    @classmethod
    def of_masses(cls, below: Array, above: Array, at: Array) -> Self:
        """Split laws on separate values, given probabilities in place of their logarithms."""
        with np.errstate(divide="ignore"):
            return cls(np.log(below), np.log(above), np.log(at), True)

    @classmethod
    def of_labels(cls, proba: Array, log_escape: float) -> Self:
        """Split laws (n_labels, ...) about every label, and last about a new one, whose log probability is given."""
        at = np.concatenate([proba, np.full_like(proba[:1], np.exp(log_escape))])
        below = np.zeros_like(at)
        below[1:] = np.cumsum(proba, axis=0)
        above = np.zeros_like(at)
        above[:-2] = np.cumsum(proba[:0:-1], axis=0)[::-1]
        return cls.of_masses(below, above, at)

    def take(self, index: Any) -> "Split":
        """Index each array."""
        return Split(self.below[index], self.above[index], self.at[index], self.is_mass)


Splitter = Callable[[Array], Iterable[Split]]  # rows with their past -> each column's split, given the columns before
