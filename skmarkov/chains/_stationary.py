"""Where a finite chain spends its time in the long run."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from skmarkov._typing import Array
from skmarkov.chains._elimination import balanced_law, log_balanced_law
from skmarkov.chains._hitting import first_entry
from skmarkov.chains._structure import recurrent_states, same_class
from skmarkov.chains._validation import check_start, check_transition


def stationary(transition: ArrayLike) -> Array:
    """Return the stationary law of a finite chain, each entry to full relative precision.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices, whose rows sum to 1. The chain may be periodic and may have transient states.

    Returns
    -------
    ndarray of shape (..., n_states)
        The long-run share of time in each state; exactly 0 for a transient state.

    Raises
    ------
    ValueError
        If a chain has several closed classes, and so several stationary laws. See :func:`time_share`.

    Examples
    --------
    >>> stationary([[0.9, 0.1], [0.3, 0.7]])
    array([0.75, 0.25])
    """
    return np.ldexp(*balanced_law(check_transition(transition)))


def time_share(transition: ArrayLike, start: ArrayLike) -> Array:
    """Return the expected long-run share of time in each state, for any chain, from a given start.

    With one closed class this is :func:`stationary`, whatever the start.

    Parameters
    ----------
    transition : array-like of shape (..., n_states, n_states)
        Transition matrices.
    start : int or array-like of shape (..., n_states)
        The first state, or its law.

    Returns
    -------
    ndarray of shape (..., n_states)
        Shares that sum to 1.
    """
    transition = check_transition(transition)
    law = check_start(start, transition.shape[-1])[..., None, :]
    together = same_class(transition > 0)
    class_probability = law @ first_entry(transition, recurrent_states(transition)) @ together
    return class_probability[..., 0, :] * np.exp(log_law_within_class(transition, together))


def log_law_within_class(transition: Array, together: Array) -> Array:
    """Return the log stationary law of each class, with the moves out of it removed."""
    leader = together.argmax(axis=-1) == np.arange(together.shape[-1])
    # Moves between the leaders join the classes into one, and change no proportion within a class.
    log_law = log_balanced_law(np.where(together, transition, leader[..., :, None] & leader[..., None, :]))
    return log_law - logsumexp(np.where(together, log_law[..., None, :], -np.inf), axis=-1)
