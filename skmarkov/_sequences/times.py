"""What a pandas index of times says about the order and the spacing of the rows."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from skmarkov._typing import Array

TIME_NAME = re.compile(r"(?i)t|(.*[ _.])?(time|timestamp|date|datetime|year|quarter|month|week|day|step|period)s?")
_YEAR_FIRST = re.compile(r"\d{4}([-/]\d\d([-/]\d\d([ T][\d:.]+)?)?|-?Q[1-4])")
_SLACK = 1.5  # steps within this factor of the usual one are even, as months and a logger's ticks are
_HOLIDAYS = 0.1  # the share of steps between working days that may skip some


def within(offsets: Array) -> Array:
    """Return, for each pair of neighbouring rows, whether they belong to one sequence."""
    is_within = np.ones(offsets[-1] - 1, bool)
    is_within[offsets[1:-1] - 1] = False
    return is_within


def time_index(X: Any, order: Array | None = None) -> Any:
    """Return the level of a pandas index that holds times, with its rows in `order`, or None."""
    if not (is_pandas_like_dataframe(X) or is_pandas_like_series(X)):
        return None
    index = next(filter(_is_time, map(X.index.get_level_values, range(X.index.nlevels))), None)
    return index if index is None or order is None else index[order]


def _is_time(index: Any) -> bool:
    if index.dtype.kind in "iuf":
        return bool(TIME_NAME.fullmatch(str(index.name))) and not index.hasnans
    if index.dtype.kind in "mM" or index.inferred_type in ("period", "date"):
        return True
    return index.inferred_type == "string" and bool(_YEAR_FIRST.fullmatch(str(index[0])))


def check_order(times: Any, offsets: Array, source: str = "X") -> None:
    """Refuse times that step backwards within a sequence."""
    if times is None or times.is_monotonic_increasing:
        return
    backwards = np.asarray(times[1:] < times[:-1]) & within(offsets)
    if backwards.any():
        row = backwards.argmax()
        raise ValueError(
            f"The time index of {source} runs backwards, from {times[row]} to {times[row + 1]}, but rows must be "
            f"oldest first, not newest first. Call {source}.sort_index(). If time restarts because a new sequence "
            "begins, set sequence_column. If the order is right, drop the index with reset_index(drop=True)."
        )


def doubt_spacing(indexes: Sequence[Any], offsets: Array) -> Iterator[Exception]:
    """Warn if the times, given in pieces that cover the rows, are not evenly spaced within the sequences."""
    if not indexes or all(getattr(index, "freq", None) and index.dtype.kind == "M" for index in indexes):
        return
    times = np.concatenate([_as_numbers(index) for index in indexes])
    is_step = within(offsets) & ~np.isnan(np.diff(times))
    steps = np.diff(times)[is_step]
    if not len(steps):
        return
    usual = np.quantile(steps, 0.5, method="lower")
    is_even = steps.max() <= _SLACK * usual and 0 < usual <= _SLACK * steps.min()
    are_dates = indexes[0].dtype.kind not in "iuf"
    is_coarse = not are_dates and usual == 0  # such as the years of monthly rows
    if is_even or is_coarse or (are_dates and round(usual) == 1 and _are_working_days(times, is_step)):
        return
    shared = " If rows that share a time belong to different sequences, set sequence_column." if not steps.min() else ""
    yield UserWarning(
        f"The rows of X are unevenly spaced, {steps.min():.4g} to {steps.max():.4g}{' days' * are_dates} apart, but "
        "each counts as one step. Make the times a column with reset_index(), and name it in time_column; with `step`, "
        "the fit sums over the skipped steps, as it does over a row of NaN. If each row is meant as one step, drop "
        f"the index with reset_index(drop=True).{shared}"
    )


def _as_numbers(index: Any) -> Array:
    """Return an index as floats, dates in days; NaN where it cannot be read."""
    if index.dtype.kind in "iuf":
        return index.to_numpy(float)
    stamps = index.to_timestamp() if index.inferred_type == "period" else index
    try:
        times = stamps.to_numpy("m8[ns]" if index.dtype.kind == "m" else "M8[us]")
    except ValueError:  # text such as 1954Q3
        return np.full(len(index), np.nan)
    return (times - np.zeros(1, times.dtype)) / np.timedelta64(1, "D")


def _are_working_days(times: Array, is_step: Array) -> bool:
    """Tell whether the times are the same five or six days of each week, but for a few holidays."""
    days = np.round(np.nan_to_num(times - np.nanmin(times))).astype(np.int64).astype("M8[D]")
    weekmask = [np.is_busday(days, weekmask=weekday).any() for weekday in np.eye(7, dtype=bool)]
    steps = np.busday_count(days[:-1], days[1:], weekmask=weekmask)[is_step]
    has_few_holidays = np.count_nonzero(steps > 1) <= max(2, _HOLIDAYS * len(steps))
    return not all(weekmask) and steps.min() == 1 and steps.max() <= 7 and bool(has_few_holidays)
