"""The recursions over time: compiled kernels, and the passes that feed them block by block."""

from skmarkov._recursions.kernels import compiled, walk

__all__ = ["compiled", "walk"]
