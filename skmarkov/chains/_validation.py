"""Checks of the arguments that the functions of this package share."""

from numbers import Integral

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from skmarkov._typing import Array

_TOLERANCE = 1e-6  # admits rows that were normalised in single precision


def check_transition(transition: ArrayLike) -> Array:
    """Return transition matrices as contiguous floats of shape (..., n_states, n_states)."""
    matrix = np.ascontiguousarray(transition, dtype=np.float64)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or matrix.shape[-1] == 0:
        raise ValueError(f"A transition matrix must have shape (..., n_states, n_states); got {matrix.shape}.")
    _check_laws(matrix, "Each row of a transition matrix")
    return matrix


def check_start(start: ArrayLike, n_states: int) -> Array:
    """Return the law, of shape (..., n_states), of a start given as one state or as a law."""
    if np.ndim(start) == 0:
        return check_target(check_counts(start, "start"), n_states).astype(np.float64)
    law = np.ascontiguousarray(start, dtype=np.float64)
    if law.shape[-1] != n_states:
        raise ValueError(f"start must be one state or a law of shape (..., {n_states}); got shape {law.shape}.")
    _check_laws(law, "A start law")
    return normalise(law)


def check_target(target: ArrayLike, n_states: int) -> Array:
    """Return the mask, of shape (..., n_states), of a set given by its states or as a mask."""
    states = np.asarray(target)
    if states.dtype == bool:
        if states.shape[-1:] != (n_states,):
            raise ValueError(f"A mask of states must have shape (..., {n_states}); got {states.shape}.")
        return states
    if states.ndim > 1 or not np.isin(states, np.arange(n_states)).all():
        raise ValueError(f"States are row numbers of the transition matrix, 0 to {n_states - 1}; got {target!r}.")
    return np.isin(np.arange(n_states), states)


def check_counts(values: ArrayLike, name: str) -> Array:
    """Return non-negative whole numbers as 64-bit integers."""
    counts = np.asarray(values)
    if counts.dtype.kind not in "iuf" or not np.all((counts >= 0) & (counts < 2**62) & (counts == np.floor(counts))):
        raise ValueError(f"{name} must be whole and non-negative; got {values!r}.")
    return counts.astype(np.int64)


def check_steps(n_steps: int) -> int:
    """Return a number of transitions, which may be 0."""
    return int(check_scalar(n_steps, "n_steps", Integral, min_val=0))


def require(valid: Array, values: Array, rule: str) -> None:
    """Raise an error that states the rule and the first value to break it."""
    if not np.all(valid):
        raise ValueError(f"{rule}; got {values[~valid][0]}.")


def normalise(laws: Array) -> Array:
    """Remove the rounding error of each sum, which a long product of matrices would magnify."""
    return laws / laws.sum(axis=-1, keepdims=True)


def _check_laws(laws: Array, subject: str) -> None:
    rows = laws.reshape(-1, laws.shape[-1])
    bad = _first_improper(rows)
    if bad >= 0:
        raise ValueError(f"{subject} must be non-negative and sum to 1; got {rows[bad]}, with sum {rows[bad].sum()}.")


@njit(cache=True)
def _first_improper(rows: Array) -> int:
    for i in range(len(rows)):
        total = 0.0
        for value in rows[i]:
            total += value if value >= 0 else np.inf
        if abs(total - 1) > _TOLERANCE:
            return i
    return -1
