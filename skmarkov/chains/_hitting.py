"""When, and whether, a finite chain reaches a set of states."""

import numpy as np
from numpy.typing import ArrayLike

from skmarkov._typing import Array
from skmarkov.chains._elimination import total_until_exit
from skmarkov.chains._powers import times_powers
from skmarkov.chains._structure import reachable
from skmarkov.chains._validation import check_counts, check_target, check_transition, normalise


def hitting_time(transition: ArrayLike, target: ArrayLike) -> Array:
    """Return the expected number of steps to reach a set of states, to full relative precision.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.
    target : int, list of int, or array-like of bool of shape (..., n_states)
        The set, as row numbers or as a mask.

    Returns
    -------
    ndarray of shape (..., n_states)
        For each start: 0 in the set, and infinite if the chain may never get there.

    Examples
    --------
    >>> hitting_time([[0.75, 0.25], [0.5, 0.5]], target=1)
    array([4., 0.])
    """
    transition, target = _check(transition, target)
    lost = ~_leads_to(transition > 0, target)
    may_miss = _leads_to((transition > 0) & ~target[..., None], lost)
    steps = total_until_exit(transition, ~target & ~may_miss, np.ones((transition.shape[-1], 1)))
    return np.where(may_miss, np.inf, steps[..., 0])


def hitting_probability(transition: ArrayLike, target: ArrayLike) -> Array:
    """Return the probability of ever reaching a set of states, to full relative precision.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.
    target : int, list of int, or array-like of bool of shape (..., n_states)
        The set, as row numbers or as a mask.

    Returns
    -------
    ndarray of shape (..., n_states)
        The probability from each start.
    """
    return np.minimum(first_entry(*_check(transition, target)).sum(axis=-1), 1)


def absorption_time(transition: ArrayLike) -> Array:
    """Return the expected number of steps to reach an absorbing state, one that is never left.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of shape (..., n_states)
        For each start; infinite if the chain may never be absorbed. For the time to enter any closed class, use
        ``hitting_time(transition, recurrent_states(transition))``.
    """
    return hitting_time(transition, np.isinf(stay_duration(transition)))


def absorption_probability(transition: ArrayLike) -> Array:
    """Return the probability of ending in each absorbing state.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of shape (..., n_states, n_states)
        Entry (i, j) is the probability of absorption in j from i; 0 where j is not absorbing.
    """
    return first_entry(check_transition(transition), np.isinf(stay_duration(transition)))


def stay_duration(transition: ArrayLike) -> Array:
    """Return the expected length of an unbroken stay in each state, counting its first step.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.

    Returns
    -------
    ndarray of shape (..., n_states)
        One over the probability of leaving; infinite for an absorbing state.
    """
    transition = check_transition(transition)
    leaving = transition.sum(axis=-1, where=~np.eye(transition.shape[-1], dtype=bool))
    with np.errstate(divide="ignore"):
        return 1 / leaving


def survival(transition: ArrayLike, target: ArrayLike, steps: ArrayLike) -> Array:
    """Return the probability of not having reached a set of states after each number of steps.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.
    target : int, list of int, or array-like of bool of shape (..., n_states)
        The set, as row numbers or as a mask. It need not be absorbing.
    steps : int or array-like of int
        Where to evaluate the curve, such as ``range(21)``.

    Returns
    -------
    ndarray of shape ``(..., *steps.shape, n_states)``
        The survival curve from each start, which is the last axis.

    Examples
    --------
    >>> survival([[0.5, 0.5], [0.0, 1.0]], target=1, steps=range(4))[:, 0]
    array([1.   , 0.5  , 0.25 , 0.125])
    """
    transition, target = _check(transition, target)
    alive = (~target)[..., None, :].astype(np.float64)
    return times_powers(alive, normalise(transition).mT * alive, check_counts(steps, "steps"))[..., 0, :]


def first_entry(transition: Array, target: Array) -> Array:
    """Return the probability, for each pair (i, j), that j is the first state of `target` on the path from i."""
    on_the_way = ~target & _leads_to(transition > 0, target)
    arrivals = total_until_exit(transition, on_the_way, transition * target[..., None, :])
    return arrivals + np.eye(transition.shape[-1]) * target[..., None, :]


def _check(transition: ArrayLike, target: ArrayLike) -> tuple[Array, Array]:
    matrix = check_transition(transition)
    return matrix, check_target(target, matrix.shape[-1])


def _leads_to(moves: Array, target: Array) -> Array:
    return np.any(reachable(moves) & target[..., None, :], axis=-1)
