"""The integral of a density from its own draws and those of a guide: optimal bridge sampling."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from skmarkov._draws import log_sum_exp
from skmarkov._typing import Array


class Evidence(NamedTuple):
    """An estimate of the logarithm of an integral, and its standard error."""

    value: float
    error: float


def bridge(at_own: Array, at_guides: Array) -> Evidence:
    """Estimate the log integral of p, given log(p / q) at independent draws from p and from a normalised q.

    It is the offset at which a logistic regression tells the two sets apart best, and the error follows from how
    far they overlap.
    """
    at_own = at_own[np.isfinite(at_own)]
    from_above = float(np.log(len(at_own)) - log_sum_exp(-at_own))
    from_below = float(log_sum_exp(at_guides) - np.log(len(at_guides)))
    if from_below == -np.inf:
        return Evidence(from_above, np.inf)
    odds = np.log(len(at_own) / len(at_guides))

    def imbalance(value: float) -> float:
        """Compare, in logarithms, the draws of each set that would be taken for the other's."""
        as_own = log_sum_exp(-np.logaddexp(0, value - odds - at_guides))
        return float(as_own - log_sum_exp(-np.logaddexp(0, at_own + odds - value)))

    value = brentq(imbalance, min(from_below, from_above) - 50, max(from_below, from_above) + 50, xtol=1e-4)
    chances = expit(np.r_[at_own, at_guides] + odds - value)
    overlap = max(chances @ (1 - chances), 1e-12)
    error = np.sqrt(max(1 / overlap - 1 / len(at_own) - 1 / len(at_guides), 0))
    # Without overlap, all that is known is that one estimate tends to lie above the truth and the other below.
    return Evidence(value, float(min(error, 1 + abs(from_above - from_below) / 2)))
