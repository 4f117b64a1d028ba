"""The systems of `_elimination` for large chains so tangled that elimination would fill the matrix.

Such chains usually mix fast, which suits Krylov's methods. These subtract, so the precision is relative to the largest
entry of a result. It is checked, by the residual times the longest expected path.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from skmarkov._typing import Array
from skmarkov.chains._moves import Moves

_TOLERANCE = 1e-6
_MAX_STEPS = 2000  # of one run
_RUNS = 3  # each mends the residual of the one before


def solve(moves: Moves, weights: Array, stopped: Array, leaks: Array, sides: Array, transpose: bool) -> Array:
    """Return the totals of the rewards `sides` (m, n, k) or, if `transpose`, the visits from those laws."""
    results = np.empty(sides.shape)
    for draw, side in enumerate(sides):
        jumps = moves.sparse(weights[draw] * (moves.sources != moves.ends) * ~stopped[draw, moves.sources])
        outflow = jumps.sum(axis=1) + np.where(stopped[draw], 1, leaks[draw])
        system = sparse.eye_array(moves.n_states) - sparse.diags_array(1 / outflow) @ jumps
        lengths, residual = _run(system, np.ones(moves.n_states))
        _require(np.abs(residual).max() < 0.5)  # then no expected number of jumps is above twice the computed one
        for column, values in enumerate(side.T):
            solution, residual = _run(system.T, values) if transpose else _run(system, values / outflow)
            norm = np.sum if transpose else np.max
            _require(2 * lengths.max() * norm(np.abs(residual)) <= _TOLERANCE * norm(np.abs(solution)))
            results[draw, :, column] = np.maximum(solution / outflow if transpose else solution, 0)
    return results


def rough_ranks(moves: Moves) -> Array:
    """Return scores (n,) that are high for the states that are jumped to often, to which paths are short."""
    jumps = moves.sparse(moves.weights.reshape(-1, len(moves.ends))[0] * (moves.sources != moves.ends))
    outflow = np.maximum(jumps.sum(axis=1), 1e-300)
    law = np.ones(moves.n_states)
    for _ in range(50):
        law = (law + (law / outflow) @ jumps) / 2
    return law


def _run(system: Any, side: Array) -> tuple[Array, Array]:
    """Return a solution and its residual."""
    # From 0, a side with few entries soon breaks the method down.
    solution = np.random.default_rng(0).random(len(side)) * np.abs(side).max()
    with np.errstate(all="ignore"):  # a run that diverges fails the check
        for _ in range(_RUNS):
            residual = side - system @ solution
            if size := np.abs(residual).max():
                solution += size * linalg.bicgstab(system, residual / size, rtol=1e-7, maxiter=_MAX_STEPS)[0]
        return solution, side - system @ solution


def _require(is_accurate: Any) -> None:
    if not is_accurate:
        raise ValueError(
            "This chain is too tangled to eliminate, and too slow to mix for an iteration to reach six digits. "
            "Merge states, or treat its nearly closed parts one at a time."
        )
