"""The kinds of transition. Each is one class, which serves both estimators."""

from skmarkov._hidden.dynamics.base import Dynamics
from skmarkov._hidden.dynamics.logit import LogitMeasures
from skmarkov._hidden.dynamics.measures import GibbsMeasures, MarkovMeasures
from skmarkov._hidden.dynamics.structure import Structure

__all__ = ["Dynamics", "GibbsMeasures", "LogitMeasures", "MarkovMeasures", "Structure"]
