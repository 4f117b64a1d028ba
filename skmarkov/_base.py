"""What both estimators share: reading input, fitting all or nothing, scoring and pickling."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skmarkov._callbacks import CallbackSupportMixin, start_report
from skmarkov._checks import check_number
from skmarkov._sequences import Sequences, holds_several, read
from skmarkov._sequences.design import Design
from skmarkov._storage import Stored
from skmarkov._typing import Array, Seed
from skmarkov.bounds import Certificate


class SequenceEstimator(Stored, CallbackSupportMixin, BaseEstimator, ABC):
    """An estimator whose rows are time steps."""

    confidence: float
    sequence_column: Any
    random_state: Seed
    covariates: Any = None
    time_column: Any = None
    step: Any = None
    exact: Any = None
    design_: Design | None = None

    def score_steps(self, X: Any) -> Any:
        """Return the log posterior predictive of each row, given the earlier rows of its sequence.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them

        Returns
        -------
        ndarray of shape (n_steps,), or a list of them
            NaN for a missing row.
        """
        table = self._read(X)
        return table.restore(self._score_steps(table))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of :meth:`score_steps` over the rows that are not missing; higher is better.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them
        y : ignored

        Returns
        -------
        float
        """
        scores = self._score_steps(self._read(X))
        if np.isnan(scores.sum()) and not len(scores := scores[~np.isnan(scores)]):
            raise ValueError("X has no row to score: every row is missing.")
        return float(scores.mean())

    def loss_bound(self, X: Any, held_out: bool = False) -> Certificate:
        """Bound the expected one-step loss along `X`, with no assumption on how `X` arose.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them
            The training data or new data.
        held_out : bool, default=False
            True if `X` follows the training data, or is independent of them. The bound then pays nothing for the fit.

        Returns
        -------
        Certificate
        """
        return self._loss_bound(self._read(X), held_out)

    @abstractmethod
    def _score_steps(self, table: Sequences) -> Array: ...

    @abstractmethod
    def _loss_bound(self, table: Sequences, held_out: bool) -> Certificate: ...

    def _read(self, X: Any, reset: bool = False) -> Sequences:
        """Read `X`, and record its columns or check them against the fit."""
        if not reset:
            check_is_fitted(self)
        table = self._table(X)
        validate_data(self, table.header, skip_check_array=True, reset=reset)
        if reset and table.covariates is not None:
            self.design_ = Design.of(table.covariates)
        return table

    def _table(self, X: Any) -> Sequences:
        sees_every_event = isinstance(self.exact, str) and self.exact == "all"
        roles = self.sequence_column, self.covariates, self.time_column, self.step
        return read(X, *roles, inputs=self._loss_inputs(), allows_ties=sees_every_event)

    def _loss_inputs(self) -> list[Any]:
        """Return the columns, beside `covariates`, that the model reads and does not explain."""
        return []

    def _rng(self, random_state: Seed = None) -> np.random.Generator:
        return np.random.default_rng(self.random_state if random_state is None else random_state)

    @contextmanager
    def _fitting(self, X: Any = None, y: Any = None, keep: bool = False) -> Iterator[Callable[[str], Any]]:
        """Enclose the body of a method decorated by `with_callbacks`; if it fails, the earlier fit comes back whole.

        The body starts unfitted unless `keep`, and must rebind fitted attributes, not change them in place. It gets a
        function that reports a finished stage to the callbacks, and returns True once one has asked to stop.
        """
        check_number(self.confidence, "confidence", 0, 1)
        report = start_report(self, X, y)
        earlier = dict(vars(self))
        try:
            for name in earlier:
                if name.endswith("_") and not keep:
                    delattr(self, name)
            yield report
            report.finish()
        except BaseException:
            self.__dict__ = earlier
            raise

    @property
    def classes_(self) -> NoReturn:
        """Not available: the estimator is no classifier."""
        raise AttributeError(
            f"{type(self).__name__} has no classes_, since it learns from X alone. "
            "For probabilities from cross_val_predict, leave out y."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class _Framing(TransformerMixin):
    """Lets `set_output` put the result for one table in a frame."""

    def transform(self, X: Any, result: Array) -> Any:
        return result


class _Transforming(ABC):
    """Stands before `_Framing`, since `set_output` would put a whole list of sequences in one frame."""

    @abstractmethod
    def _transform(self, table: Sequences) -> Array: ...

    def transform(self: Any, X: Any) -> Any:
        """Return the probability of each symbol at each row given the rows so far, averaged over the posterior.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them

        Returns
        -------
        ndarray of shape (n_steps, n_components), or a list of them
            With ``set_output``, a frame in place of each array.
        """
        table = self._read(X)
        result = table.restore(self._transform(table))
        if not holds_several(X):
            return _Framing.transform(self, X, result)
        parts = [_Framing.transform(self, sequence, part) for sequence, part in zip(X, result, strict=True)]
        return result if isinstance(parts[0], np.ndarray) else parts

    def fit_transform(self: Any, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit to `X`, and transform it.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_columns), or a list of them
        y : ignored
            It is meant for a later step of a pipeline.
        **params
            For :meth:`fit`.

        Returns
        -------
        ndarray of shape (n_steps, n_components), or a list of them
        """
        if y is not None:
            self._table(X).check_length(y)
        return self.fit(X, **params).transform(X)


class SequenceTransformer(_Transforming, _Framing, SequenceEstimator):  # type: ignore[misc]
    """An estimator that also turns each row into numbers, as a step of a pipeline."""
