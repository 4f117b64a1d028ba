"""What `forecast` returns."""

import numpy as np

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
