"""What the bounds over confidence sets share: allowances for averages, and maxima over the pieces of a grid."""

import numpy as np

from skmarkov._typing import Array

STANDARD_ERRORS = 3  # allowed for an average that was estimated
_QUADRATURE = 1.001  # the truth can be the worst member of a confidence set, so its risk must not be rounded down


def greater_end(values: Array) -> Array:
    """Return the greater of each two neighbours along the last axis: the supremum of a function with no inner peak."""
    return np.maximum(values[..., 1:], values[..., :-1])


def upper_mean(values: Array, weights: Array) -> Array:
    """Average values (m, n) over m nodes, and allow for the error of quadrature or of equally weighted pairs."""
    mean = _QUADRATURE * (weights @ values)
    n_pairs = len(weights) // 2
    if n_pairs < 2 or np.ptp(weights) > 0:
        return mean
    pairs = (values[: 2 * n_pairs : 2] + values[1::2]) / 2
    return mean + STANDARD_ERRORS * pairs.std(0, ddof=1) / np.sqrt(n_pairs)
