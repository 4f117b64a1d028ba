"""The data as the hidden recursion reads it."""

from typing import NamedTuple

import numpy as np

from skmarkov._core.capacity import check_values
from skmarkov._typing import Array
from skmarkov.losses import Loss

_PIECE = 200


class Observations(NamedTuple):
    """Rows (n, 1 + lags, D) with their lags, of which `usable` lacks the values whose lags are missing.

    `restart` (n,) marks the first row of each sequence. `known` (n,) holds symbols given by the user, -1 elsewhere.
    `values` (n, D), if not None, is the array of which `usable` is a view, and may be the user's own.
    `covariates` (n, P) and `elapsed` (n,), the time to the next row, govern the move out of each row.
    """

    rows: Array
    usable: Array
    restart: Array
    known: Array | None = None
    values: Array | None = None
    covariates: Array | None = None
    elapsed: Array | None = None

    @classmethod
    def of(
        cls, values: Array, offsets: Array, loss: Loss, known: Array | None = None, past: Array | None = None
    ) -> "Observations":
        """Arrange values (n, D). With `past` (lags, D), the first sequence continues one that ended in those rows."""
        check_values(values, loss.n_lags)
        loss.check(values)
        restart = np.zeros(len(values), bool)
        restart[offsets[(past is not None) : -1]] = True
        rows = values[:, None]
        if lags := loss.n_lags:
            padded = np.vstack([np.full((lags, values.shape[1]), np.nan) if past is None else past, values])
            rows = np.stack([padded[lags - lag : len(padded) - lag] for lag in range(lags + 1)], axis=1)
            for age in range(lags):
                rows[np.flatnonzero(restart[: max(len(restart) - age, 0)]) + age, age + 1 :] = np.nan
        return cls(rows, loss.usable(rows), restart, known, None if lags else values)

    @classmethod
    def blank(cls, n_rows: int, covariates: Array | None = None, elapsed: Array | None = None) -> "Observations":
        """Return one sequence in which nothing is seen."""
        rows = np.broadcast_to(np.nan, (n_rows, 1, 1))
        return cls(rows, rows, np.arange(n_rows) == 0, covariates=covariates, elapsed=elapsed)

    @property
    def is_missing(self) -> Array:
        """Which rows (n,) have no value."""
        return np.all(np.isnan(self.rows[:, 0]), axis=1)

    @property
    def lacks_context(self) -> Array:
        """Which rows (n,) have a value that a fit cannot use."""
        if self.usable is self.rows:
            return np.zeros(len(self.rows), bool)
        return np.any(np.isnan(self.usable[:, 0]) > np.isnan(self.rows[:, 0]), axis=1)

    def count_used(self) -> int:
        """Return how many rows have a loss; it is an error if none has."""
        if not (count := np.count_nonzero(~np.isnan(self.usable[:, 0]).all(1))):
            raise ValueError(
                "X has no row with a loss: each is missing, or lacks the earlier rows that the loss reads."
            )
        return int(count)

    @property
    def past(self) -> Array:
        """The last values (lags, D), oldest first, on which the next row would look back."""
        return self.rows[-1, :-1][::-1].copy()

    def take(self, index: Array | slice) -> "Observations":
        """Return some rows, in order. Rows from one sequence stay one sequence, as if no time had passed between."""
        sequence = np.cumsum(self.restart)[index]
        rows = self.rows[index]
        usable = rows if self.usable is self.rows else self.usable[index]
        restart = np.diff(sequence, prepend=-1) != 0
        known, covariates, elapsed = (
            None if values is None else values[index] for values in (self.known, self.covariates, self.elapsed)
        )
        return Observations(rows, usable, restart, known, None, covariates, elapsed)

    def subsample(self, size: int, wanted: Array | None = None) -> "Observations":
        """Return about `size` rows in stretches; or `self`, if it is no larger.

        Further stretches hold the extreme values, and as many of the `wanted` rows as fit in half that size.
        """
        n_rows = len(self.rows)
        if n_rows < 1.5 * size or self.known is not None:  # a seam between known symbols may be impossible
            return self
        values = self.rows[:, 0, :4]
        extremes = [np.argmax(column == pick.reduce(column)) for column in values.T for pick in (np.fmin, np.fmax)]
        begins = np.linspace(0, n_rows - _PIECE, size // _PIECE).astype(np.intp)
        if wanted is not None:
            begins = np.r_[begins, wanted[: len(begins) // 2] - _PIECE // 2]
        index = np.r_[
            np.add.outer(begins, np.arange(_PIECE)).ravel(), np.add.outer(extremes, np.arange(-20, 20)).ravel()
        ]
        return self.take(np.unique(np.clip(index, 0, n_rows - 1)))
