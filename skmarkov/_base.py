"""What both estimators share: reading input, fitting all or nothing, scoring and pickling."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skmarkov._checks import check_number
from skmarkov._sequences import Table, read
from skmarkov._storage import Stored
from skmarkov._typing import Array, Seed
from skmarkov.bounds import Certificate


class SequenceEstimator(Stored, CallbackSupportMixin, BaseEstimator, ABC):
    """An estimator whose rows are time steps."""

    confidence: float
    sequence_column: Any
    random_state: Seed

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
    def _score_steps(self, table: Table) -> Array: ...

    @abstractmethod
    def _loss_bound(self, table: Table, held_out: bool) -> Certificate: ...

    def _read(self, X: Any, reset: bool = False) -> Table:
        """Read `X`, and record its columns or check them against the fit."""
        if not reset:
            check_is_fitted(self)
        table = read(X, self.sequence_column)
        validate_data(self, table.header, skip_check_array=True, reset=reset)
        return table

    def _rng(self, random_state: Seed = None) -> np.random.Generator:
        return np.random.default_rng(self.random_state if random_state is None else random_state)

    @contextmanager
    def _fitting(self, keep: bool = False) -> Iterator[Callable[[str], None]]:
        """Enclose the body of a method decorated by `with_callbacks`; if it fails, the earlier fit comes back whole.

        The body starts unfitted unless `keep`, and must rebind fitted attributes, not change them in place. It gets a
        function that reports a finished stage to the callbacks.
        """
        check_number(self.confidence, "confidence", 0, 1)
        context = self._init_callback_context(max_subtasks=None)
        earlier = dict(vars(self))

        def report(stage: str) -> None:
            task = context.subcontext(task_name=stage)
            task.call_on_fit_task_begin(estimator=self)
            task.call_on_fit_task_end(estimator=self)

        try:
            for name in earlier:
                if name.endswith("_") and not keep:
                    delattr(self, name)
            context.call_on_fit_task_begin(estimator=self)
            yield report
            context.call_on_fit_task_end(estimator=self, reconstruction_attributes={})
        except BaseException:
            self.__dict__ = earlier
            raise

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
