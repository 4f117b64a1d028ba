"""The elimination of Grassmann, Taksar and Heyman (GTH), which never subtracts and so keeps relative precision.

It reads only the moves between different states: the diagonal is ignored, and rows need not sum to 1.
"""

import math

import numpy as np
from numba import njit

from skmarkov._typing import Array


def balanced_law(moves: Array) -> tuple[Array, Array]:
    """Return the law under which the flows balance, as fractions and powers of 2, which cannot underflow."""
    n_states = moves.shape[-1]
    fraction, exponent = np.zeros(moves.shape[:-1]), np.zeros(moves.shape[:-1], np.int32)
    matrices = moves.reshape(-1, n_states, n_states).copy()
    if not _balance_all(matrices, fraction.reshape(-1, n_states), exponent.reshape(-1, n_states)):
        raise ValueError(
            "The stationary law is not unique: the chain has several closed classes, so its long run depends on "
            "where it starts. Give a start, as in skmarkov.chains.time_share(transition, start)."
        )
    return fraction, exponent


def log_balanced_law(moves: Array) -> Array:
    """Return the logarithm of that law, which is finite at every recurrent state."""
    fraction, exponent = balanced_law(moves)
    with np.errstate(divide="ignore"):
        return np.log(fraction) + exponent * np.log(2)


def total_until_exit(transition: Array, inside: Array, reward: Array) -> Array:
    """Return the expected sum of `reward` (..., n_states, m) over the steps before the chain leaves `inside`.

    `inside` (..., n_states) must hold no closed class. The result has the shape of `reward`.
    """
    n_states, n_rewards = reward.shape[-2:]
    batch = np.broadcast_shapes(transition.shape[:-2], inside.shape[:-1], reward.shape[:-2])
    rows, columns = inside[..., :, None], inside[..., None, :]
    moves = np.zeros((*batch, n_states + 1, n_states + 1))  # state 0 stands for all that lies outside
    moves[..., 1:, 1:] = transition * rows * columns
    moves[..., 1:, 0] = np.where(inside, (transition * ~columns).sum(axis=-1), 1)
    total = np.zeros((*batch, n_states + 1, n_rewards))
    total[..., 1:, :] = reward * rows
    if not _accumulate_all(moves.reshape(-1, n_states + 1, n_states + 1), total.reshape(-1, n_states + 1, n_rewards)):
        raise OverflowError("The chain stays in some set of states for over 1e308 steps, beyond floating point.")
    return total[..., 1:, :]


@njit(cache=True)
def _eliminate(matrix: Array, order: Array) -> bool:
    """Censor all states but `order[0]`, leaving each one's outflow on the diagonal; fail at a second closed class."""
    for k in range(len(order)):
        order[k] = k
    for k in range(len(order) - 1, 0, -1):
        outflow = _outflow(matrix, order, k)
        if outflow == 0:  # the last state of a closed class must be the one that is kept
            order[0], order[k] = order[k], order[0]
            outflow = _outflow(matrix, order, k)
            if outflow == 0:
                return False
        state = order[k]
        matrix[state, state] = outflow
        for j in order[:k]:
            matrix[state, j] /= outflow
        for i in order[:k]:
            if matrix[i, state] > 0:
                for j in order[:k]:
                    matrix[i, j] += matrix[i, state] * matrix[state, j]
    return True


@njit(cache=True)
def _outflow(matrix: Array, order: Array, k: int) -> float:
    total = 0.0
    for j in order[:k]:
        total += matrix[order[k], j]
    return total


@njit(cache=True)
def _balance_all(matrices: Array, fractions: Array, exponents: Array) -> bool:
    order = np.empty(matrices.shape[1], np.int64)
    for draw in range(len(matrices)):
        if not _eliminate(matrices[draw], order):
            return False
        _balance(matrices[draw], order, fractions[draw], exponents[draw])
    return True


@njit(cache=True)
def _balance(matrix: Array, order: Array, fraction: Array, exponent: Array) -> None:
    """Put the states back one by one, each with the mass at which its outflow equals its inflow; then normalise."""
    fraction[order[0]] = 1.0
    total, total_power = 1.0, 0
    for k in range(1, len(order)):
        state = order[k]
        inflow, power = 0.0, 0
        for i in order[:k]:
            inflow, power = _add(inflow, power, fraction[i] * matrix[i, state], exponent[i])
        outflow, outflow_power = math.frexp(matrix[state, state])
        fraction[state], shift = math.frexp(inflow / outflow)
        exponent[state] = power - outflow_power + shift
        total, total_power = _add(total, total_power, fraction[state], exponent[state])
    for state in order:
        fraction[state] /= total
        exponent[state] -= total_power


@njit(cache=True)
def _add(first: float, first_power: int, second: float, second_power: int) -> tuple[float, int]:
    """Add two numbers, each a float times a power of 2."""
    if second == 0:
        return first, first_power
    if first == 0 or second_power > first_power:
        return math.ldexp(first, first_power - second_power) + second, second_power
    return first + math.ldexp(second, second_power - first_power), first_power


@njit(cache=True)
def _accumulate_all(matrices: Array, totals: Array) -> bool:
    order = np.empty(matrices.shape[1], np.int64)
    for draw in range(len(matrices)):
        if not _eliminate(matrices[draw], order):
            return False
        for column in range(totals.shape[2]):
            _accumulate(matrices[draw], totals[draw, :, column])
    return True


@njit(cache=True)
def _accumulate(matrix: Array, total: Array) -> None:
    """Hand each censored state's reward to the states that lead to it, then put the states back one by one."""
    for k in range(len(total) - 1, 0, -1):
        total[k] /= matrix[k, k]
        for i in range(1, k):
            if matrix[i, k] > 0:
                total[i] += matrix[i, k] * total[k]
    for k in range(2, len(total)):
        for j in range(1, k):
            if matrix[k, j] > 0:
                total[k] += matrix[k, j] * total[j]
