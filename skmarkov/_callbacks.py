"""The one place that touches `sklearn.callback`, which is experimental.

A rehearsal at import decides whether it still works as we use it. If not, estimators have no `set_callbacks`, and
fit as they otherwise would.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator


class Progress:
    """Tells an estimator's callbacks of one fit. Call it with the name of each stage that ends."""

    def __init__(self, estimator: Any, X: Any = None, y: Any = None) -> None:
        self.estimator = estimator
        self.data = {"X": X, "y": _no_targets(X) if y is None else y}
        self.context = estimator._init_callback_context(max_subtasks=None)
        self.must_stop = False
        self.context.call_on_fit_task_begin(estimator=estimator, **self.data)

    def __call__(self, stage: str) -> bool:
        """Report a finished stage, and tell whether a callback has asked, now or before, for the fit to stop."""
        task = self.context.subcontext(task_name=stage)
        task.call_on_fit_task_begin(estimator=self.estimator, **self.data)
        self.must_stop |= bool(task.call_on_fit_task_end(estimator=self.estimator, **self.data))
        return self.must_stop

    def finish(self) -> None:
        """Report that the estimator is fitted."""
        self.context.call_on_fit_task_end(estimator=self.estimator, reconstruction_attributes={}, **self.data)


class Silence:
    """Stands in for `Progress` where there are no callbacks to tell."""

    def __call__(self, stage: str) -> bool:
        return False

    def finish(self) -> None: ...


def _no_targets(X: Any) -> Callable[[], Any]:
    """Make a blank `y` on demand, since `ScoringMonitor` scores nothing without one."""
    return lambda: np.full(len(X), np.nan) if hasattr(X, "__len__") else None


def _rehearsed() -> tuple[Any, Any]:
    """Return scikit-learn's mixin and decorator, after a fit that uses them as the estimators do."""
    callback = import_module("sklearn.callback")
    mixin: Any = callback.CallbackSupportMixin

    class Rehearsal(mixin, BaseEstimator):
        @callback.with_callbacks
        def fit(self) -> None:
            progress = Progress(self)
            progress("stage")
            progress.finish()

    Rehearsal().fit()
    return mixin, callback.with_callbacks


CallbackSupportMixin: Any
try:
    CallbackSupportMixin, with_callbacks = _rehearsed()
    IS_SUPPORTED = True
except Exception:  # an experimental module may change in any way
    CallbackSupportMixin = type("WithoutCallbacks", (), {})
    IS_SUPPORTED = False

    def with_callbacks(method: Any) -> Any:
        return method


def start_report(estimator: Any, X: Any, y: Any) -> Progress | Silence:
    """Begin the report of a fit, inside a method that `with_callbacks` decorates."""
    return Progress(estimator, X, y) if IS_SUPPORTED else Silence()
