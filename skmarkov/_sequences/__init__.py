"""Read the user's containers, so that all other code sees only values and sequence offsets."""

from skmarkov._sequences.cells import holds_several
from skmarkov._sequences.containers import read
from skmarkov._sequences.sequences import Sequences

__all__ = ["Sequences", "holds_several", "read"]
