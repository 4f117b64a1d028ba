"""The recursions over time: compiled kernels, and the passes that feed them block by block."""

from skmarkov._recursions.passes import Block, Course, Recursion, Trellis
from skmarkov._recursions.paths import walk

__all__ = ["Block", "Course", "Recursion", "Trellis", "walk"]
