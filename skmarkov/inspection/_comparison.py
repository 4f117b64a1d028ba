"""How much better one fit forecasts new data than another, with an interval that assumes no model."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skmarkov._checks import check_number
from skmarkov._typing import Array
from skmarkov.gibbs import GibbsPosteriorSFT
from skmarkov.inspection._access import check_estimator
from skmarkov.inspection._kinds import check_comparable
from skmarkov.tempered import TemperedVBMarkov

_OCTAVES = np.arange(-30, 61)
_CAPS = 4 * 2.0**_OCTAVES  # in nats; the likeliest is the best one for some thousands of ordinary steps
_CAP_WEIGHTS = 1 / (9 + _OCTAVES**2)
_CAP_PRICES = -np.log(_CAP_WEIGHTS / _CAP_WEIGHTS.sum())
_BLIND_CAP = 16.0  # the least cap when no step shows how far a fit can trail; each that does halves it


class Comparison:
    """The lead of one fit over another in one-step score, as :func:`compare` returns it. It prints as a sentence.

    Parameters
    ----------
    leads : ndarray of shape (n_steps,)
        The first fit's score of each step, less the second's.
    """

    def __init__(self, leads: Array) -> None:
        self.leads = leads

    def mean(self) -> float:
        """Return the mean lead, in nats a step: positive if the first fit forecast better."""
        with np.errstate(invalid="ignore"):  # each fit may have called some step impossible
            return float(self.leads.mean())

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """Return an interval for the mean over the steps of the lead to be expected, given the steps before.

        It holds with this probability however the data arose, and at all their lengths at once. See :meth:`caps`.
        """
        (low, _), (high, _) = self._ends(confidence)
        return low, -high

    def caps(self, confidence: float = 0.95) -> tuple[float, float]:
        """Return the least lead of a step that the lower end counts, and the greatest that the upper end counts.

        Every step that was seen lies between them. No data can exclude a rare step beyond, so it counts as the cap.
        """
        (_, behind), (_, ahead) = self._ends(confidence)
        return -behind, ahead

    def _ends(self, confidence: float) -> list[tuple[float, float]]:
        check_number(confidence, "confidence", 0, 1)
        return [_lower_bound(sign * self.leads, (1 - confidence) / 2) for sign in (1, -1)]

    def __repr__(self) -> str:
        low, high = self.interval()
        behind, ahead = self.caps()
        verdict = "the first is better" if low > 0 else "the second is better" if high < 0 else "either may be better"
        return (
            f"Over {len(self.leads):,} steps the first fit leads by {self.mean():.3g} nats a step.\n"
            f"With 95% confidence its expected lead is between {low:.3g} and {high:.3g}: {verdict}.\n"
            f"A step's lead counts down to {behind:.3g} for the lower end, and up to {ahead:.3g} for the upper."
        )


def compare(a: GibbsPosteriorSFT | TemperedVBMarkov, b: GibbsPosteriorSFT | TemperedVBMarkov, X: Any) -> Comparison:
    """Measure how much better `a` forecasts new data than `b`, without assuming that either is right.

    Read more in :doc:`/checking`.

    Parameters
    ----------
    a, b : fitted GibbsPosteriorSFT or TemperedVBMarkov
        For each column, both must give probabilities, or both densities, or both the same loss.
    X : array-like of shape (n_steps, n_columns), or a list of them
        Data that follow the training data or are independent of them, and that played no part in choosing either
        fit. The rows that both fits score are used.

    Returns
    -------
    Comparison
        With ``mean()`` and ``interval()`` of the lead of `a` in ``score_steps``.

    Examples
    --------
    >>> from skmarkov import TemperedVBMarkov, datasets
    >>> genome = datasets.load_lambda_phage().data
    >>> a, b = (TemperedVBMarkov(order=order).fit(genome[:10_000]) for order in (2, 0))
    >>> low, high = compare(a, b, genome[10_000:20_000]).interval()
    >>> low > 0
    True
    """
    for estimator in a, b:
        check_estimator(estimator)
        check_is_fitted(estimator)
    check_comparable(a, b, X)
    first, second = (_flat(estimator.score_steps(X)) for estimator in (a, b))
    is_scored = ~np.isnan(first) & ~np.isnan(second)
    if not is_scored.any():
        raise ValueError("X has no row that both fits score: every row is missing.")
    differ = first != second  # a step that both call impossible is a tie
    return Comparison(np.subtract(first, second, where=differ, out=np.zeros(len(first)))[is_scored])


def _lower_bound(leads: Array, risk: float) -> tuple[float, float]:
    """Bound from below the mean conditional expectation of ``max(lead, -cap)``; return the bound and the cap.

    For each cap, the product of (that + cap) over its conditional expectation is a supermartingale, and the mean of
    the expectations is at least their geometric mean. The price lets us take the best cap.
    """
    least = max(-leads.min(), _BLIND_CAP * 0.5 ** np.count_nonzero(leads < 0))
    best = -np.inf, np.inf
    for cap, price in zip(_CAPS[least < _CAPS], _CAP_PRICES[least < _CAPS], strict=True):
        growth = np.log1p(leads / cap).mean() - (price - np.log(risk)) / len(leads)
        best = max(best, (float(cap * np.expm1(growth)), float(cap)))
    return best


def _flat(scores: Any) -> Array:
    return np.concatenate(scores) if isinstance(scores, list) else scores.ravel()
