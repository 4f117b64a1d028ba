"""Non-negative numbers whose exponent cannot overflow or underflow.

A wide number is stored as a complex one: a fraction, and a power of 2. The arithmetic here takes plain floats too, so
a loop that is written with it compiles for both.
"""

import math
from typing import Any

import numpy as np

from skmarkov._compiled import strict
from skmarkov._typing import Array


def to_floats(wide: Array) -> Array:
    """Round wide numbers to floats, which may be 0 or infinite."""
    with np.errstate(over="ignore"):
        return np.ldexp(wide.real, wide.imag.astype(np.int64))


def to_logs(wide: Array) -> Array:
    """Return the logarithms of wide numbers."""
    with np.errstate(divide="ignore"):
        return np.log(wide.real) + wide.imag * np.log(2)


@strict
def widen(value: Any) -> complex:
    """Return a float or a wide number as a wide number."""
    fraction, shift = math.frexp(value.real)
    return complex(fraction, value.imag + shift)


@strict
def like(value: Any, model: Any) -> Any:
    """Return `value` as the kind of number that `model` is."""
    if isinstance(model, complex):
        return widen(value)
    return value.real


@strict
def times(first: Any, second: Any) -> Any:
    if isinstance(first, complex):
        return widen(complex(first.real * second.real, first.imag + second.imag))
    return first * second


@strict
def over(first: Any, second: Any) -> Any:
    if isinstance(first, complex):
        return widen(complex(first.real / second.real, first.imag - second.imag))
    return first / second


@strict
def plus(first: Any, second: Any) -> Any:
    if isinstance(first, complex):
        if first.real == 0 or (second.real != 0 and second.imag > first.imag):
            first, second = second, first
        shift = int(min(max(second.imag - first.imag, -1100), 0))
        return complex(first.real + math.ldexp(second.real, shift), first.imag)
    return first + second
