"""Counting, selecting and averaging batches of draws."""

from collections.abc import Sequence

import numpy as np

from skmarkov._typing import Array, Draws


def n_draws(draws: Draws) -> int:
    """Return how many draws there are; 1 if there is no parameter."""
    return len(next(iter(draws.values()))) if draws else 1


def take(draws: Draws, index: Array | slice | list[int]) -> Draws:
    """Return some of the draws."""
    return {name: values[index] for name, values in draws.items()}


def joined(parts: Sequence[Draws]) -> Draws:
    """Return several batches of draws as one."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def log_sum_exp(logs: Array, axis: int = 0) -> Array:
    """Return log Σ exp, at a fraction of the cost of SciPy's, which would dominate a small fit."""
    top = np.maximum(logs.max(axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(axis)) + top.squeeze(axis)


def log_mean_exp(logs: Array) -> Array:
    """Average densities (n, m) over the draws, in logarithms."""
    return log_sum_exp(logs, axis=1) - np.log(logs.shape[1])


def matrix_power(matrices: Array, elapsed: float | None) -> Array:
    """Return one-step matrices (..., K, K) over the user's `elapsed` steps; by default one."""
    if elapsed is not None and not (elapsed >= 0 and float(elapsed).is_integer()):
        raise ValueError(f"This chain moves in steps, so `elapsed` must be a whole number of them; got {elapsed!r}.")
    return np.linalg.matrix_power(matrices, 1 if elapsed is None else int(elapsed))
