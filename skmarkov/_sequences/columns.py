"""One variable: its numbers or labels, its gaps, and its encoding as integer codes."""

from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from skmarkov._typing import Array

MISSING = -1
FEW = 20  # up to this many distinct values look like codes
EXACT = 2**53  # up to here a float holds every whole number
GLANCE = 4096  # rows that usually settle a question about a whole column
_SMALL_RANGE = 1 << 16  # integers this close together are counted, not sorted
_MISSING_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}  # by name, since pandas is optional
_TIME_TYPES = (date, time, timedelta, np.datetime64, np.timedelta64)


@dataclass(eq=False)
class Numbers:
    """A column of integers, or of floats with NaN where a value is missing. `values` may be the caller's memory."""

    title: str
    values: Array

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def kind(self) -> str:
        whole = self.values.dtype.kind != "f" or (_is_whole(self.values[:GLANCE]) and _is_whole(self.values))
        return "integer" if whole else "real"

    @cached_property
    def encoded(self) -> "Labels":
        if self.values.dtype.kind != "f":
            return Labels(self.title, *_factorize_integers(self.values))
        present = ~np.isnan(self.values)
        index = np.full(len(self), MISSING)
        if self.kind == "integer":
            labels, index[present] = _factorize_integers(self.values[present].astype(np.int64))
        else:
            labels, index[present] = np.unique(self.values[present].astype(np.float64), return_inverse=True)
        return Labels(self.title, labels, index)

    def takes_few_values(self, most: int) -> bool:
        first_rows = Numbers(self.title, self.values[:GLANCE])
        return len(first_rows.encoded.labels) <= most and 2 <= len(self.encoded.labels) <= most

    def missing(self) -> Array:
        return np.isnan(self.values) if self.values.dtype.kind == "f" else np.zeros(len(self), bool)

    def numbers(self) -> Array:
        return self.values

    def take(self, rows: Array) -> "Numbers":
        return Numbers(self.title, self.values[rows])


@dataclass(eq=False)
class Labels:
    """A column held as its sorted distinct `labels` and each row's `index` among them, -1 where missing.

    Labels are `declared` when the user listed them, so that none can be a slip of the keyboard.
    """

    title: str
    labels: Array
    index: Array
    declared: bool = False
    listed: tuple[Any, ...] = ()  # the order of a categorical's levels
    kind = "label"

    def __len__(self) -> int:
        return len(self.index)

    @property
    def encoded(self) -> "Labels":
        return self

    @property
    def is_text(self) -> bool:
        return self.labels.dtype.kind in "US"

    def missing(self) -> Array:
        return self.index == MISSING

    def numbers(self) -> Array:
        if self.labels.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.title} holds text or categories, such as {show(self.labels)}, where numbers are needed. "
                "Convert it to numbers, leave it out, or choose a model for labels."
            )
        return np.append(self.labels.astype(np.float64), np.nan)[self.index]

    def take(self, rows: Array) -> "Labels":
        return replace(self, index=self.index[rows])

    def levels(self) -> Array:
        """Return the labels that occur, in the order of the user's categories if there is one."""
        order = np.argsort(self.positions(self.listed), kind="stable")
        return self.labels[order[np.isin(order, self.index)]]

    def positions(self, labels: Any) -> Array:
        """Return where each of this column's labels stands in `labels`, or `len(labels)` if it is not there."""
        known = {label: i for i, label in enumerate(np.asarray(labels, dtype=object).tolist())}
        return np.array([known.get(label, len(labels)) for label in self.labels.tolist()], dtype=np.int64)

    def codes(self, labels: Any) -> Array:
        positions = self.positions(labels)
        if np.array_equal(positions, np.arange(len(positions))):
            return self.index
        return np.append(positions, MISSING)[self.index]


Column = Numbers | Labels


def show(values: Any) -> str:
    """Return the first few values, for a message."""
    first = np.asarray(values, dtype=object)[:3].tolist()
    return ", ".join(repr(value) if len(repr(value)) <= 40 else f"{repr(value)[:37]}..." for value in first)


def is_gap(value: Any) -> bool:
    return type(value).__name__ in _MISSING_TYPES or value != value or value == ""


def as_column(title: str, values: Array, declared: bool = False) -> Column:
    """Read a 1-D array of any dtype."""
    kind = values.dtype.kind
    if kind == "f" and np.isinf(values).any():
        raise ValueError(
            f"{title} contains infinity, first at position {np.isinf(values).argmax()}. "
            "Replace it with a finite value, or with NaN if the value is unknown."
        )
    if kind in "iuf":
        return Numbers(title, values)
    if kind == "b":
        labels, index = _factorize_integers(values)
        return Labels(title, labels.astype(bool), index)
    if kind in "US":
        return _text(title, *_factorize_text(values), declared)
    if kind in "OT":
        return _from_objects(title, values.tolist(), declared)
    raise _unreadable(title, values.dtype.type)


def _is_whole(values: Array) -> bool:
    # Beyond `EXACT` every float is whole, which says nothing about the data.
    return not ((values > np.floor(values)).any() or (np.abs(values) > np.float64(EXACT)).any())


def _factorize_integers(values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct values and each row's index among them: `values` itself, if those are 0..K-1."""
    if not np.can_cast(values.dtype, np.int64) and values.max() >= 2**63:
        return np.unique(values, return_inverse=True)
    values = np.ascontiguousarray(values, dtype=np.int64)
    low, high = _span(values) if len(values) else (0, 0)
    if high - low > max(_SMALL_RANGE, len(values)):
        return np.unique(values, return_inverse=True)
    shifted = values - low if low else values
    seen = np.bincount(shifted[:: 1 + len(values) // _SMALL_RANGE], minlength=high - low + 1) > 0
    if not seen.all():
        seen[shifted] = True
    return np.flatnonzero(seen) + low, shifted if seen.all() else (np.cumsum(seen) - 1)[shifted]


def _span(values: Array) -> tuple[int, int]:
    """Return bounds on int64 values. Codes that start at 0 take one pass: read as unsigned, a negative is huge."""
    high = int(values.view(np.uint64).max())
    if high >= 2**63:
        return int(values.min()), int(values.max())
    return (int(values.min()) if values[:GLANCE].all() else 0), high


def _factorize_text(values: Array) -> tuple[Array, Array]:
    if values.dtype == "U1":  # letters, such as a genome's, are small integers
        points, index = _factorize_integers(values.view(np.uint32))
        return points.astype(np.uint32).view("U1"), index
    labels = np.unique(values)
    return labels, np.searchsorted(labels, values)


def _text(title: str, labels: Array, index: Array, declared: bool) -> Labels:
    """Sort the labels, strip stray spaces and read empty text as missing. Among single letters a space is a letter."""
    if not declared and np.strings.str_len(labels).max(initial=0) > 1:
        labels = np.strings.strip(labels)
    filled = np.strings.str_len(labels) > 0
    positions = np.full(len(labels) + 1, MISSING)
    labels, positions[:-1][filled] = np.unique(labels[filled], return_inverse=True)
    return Labels(title, labels, positions[index], declared)


def _from_objects(title: str, values: list[Any], declared: bool) -> Column:
    types = set(map(type, values))
    gaps = {kind for kind in types if kind.__name__ in _MISSING_TYPES}
    labels = {kind for kind in types if issubclass(kind, str | bytes | bool | np.bool_) or kind.__name__ == "Interval"}
    for kind in types - gaps - labels:
        if issubclass(kind, _TIME_TYPES) or not issubclass(kind, Real | Decimal):
            raise _unreadable(title, kind)
    if gaps:
        values = [np.nan if type(value) in gaps else value for value in values]
    if labels:
        return _from_labels(title, values, declared)
    if all(issubclass(kind, Integral) for kind in types) and -(2**63) <= min(values) <= max(values) < 2**63:
        return Numbers(title, np.array(values, dtype=np.int64))
    numbers = np.array(values, dtype=np.float64)
    huge = [values[row] for row in np.flatnonzero(np.isfinite(numbers) & (np.abs(numbers) >= EXACT))]
    if huge and not any(isinstance(value, float | np.floating) for value in huge) and _is_whole(numbers % EXACT):
        return _from_labels(title, [int(value) if value == value else np.nan for value in values], declared, object)
    return as_column(title, numbers)


def _from_labels(title: str, values: list[Any], declared: bool, dtype: Any = None) -> Column:
    """Read Python objects, some of them labels, by hashing: NumPy would turn NaN into "nan"."""
    positions = dict.fromkeys(values, MISSING)
    labels = [label for label in positions if label == label]
    text = [label for label in labels if isinstance(label, str | bytes)]
    if 0 < len(text) < len(labels):
        numbers = [label for label in labels if not isinstance(label, str | bytes)]
        raise ValueError(
            f"{title} mixes text ({show(text)}) with numbers ({show(numbers)}). "
            "Replace the text with NaN where it marks a missing value, or write every label as text."
        )
    positions.update(zip(labels, range(len(labels)), strict=True))
    index = np.fromiter(map(positions.__getitem__, values), np.int64, len(values))
    # str.__str__ gives the text of an enumeration's member, where NumPy would take its name.
    distinct = np.array([str.__str__(label) if isinstance(label, str) else label for label in labels], dtype)
    if distinct.dtype == object:  # the intervals of pandas.cut, or ids that floats would merge
        return expand(Labels(title, *np.unique(distinct, return_inverse=True)), index)
    return expand(as_column(title, distinct, declared), index)


def expand(distinct: Column, index: Array) -> Column:
    """Return the column whose rows are `distinct[index]`, and missing where `index` is -1."""
    if isinstance(distinct, Numbers):
        return Numbers(distinct.title, np.append(distinct.values, np.nan)[index])
    return replace(distinct, index=np.append(distinct.index, MISSING)[index])


def _unreadable(title: str, kind: type) -> Exception:
    if issubclass(kind, complex | np.complexfloating):
        return ValueError(f"Complex data not supported: pass the real and imaginary parts of {title} as two columns.")
    if issubclass(kind, _TIME_TYPES) or kind.__name__ == "Period":
        return ValueError(
            f"{title} holds dates or times, which say when a step happened and are not a variable. "
            "Set time_column to it, or sort the rows by it and leave it out. If it holds durations, convert "
            "them to numbers."
        )
    if issubclass(kind, list | tuple | np.ndarray):
        return ValueError(
            f"{title} holds lists. Nested lists are the rows of one sequence, so they must have equal lengths and "
            "hold single values. For several sequences, pass a list of arrays: [np.array(s) for s in sequences]."
        )
    if kind is np.void:
        return TypeError(f"{title} is a structured array. Pass it as a data frame, such as pandas.DataFrame(X).")
    return TypeError(f"{title} holds a {kind.__name__}, but each value of the argument must be a string or a number.")
