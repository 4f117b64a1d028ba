"""Pictures of fitted estimators. Needs the ``plot`` extra.

As in scikit-learn, ``Display.from_estimator(...)`` computes and draws, ``display.plot(ax=...)`` draws again, and the
display keeps ``ax_`` and ``figure_`` for further changes.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError('skmarkov.plot needs matplotlib. Install the `plot` extra: "skmarkov[plot]".') from error

from skmarkov.plot.curves import RateFunctionDisplay, TemperatureDisplay
from skmarkov.plot.parameters import PosteriorDisplay, TransitionDisplay
from skmarkov.plot.residuals import ResidualDisplay
from skmarkov.plot.series import ForecastDisplay, StateDisplay
from skmarkov.plot.transitions import CovariateDisplay, PrevalenceDisplay

__all__ = [
    "CovariateDisplay",
    "ForecastDisplay",
    "PosteriorDisplay",
    "PrevalenceDisplay",
    "RateFunctionDisplay",
    "ResidualDisplay",
    "StateDisplay",
    "TemperatureDisplay",
    "TransitionDisplay",
]
