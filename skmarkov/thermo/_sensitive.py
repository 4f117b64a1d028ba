"""Perron vectors of graphs that mix so slowly that rounding would decide them.

`_perron` solves a potential within rounding of the given one. If the chain needs T steps to cross its graph, that
moves the measure by about T times as much. Where T is large there are two remedies:

1. States whose futures are exactly alike have equal entries, and are merged. That removes the slow modes that a
   symmetry causes, on a graph of any size.
2. A small graph is solved with as many digits as it needs.
"""

import decimal
from decimal import Decimal

import numpy as np

from skmarkov._compiled import strict
from skmarkov._typing import Array
from skmarkov.chains._hitting import time_to
from skmarkov.chains._moves import Moves
from skmarkov.thermo import _graphs
from skmarkov.thermo._perron import perron

TOLERANCE = 1e-6  # the relative error of a probability, past which there is no result
FAST = 1e5  # steps to cross the graph, within which rounding costs under 1e-9
_ROUNDING = 2e-15  # of a row of a transfer matrix
_MAX_ELIMINATED = 4096  # states; graphs of words fill in, so iteration is faster on larger ones
_PROBE_STEPS = 2000
_CHECKED_EVERY = 16
_FLAT = 1e-9  # the chance that a slow mode has so little of a random function is about as small
_SPARE_DIGITS = 20
_MAX_WORK = 3e7  # products of 40 digits: some seconds


def moves_of(source: Array, target: Array, probability: Array) -> Moves:
    """Return chains (..., E) on a graph, in the form that `chains` solves."""
    moves = Moves(_graphs.row_starts(source), target, probability)
    if moves.n_states > _MAX_ELIMINATED and len(source) > 1.5 * moves.n_states:
        moves.plan = None
    return moves


def forgets_quickly(source: Array, target: Array, probability: Array) -> Array:
    """Say which chains (m, E) flatten a random function within a few thousand steps."""
    starts = _graphs.row_starts(source)
    probe = np.random.default_rng(0).random(len(starts) - 1)
    return _flattens(starts.astype(np.uintp), target.astype(np.uintp), np.ascontiguousarray(probability), probe)


def crossing_times(source: Array, target: Array, log_probability: Array) -> Array:
    """Return, for chains (m, E), about the longest expected time to reach a well-visited state."""
    probability = np.exp(log_probability)
    times = np.full(len(probability), float(_PROBE_STEPS))
    for draw in np.flatnonzero(~forgets_quickly(source, target, probability)):
        moves = moves_of(source, target, probability[draw, None])
        home = perron(*_graphs.reverse(source, target, log_probability[draw, None]))[1].argmax()
        try:
            times[draw] = time_to(moves, np.arange(moves.n_states) == home).max()
        except ValueError:  # too slow for an iteration
            times[draw] = np.inf
    return times


def right_vector(source: Array, target: Array, values: Array, effort: float = 1.0) -> Array | None:
    """Return the log Perron vector of ``exp(values)`` (E,) within `TOLERANCE`, or None if that cannot be done.

    `effort` is the share of the greatest work that it may take.
    """
    group = _alike(source, target, values)
    kept = np.flatnonzero(np.isin(source, np.unique(group, return_index=True)[1]))
    kept = kept[np.argsort(group[source[kept]], kind="stable")]
    merged = group[source[kept]], group[target[kept]]
    pressure, vector, log_probability = perron(*merged, values[None, kept])
    time = crossing_times(*merged, log_probability)[0]
    if time > FAST and (precise := _precise_vector(*merged, values[kept], pressure[0], effort)) is not None:
        return precise[group]
    return vector[0, group] if time * _ROUNDING <= TOLERANCE else None


def _alike(source: Array, target: Array, values: Array) -> Array:
    """Number the coarsest groups of states whose members have the same values on their edges into each group."""
    rng = np.random.default_rng(0)
    starts = _graphs.row_starts(source)[:-1]
    kinds = np.unique(values, return_inverse=True)[1]
    weights = rng.integers(2**64, size=len(values), dtype=np.uint64)[kinds]
    group = np.zeros(len(starts), np.intp)
    while True:  # sums of random 64-bit products stand for the sets of (value, group)
        names, marks = rng.integers(2**64, size=(2, len(starts)), dtype=np.uint64)[:, group]
        finer = np.unique(marks + np.add.reduceat(weights * names[target], starts), return_inverse=True)[1]
        if finer.max() <= group.max():
            return group
        group = finer


def _precise_vector(source: Array, target: Array, values: Array, pressure: float, effort: float) -> Array | None:
    """Solve in decimals. A value with a full mantissa has been rounded, so the result must not hang on its last bit."""
    if np.abs(values).max() > 1e15:  # beyond even a decimal's exponent
        return None
    exact = np.array([Decimal(value) for value in values])
    vector = _by_squaring(source, target, exact, pressure, effort)
    is_rounded = np.frexp(values)[0] * 2.0**40 % 1 != 0
    if vector is None or not is_rounded.any():
        return vector
    sizes = np.unique(np.abs(values), return_inverse=True)[1]
    changes = is_rounded * np.spacing(values) * np.random.default_rng(0).uniform(-1, 1, len(values))[sizes]
    with decimal.localcontext(prec=2000):
        moved = exact + [Decimal(change) for change in changes]
    other = _by_squaring(source, target, moved, pressure, effort)
    return vector if other is not None and np.ptp(vector - other) <= TOLERANCE else None


def _by_squaring(source: Array, target: Array, values: Array, pressure: float, effort: float) -> Array | None:
    """Square the lazy transfer matrix until its columns are in proportion, with twice the digits each time it fails.

    Nothing is subtracted, so k squarings lose at most k bits.
    """
    n_states = int(source[-1]) + 1
    digits = 2 * _SPARE_DIGITS
    while (n_squarings := 3 * (digits - _SPARE_DIGITS)) * (n_states**3 + 50) * (
        digits / 40
    ) ** 1.5 < effort * _MAX_WORK:
        with decimal.localcontext(prec=digits, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):
            matrix = np.eye(n_states, dtype=object) * Decimal(pressure).exp()
            np.add.at(matrix, (source, target), [value.exp() for value in values])
            for _ in range(n_squarings):
                matrix = matrix / matrix.trace()
                matrix = matrix @ matrix
                if np.all(
                    np.abs(np.outer(matrix[:, 0], matrix[0]) - matrix * matrix[0, 0]) * 10**15 < matrix * matrix[0, 0]
                ):
                    return np.array([float((entry / matrix[0, 0]).ln()) for entry in matrix[:, 0]])
        digits *= 2
    return None


@strict
def _flattens(starts: Array, target: Array, probabilities: Array, probe: Array) -> Array:
    flattens = np.zeros(len(probabilities), np.bool_)
    for draw, probability in enumerate(probabilities):
        now, later = probe.copy(), probe.copy()
        for step in range(_PROBE_STEPS):
            for state in range(len(now)):
                mean = 0.0
                for edge in range(starts[state], starts[state + 1]):
                    mean += probability[edge] * now[target[edge]]
                later[state] = (7 * mean + now[state]) / 8  # lazy, or a period would never fade
            now, later = later, now
            if step % _CHECKED_EVERY == 0 and np.ptp(now) < _FLAT:
                flattens[draw] = True
                break
    return flattens
