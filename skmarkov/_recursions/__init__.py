"""The recursions over time: compiled kernels, and the passes that feed them block by block."""

from skmarkov._recursions.passes import Block, Recursion, Trellis
from skmarkov._recursions.paths import walk

__all__ = ["Block", "Recursion", "Trellis", "walk"]
