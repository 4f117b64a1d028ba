"""Read the user's containers, so that all other code sees only values and sequence offsets."""

from skmarkov._sequences.cells import holds_several
from skmarkov._sequences.containers import read
from skmarkov._sequences.table import Table

__all__ = ["Table", "holds_several", "read"]
