"""Parameters: named arrays, each with a prior and a chart to unconstrained coordinates."""

from skmarkov.parameters.base import Parameter
from skmarkov.parameters.circular import Circular
from skmarkov.parameters.dirichlet import LearnedSimplex
from skmarkov.parameters.entrywise import Distributed, Entrywise, Finite, Magnitude, Positive, Real
from skmarkov.parameters.matrices import Covariance, RootSimplex, Simplex
from skmarkov.parameters.space import ParameterSpace
from skmarkov.parameters.units import Units, integer_price

__all__ = [
    "Circular",
    "Covariance",
    "Distributed",
    "Entrywise",
    "Finite",
    "LearnedSimplex",
    "Magnitude",
    "Parameter",
    "ParameterSpace",
    "Positive",
    "Real",
    "RootSimplex",
    "Simplex",
    "Units",
    "integer_price",
]
