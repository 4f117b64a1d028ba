"""The transition matrices of generators over spans of time, by uniformisation and squaring.

With λ at least every rate of leaving, exp(Qt) is the Poisson(λt) mixture of the powers of I + Q / λ. No term is
negative, so every entry keeps its relative precision, whether Q is stiff, defective or has complex eigenvalues. Spans
that share a generator share its powers.
"""

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array

_MOST_EVENTS = 32.0  # the greatest λt of a mixture; a longer span is halved, and its matrix squared
_TOLERANCE = 1e-14
_MAX_POWERS = 2**24  # numbers held at a time


def exponentials(rates: Array, spans: Array, which: Array | None = None, origins: Array | None = None) -> Array:
    """Return the transition matrices (T, K, K, m) over `spans` (T,), or only their rows `origins` (T,): (T, 1, K, m).

    `rates` (G, K, K, m) holds G generators for each of m draws, whose diagonals are ignored. Span t takes generator
    ``which[t]``; by default the first.
    """
    _, n_states, _, n_draws = rates.shape
    if n_draws > 1 and n_states**2 * n_draws * (4 * _MOST_EVENTS + n_states) > _MAX_POWERS:
        halves = np.array_split(rates, 2, axis=3)
        return np.concatenate([exponentials(half, spans, which, origins) for half in halves], axis=3)
    which = np.zeros(len(spans), np.intp) if which is None else which
    order = np.argsort(which, kind="stable")
    bounds = np.searchsorted(which[order], np.arange(len(rates) + 1))
    result = np.empty((len(spans), n_states if origins is None else 1, n_states, n_draws))
    origins = np.zeros(len(spans), np.intp) if origins is None else origins
    _fill(np.ascontiguousarray(rates), np.array(spans, dtype=float), order, bounds, np.array(origins), result)
    return result


@compiled
def _fill(rates: Array, spans: Array, order: Array, bounds: Array, origins: Array, result: Array) -> None:
    n_states = rates.shape[1]
    powers = np.empty((_n_terms(_MOST_EVENTS, n_states), *rates.shape[1:]))
    whole, spare = np.empty(rates.shape[1:]), np.empty(rates.shape[1:])
    for g in range(len(rates)):
        members = order[bounds[g] : bounds[g + 1]]
        most_events = min(_MOST_EVENTS, 0.5 * len(members))  # further powers pay only if many spans use them
        speed = _uniformise(rates[g], powers)
        n_known = 2
        for t in members:
            events = speed * spans[t]
            if not events < np.inf:
                result[t] = np.nan
                continue
            n_halvings = int(np.ceil(np.log2(events / most_events))) if events > most_events else 0
            events = events * 0.5**n_halvings
            n_terms = _n_terms(events, n_states)
            for k in range(n_known, n_terms):
                _multiply(powers[k - 1], powers[1], powers[k])
            n_known = max(n_known, n_terms)
            if n_halvings == 0:
                _mix(powers, n_terms, events, origins[t], result[t])
                continue
            _mix(powers, n_terms, events, 0, whole)
            for _ in range(n_halvings):
                _multiply(whole, whole, spare)
                _normalise(spare, whole)  # or the rounding of the row sums would double at each squaring
            result[t] = whole[origins[t] : origins[t] + result.shape[1]]


@compiled
def _n_terms(events: float, n_states: int) -> int:
    """Return how many terms settle even an entry that takes a move through every state."""
    count = 0
    term = np.exp(-events)
    while count < events or term > _TOLERANCE:
        count += 1
        term *= events / count
    return count + n_states


@compiled
def _uniformise(rates: Array, powers: Array) -> float:
    """Put I and I + Q / λ in `powers`, and return λ."""
    n_states, _, n_draws = rates.shape
    leaving = np.zeros((n_states, n_draws))
    for i in range(n_states):
        for j in range(n_states):
            for m in range(n_draws * (i != j)):
                leaving[i, m] += rates[i, j, m]
    speed = max(leaving.max(), 1e-300)
    for i in range(n_states):
        for j in range(n_states):
            for m in range(n_draws):
                powers[0, i, j, m] = i == j
                powers[1, i, j, m] = 1 - leaving[i, m] / speed if i == j else rates[i, j, m] / speed
    return speed


@compiled
def _mix(powers: Array, n_terms: int, events: float, origin: int, rows: Array) -> None:
    """Fill in some rows of the Poisson mixture, from row `origin` on."""
    total = rows.reshape(-1)
    total[:] = 0
    weight = np.exp(-events)
    for k in range(n_terms):
        term = powers[k, origin:].reshape(-1)
        for i in range(len(total)):
            total[i] += weight * term[i]
        weight *= events / (k + 1)


@compiled
def _multiply(left: Array, right: Array, product: Array) -> None:
    product[:] = 0
    for i in range(len(left)):
        for k in range(len(left)):
            for j in range(len(left)):
                for m in range(left.shape[2]):
                    product[i, j, m] += left[i, k, m] * right[k, j, m]


@compiled
def _normalise(matrices: Array, normalised: Array) -> None:
    for i in range(len(matrices)):
        normalised[i] = matrices[i] / matrices[i].sum(0)
