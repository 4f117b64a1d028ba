"""Recognise text that is probably not a set of labels, or not a clean one, and say how to fix it."""

import re
import unicodedata
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from skmarkov._sequences.columns import FEW, GLANCE, MISSING, Column, Labels, as_column, show
from skmarkov._typing import Array

_NUMERAL = re.compile(r"\W*\d.*")  # starts with a digit, signs apart
_DECIMAL = re.compile(r"\W*(?!0\d)\d+([.,]\d+)+([eE].?\d+)?\W*")  # a leading zero marks a code
_DATE = re.compile(r"\d{1,4}([-/.: ])\w{1,3}\1(\d\d){1,2}([ T].*)?")
_NO_VALUE = re.compile(r"(?i)\W*(n\W?a|nan|null|missing|\?)\W*")
_DECLARE = "If the labels are meant, declare them with pandas.Categorical(..., ordered=True) or polars.Enum."
_MARGIN = 3  # rows at either end of a table
_RARE = 0.05  # of the rows


def doubts(column: Column, name: str | None, offsets: Array) -> Iterator[Exception]:
    """Yield the errors and warnings that a column earns, if it holds text that the user did not declare."""
    if isinstance(column, Labels) and column.is_text and not column.declared:
        yield from _Text(column, name, offsets).doubts()


def doubt_ids(ids: Array | None) -> Iterator[Exception]:
    """Yield a warning for ids that would split one sequence, or join the rows that have none."""
    if ids is not None and all(isinstance(value, str) for value in ids[:GLANCE]):
        column = as_column("The sequence column", ids[:GLANCE]).encoded
        yield from _Text(column, None, np.array([0, len(column)])).slips()


class _Text:
    """The labels of a column of text, with the rules that judge them. Each rule yields an error or a warning."""

    def __init__(self, column: Labels, name: str | None, offsets: Array) -> None:
        self.column = column
        self.name = name
        self.offsets = offsets
        self.labels = [text.decode("latin-1") if isinstance(text, bytes) else text for text in column.labels.tolist()]
        self.counts = np.bincount(column.index + 1, minlength=len(self.labels) + 1)[1:]
        self.n_rows = self.counts.sum()

    def doubts(self) -> Iterator[Exception]:
        yield from self._numerals()
        yield from self._unrepeated()
        if not self._is_prose():
            yield from self._strays()
            yield from self.slips()

    def _doubt(self, message: str, is_certain: bool = False) -> Exception:
        return (ValueError if is_certain else UserWarning)(f"{self.column.title} {message} {_DECLARE}")

    def _matching(self, pattern: re.Pattern[str]) -> list[str]:
        return list(filter(pattern.fullmatch, self.labels))

    def _is_prose(self) -> bool:
        """Tell letters or words, among which any spelling may occur, from a set of codes."""
        return len(self.labels) > FEW and (np.mean(self.counts == 1) > 0.2 or max(map(len, self.labels)) == 1)

    def _numerals(self) -> Iterator[Exception]:
        """Labels that start with a digit are numbers or dates, unless they are few or plain codes that recur."""
        numerals = self._matching(_NUMERAL)
        if 2 * len(numerals) <= len(self.labels):
            return
        if 2 * len(dates := self._matching(_DATE)) > len(self.labels):
            yield self._doubt(
                f"holds dates or times, such as {show(dates)}. Set time_column to it, or leave it out.", True
            )
        words = sorted(set(self.labels).difference(numerals))
        decimals = self._matching(_DECIMAL)
        has_marker = any(_NO_VALUE.fullmatch(word) or not re.search(r"\w", word) for word in words)
        are_many = len(numerals) > max(FEW, 4 * len(words))
        is_certain = bool(decimals) or has_marker or (are_many and 4 * len(numerals) > self.n_rows)
        if is_certain or (are_many and not all(label.lstrip("-").isdigit() for label in self.labels)):
            among = f", among other text: {show(words)}" if words else ""
            yield self._doubt(
                f"holds numbers read as text, such as {show(decimals or numerals)}{among}. Convert it to numbers, or "
                "read the file again with its decimal mark, thousands separator, missing-value marker and header "
                "row. If they are dates or ids, leave the column out.",
                is_certain,
            )

    def _unrepeated(self) -> Iterator[Exception]:
        """Labels that hardly ever recur are ids, dates, or whole sequences spelled in a few letters."""
        n_labels = len(self.labels)
        are_spelled = len(set().union(*self.labels)) < np.mean(list(map(len, self.labels)))
        share = 0.5 if are_spelled else 0.9
        if (n_labels >= FEW and n_labels > share * self.n_rows) or (are_spelled and n_labels == self.n_rows):
            yield self._doubt(
                f"has {n_labels} different labels in {self.n_rows} rows, such as {show(self.labels)}, and each would "
                "be a state. If they are ids or dates, leave the column out. If each string is a whole sequence, pass "
                "[np.array(list(s)) for s in strings].",
                True,
            )

    def _strays(self) -> Iterator[Exception]:
        """A rare label that is in no move, repeats the header, or frames the table, is not from a step."""
        index = self.column.index
        alone = index[self.offsets[:-1][np.diff(self.offsets) == 1]]
        is_unmoved = np.bincount(alone + 1, minlength=len(self.labels) + 1)[1:] == self.counts
        is_header = np.array(self.labels) == (self.name or "").strip()
        is_rare = self.counts <= max(1, _RARE * self.n_rows)
        reasons = {
            "repeats the header": is_header & is_rare & (self.n_rows > FEW or is_unmoved.any()),
            "is in no move": is_unmoved & is_rare & (2 * len(alone) < len(index)),
            "occurs only at the edge of the table": self._framing(),
        }
        for reason, is_stray in reasons.items():
            if is_stray.any():
                yield self._doubt(
                    f"holds {show(self.column.labels[is_stray])}, which {reason}, and counts as a label. If it "
                    "comes from a title, a header row or a footnote, drop that row."
                )
                return

    def _framing(self) -> Array:
        """Tell which labels occur once, where a title would or, if they look odd, where a footnote would."""
        is_single = self.counts == 1
        present = self.column.index[self.column.index != MISSING]
        if self.n_rows <= FEW or is_single[present[_MARGIN:-_MARGIN]].any():
            return np.zeros_like(is_single)
        usual = [self.labels[label] for label in np.flatnonzero(self.counts > 1)]
        is_odd = np.strings.str_len(self.labels) > 2 * max(map(len, usual))
        if all(map(_NUMERAL.fullmatch, usual)):
            is_odd |= [not _NUMERAL.fullmatch(label) for label in self.labels]
        is_odd[present[0]] = True
        return is_single & is_odd

    def slips(self) -> Iterator[Exception]:
        """Among codes, a marker of a missing value, a blank, or a second spelling is seldom meant as a label."""
        if markers := self._matching(_NO_VALUE):
            yield self._doubt(f"holds {show(markers)} as a label. If it marks a missing value, replace it with None.")
        if blanks := [label for label in self.labels if label.isspace()]:
            yield self._doubt(
                f"holds a space or a line break, {show(blanks)}, among single characters, and it counts as a label. "
                "Remove it, or replace it with None if it marks a missing value."
            )
        spellings: dict[str, str] = {}
        for label in self.labels:
            if (other := spellings.setdefault(_fold(label), label)) != label:
                yield self._doubt(
                    f"has labels that differ only in letter case, spacing or typography, such as {other!r} and "
                    f"{label!r}. If they are one label, spell them alike, for example with .str.lower()."
                )
                return


def _fold(label: Any) -> str:
    """Return what is left of a label without its letter case, spacing, Unicode form and final full stop."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).removesuffix(".") or label


def check_unseen(column: Labels, labels: Any) -> None:
    """Warn of an unseen label that is a known one in another spelling or type."""
    unseen = column.labels[column.positions(labels) == len(labels)].tolist()
    if not unseen or column.declared:
        return
    known = {_fold(label): label for label in np.asarray(labels, dtype=object).tolist()}
    if len(known) < len(labels):  # training told such spellings apart
        return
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
