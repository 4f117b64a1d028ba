"""The Perron root and vector of ``exp(values)`` on the edges of a strongly connected graph.

Tilting by a vector h, ``values + h[target] - h[source]``, keeps the root. The least and greatest row sums of
``exp(values)`` bracket it (Collatz and Wielandt), and meet when exp(h) is the Perron vector. So each method here tilts
`values` in place and adds to `h`, which stays in logarithms and cannot overflow:

1. the max-plus eigenvector brings the largest weight of every row to 1, however wild the values;
2. power iteration finishes the graphs that mix fast;
3. the others take Noda's inverse iteration or, when too large to eliminate, Arnoldi's.
"""

import warnings

import numpy as np
from scipy.sparse import linalg
from sklearn.exceptions import ConvergenceWarning

from skmarkov._compiled import reordering, strict
from skmarkov._typing import Array
from skmarkov.chains._elimination import totals
from skmarkov.chains._moves import Moves
from skmarkov.thermo import _graphs

_MAX_DENSE_STATES = 64
_MAX_ELIMINATED_STATES = 2048
_MAX_INVERSIONS = 1000
_NO_SLACK = 1e-250  # with so little in the finished rows, one step crosses a barrier of hundreds of nats
_EPSILON = float(np.finfo(float).eps)
_LAZINESS = 0.125  # damps periodic modes, and lets a component fall at most ninefold a step


def perron(source: Array, target: Array, values: Array) -> tuple[Array, Array, Array]:
    """Solve each row of `values` (m, E).

    Returns the log root (m,), the log right vector (m, S), and the log transition probabilities (m, E).
    """
    starts = _graphs.row_starts(source)
    graph = starts.astype(np.uintp), target.astype(np.uintp)  # unsigned indices spare numba a test for wrap-around
    values = np.array(values, dtype=float, order="C")
    h = np.zeros((len(values), len(starts) - 1))
    tolerance = _EPSILON * (12 + 2 * np.sqrt(np.diff(starts).max()))

    scale = _balance(*graph, values, h)
    slow = _power(*graph, values, h, np.arange(len(values)), tolerance)
    if len(slow) and h.shape[1] <= _MAX_DENSE_STATES:
        _noda(*graph, values, h, slow, tolerance)
    elif h.shape[1] <= _MAX_ELIMINATED_STATES:
        _sparse_noda(Moves(starts, target, values), h, slow, tolerance)
    else:
        for draw in slow:
            _arnoldi(source, target, values[draw], h[draw], tolerance)

    log_sums = np.log(np.add.reduceat(np.exp(values), starts[:-1], axis=1))
    if (width := np.ptp(log_sums, axis=1).max(initial=0)) > 1e-10:
        message = f"The transfer operator mixes too slowly: the result is that of a potential within {width:.1e} of it."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return scale + log_sums.max(axis=1), h, values - log_sums[:, source]


def pressure(source: Array, target: Array, values: Array) -> float:
    """The log spectral radius of ``exp(values)``, of shape (E,), on any graph in which every state has a way out."""
    parts = _graphs.components(source, target)
    return max(float(perron(s, t, values[None, edges])[0][0]) for edges, s, t in parts)


def shortfalls(source: Array, target: Array, values: Array) -> Array:
    """What each edge loses against the best path from its source. The cycles of greatest mean lose nothing."""
    starts = _graphs.row_starts(source).astype(np.uintp)
    tilted = np.array(values[None], dtype=float)
    _balance(starts, target.astype(np.uintp), tilted, np.zeros((1, len(starts) - 1)))
    return -tilted[0]


@strict
def _balance(starts: Array, target: Array, values: Array, h: Array) -> Array:
    """Tilt by the max-plus eigenvector (Howard's policy iteration); subtract and return the greatest cycle mean."""
    scale, gain = np.empty(len(values)), np.empty(h.shape[1])
    for draw in range(len(values)):
        value, bias, policy = values[draw], h[draw], starts[:-1].copy()
        gain[:], noise = 0.0, 0.0
        for edge in range(len(value)):
            noise = max(noise, 1e-13 * abs(value[edge]))
        _improve_policy(starts, target, value, policy, gain, bias, noise)
        for _ in range(100 + len(gain)):
            _evaluate_policy(target, value, policy, gain, bias)
            if not _improve_policy(starts, target, value, policy, gain, bias, noise):
                break
        scale[draw] = gain[0]
        for state in range(len(gain)):
            top = -np.inf
            for edge in range(starts[state], starts[state + 1]):
                value[edge] += bias[target[edge]] - bias[state] - gain[0]
                top = max(top, value[edge])
            if abs(top) > 1:  # it is 0 but for rounding, which on huge values would overflow exp
                for edge in range(starts[state], starts[state + 1]):
                    value[edge] -= top
    return scale


@strict
def _evaluate_policy(target: Array, value: Array, policy: Array, gain: Array, bias: Array) -> None:
    """Follow one edge out of each state: `gain` is the mean of the cycle reached, `bias` the excess on the way."""
    visitor, path = np.zeros(len(policy), np.intp), np.zeros(len(policy), np.intp)
    for first in range(len(policy)):
        state, length = np.intp(first), 0
        while visitor[state] == 0:
            visitor[state], path[length] = first + 1, state
            state, length = np.intp(target[policy[state]]), length + 1
        if visitor[state] == first + 1:
            total, size = value[policy[state]], 1
            while path[length - size] != state:
                total, size = total + value[policy[path[length - size]]], size + 1
            gain[state] = total / size
        for step in range(length - 1, -1, -1):
            if path[step] != state:
                edge = policy[path[step]]
                gain[path[step]] = gain[state]
                bias[path[step]] = value[edge] - gain[state] + bias[target[edge]]


@strict
def _improve_policy(
    starts: Array, target: Array, value: Array, policy: Array, gain: Array, bias: Array, noise: float
) -> bool:
    """Choose the edges that lead to the greatest gain, then bias; say whether any changed by more than `noise`."""
    changed = False
    for state in range(len(policy)):
        for edge in range(starts[state], starts[state + 1]):
            best = policy[state]
            new, old = target[edge], target[best]
            better = value[edge] + bias[new] > value[best] + bias[old] + noise
            if gain[new] > gain[old] + noise or (gain[new] >= gain[old] - noise and better):
                policy[state], changed = edge, True
    return changed


@strict
def _power(starts: Array, target: Array, values: Array, h: Array, draws: Array, tolerance: float) -> Array:
    """Run a bounded number of steps of power iteration on `draws`, and return those that need more."""
    n_states, n_slow, slow = h.shape[1], 0, draws.copy()
    weight, x, image = np.empty(values.shape[1]), np.empty(n_states), np.empty(n_states)
    for draw in draws:
        for edge in range(len(weight)):
            weight[edge] = np.exp(values[draw, edge])
        x[:] = 1.0
        for _ in range(min(16 * n_states, 200)):
            low, high = _multiply(starts, target, weight, x, image)
            if high - low <= tolerance * high:
                break
            shrink = 1 / (high * (1 + _LAZINESS))
            for state in range(n_states):
                x[state] = (image[state] + _LAZINESS * high * x[state]) * shrink
        else:
            slow[n_slow], n_slow = draw, n_slow + 1
        _tilt(starts, target, values[draw], h[draw], x)
    return slow[:n_slow]


@strict
def _multiply(starts: Array, target: Array, weight: Array, x: Array, image: Array) -> tuple[float, float]:
    """Write the matrix times `x` to `image`, and return the bracket on the root."""
    low, high = np.inf, 0.0
    for state in range(len(x)):
        total = 0.0
        for edge in range(starts[state], starts[state + 1]):
            total += weight[edge] * x[target[edge]]
        image[state] = total
        low, high = min(low, total / x[state]), max(high, total / x[state])
    return low, high


@strict
def _tilt(starts: Array, target: Array, value: Array, h: Array, x: Array) -> None:
    for state in range(len(x)):
        h[state] += np.log(x[state])
        for edge in range(starts[state], starts[state + 1]):
            value[edge] += np.log(x[target[edge]] / x[state])


@strict
def _noda(starts: Array, target: Array, values: Array, h: Array, draws: Array, tolerance: float) -> None:
    """Tilt by the solution x of ``(high - M) x = 1``, with `high` the greatest row sum, until the sums agree."""
    n_states = h.shape[1]
    matrix, slack = np.empty((n_states, n_states)), np.empty(n_states)
    for draw in draws:
        for _ in range(_MAX_INVERSIONS):
            matrix[:], slack[:], low, high = 0.0, 0.0, np.inf, 0.0
            for state in range(n_states):
                for edge in range(starts[state], starts[state + 1]):
                    weight = np.exp(values[draw, edge])
                    matrix[state, target[edge]] += weight
                    slack[state] += weight
                low, high = min(low, slack[state]), max(high, slack[state])
            if high - low <= tolerance * high:
                break
            for state in range(n_states):
                slack[state] = high - slack[state] if high - slack[state] > tolerance * high / 2 else _NO_SLACK
            _tilt(starts, target, values[draw], h[draw], _solve_dominant(matrix, slack))


def _sparse_noda(graph: Moves, h: Array, draws: Array, tolerance: float) -> None:
    """Do the same to the weights of a larger `graph`, all draws at once."""
    values = graph.weights
    for _ in range(_MAX_INVERSIONS):
        weights = np.exp(values[draws])
        sums = np.add.reduceat(weights, graph.starts[:-1], axis=1)
        high = sums.max(axis=1, keepdims=True)
        is_open = np.any(high - sums > tolerance * high, axis=1)
        if not (draws := draws[is_open]).size:
            return
        slack = np.where(high - sums > tolerance * high / 2, high - sums, _NO_SLACK)[is_open]
        graph = graph.weighted(weights[is_open])
        x = totals(graph, np.ones((graph.n_states, 1)), graph.nowhere(), slack)[..., 0]
        h[draws] += np.log(x)
        values[draws] += np.log(x[:, graph.ends] / x[:, graph.sources])


@reordering
def _solve_dominant(matrix: Array, slack: Array) -> Array:
    """Solve ``A x = 1``, where A is ``-matrix`` off the diagonal and its rows sum to `slack`. Overwrites both.

    Nothing is subtracted, so every component keeps its relative precision even when A is all but singular.
    """
    x = np.ones(len(slack))
    for k in range(len(x)):
        pivot_row, pivot = matrix[k, k + 1 :], slack[k]
        for j in range(len(pivot_row)):
            pivot += pivot_row[j]
        matrix[k, k] = pivot
        for i in range(k + 1, len(x)):
            if matrix[i, k] > 0:
                factor, row = matrix[i, k] / pivot, matrix[i, k + 1 :]
                slack[i] += factor * slack[k]
                x[i] += factor * x[k]
                for j in range(len(row)):
                    row[j] += factor * pivot_row[j]
    for k in range(len(x) - 1, -1, -1):
        row, solved, total = matrix[k, k + 1 :], x[k + 1 :], x[k]
        for j in range(len(row)):
            total += row[j] * solved[j]
        x[k] = total / matrix[k, k]
    return x


def _arnoldi(source: Array, target: Array, value: Array, h: Array, tolerance: float) -> None:
    """Alternate Arnoldi's iteration, which finds the large components, with power iteration, which mends the rest."""
    graph = _graphs.row_starts(source).astype(np.uintp), target.astype(np.uintp)
    for _ in range(50):
        matrix = _graphs.matrix(source, target, np.exp(value))
        try:
            x = np.abs(linalg.eigs(matrix, k=1, which="LR", v0=np.ones(len(h)), maxiter=50, tol=1e-14)[1][:, 0])
        except linalg.ArpackNoConvergence:
            x = np.ones(len(h))
        _tilt(*graph, value, h, np.maximum(x / x.max(), 1e-10))
        if not len(_power(*graph, value[None], h[None], np.arange(1), tolerance)):
            return
