"""The scales on which covariates act, and a level whose prior sits where the covariates do."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from skmarkov._typing import Array, Draws

MAX_LOG = 690.0  # the exponential of this is finite, and leaves room for a sum


class Link(NamedTuple):
    """A map from a mean to the real line, its `inverse`, and that inverse's `slope` as a function of the mean."""

    apply: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Array]


_TINY = np.exp(-MAX_LOG)
_ALMOST_ONE = 1 - np.finfo(float).epsneg
LINKS = {
    "identity": Link(np.asarray, np.asarray, np.ones_like),
    "log": Link(
        lambda mean: np.log(np.maximum(mean, _TINY)), lambda x: np.exp(np.clip(x, -MAX_LOG, MAX_LOG)), np.asarray
    ),
    "logit": Link(
        lambda mean: logit(np.clip(mean, _TINY, _ALMOST_ONE)),
        lambda x: np.clip(expit(x), _TINY, _ALMOST_ONE),
        lambda mean: mean * (1 - mean),
    ),
}


class Pivot(NamedTuple):
    """Says that a level is charted where the covariates are at their `middle` (P,), though it is reported at 0.

    There its prior means something, and it is nearly independent of the sibling parameter ``effect`` (..., P).
    """

    link: str
    middle: Array

    def moved(self, name: str, draws: Draws, fixed: Array, direction: int) -> Array:
        """Carry the free entries of the level `name` from the middle to 0 (`direction` -1), or back (+1)."""
        group, separator, _ = name.rpartition("__")
        pull = draws[f"{group}{separator}effect"] @ self.middle
        link = LINKS[self.link]
        level = draws[name]
        shifted = link.inverse(link.apply(level) + direction * (pull if pull.ndim == level.ndim else pull[:, None]))
        return np.where(np.isnan(fixed), shifted, level)
