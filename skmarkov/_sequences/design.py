"""Code covariates as numbers, in the same way for every later table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from skmarkov._checks import check_numbers
from skmarkov._sequences.cells import as_array, chunked, from_one, is_frame
from skmarkov._sequences.columns import Column, Labels, show
from skmarkov._sequences.sequences import Sequences
from skmarkov._typing import Array


@dataclass(eq=False)
class Design:
    """The coded columns of the covariates: a number as it is, and an indicator for each label but the first.

    Attributes
    ----------
    covariates : list of str
        The names of the user's columns; ``"x2"`` for column 2 of an array.
    levels : list of (ndarray or None)
        The labels of each, the reference first; None for numbers.
    mean, spread : ndarray of shape (n_coded,)
        Of the coded columns in training. The spread is the standard deviation, or 1 for a column of 0 and 1.
    others : list of str
        The inputs that other parts of the model read, whose values may come in the same dict.
    """

    covariates: list[str]
    levels: list[Array | None]
    mean: Array
    spread: Array
    others: Sequence[str] = ()

    @classmethod
    def of(cls, table: Sequences, is_needed: Array | None = None) -> "Design":
        """Learn the coding from the covariates of the training data, or from the rows that need them."""
        rows = np.arange(table.n_rows) if is_needed is None else np.flatnonzero(is_needed)
        levels = [column.take(rows).levels() if isinstance(column, Labels) else None for column in table.columns]
        names = list(table.names or ())
        design = cls(names, levels, np.empty(0), np.empty(0), [name for name in table.all_inputs if name not in names])
        coded = design.encode(table, is_needed)[rows]
        for column, block in zip(table.columns, design._blocks(coded), strict=True):
            if not np.ptp(block, axis=0).any():
                raise ValueError(f"{column.title} has one value throughout, so it can show no effect. Leave it out.")
        is_indicator = ((coded == 0) | (coded == 1)).all(axis=0)
        design.mean = coded.mean(axis=0)
        design.spread = np.where(is_indicator, 1.0, coded.std(axis=0))
        return design

    @property
    def names(self) -> list[str]:
        """The names of the coded columns, such as ``dose`` and ``sex[M]``."""
        return [
            name + suffix
            for name, levels in zip(self.covariates, self.levels, strict=True)
            for suffix in ([""] if levels is None else [f"[{level}]" for level in levels[1:].tolist()])
        ]

    def encode(self, table: Sequences, is_needed: Array | None = None) -> Array:
        """Return the coded columns (n_rows, n_coded) in the user's units; NaN in the rows that do not need them."""
        check_numbers(table.n_rows * len(self.names), "Merge the rare labels of a covariate, or leave it out.")
        rows = np.arange(table.n_rows) if is_needed is None else np.flatnonzero(is_needed)
        columns = [column.take(rows) for column in table.columns]
        for column in columns:
            if (is_missing := column.missing()).any():
                where = table.layout.describe(table.layout.source(rows[is_missing.argmax()]))
                raise ValueError(
                    f"{column.title} is missing in {is_missing.sum()} row(s), first in {where}. A covariate needs a "
                    "value in every row: fill it in, for example from the row before."
                )
        coded = np.full((table.n_rows, len(self.names)), np.nan)
        coded[rows] = np.hstack([_coded(column, levels) for column, levels in zip(columns, self.levels, strict=True)])
        return coded

    def at(self, values: Any = None) -> Array:
        """Return the coded columns (n or 1, n_coded) for a dict of values or arrays. One left out takes its mean."""
        return self._completed(self._given(values), self.mean)

    def future(self, values: Any, horizon: int, past: Array) -> Array:
        """Return the coded columns (horizon, n_coded) of the next steps. One left out must be constant in `past`."""
        given = self._given(values)
        for name, block in zip(self.covariates, self._blocks(past), strict=True):
            if name not in given and (not len(block) or np.ptp(block, axis=0).any()):
                raise ValueError(
                    f"The covariate {name!r} changes along the sequence, so a forecast needs its future values: "
                    f"pass covariates={{{name!r}: ...}}, with one value or one for each of the {horizon} steps."
                )
        coded = self._completed(given, past[-1] if len(past) else self.mean)
        if len(coded) not in (1, horizon):
            raise ValueError(
                f"covariates must have one value, or one for each of the {horizon} steps; got {len(coded)}."
            )
        return np.broadcast_to(coded, (horizon, coded.shape[1])).copy()

    def _blocks(self, coded: Array) -> list[Array]:
        """Split coded columns by covariate."""
        widths = [1 if levels is None else len(levels) - 1 for levels in self.levels]
        return np.split(coded, np.cumsum(widths)[:-1], axis=-1)

    def _given(self, values: Any) -> dict[str, Any]:
        """Return the values in a dict, a frame or an array, by covariate."""
        if values is None:
            return {}
        known = [*self.covariates, *self.others]
        if is_frame(values := chunked(values)):
            columns = {column.name: column.to_native() for column in nw.from_native(values).iter_columns()}
            values = {name: column for name, column in columns.items() if str(name) in known} or columns
        if not isinstance(values, Mapping):
            return self._given_by_position(as_array(values if np.iterable(values) else [values], "covariates"))
        if unknown := [name for name in values if str(name) not in known and f"x{name}" not in known]:
            raise ValueError(f"covariates names {unknown}, but the covariates are {known}.")
        return {str(name) if str(name) in known else f"x{name}": value for name, value in values.items()}

    def _given_by_position(self, array: Array) -> dict[str, Any]:
        if self.others:
            raise ValueError("Parts of this model read different covariates, so give them by name, in a dict or frame.")
        if array.ndim == 1:
            array = array[:, None] if len(self.covariates) == 1 else array[None]
        if array.shape[1:] != (len(self.covariates),):
            raise ValueError(f"covariates needs a column for each of {self.covariates}; got shape {array.shape}.")
        return dict(zip(self.covariates, array.T, strict=True))

    def _completed(self, given: dict[str, Any], default: Array) -> Array:
        blocks = [
            _coded(_read_values(name, given[name]), levels) if name in given else block[None]
            for name, levels, block in zip(self.covariates, self.levels, self._blocks(default), strict=True)
        ]
        lengths = {len(block) for block in blocks}
        if len(lengths - {1}) > 1:
            raise ValueError(f"The covariates must have one value each, or equally many; got {sorted(lengths)}.")
        return np.hstack([np.broadcast_to(block, (max(lengths), block.shape[1])) for block in blocks])


def _read_values(name: str, values: Any) -> Column:
    is_single = isinstance(values, str) or not np.iterable(values)
    column, *others = from_one([values] if is_single else values, f"covariates[{name!r}]").columns
    column.title = f"The covariate {name!r}"
    if others or column.missing().any():
        raise ValueError(f"{column.title} needs one value or a list of them, none missing.")
    return column


def _coded(column: Column, levels: Array | None) -> Array:
    if levels is None:
        return column.numbers().astype(np.float64)[:, None]
    encoded = column.encoded
    codes = encoded.codes(levels)
    if len(unseen := encoded.labels[np.unique(encoded.index[codes == len(levels)])]):
        raise ValueError(
            f"{column.title} holds {show(unseen)}, whose effect is unknown: training showed only "
            f"{levels[:10].tolist()}. Merge it with one of those, or fit again with it."
        )
    return (codes[:, None] == np.arange(1, len(levels))).astype(np.float64)
