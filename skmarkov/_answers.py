"""What both estimators answer about their transitions, whatever their kind."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skmarkov._checks import check_count, check_numbers
from skmarkov._core.horizon import Horizon
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.posterior import Marginal

MAX_CLUSTERS = 50


class TransitionAnswers(ABC):
    """A mixin for a `SequenceEstimator`."""

    @abstractmethod
    def _matrices(self, draws: Draws, covariates: Array | None, elapsed: float | None) -> Array:
        """Return the square matrix of each draw, at some covariates (P,)."""

    @abstractmethod
    def _cluster_proba(self, table: Sequences) -> Array: ...

    def transition_at(self: Any, covariates: Any = None, elapsed: float | None = None) -> Marginal:
        """Return the posterior of the square transition matrix, at some covariates and over some span.

        Parameters
        ----------
        covariates : dict or data frame, optional
            A value for each covariate, held throughout the span; one that is left out takes its training mean.
            Arrays of n values give n matrices.
        elapsed : float, default=1
            A number of steps or, in continuous time, a span in the units of `time_column`; days for dates.

        Returns
        -------
        Marginal of shape (n_contexts, n_contexts)
            With ``mean()``, ``std()`` and ``interval()``. Arrays of values add a first axis, and clusters the next.
        """
        check_is_fitted(self)
        self._check_takes(covariates)
        if covariates is None or self.design_ is None:
            return self.posterior_.apply(lambda draws: self._matrices(draws, None, elapsed))
        coded = self.design_.at(covariates)

        def matrices(draws: Draws) -> Array:
            each = np.stack([self._matrices(draws, values, elapsed) for values in coded], axis=1)
            return each if len(coded) > 1 else each[:, 0]

        return self.posterior_.apply(matrices)

    def cluster_proba(self: Any, X: Any) -> Array:
        """Return the probability that each sequence is of each type, given all its rows.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them

        Returns
        -------
        ndarray of shape (n_sequences, n_clusters)
            The sequences are in order of first appearance.
        """
        return self._cluster_proba(self._read(X))

    def _check_structure(self: Any) -> None:
        if check_count(self.n_clusters, "n_clusters", MAX_CLUSTERS) > 1 and self.initial == "stationary":
            raise ValueError("Each of several clusters learns its own start law. Leave `initial` at its default.")

    def _check_takes(self: Any, covariates: Any) -> None:
        if covariates is not None and self.design_ is None and not self._loss_inputs():
            raise ValueError("This model was fitted without `covariates`, so it takes none here.")

    def _covariates(self: Any, table: Sequences) -> Array | None:
        return None if self.design_ is None else self.design_.encode(table.covariates)

    @property
    def _is_continuous(self: Any) -> bool:
        return self.time_column is not None and self.step is None

    def _horizon(self: Any, horizon: Any, covariates: Any, most: int) -> Horizon:
        """Check the arguments of `forecast`."""
        self._check_takes(covariates)
        return Horizon.of(horizon, "horizon", most, self._is_continuous, covariates, self.design_)

    def _sample_rows(self: Any, n_samples: Any, covariates: Any) -> Horizon:
        """Check the arguments of `sample`. In continuous time, a number of rows are a unit of time apart."""
        check_is_fitted(self)
        self._check_takes(covariates)
        if isinstance(n_samples, Integral):
            check_numbers(3 * check_count(n_samples, "n_samples"), "Lower `n_samples`.")
            n_samples = np.arange(int(n_samples)) if self._is_continuous else n_samples
        return Horizon.of(n_samples, "n_samples", None, self._is_continuous, covariates, self.design_)
