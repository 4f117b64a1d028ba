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


def exponentials(rates: Array, spans: Array, which: Array | None = None) -> Array:
    """Return the transition matrices (T, K, K, m) over `spans` (T,).

    `rates` (G, K, K, m) holds G generators for each of m draws, whose diagonals are ignored. Span t takes generator
    ``which[t]``; by default the first.
    """
    cells = np.indices(rates.shape[1:3]).reshape(2, -1).T
    identity = np.broadcast_to(np.eye(rates.shape[1])[..., None], rates.shape)
    return product_cells(rates, identity, cells, spans, which).reshape(len(spans), *rates.shape[1:])


def product_cells(
    rates: Array, after: Array, cells: Array, spans: Array, which: Array | None = None, chosen: Array | None = None
) -> Array:
    """Return some `cells` (C, 2) of those matrices times `after` (G, K, J, m), as (T, C, m).

    With `chosen` (T,), return only that one of the cells for each span, as (T, 1, m).
    """
    _, n_states, _, n_draws = rates.shape
    if n_draws > 1 and n_states**2 * n_draws * (4 * _MOST_EVENTS + n_states) > _MAX_POWERS:
        halves = zip(np.array_split(rates, 2, axis=3), np.array_split(after, 2, axis=3), strict=True)
        return np.dstack([product_cells(*half, cells, spans, which, chosen) for half in halves])
    which = np.zeros(len(spans), np.intp) if which is None else which
    order = np.argsort(which, kind="stable")
    bounds = np.searchsorted(which[order], np.arange(len(rates) + 1))
    result = np.empty((len(spans), len(cells) if chosen is None else 1, n_draws))
    firsts = np.zeros(len(spans), np.intp) if chosen is None else chosen
    rates, after, cells, spans, firsts = (np.array(each, order="C") for each in (rates, after, cells, spans, firsts))
    _fill(rates, after, cells, spans.astype(float), order, bounds, firsts, result)
    return result


@compiled
def _fill(
    rates: Array, after: Array, cells: Array, spans: Array, order: Array, bounds: Array, firsts: Array, result: Array
) -> None:
    _, n_states, _, n_draws = rates.shape
    powers = np.empty((_n_terms(_MOST_EVENTS, n_states), n_states, n_states, n_draws))
    readings = np.empty((len(powers), len(cells), n_draws))
    whole = np.empty(powers.shape[1:])
    spare = np.empty(powers.shape[1:])
    for g in range(len(rates)):
        members = order[bounds[g] : bounds[g + 1]]
        most_events = min(_MOST_EVENTS, 0.5 * len(members))  # further powers pay only if many spans use them
        speed = _uniformise(rates[g], powers)
        n_powers, n_readings = 2, 0
        for t in members:
            events = speed * spans[t]
            if not events < np.inf:
                result[t].fill(np.nan)
                continue
            n_halvings = int(np.ceil(np.log2(events / most_events))) if events > most_events else 0
            events = events * 0.5**n_halvings
            n_terms = _n_terms(events, n_states) if events else 1
            for k in range(n_powers, n_terms):
                _multiply(powers[k - 1], powers[1], powers[k])
            n_powers = max(n_powers, n_terms)
            if n_halvings == 0 and len(members) > 1:
                for k in range(n_readings, n_terms):
                    _read(powers[k], after[g], cells, readings[k])
                n_readings = max(n_readings, n_terms)
                _mix(readings.reshape(len(powers), -1), n_terms, events, firsts[t] * n_draws, result[t].reshape(-1))
                continue
            _mix(powers.reshape(len(powers), -1), n_terms, events, 0, whole.reshape(-1))
            for _ in range(n_halvings):
                _multiply(whole, whole, spare)
                _normalise(spare, whole)  # or the rounding of the row sums would double at each squaring
            _read(whole, after[g], cells[firsts[t] :], result[t])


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
def _mix(terms: Array, n_terms: int, events: float, first: int, total: Array) -> None:
    """Fill in the Poisson mixture of the rows of `terms`, from column `first` on."""
    total.fill(0)
    weight = np.exp(-events)
    for k in range(n_terms):
        term = terms[k, first:]
        for i in range(len(total)):
            total[i] += weight * term[i]
        weight *= events / (k + 1)


@compiled
def _read(left: Array, right: Array, cells: Array, values: Array) -> None:
    """Fill in the first few `cells` of a product."""
    values.fill(0)
    for c in range(len(values)):
        i, j = cells[c]
        for k in range(len(left)):
            for m in range(left.shape[2]):
                values[c, m] += left[i, k, m] * right[k, j, m]


@compiled
def _multiply(left: Array, right: Array, product: Array) -> None:
    product.fill(0)
    for i in range(len(left)):
        for k in range(len(left)):
            for j in range(len(left)):
                for m in range(left.shape[2]):
                    product[i, j, m] += left[i, k, m] * right[k, j, m]


@compiled
def _normalise(matrices: Array, normalised: Array) -> None:
    for i in range(len(matrices)):
        totals = np.zeros(matrices.shape[2])
        for j in range(len(matrices)):
            for m in range(len(totals)):
                totals[m] += matrices[i, j, m]
        for j in range(len(matrices)):
            for m in range(len(totals)):
                normalised[i, j, m] = matrices[i, j, m] / totals[m]
