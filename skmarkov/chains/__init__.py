"""Exact properties of Markov chains. Every function takes a batch of chains on the leading axes."""

from skmarkov.chains._stationary import stationary

__all__ = ["stationary"]
