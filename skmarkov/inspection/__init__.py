"""Questions about a fitted estimator: how well it fits, which of two forecasts better, and what its hidden path did.

Read more in :doc:`/checking`. For questions about the dynamics, such as how long a stay lasts, give a function of
:mod:`skmarkov.chains` to ``posterior_.apply``.
"""

from skmarkov.inspection._comparison import Comparison, compare
from skmarkov.inspection._maximum import maximum_likelihood
from skmarkov.inspection._paths import change_time, time_share
from skmarkov.inspection._residuals import residuals

__all__ = ["Comparison", "change_time", "compare", "maximum_likelihood", "residuals", "time_share"]
