"""Read a column of times, and count the days or the steps between its rows."""

import re
import warnings
from datetime import date, timedelta
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from skmarkov._sequences.columns import as_column, is_gap, show
from skmarkov._sequences.layout import Layout
from skmarkov._sequences.times import within
from skmarkov._typing import Array

MAX_SKIPPED = 10_000_000  # steps that a grid may add to the rows given
_DAY = np.timedelta64(1, "D")
_YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d.*")
_SPAN = re.compile(r"(\d+\.?\d*)? *([a-zA-Z]+)")
_UNITS = {  # spellings: (how many, of what)
    "us": (1 / 86400e6, "day"),
    "ms": (1 / 86400e3, "day"),
    "s second seconds": (1 / 86400, "day"),
    "min minute minutes": (1 / 1440, "day"),
    "h hour hours": (1 / 24, "day"),
    "D d day days": (1, "day"),
    "W w week weeks": (7, "day"),
    "B": (1, "weekday"),
    "M MS ME mo month months": (1, "month"),
    "Q QS QE q quarter quarters": (3, "month"),
    "Y YS YE y year years": (12, "month"),
}
_TOLERANCE = 0.01  # of a step, for times that were rounded
_MONTH_TOLERANCE = 0.15  # of a month, so that its last working day or its last day is on the grid


class Step(NamedTuple):
    """The spacing of a grid: a `size` of days, weekdays or months, or of the times' own unit if that is None."""

    size: float
    unit: str | None

    @classmethod
    def of(cls, step: Any) -> "Step":
        if isinstance(step, np.timedelta64):
            unit, count = np.datetime_data(step.dtype)
            step = f"{count * step.astype(int)}{unit}" if unit in "MY" else step.astype("m8[us]").item()
        found = None
        if isinstance(step, timedelta):
            found = cls(step / timedelta(days=1), "day")
        elif isinstance(step, Real):
            found = cls(float(step), None)
        elif isinstance(step, str) and (span := _SPAN.fullmatch(step.strip())):
            units = (unit for spellings, unit in _UNITS.items() if span[2] in spellings.split())
            found = next((cls(float(span[1] or 1) * size, name) for size, name in units), None)
        if found is None or not 0 < found.size < np.inf:
            raise ValueError(
                "step must be a positive number, a timedelta, or a span such as '30s', '15min', '6h', '7D', 'B' (a "
                f"weekday), 'month', 'quarter' or 'year'; got {step!r}."
            )
        return found

    @property
    def follows_calendar(self) -> bool:
        """Whether steps are whole days, which a change to summer time does not shorten."""
        return self.size % 1 == 0


def series_times(series: nw.Series[Any], step: Step | None) -> Array:
    """Return the values of a frame's column of times as an array."""
    if series.dtype == nw.Datetime and step is not None and step.follows_calendar:
        series = series.dt.replace_time_zone(None)
    return series.to_numpy()


def as_times(title: str, values: Array) -> Array:
    """Return numbers, datetime64 or timedelta64 values, with NaN or NaT where a time is missing."""
    if values.dtype.kind in "mM":
        return values
    if values.dtype.kind in "OUT":
        items = values.tolist()
        stamps = {item: _as_stamp(title, item) for item in dict.fromkeys(items)}
        values = np.fromiter(map(stamps.__getitem__, items), object)
        first = next((stamp for stamp in stamps.values() if stamp is not None), None)
        if isinstance(first, str | date | timedelta | np.datetime64 | np.timedelta64):
            return _as_dates(title, values, "m8[us]" if isinstance(first, timedelta | np.timedelta64) else "M8[us]")
    numbers = as_column(title, values).numbers()
    return numbers.astype(np.float64 if numbers.dtype.kind == "f" else np.int64)


def _as_stamp(title: str, value: Any) -> Any:
    """Return a number, a date, a date as ISO text, or None."""
    if is_gap(value := value.strip() if isinstance(value, str) else value):
        return None
    if not isinstance(value, str):
        return getattr(value, "start_time", value)  # of a pandas Period
    if _YEAR_FIRST.fullmatch(value):
        return value.replace("/", "-")
    try:
        return float(value)
    except ValueError:
        raise ValueError(
            f"{title} holds {show([value])}, which is neither a number nor a date written as 2024-12-31. Convert "
            "other dates with pandas.to_datetime(..., format=...). If it is a header or a total, drop its row."
        ) from None


def _as_dates(title: str, stamps: Array, dtype: str) -> Array:
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy remarks that it converts zoned times to UTC
            return np.array(stamps.tolist(), dtype)
    except ValueError as error:
        raise ValueError(f"{title} must hold only numbers or only dates: {error}.") from error


class Clock(NamedTuple):
    """The `times` of our rows, which must rise within each sequence of the `layout`."""

    title: str
    times: Array
    layout: Layout

    def check_order(self, allows_ties: bool) -> None:
        is_within = within(self.layout.offsets)
        self._refuse(
            is_within & (self.times[1:] < self.times[:-1]),
            "runs backwards",
            "Sort the rows by it. If time restarts because a new sequence begins, set sequence_column.",
        )
        self._refuse(
            is_within & (self.times[1:] == self.times[:-1]) & (not allows_ties),
            "repeats",
            "Keep one row for each time. If the rows belong to different sequences, set sequence_column. If "
            "every event has a row, set exact='all'.",
        )

    def readings(self) -> Array:
        """Return the times as floats; dates are days since 1970."""
        return _days(self.times - np.zeros(1, self.times.dtype))

    def elapsed(self) -> Array:
        """Return the time from each row to the next of its sequence, and 0 at the last."""
        return np.append(np.where(within(self.layout.offsets), _days(np.diff(self.times)), 0.0), 0.0)

    def on_grid(self, step: Step) -> tuple[Layout, Array]:
        """Return the layout with the skipped steps inserted, and the time of each of its rows counted in steps."""
        offsets = self.layout.offsets
        ticks, origins = self._ticks(step)
        whole = np.round(ticks)
        tolerance = _MONTH_TOLERANCE / step.size if step.unit == "month" else _TOLERANCE
        n_steps = np.where(within(offsets), np.diff(whole), 1)
        self._refuse(
            (np.abs(ticks - whole) > tolerance)[1:] | (n_steps == 0),
            "misses the grid of `step` that starts at its sequence's first time",
            "Round the times to the grid, take a smaller step, or leave step unset for continuous time.",
        )
        if (n_skipped := n_steps.sum() - len(n_steps)) > MAX_SKIPPED:
            raise ValueError(
                f"With this `step`, {n_skipped:,.0f} steps have no row, past the limit of {MAX_SKIPPED:,}. Take a "
                "larger step, or leave step unset for continuous time."
            )
        grid = self.layout.spread(np.append(n_steps, 1).astype(np.int64))
        return grid, np.repeat(origins - grid.offsets[:-1], np.diff(grid.offsets)) + np.arange(grid.offsets[-1])

    def _ticks(self, step: Step) -> tuple[Array, Array]:
        """Return each row's steps since its sequence began, and each beginning in steps since time 0."""
        kinds = {None: "iufmM", "day": "mM"}.get(step.unit, "M")
        if self.times.dtype.kind not in kinds:
            raise ValueError(f"{self.title} holds no dates, so `step` must be a number in the same unit.")
        times = self.times
        if step.unit == "month":
            months = times.astype("M8[M]")
            times = months.astype(float) + (times - months) / ((months + 1).astype("M8[D]") - months)
        if step.unit == "weekday":
            days = times.astype("M8[D]")
            times = np.busday_count(np.datetime64(0, "D"), days) - ~np.is_busday(days) / 2  # a weekend is off the grid
        firsts = times[self.layout.offsets[:-1]]
        since = times - np.repeat(firsts, np.diff(self.layout.offsets))
        return _days(since) / step.size, _days(firsts - np.zeros(1, times.dtype)) / step.size

    def _refuse(self, is_wrong: Array, fault: str, remedy: str) -> None:
        """Raise an error for the first wrong pair of neighbouring rows."""
        if is_wrong.any():
            row = is_wrong.argmax() + 1
            pair = self.times[row - 1 : row + 1]
            before, after = np.datetime_as_string(pair, "auto") if pair.dtype.kind == "M" else pair
            where = self.layout.describe(self.layout.source(row))
            raise ValueError(f"{self.title} {fault}: {where} has {after}, after {before}. {remedy}")


def _days(spans: Array) -> Array:
    return spans / _DAY if spans.dtype.kind == "m" else spans.astype(np.float64)
