"""Marginal laws in closed form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from skmarkov._typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class ScaledBeta:
    """Entries distributed as ``loc + scale * Beta(a, b)``, with the methods of a frozen SciPy distribution.

    An entry whose `scale` is 0 is known.
    """

    a: Array
    b: Array
    loc: Any = 0.0
    scale: Any = 1.0

    def mean(self) -> Array:
        """Return the mean of each entry."""
        return self.loc + self.scale * self.a / (self.a + self.b)

    def std(self) -> Array:
        """Return the standard deviation of each entry."""
        return self.scale * np.sqrt(self.a * self.b / (self.a + self.b + 1)) / (self.a + self.b)

    def interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of each entry's equal-tailed interval."""
        low, high = stats.beta.interval(confidence, self.a, self.b)
        return self.loc + self.scale * low, self.loc + self.scale * high

    def __repr__(self) -> str:
        a, b = (np.array2string(np.asarray(values), precision=4, threshold=20) for values in (self.a, self.b))
        return f"ScaledBeta(a={a}, b={b}, mean={np.array2string(np.asarray(self.mean()), precision=4, threshold=20)})"
