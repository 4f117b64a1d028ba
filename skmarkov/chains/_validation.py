"""Checks of the arguments that the functions of this package share."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from skmarkov._typing import Array

_TOLERANCE = 1e-6  # admits rows that were normalised in single precision


def check_transition(transition: ArrayLike) -> Array:
    """Return transition matrices as contiguous floats of shape (..., n_states, n_states)."""
    matrix = np.ascontiguousarray(transition, dtype=np.float64)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or matrix.shape[-1] == 0:
        raise ValueError(f"A transition matrix must have shape (..., n_states, n_states); got {matrix.shape}.")
    _check_laws(matrix, "Each row of a transition matrix")
    return matrix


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
