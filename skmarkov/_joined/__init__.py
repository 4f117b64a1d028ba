"""Transitions times emissions, as a model of an observed chain."""

from skmarkov._joined.labels import LabelChain
from skmarkov._joined.model import JoinedChain
from skmarkov._joined.queue import QueueChain
from skmarkov._joined.values import EmissionChain

__all__ = ["EmissionChain", "JoinedChain", "LabelChain", "QueueChain"]
