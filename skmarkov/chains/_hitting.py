"""When, and whether, a finite chain reaches a set of states."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skmarkov._checks import check_numbers
from skmarkov._typing import Array
from skmarkov.chains._elimination import totals, visits
from skmarkov.chains._moves import Moves
from skmarkov.chains._reading import Matrix, read
from skmarkov.chains._spans import check_spans, not_yet, time_spent
from skmarkov.chains._stationary import unique_law
from skmarkov.chains._wide import to_floats


def hitting_time(transition: Any, target: Any) -> Any:
    """Return the expected number of steps to reach a set of states, to full relative precision.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.
    target : state, list of states, or array-like of bool of shape (..., n_states)
        The set, as labels, row numbers or a mask.

    Returns
    -------
    ndarray of shape (..., n_states)
        For each start: 0 in the set, and infinite if the chain may never get there.

    Raises
    ------
    OverflowError
        If a time is above 1e308. In a batch it is infinite instead, so that one draw does not cost the others.

    Examples
    --------
    >>> hitting_time([[0.75, 0.25], [0.5, 0.5]], target=1)
    array([4., 0.])
    """
    matrix = read(transition)
    return matrix.by_row(time_to(matrix.moves, matrix.set_of(target)), "hitting_time")


def hitting_probability(transition: Any, target: Any) -> Any:
    """Return the probability of ever reaching a set of states, to full relative precision.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.
    target : state, list of states, or array-like of bool of shape (..., n_states)
        The set, as labels, row numbers or a mask.

    Returns
    -------
    ndarray of shape (..., n_states)
        The probability from each start.
    """
    matrix = read(transition)
    target = matrix.set_of(target)
    return matrix.by_row(_chance(matrix.moves, target, target), "hitting_probability")


def committor(transition: Any, source: Any, target: Any, *, forward: bool = True) -> Any:
    """Return the probability of reaching one set of states before another, to full relative precision.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.
    source, target : state, list of states, or array-like of bool of shape (..., n_states)
        Two disjoint sets, as labels, row numbers or masks.
    forward : bool, default=True
        If False, return the probability that the stationary chain was in `source` more recently than in `target`.
        That needs an irreducible chain.

    Returns
    -------
    ndarray of shape (..., n_states)
        For each state, the probability of reaching `target` before `source`: 0 in `source` and 1 in `target`.

    Examples
    --------
    >>> committor([[0.5, 0.5, 0], [0.25, 0, 0.75], [0, 0.5, 0.5]], source=0, target=2)
    array([0.  , 0.75, 1.  ])
    """
    matrix = read(transition)
    source = matrix.set_of(source)
    target = matrix.set_of(target)
    if np.any(source & target):
        raise ValueError("source and target must have no state in common.")
    moves, goal = (matrix.moves, target) if forward else (_backwards(matrix.moves), source)
    return matrix.by_row(_chance(moves, goal, source | target), "committor")


def expected_visits(transition: Any, target: Any = None, *, start: Any = None, horizon: ArrayLike | None = None) -> Any:
    """Return the expected number of steps spent in each state, the first included, to full relative precision.

    On the transient states of an absorbing chain this is the fundamental matrix. For a generator it is the expected
    time in each state.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.
    target : state, list of states, or array-like of bool of shape (..., n_states), optional
        Count only the steps before the chain reaches this set.
    start : state or array-like of shape (..., n_states), optional
        The first state, or its law. By default, each state in turn.
    horizon : number or array-like, optional
        Count only this many steps, or this much time. The axes of an array come before those of the states.

    Returns
    -------
    ndarray of shape (..., n_states, n_states), or (..., n_states) with a `start`
        Entry (i, j) counts the steps in j from i. It is infinite if the chain may return to j for ever.

    Examples
    --------
    >>> expected_visits([[0.5, 0.5, 0], [0.25, 0.25, 0.5], [0, 0, 1]], start=0)
    array([ 3.,  2., inf])
    """
    matrix = read(transition)
    target = matrix.moves.nowhere() if target is None else matrix.set_of(target)
    if horizon is not None:
        spans = check_spans(matrix, horizon, "horizon")
        counts = time_spent(matrix, target, spans)
        if start is None:
            return matrix.table(matrix.summed(counts), matrix.states)
        law = matrix.law_of(start)
        counts = np.vecmat(law.reshape(*law.shape[:-1], *[1] * spans.ndim, -1), counts)
        if matrix.states is not None and spans.ndim == 1 and counts.ndim == 2:
            return matrix.table(matrix.summed(counts).T, spans.tolist(), matrix.states)
        return matrix.by_state(counts, "expected_visits")
    return _all_visits(matrix, target, start)


def _all_visits(matrix: Matrix, target: Array, start: Any) -> Any:
    moves = matrix.moves
    _, is_final = moves.classes(target)
    is_endless = is_final & ~target
    if start is not None:
        law = matrix.law_of(start)
        counts = to_floats(visits(moves, law, is_final, moves.nowhere(), moves.nowhere()))
        is_infinite = is_endless & moves.reached_from(law > 0, target)
        return matrix.by_state(np.where(is_infinite, np.inf, np.where(is_final, 0, counts)), "expected_visits")
    check_numbers(is_final.size * matrix.n_states, "Give a `start`.")
    in_state = matrix.last[:, None] == np.arange(matrix.n_states)
    counts = totals(moves, in_state & ~is_final[..., None], is_final)
    for state in np.unique(matrix.last[_anywhere(is_endless)]):
        counts[..., state][moves.leading_to(is_endless & in_state[:, state], target)] = np.inf
    return matrix.table(counts, matrix.states)


def absorption_time(transition: Any) -> Any:
    """Return the expected number of steps to reach an absorbing state, one that is never left.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of shape (..., n_states)
        For each start; infinite if the chain may never be absorbed. For the time to enter any closed class, use
        ``hitting_time(transition, recurrent_states(transition))``.
    """
    matrix = read(transition)
    return matrix.by_row(time_to(matrix.moves, _absorbing(matrix)), "absorption_time")


def absorption_probability(transition: Any) -> Any:
    """Return the probability of ending in each absorbing state.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of shape (..., n_states, n_states)
        Entry (i, j) is the probability of absorption in j from i; 0 where j is not absorbing. It is sparse if
        `transition` is.
    """
    matrix = read(transition)
    moves = matrix.moves
    is_absorbing = _absorbing(matrix)
    ends = np.unique(matrix.last[_anywhere(is_absorbing)])
    check_numbers(is_absorbing.size * len(ends), "Use hitting_probability on the absorbing states of interest.")
    stopped = is_absorbing | ~moves.leading_to(is_absorbing, is_absorbing)
    chances = np.minimum(totals(moves, is_absorbing[..., None] & (matrix.last[:, None] == ends), stopped), 1)
    if sparse.issparse(matrix.given):
        return sparse.csr_array(chances) @ sparse.eye_array(matrix.n_states, format="csr")[ends]
    result = np.zeros((*is_absorbing.shape, matrix.n_states))
    result[..., ends] = chances
    return matrix.table(result, matrix.states)


def stay_duration(transition: Any) -> Any:
    """Return the expected length of an unbroken stay in each state, counting its first step.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of shape (..., n_states)
        One over the probability of leaving; infinite for an absorbing state.
    """
    matrix = read(transition)
    moves = matrix.moves
    if moves.n_states == matrix.n_states:
        with np.errstate(divide="ignore", over="ignore"):
            return matrix.by_row(1 / moves.leaving(), "stay_duration")
    durations = np.empty((*moves.batch, moves.n_states))
    for state in np.unique(matrix.last):
        stays = matrix.last == state
        durations[..., stays] = time_to(moves, ~stays)[..., stays]
    return matrix.by_row(durations, "stay_duration")


def survival(transition: Any, target: Any, steps: ArrayLike) -> Any:
    """Return the probability of not having reached a set of states after each number of steps.

    Parameters
    ----------
    transition : array-like, sparse matrix or frame of shape (..., n_states, n_states)
        Transition matrices.
    target : state, list of states, or array-like of bool of shape (..., n_states)
        The set, as labels, row numbers or a mask. It need not be absorbing.
    steps : number or array-like
        Where to evaluate the curve, such as ``range(21)``: whole steps, or any times for a generator.

    Returns
    -------
    ndarray of shape ``(..., *steps.shape, n_states)``
        The survival curve from each start, which is the last axis. In a frame the starts are the rows, as ever.

    Examples
    --------
    >>> survival([[0.5, 0.5], [0.0, 1.0]], target=1, steps=range(4))[:, 0]
    array([1.   , 0.5  , 0.25 , 0.125])
    """
    matrix = read(transition)
    steps = check_spans(matrix, steps, "steps")
    curves = not_yet(matrix, matrix.set_of(target), steps)
    if matrix.rows is not None and steps.ndim == 1 and curves.ndim == 2:
        return matrix.table(curves.T, steps.tolist())
    return matrix.by_row(curves, "survival")


def time_to(moves: Moves, target: Array) -> Array:
    """Return the expected steps (..., n) to reach `target`."""
    is_lost = ~moves.leading_to(target, target)
    may_miss = moves.leading_to(is_lost, target) if is_lost.any() else is_lost
    stopped = target | may_miss
    steps = totals(moves, ~stopped[..., None], stopped)[..., 0]
    if steps.ndim == 1 and np.isinf(steps).any():
        raise OverflowError("The chain stays in some set of states for over 1e308 steps, beyond floating point.")
    return np.where(may_miss, np.inf, steps)


def _chance(moves: Moves, goal: Array, stopped: Array) -> Array:
    """Return the probability (..., n) that the first `stopped` state on the path is in `goal`."""
    stopped = stopped | ~moves.leading_to(goal, stopped)
    return np.minimum(totals(moves, goal[..., None], stopped)[..., 0], 1)


def _backwards(moves: Moves) -> Moves:
    """Return the stationary chain with time reversed."""
    law = unique_law(moves)
    if not law.real.all():
        raise ValueError("A backward committor needs an irreducible chain, since a transient state has no past.")
    before, after = law[..., moves.sources], law[..., moves.ends]
    return moves.reversed(to_floats(moves.weights * before.real / after.real + 1j * (before.imag - after.imag)))


def _absorbing(matrix: Matrix) -> Array:
    """Return the rows (..., n_rows) from which the state never changes."""
    moves = matrix.moves
    changes = (moves.weights > 0) & (matrix.last[moves.sources] != matrix.last[moves.ends])
    can_change = np.logical_or.reduceat(changes, moves.starts[:-1], axis=-1)
    return ~(can_change if moves.n_states == matrix.n_states else moves.leading_to(can_change, can_change))


def _anywhere(masks: Array) -> Array:
    return np.logical_or.reduce(masks.reshape(-1, masks.shape[-1]))
