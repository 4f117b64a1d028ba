"""Many steps at once, by repeated squaring."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from skmarkov._typing import Array

Segment = TypeVar("Segment")


def extend(path: Segment, step: Segment, n_steps: int, join: Callable[[Segment, Segment], Segment]) -> Segment:
    """Return `path` followed by `n_steps` copies of `step`, in at most 2 log2(n_steps) associative joins."""
    while n_steps:
        if n_steps & 1:
            path = join(path, step)
        n_steps >>= 1
        if n_steps:
            step = join(step, step)
    return path


def times_powers(rows: Array, matrix: Array, exponents: Array) -> Array:
    """Return `rows @ matrix**k` for each k of `exponents`, with shape (..., *exponents.shape, n_rows, n_states)."""
    batch = np.broadcast_shapes(rows.shape[:-2], matrix.shape[:-2])
    products = np.broadcast_to(rows[..., None, :, :], (*batch, exponents.size, *rows.shape[-2:])).copy()
    for bit in range(int(exponents.max(initial=0)).bit_length()):
        chosen = (exponents.ravel() >> bit) & 1 == 1
        products[..., chosen, :, :] = products[..., chosen, :, :] @ matrix[..., None, :, :]
        matrix = matrix @ matrix
    return products.reshape(*batch, *exponents.shape, *rows.shape[-2:])
