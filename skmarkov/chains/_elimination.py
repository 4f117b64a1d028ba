"""The elimination of Grassmann, Taksar and Heyman (GTH), which never subtracts and so keeps relative precision.

It reads only the moves between different states, so rows need not sum to 1. A state may also `leak`: a move that ends
the path. A `stopped` state ends it for sure. Every path must end.

The work is done in floats, and again in wide numbers for the chains on which floats ran out of range.
"""

import numpy as np

from skmarkov._compiled import strict
from skmarkov._typing import Array
from skmarkov.chains import _iteration
from skmarkov.chains._moves import Moves
from skmarkov.chains._ordering import Plan
from skmarkov.chains._wide import like, over, plus, times, to_floats, widen

_LEAST_SAFE = 1e-280  # beside an outflow above this, what underflowed is lost in rounding
_EASY = 1e-75  # no product or quotient of four numbers above this is out of range
_PANEL = 48  # pivots whose effect on the other states is one product of matrices


def totals(moves: Moves, reward: Array, stopped: Array, leak: Array | float = 0.0) -> Array:
    """Return the expected sum of `reward` (..., n, k) along the path from each state, its last state included."""
    shape = reward.shape[-2:]
    batch, (weights, stopped, reward) = moves.flatten(stopped, reward.reshape(*reward.shape[:-2], shape[0] * shape[1]))
    reward = reward.reshape(len(weights), *shape).astype(np.float64)
    leaks = np.full(stopped.shape, leak)
    if moves.plan is None:
        return _iteration.solve(moves, weights, stopped, leaks, reward, transpose=False).reshape(*batch, *shape)
    graph = moves.plan, moves.sources, moves.ends
    result = reward.copy()
    is_safe = _all_totals(*graph, weights, stopped, leaks, result)
    if (again := ~is_safe | ~(result.max(axis=(1, 2), initial=0) < 1 / _LEAST_SAFE)).any():
        wide = reward[again].astype(complex)
        _all_totals(*graph, weights[again].astype(complex), stopped[again], leaks[again], wide)
        result[again] = to_floats(wide)
    return result.reshape(*batch, *shape)


def visits(moves: Moves, start: Array, stopped: Array, leaks: Array, reached: Array) -> Array:
    """Return the expected visits (..., n) to each state from the law `start`, as wide numbers.

    Those to the `reached` states are known to be positive.
    """
    batch, (weights, start, stopped, leaks, reached) = moves.flatten(start, stopped, leaks, reached)
    leaks = leaks.astype(np.float64)
    if moves.plan is None:
        result = _iteration.solve(moves, weights, stopped, leaks, start[..., None], transpose=True)
        return result.reshape(*batch, moves.n_states).astype(complex)
    graph = moves.plan, moves.sources, moves.ends
    result = start.astype(complex)
    is_safe = _all_visits(*graph, weights, stopped, leaks, result)
    if (again := ~is_safe | (reached & (result.real == 0)).any(axis=1)).any():
        wide = start[again].astype(complex)
        _all_visits(*graph, weights[again].astype(complex), stopped[again], leaks[again], wide)
        result[again] = wide
    return result.reshape(*batch, moves.n_states)


def class_laws(moves: Moves, leader: Array, is_closed: Array) -> Array:
    """Return the stationary law (..., n) within each closed class, as wide numbers; 0 at the other states.

    It is in proportion to the visits on a path from one state of the class, which leaks.
    """
    rank = _iteration.rough_ranks(moves) if moves.plan is None else moves.plan.rank
    leaders = leader.reshape(-1, moves.n_states)
    is_root = _last_of_each_class(leaders, rank).reshape(leader.shape) & is_closed
    law = visits(moves, is_root, moves.nowhere(), is_root, is_closed)
    _normalise_classes(law.reshape(leaders.shape), leaders)
    return law


@strict
def easy_laws(matrices: Array) -> tuple[Array, Array]:
    """Return the stationary laws (m, n) of small dense chains, and which (m,) are irreducible and within floats' range.

    Samplers ask for thousands of these, for which the general machinery would be most of the cost.
    """
    n_states = matrices.shape[1]
    laws = np.ones((len(matrices), n_states))
    is_easy = np.ones(len(matrices), np.bool_)
    matrix = np.empty((n_states, n_states))
    for draw in range(len(matrices)):
        for i in range(n_states):
            for j in range(n_states):
                matrix[i, j] = matrices[draw, i, j]
        for k in range(n_states - 1, 0, -1):
            outflow = 0.0
            for j in range(k):
                outflow += matrix[k, j]
            is_easy[draw] &= outflow > _EASY
            for i in range(k):
                share = matrix[i, k] = matrix[i, k] / outflow
                for j in range(k):
                    matrix[i, j] += share * matrix[k, j]
        total = 1.0
        for k in range(1, n_states):
            mass = 0.0
            for i in range(k):
                mass += laws[draw, i] * matrix[i, k]
            is_easy[draw] &= _EASY < mass < 1 / _EASY
            laws[draw, k] = mass
            total += mass
        for k in range(n_states):
            laws[draw, k] /= total
    return laws, is_easy


@strict
def _last_of_each_class(leaders: Array, rank: Array) -> Array:
    is_last = np.zeros(leaders.shape, np.bool_)
    last = np.empty(len(rank), np.intp)
    for draw, leader in enumerate(leaders):
        for state in range(len(rank)):
            if leader[state] == state or rank[state] > rank[last[leader[state]]]:
                last[leader[state]] = state
        for state in range(len(rank)):
            is_last[draw, state] = last[leader[state]] == state
    return is_last


@strict
def _normalise_classes(laws: Array, leaders: Array) -> None:
    for draw, leader in enumerate(leaders):
        law = laws[draw]
        total = np.zeros_like(law)
        for state in range(len(law)):
            total[leader[state]] = plus(total[leader[state]], law[state])
        for state in range(len(law)):
            if law[state].real > 0:
                law[state] = over(law[state], total[leader[state]])


@strict
def _all_totals(
    plan: Plan, sources: Array, ends: Array, weights: Array, stopped: Array, leaks: Array, rewards: Array
) -> Array:
    """Turn the rewards into totals: hand each to the states that lead to it, then put the states back one by one."""
    is_safe = np.empty(len(weights), np.bool_)
    for draw, total in enumerate(rewards):
        rows, columns, is_safe[draw] = _factor(plan, sources, ends, weights[draw], stopped[draw], leaks[draw])
        for front, column in enumerate(columns):
            states = plan.members[plan.offsets[front] :]
            for k in range(column.shape[1]):
                _divide(total[states[k]], column[k, k])
                for i in range(k + 1, len(column)):
                    _add_multiple(total[states[i]], column[i, k], total[states[k]])
        for front in range(len(rows) - 1, -1, -1):
            states = plan.members[plan.offsets[front] :]
            row = rows[front]
            for k in range(len(row) - 1, -1, -1):
                for j in range(k + 1, row.shape[1]):
                    _add_multiple(total[states[k]], row[k, j], total[states[j]])
    return is_safe


@strict
def _all_visits(
    plan: Plan, sources: Array, ends: Array, weights: Array, stopped: Array, leaks: Array, laws: Array
) -> Array:
    """Turn the laws into visits: hand each mass on, then put each state back at its inflow over its outflow."""
    is_safe = np.empty(len(weights), np.bool_)
    for draw, mass in enumerate(laws):
        rows, columns, is_safe[draw] = _factor(plan, sources, ends, weights[draw], stopped[draw], leaks[draw])
        for front, row in enumerate(rows):
            states = plan.members[plan.offsets[front] :]
            for k in range(len(row)):
                if mass[states[k]].real > 0:
                    for j in range(k + 1, row.shape[1]):
                        mass[states[j]] = plus(mass[states[j]], times(mass[states[k]], widen(row[k, j])))
        for front in range(len(columns) - 1, -1, -1):
            states = plan.members[plan.offsets[front] :]
            column = columns[front]
            for k in range(column.shape[1] - 1, -1, -1):
                inflow = mass[states[k]]
                for i in range(k + 1, len(column)):
                    inflow = plus(inflow, times(mass[states[i]], widen(column[i, k])))
                mass[states[k]] = over(inflow, widen(column[k, k]))
    return is_safe


@strict
def _factor(
    plan: Plan, sources: Array, ends: Array, weights: Array, stopped: Array, leaks: Array
) -> tuple[list[Array], list[Array], bool]:
    """Censor every state. Return the rows and the columns of each front's pivots, and whether floats were enough."""
    place = np.empty(len(stopped), np.intp)
    nothing = np.zeros((0, 0), weights.dtype)
    rows, columns, rests = [nothing][:0], [nothing][:0], [nothing][:0]
    is_safe = True
    for front, n_pivots in enumerate(plan.n_pivots):
        states = plan.members[plan.offsets[front] : plan.offsets[front + 1]]
        matrix = np.zeros((len(states), len(states) + 1), weights.dtype)  # the last column is the leak
        for i, state in enumerate(states):
            place[state] = i
            if i < n_pivots:
                matrix[i, -1] = like(1.0 if stopped[state] else leaks[state], weights[0])
        for edge in plan.edges[plan.edge_offsets[front] : plan.edge_offsets[front + 1]]:
            if not stopped[sources[edge]]:
                i, j = place[sources[edge]], place[ends[edge]]
                matrix[i, j] = plus(matrix[i, j], like(weights[edge], weights[0]))
        for child in plan.children[plan.child_offsets[front] : plan.child_offsets[front + 1]]:
            _take_in(matrix, place, rests[child], plan.members[plan.offsets[child] + plan.n_pivots[child] :])
            rests[child] = nothing
        is_safe &= _censor(matrix, n_pivots)
        rows.append(matrix[:n_pivots, :-1].copy())
        columns.append(matrix[:, :n_pivots].copy())
        rests.append(matrix[n_pivots:, n_pivots:].copy())
    return rows, columns, is_safe


@strict
def _take_in(matrix: Array, place: Array, rest: Array, states: Array) -> None:
    """Add what is left of an earlier front, on its `states`."""
    for i in range(len(rest)):
        row = matrix[place[states[i]]]
        row[-1] = plus(row[-1], rest[i, -1])
        for j in range(len(rest)):
            row[place[states[j]]] = plus(row[place[states[j]]], rest[i, j])


@strict
def _censor(matrix: Array, n_pivots: int) -> bool:
    """Censor the first states. Each keeps its outflow on the diagonal, and to the right the law of where that goes."""
    is_safe = True
    for begin in range(0, n_pivots, _PANEL):
        end = min(begin + _PANEL, n_pivots)
        for k in range(begin, end):
            for earlier in range(begin, k):
                _add_multiple(matrix[k, earlier + 1 :], matrix[k, earlier], matrix[earlier, earlier + 1 :])
            outflow = matrix[k, -1]
            for j in range(k + 1, len(matrix)):
                outflow = plus(outflow, matrix[k, j])
            if not outflow.real > _LEAST_SAFE:
                is_safe = False
                outflow = like(1.0, outflow)
            matrix[k, k] = outflow
            _divide(matrix[k, k + 1 :], outflow)
        for i in range(end, len(matrix)):
            for k in range(begin, end - 1):
                _add_multiple(matrix[i, k + 1 : end], matrix[i, k], matrix[k, k + 1 : end])
        _add_product(matrix, begin, end)
    return is_safe


@strict
def _add_product(matrix: Array, begin: int, end: int) -> None:
    """Give the later states the paths that pass through the censored states from `begin` to `end`."""
    if not isinstance(matrix[0, 0], complex) and end - begin > 3 and len(matrix) - end > _PANEL:
        onward = matrix[begin:end, end:].copy()
        for first in range(end, len(matrix), _PANEL):  # a strip at a time, which stays in the cache
            product = matrix[first : first + _PANEL, begin:end].copy() @ onward
            for i in range(len(product)):
                _add_multiple(matrix[first + i, end:], like(1.0, product[0, 0]), product[i])
        return
    for i in range(end, len(matrix)):
        for k in range(begin, end):
            _add_multiple(matrix[i, end:], matrix[i, k], matrix[k, end:])


@strict
def _add_multiple(total: Array, factor: float, values: Array) -> None:
    if factor.real > 0:
        for j in range(len(total)):
            total[j] = plus(total[j], times(factor, values[j]))


@strict
def _divide(values: Array, divisor: float) -> None:
    for j in range(len(values)):
        values[j] = over(values[j], divisor)
