"""The units of the data, rounded so that a bound can pay for a prior that saw them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skmarkov._typing import Array

_ROWS_READ = 8192
_REACHED_SHARE = 0.98
_FAR = 6.0  # spreads; normal data reach 2.3
_MAX_REACH = 2**20


def integer_price(k: ArrayLike) -> float:
    """Return the nats that a union bound pays for taking the integers `k` from the data."""
    size = np.abs(np.asarray(k, dtype=float))
    return float(np.sum(np.log(2 * (size + 1)) + np.log(size + 2)))


class Units(NamedTuple):
    """Where each column lies and how much it varies, on a countable grid.

    Attributes
    ----------
    spread : ndarray of shape (n_columns,)
        A robust standard deviation, rounded to a power of 2 ** (1 / 4); 1 for a constant column.
    centre : ndarray of shape (n_columns,)
        The median, rounded to a whole multiple of `spread`.
    resolution : ndarray of shape (n_columns,)
        About a quarter of the least gap between two values: `spread` over a power of 2. No scale below it is visible.
    spread_price, centre_price, resolution_price : float
        Nats to pay for using each. The last two presume the first.
    reach : ndarray of shape (n_columns,)
        The power of 2 by which `spread` must grow to take in all but the farthest 2% of the values.
        It is 1 unless some regime lies far from the rest, or is far wider. `centre_price` pays for it.
    """

    spread: Array
    centre: Array
    resolution: Array
    spread_price: float
    centre_price: float
    resolution_price: float
    reach: Array | float = 1.0

    @classmethod
    def of(cls, values: Array) -> "Units":
        """Measure `values` of shape (n, n_columns), in which NaN is missing."""
        median, deviation, gap, far = np.array([_measure(column) for column in values.T]).T
        quarters = np.round(4 * np.log2(deviation))
        spread = 2 ** (quarters / 4)
        multiples = np.round(median / spread)
        halvings = np.clip(np.round(np.log2(4 * spread / gap)), 2, 30)
        doublings = np.round(np.log2(np.where(far > _FAR * spread, np.minimum(far / spread, _MAX_REACH), 1)))
        return cls(
            spread=spread,
            centre=multiples * spread,
            resolution=spread / 2**halvings,
            spread_price=integer_price(quarters),
            # The code for the integers spends 3/4 of its mass, and 1/4 on the positive ones: 3/4 * (1 + 1/4) < 1.
            centre_price=integer_price(multiples) + integer_price(doublings[doublings > 0]),
            resolution_price=integer_price(halvings),
            reach=2**doublings,
        )


def _measure(column: Array) -> tuple[float, float, float, float]:
    """Return a median, a robust standard deviation, the least gap between values, and how far most reach."""
    seen = column
    if len(column) > _ROWS_READ:  # golden-ratio steps, which no season in the data falls in with
        seen = column[(np.arange(_ROWS_READ) * 0.6180339887498949 % 1 * len(column)).astype(np.intp)]
    seen = np.sort(seen[~np.isnan(seen)])
    if len(seen) < _ROWS_READ / 8 or seen[0] == seen[-1]:
        seen = np.sort(column[~np.isnan(column)])
    if not len(seen) or seen[0] == seen[-1]:
        return (seen[0] if len(seen) else 0.0), 1.0, 1e-3, 0.0
    first, median, third = seen[np.round(np.array([0.25, 0.5, 0.75]) * (len(seen) - 1)).astype(np.intp)]
    gaps = np.diff(seen)
    distances = np.sort(abs(seen - median))
    deviation = (third - first) / 1.349 or distances.mean() * 1.253
    return median, deviation, gaps[gaps > 0].min(), distances[int(_REACHED_SHARE * (len(seen) - 1))]
