"""Checks of the arguments that the functions of this package share."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from skmarkov._compiled import strict
from skmarkov._typing import Array

_EXACT = 1e-14  # a sum this near 1 is left as it is
_ROUNDED = 1e-3  # any sum this near 1 is put down to rounding
_MOST_ROUNDED = 0.03  # and one up to this, if the entries have so few decimals that they explain it


def check_laws(weights: Array, starts: Array, subject: str, names: Sequence[Any] | None = None) -> Array:
    """Return `weights` (..., E), in which the law that begins at each of `starts` (n + 1,) is made to sum to 1."""
    flat = np.require(weights.reshape(-1, weights.shape[-1]), requirements=["C", "W"])
    sums = _sums(flat, starts)
    errors = np.abs(sums - 1)
    if errors.max(initial=0) <= _EXACT:
        return weights
    for draw, row in np.argwhere(~(errors <= _ROUNDED)):
        law = flat[draw, starts[row] : starts[row + 1]]
        if not errors[draw, row] <= _rounding_error(law):
            place = "it" if len(starts) == 2 else f"row {int(row) if names is None else names[row]!r}"
            raise ValueError(
                f"{subject} must be non-negative and sum to 1; {place} is {np.array2string(law, threshold=12)}, with "
                f"sum {law.sum():.6g}. {_remedy(law)}".strip()
            )
    return (flat / sums.repeat(np.diff(starts), axis=1)).reshape(weights.shape)


def check_rates(weights: Array, starts: Array, is_diagonal: Array, names: Sequence[Any] | None) -> None:
    """Check that each row of generators (..., E) has non-negative rates, and minus their sum on the diagonal."""
    flat = weights.reshape(-1, weights.shape[-1])
    leaving = _sums(np.ascontiguousarray(np.where(is_diagonal, 0, flat)), starts)
    errors = np.abs(np.minimum(leaving, np.finfo(float).max) + flat[:, is_diagonal])
    for draw, row in np.argwhere(~(errors <= _ROUNDED * leaving) | np.isinf(leaving)):
        rates = flat[draw, starts[row] : starts[row + 1]]
        if not errors[draw, row] <= _rounding_error(rates):
            raise ValueError(
                "A matrix with a negative diagonal is read as a generator, whose rows have non-negative rates and sum "
                f"to 0; row {int(row) if names is None else names[row]!r} is {np.array2string(rates, threshold=12)}."
            )


def check_counts(values: ArrayLike, name: str) -> Array:
    """Return non-negative whole numbers as 64-bit integers."""
    counts = np.asarray(values)
    if counts.dtype.kind not in "iuf" or not np.all((counts >= 0) & (counts < 2**62) & (counts == np.floor(counts))):
        raise ValueError(f"{name} must be whole and non-negative; got {values!r}.")
    return counts.astype(np.int64)


def check_steps(n_steps: int) -> int:
    """Return a number of transitions, which may be 0."""
    return int(check_scalar(n_steps, "n_steps", Integral, min_val=0))


def is_stationary(start: Any) -> bool:
    """Say whether a start asks for the stationary law."""
    return isinstance(start, str) and start == "stationary"


def require(valid: Array, values: Array, rule: str) -> None:
    """Raise an error that states the rule and the first value to break it."""
    if not np.all(valid):
        raise ValueError(f"{rule}; got {values[~valid][0]}.")


def normalise(laws: Array) -> Array:
    """Remove the rounding error of each sum, which a long product of matrices would magnify."""
    return laws / laws.sum(axis=-1, keepdims=True)


def _rounding_error(law: Array) -> float:
    """Return how far the sum can be from 1 if the entries were rounded to the decimals that they show."""
    for unit in 0.01, 0.001, 1e-4, 1e-5, 1e-6:
        if np.isfinite(law).all() and np.allclose(law / unit, np.round(law / unit), rtol=0, atol=1e-3):
            return min(len(law) * unit / 2, _MOST_ROUNDED) * 1.001
    return 0.0


def _remedy(law: Array) -> str:
    if not np.all(law >= 0):
        return ""
    if not law.any():
        return "A state that is never left has 1 on the diagonal."
    return "Divide counts or percentages by their sum; transpose a matrix whose columns sum to 1."


@strict
def _sums(weights: Array, starts: Array) -> Array:
    """Return the sum (m, n) of each law; infinite if an entry is negative or NaN."""
    sums = np.empty((len(weights), len(starts) - 1))
    for draw, laws in enumerate(weights):
        for row in range(len(starts) - 1):
            total = 0.0
            for value in laws[starts[row] : starts[row + 1]]:
                total += value if value >= 0 else np.inf
            sums[draw, row] = total
    return sums
