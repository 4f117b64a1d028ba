"""Where a chain is after some steps, or after a span of continuous time, and where it has been."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import expm_multiply

from skmarkov._checks import check_numbers
from skmarkov._recursions.exponential import exponentials
from skmarkov._typing import Array
from skmarkov.chains._powers import times_powers
from skmarkov.chains._reading import Matrix
from skmarkov.chains._validation import check_counts, normalise

_CALL = 5000  # multiplications that one sparse product's overhead is worth
_MAX_STEPPED = 10**11  # multiplications
_MAX_SQUARED = 4000  # states, of a matrix that is multiplied by itself
_UNFELT = 1e-17  # a chance of leaving that changes no digit


def check_spans(matrix: Matrix, spans: ArrayLike, name: str) -> Array:
    """Return numbers of steps, or spans of time if the matrix is a generator."""
    if not matrix.is_generator:
        return check_counts(spans, name)
    values = np.asarray(spans)
    if values.dtype.kind not in "iuf" or not np.all((values >= 0) & (values < np.inf)):
        raise ValueError(f"{name} must be finite, non-negative numbers in the generator's unit of time; got {spans!r}.")
    return values


def over_time(rates: Array, spans: Array) -> Array:
    """Return the transition matrices (..., *spans.shape, n, n) of generators (..., n, n), whose diagonal is ignored."""
    check_numbers(rates.size * spans.size, "Ask for fewer times, or pass fewer chains.")
    square = rates.shape[-2:]
    matrices = exponentials(np.moveaxis(rates.reshape(-1, *square), 0, -1)[None], spans.ravel())
    return np.moveaxis(matrices, -1, 0).reshape(*rates.shape[:-2], *spans.shape, *square)


def not_yet(matrix: Matrix, target: Array, spans: Array) -> Array:
    """Return the probability (..., *spans.shape, n) from each start of not having reached `target`."""
    moves = matrix.moves
    alive = (~target).astype(np.float64)
    speed = moves.leaving().max() if matrix.is_generator else 1.0
    stepping_cost = speed * spans.max(initial=0) * (len(moves.ends) + _CALL)
    if not moves.batch and alive.ndim == 1 and max(stepping_cost, _CALL) < min(moves.n_states**3, _MAX_STEPPED):
        return _step_by_step(matrix, alive, spans)
    if matrix.is_generator:
        matrices = over_time(_dense(matrix) * alive[..., None], spans)
        return np.matvec(matrices, alive.reshape(*alive.shape[:-1], *[1] * spans.ndim, -1))
    rows = alive[..., None, :]
    return times_powers(rows, _dense(matrix).mT * rows, spans)[..., 0, :]


def time_spent(matrix: Matrix, target: Array, spans: Array) -> Array:
    """Return the expected time (..., *spans.shape, n, n) in each row from each start, before `target` and each span.

    Each row gets a twin that is never left, and counts the time spent in it.
    """
    alive = ~target[..., None]
    moves = _dense(matrix) * alive
    n_rows = moves.shape[-1]
    doubled = np.zeros((*moves.shape[:-2], 2 * n_rows, 2 * n_rows))
    doubled[..., :n_rows, :n_rows] = moves
    doubled[..., :n_rows, n_rows:] = np.eye(n_rows) * alive
    if matrix.is_generator:
        rate = _UNFELT / (spans.max(initial=0) or 1)
        doubled[..., n_rows:] *= rate
        return over_time(doubled, spans)[..., :n_rows, n_rows:] / rate
    check_numbers(doubled.size * spans.size, "Ask for fewer horizons, or pass fewer chains.")
    doubled[..., n_rows:, n_rows:] = np.eye(n_rows)
    return times_powers(np.eye(n_rows, 2 * n_rows), doubled, spans)[..., n_rows:]


def _dense(matrix: Matrix) -> Array:
    check_numbers(matrix.moves.n_states**2, "So long a span needs dense matrices: use fewer states.", _MAX_SQUARED**2)
    return matrix.moves.dense() if matrix.is_generator else normalise(matrix.moves.dense())


def _step_by_step(matrix: Matrix, alive: Array, spans: Array) -> Array:
    """Return the survival curves of one chain, without the dense matrices that squaring makes."""
    moves = matrix.moves
    check_numbers(spans.size * moves.n_states, "Ask for fewer `steps`.")
    step = moves.sparse(moves.weights * alive[moves.sources])
    generator = step - sparse.diags_array(step.sum(axis=1))
    distinct, inverse = np.unique(spans, return_inverse=True)
    curves = np.empty((len(distinct), moves.n_states))
    for row, gap in enumerate(np.diff(distinct, prepend=0)):
        if matrix.is_generator:
            alive = np.clip(expm_multiply(gap * generator, alive), 0, 1)
        else:
            for _ in range(gap):
                alive = step @ alive
        curves[row] = alive
    return curves[inverse]
