"""What the bounds over confidence sets share: allowances for averages, and maxima over the pieces of a grid."""

import numpy as np

from skmarkov._typing import Array

STANDARD_ERRORS = 3  # allowed for an average that was estimated
_QUADRATURE = 1.001  # the truth can be the worst member of a confidence set, so its risk must not be rounded down


def greater_end(values: Array) -> Array:
    """Return the greater of each two neighbours along the last axis: the supremum of a function with no inner peak."""
    return np.maximum(values[..., 1:], values[..., :-1])


def upper_mean(values: Array, weights: Array) -> Array:
    """Average values (m, n), none negative, over m nodes, and round up by more than the likely error."""
    return _QUADRATURE * (weights @ values) + allowance(values, weights)


def allowance(values: Array, weights: Array) -> Array | float:
    """Return some standard errors of the mean of values (m, n) at equally weighted pairs of nodes; otherwise 0."""
    n_pairs = len(weights) // 2
    if n_pairs < 2 or np.ptp(weights) > 0:
        return 0.0
    pairs = (values[: 2 * n_pairs : 2] + values[1::2]) / 2
    return STANDARD_ERRORS * pairs.std(0, ddof=1) / np.sqrt(n_pairs)
