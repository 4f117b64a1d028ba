"""Models of an observed chain, for :class:`~skmarkov.TemperedVBMarkov`."""

from skmarkov.models.autoregression import Autoregression
from skmarkov.models.base import ChainModel
from skmarkov.models.birth_death import BirthDeath
from skmarkov.models.categorical import CategoricalChain
from skmarkov.models.context_tree import ContextTree
from skmarkov.models.kernel import Kernel

MODELS = {"birth_death": BirthDeath, "categorical": CategoricalChain, "autoregressive": Autoregression}

__all__ = ["MODELS", "Autoregression", "BirthDeath", "CategoricalChain", "ChainModel", "ContextTree", "Kernel"]
