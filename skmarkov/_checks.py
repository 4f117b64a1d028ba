"""Checks of users' settings."""

import warnings
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

MAX_NUMBERS = 250_000_000  # in one array: 2 GB


def check_number(value: Any, name: str, low: float, high: float = np.inf, closed: str = "neither") -> None:
    """Check that a setting is a real number in an interval; `check_scalar` alone lets NaN through."""
    check_scalar(value, name, Real, min_val=low, max_val=high, include_boundaries=closed)
    if np.isnan(value):
        raise ValueError(f"{name} is NaN; it must be a number between {low} and {high}.")


def check_count(value: Any, name: str, most: int | None = None) -> int:
    """Check that a setting is a whole number from 1 to `most`, and return it."""
    return int(check_scalar(value, name, Integral, min_val=1, max_val=most))


def check_numbers(count: int, remedy: str, most: int = MAX_NUMBERS) -> None:
    """Refuse to make an array of `count` numbers, if they are too many."""
    if count > most:
        raise ValueError(f"This needs an array of {count:,} numbers, past the limit of {most:,}. {remedy}")


def check_option(value: Any, name: str, options: Collection[str]) -> None:
    """Check that a setting is one of some strings."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_seams(n_seams: int, n_moves: int, found: str, remedy: str, stacklevel: int) -> None:
    """Warn of impossible moves that are as rare as the seams that cross-validation leaves; refuse more."""
    if n_seams > max(min(2, n_moves / 8), n_moves / 100):
        raise ValueError(f"{found} {remedy}, or pass separate sequences as a list.")
    warnings.warn(f"{found} Each starts a new sequence.", UserWarning, stacklevel=stacklevel + 1)
