"""The recursions over time: compiled kernels, and the passes that feed them block by block."""

from skmarkov._recursions.kernels import compiled, walk
from skmarkov._recursions.passes import Block, Recursion, Trellis, lanes

__all__ = ["Block", "Recursion", "Trellis", "compiled", "lanes", "walk"]
