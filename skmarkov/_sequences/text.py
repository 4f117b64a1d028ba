"""Recognise text that is probably not a set of labels, or not a clean one, and say how to fix it."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from skmarkov._sequences.columns import MISSING, Column, Labels, show
from skmarkov._typing import Array

FEW = 20  # up to this many distinct values look like codes
YEAR_FIRST = re.compile(r"\d{4}([-/]\d\d([-/]\d\d([ T][\d:.]+)?)?|-?Q[1-4])")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"{YEAR_FIRST.pattern}|\d\d?[-/.]\d\d?[-/.]\d{{4}}.*|\d\d?/\d\d?/\d\d|\d\d?:\d\d:\d\d.*"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d.*|{_MONTH} (\d\d?, )?\d{{4}}.*"
)
_INTEGER = re.compile(r"[-+−]?(0|[1-9]\d*)")  # a leading zero marks a code
_NUMBER = re.compile(r"(?!0\d)[-+−(]?[$€£]?\s?-?(\d+([.,'’\s]\d+)*|[.,]\d+)([eE][-+]?\d+)?\s?[%$€£)]?")
_WITH_UNIT = re.compile(r"[-+−]?[\d.,]*\d\s?((?:[^\W\d]|°)\S*)")
_NO_VALUE = {"NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "null", "NULL"}
_NO_NUMBER = {"?", ".", "-", "--", "–", "—", "None", "missing"}
_DECLARE = (
    "If the labels are meant as they stand, declare them with pandas.Categorical(..., ordered=True) or polars.Enum, "
    "or encode them as integers."
)


def check_text(column: Column) -> None:
    """Refuse doubtful text, unless the user declared its labels."""
    if not isinstance(column, Labels) or column.labels.dtype.kind not in "US" or column.declared:
        return
    labels = [label.decode("latin-1") if isinstance(label, bytes) else label for label in column.labels.tolist()]
    rows = column.index[column.index != MISSING]
    for doubts in (_doubt_dates, _doubt_numbers, _doubt_units, _doubt_header, _doubt_repeats, _doubt_spelling):
        for doubt in doubts(labels, rows):
            raise ValueError(f"{column.title} {doubt} {_DECLARE}")
    if blanks := [label for label in labels if label.isspace()]:
        warnings.warn(
            f"{column.title} holds a space or a line break, {show(blanks)}, among single characters, and it counts "
            f"as a label. Remove it, or replace it with None if it marks a missing value. {_DECLARE}",
            UserWarning,
            stacklevel=4,
        )


def _doubt_dates(labels: list[str], rows: Array) -> Iterator[str]:
    dates = list(filter(_DATE.fullmatch, labels))
    if 2 * len(dates) > len(labels):
        yield f"holds dates or times, such as {show(dates)}. Sort the rows by it, oldest first, and leave it out."


def _doubt_numbers(labels: list[str], rows: Array) -> Iterator[str]:
    numbers = list(filter(_NUMBER.fullmatch, labels))
    if 2 * len(numbers) <= len(labels):
        return
    words = sorted(set(labels).difference(numbers))
    fractions = [number for number in numbers if not _INTEGER.fullmatch(number)]
    measured = len(numbers) > FEW and (words or 4 * len(numbers) > len(rows))
    if fractions or measured or _NO_NUMBER.intersection(words):
        among = f", among other text: {show(words)}" if words else ""
        yield (
            f"holds numbers read as text, such as {show(fractions or numbers)}{among}. Convert it to numbers, or read "
            "the file again with its decimal mark, thousands separator, missing-value marker and header row."
        )


def _doubt_units(labels: list[str], rows: Array) -> Iterator[str]:
    units = Counter(match[1] for match in map(_WITH_UNIT.fullmatch, labels) if match)
    for unit, count in units.most_common(1):
        if count > max(FEW, len(labels) / 2):
            yield f"holds numbers read as text, with the unit {unit!r}. Remove the unit and convert them to numbers."


def _doubt_header(labels: list[str], rows: Array) -> Iterator[str]:
    first = labels[rows[0]]
    if len(rows) <= FEW or first[0].isdigit() or rows[0] in rows[1:]:
        return
    repeated = np.flatnonzero(np.bincount(rows) > 1)
    if len(repeated) and all(labels[i][0].isdigit() for i in repeated):
        yield (
            f"starts with {first!r}, which never recurs and looks like a title or a header row. "
            "Read the file again, skipping the lines above the header."
        )


def _doubt_repeats(labels: list[str], rows: Array) -> Iterator[str]:
    longest, n_letters = max(map(len, labels)), len(set("".join(labels)))
    spelled_out = len(labels) == len(rows) and (longest >= FEW or (longest >= 4 and n_letters <= 5))
    if spelled_out or (len(labels) >= FEW and len(labels) > 0.9 * len(rows)):
        yield (
            f"has {len(labels)} different labels in {len(rows)} rows, such as {show(labels)}, and each would be a "
            "state. If they are ids or dates, leave the column out. If each string is a whole sequence, pass "
            "[np.array(list(s)) for s in strings]."
        )


def _doubt_spelling(labels: list[str], rows: Array) -> Iterator[str]:
    markers = sorted(_NO_VALUE.intersection(labels))
    if markers:
        yield f"holds the text {show(markers)}, which usually marks a missing value. Replace it with None."
    spellings: dict[str, str] = {}
    for label in labels:
        other = spellings.setdefault(_fold(label), label)
        if other != label:
            yield (
                f"has labels that differ only in letter case, spacing or typography, such as {other!r} and {label!r}. "
                "If they are one label, spell them alike, for example with .str.lower()."
            )


def _fold(label: Any) -> str:
    """Return what is left of a label without its letter case, spacing, Unicode form and final full stop."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).removesuffix(".") or label


def check_unseen(column: Labels, labels: Any) -> None:
    """Warn of an unseen label that is a known one in another spelling or type."""
    unseen = column.labels[column.positions(labels) == len(labels)].tolist()
    if not unseen or column.declared:
        return
    known = {_fold(label): label for label in np.asarray(labels, dtype=object).tolist()}
    for label in unseen:
        if _fold(label) in known:
            warnings.warn(
                f"{column.title} holds {label!r}, which counts as unseen, though it differs from the known label "
                f"{known[_fold(label)]!r} only in letter case, spacing or type. "
                "If they are one label, write them alike.",
                UserWarning,
                stacklevel=4,
            )
            return
