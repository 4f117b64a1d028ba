"""The kinds of transition. Each is one class, which serves both estimators."""

from skmarkov._core.dynamics.base import Dynamics
from skmarkov._core.dynamics.logit import LogitMeasures
from skmarkov._core.dynamics.measures import GibbsMeasures, MarkovMeasures
from skmarkov._core.dynamics.structure import Structure

__all__ = ["Dynamics", "GibbsMeasures", "LogitMeasures", "MarkovMeasures", "Structure"]
