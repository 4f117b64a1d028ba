"""`Record` lives in `skmarkov.bounds.record`."""

from skmarkov.bounds.record import Record

__all__ = ["Record"]
