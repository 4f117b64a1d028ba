"""Forecasters that learn from each step of a short series, against an autoregression at its best on the same steps.

They know longer memory, a changing variance and heavy tails at once, and need no units. They are too slow for more
than the first `N_STEPS`.
"""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.bounds.guard.evidence import Evidence, Fault, mixed
from skmarkov.models.inputs import inputs_of, without_inputs
from skmarkov.models.runs import Runs

N_STEPS = 2048
MAX_REGRESSORS = 32
_EXTRA_LAGS = 0, 1, 3, 8
_RATES = 0.0, 0.04, 0.2  # at which the variance follows the latest squares
_TAILS = 0.0, 8.0, 3.0  # degrees of freedom; 0 for as many as there were steps
_SHAPE = len(_EXTRA_LAGS), len(_RATES), len(_TAILS)
_LEAST_RESIDUALS = 4
_LEAST_CERTAINTY = 0.4  # a step whose regressors are too new, by 1 / sqrt(1 + leverage), only teaches
_FAULTS = (
    ("memory", "a longer memory"),
    ("variance", "a changing variance"),
    ("shape", "heavy tails"),
)


@dataclass(frozen=True, eq=False)
class Rivals:
    """For each column, regressions on the covariates, the context, the columns before it, and more lags of its own.

    Attributes
    ----------
    origin : ndarray of shape (n_columns,)
        The first row, from which values are measured.
    learned : ndarray of shape (n_columns, size, size)
        The triangular root of the Gram matrix of all steps.
    scored : ndarray of shape (n_columns, size, size)
        The same, for the steps that were scored and without the further lags.
    variances : ndarray of shape (n_columns, n_orders, 1 + n_rates)
        How many residuals there were, and the running means of their squares.
    scores : ndarray of shape (n_columns, n_orders, n_rates, n_tails)
        The forecasters' log-likelihoods.
    n_steps : int
    """

    origin: Array
    learned: Array
    scored: Array
    variances: Array
    scores: Array
    n_steps: int = 0

    @classmethod
    def empty(cls, side: int, order: int, n_inputs: int) -> "Rivals":
        """Return the rivals of an autoregression on `side` columns."""
        size = 1 + n_inputs + (order + 1) * side
        learned = np.zeros((side, size + _EXTRA_LAGS[-1], size + _EXTRA_LAGS[-1]))
        variances = np.zeros((side, len(_EXTRA_LAGS), 1 + len(_RATES)))
        return cls(np.zeros(side), learned, np.zeros((side, size, size)), variances, np.zeros((side, *_SHAPE)))

    def extended(self, runs: Runs, order: int) -> "Rivals":
        """Forecast the new steps too, as far as they are among the first `N_STEPS`."""
        starts, stops = (ends[:N_STEPS] for ends in runs.spans(order))
        rows = Runs.rows(starts, np.minimum(stops, starts + N_STEPS))[: N_STEPS - self.n_steps]
        if not len(rows):
            return self
        origin = self.origin if self.n_steps else runs.values[rows[0] - order] * (order > 0)
        firsts = runs.starts[np.searchsorted(runs.starts, rows, side="right") - 1]
        further = np.maximum(rows[:, None] - order - np.arange(1, _EXTRA_LAGS[-1] + 1), firsts[:, None])
        is_past = further < rows[:, None]
        windows = (without_inputs(runs).windows(rows, order + 1) - origin).reshape(len(rows), -1)
        after = replace(deepcopy(self), origin=origin, n_steps=self.n_steps + len(rows))
        for j in range(len(origin)):
            at = order * len(origin) + j
            lags = (runs.values[further, j] - origin[j]) * is_past
            steps = np.column_stack([np.ones(len(rows)), inputs_of(runs)[rows], windows[:, :at], lags, windows[:, at]])
            _forecast(steps, after.learned[j], after.scored[j], after.variances[j], after.scores[j])
        return after

    def columns(self) -> list[Evidence]:
        """Return each column's e-value against the best regression without further lags. They may be multiplied."""
        side, size, _ = self.scored.shape
        return [self._column(j, size - side + j) for j in range(side)]

    def _column(self, column: int, n_regressors: int) -> Evidence:
        root = self.scored[column]
        n_scored = round(root[0, 0] ** 2)
        if not n_scored:
            return Evidence(0.0)
        if (variance := root[n_regressors, n_regressors] ** 2 / n_scored) == 0:
            return Evidence(-np.inf)
        logs = self.scores[column] + n_scored / 2 * (np.log(2 * np.pi * variance) + 1)
        log_e = float(mixed(logs.ravel()))
        gains = np.array([logs.max() - logs.take(0, axis).max() for axis in range(logs.ndim)])
        shares = gains / max(gains.max(), 1e-9)
        faults = (Fault(*words, log_e - (1 - share) * abs(log_e)) for words, share in zip(_FAULTS, shares, strict=True))
        return Evidence(log_e, Evidence.of(faults).faults)


@compiled
def _forecast(steps: Array, learned: Array, scored: Array, variances: Array, scores: Array) -> None:
    """Score and learn `steps`, whose columns are the model's regressors, the further lags and the value."""
    size = steps.shape[1]
    n_plain = size - 1 - _EXTRA_LAGS[-1]
    row = np.empty(size)
    residuals = np.empty(size)
    certainties = np.empty(size)
    for step in steps:
        for i in range(size):
            row[i] = step[i]
        _rotate(row, size, learned, residuals, certainties)
        is_scored = _is_ready(certainties[n_plain - 1], variances[0])
        for m in range(len(_EXTRA_LAGS) - 1, -1, -1):
            last = n_plain - 1 + _EXTRA_LAGS[m]
            if is_scored and _is_ready(certainties[last], variances[m]):
                _score(residuals[last], certainties[last], variances[m], scores[m])
            elif is_scored:  # the plain regression stands in
                _score(residuals[n_plain - 1], certainties[n_plain - 1], variances[0], scores[m])
            if certainties[last] > _LEAST_CERTAINTY / 100:
                _follow(residuals[last], variances[m])
        if is_scored:
            for i in range(n_plain):
                row[i] = step[i]
            row[n_plain] = step[-1]
            _rotate(row, n_plain + 1, scored, residuals, certainties)


@compiled
def _is_ready(certainty: float, variances: Array) -> bool:
    return bool(certainty > _LEAST_CERTAINTY and variances[0] >= _LEAST_RESIDUALS and variances[-1] > 0)


@compiled
def _follow(residual: float, variances: Array) -> None:
    variances[0] += 1
    for k in range(len(_RATES)):
        variances[1 + k] += max(_RATES[k], 1 / variances[0]) * (residual**2 - variances[1 + k])


@compiled
def _rotate(row: Array, size: int, root: Array, residuals: Array, certainties: Array) -> None:
    """Add a row to a triangular root by Givens rotations.

    After regressor i, the last entry is the error of the forecast by regressors 0 to i, times its certainty.
    """
    certainty = 1.0
    for i in range(size):
        radius = math.sqrt(root[i, i] ** 2 + row[i] ** 2)
        if radius > 0:
            cosine = root[i, i] / radius
            sine = row[i] / radius
            for k in range(i, size):
                root[i, k], row[k] = cosine * root[i, k] + sine * row[k], cosine * row[k] - sine * root[i, k]
            certainty *= cosine
        residuals[i] = row[size - 1]
        certainties[i] = certainty


@compiled
def _score(residual: float, certainty: float, variances: Array, scores: Array) -> None:
    """Add the Student log densities of one error. A fast variance leans on the next slower one."""
    for tail in range(len(_TAILS)):
        dof = _TAILS[tail] if tail else variances[0]
        constant = math.lgamma(dof / 2 + 0.5) - math.lgamma(dof / 2) + math.log(certainty)
        for k in range(len(_RATES)):
            variance = 0.85 * variances[1 + k] + 0.15 * variances[max(k, 1)]
            width = variance * (dof - 1.5 * (tail > 0))
            scores[k, tail] += (
                constant - math.log(math.pi * width) / 2 - (dof + 1) / 2 * math.log1p(residual**2 / width)
            )
