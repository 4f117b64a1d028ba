"""Losses that judge data by a hidden symbol, for :class:`~skmarkov.GibbsPosteriorSFT`."""

from skmarkov.losses.autoregressive import Autoregressive, SwitchingMean
from skmarkov.losses.base import Loss, Setting
from skmarkov.losses.columns import ByColumns
from skmarkov.losses.counts import Poisson
from skmarkov.losses.custom import Custom, Observed
from skmarkov.losses.gaussian import Gaussian
from skmarkov.losses.labels import Categorical, Direct, ZeroOne
from skmarkov.losses.location import Absolute, Huber, Squared, StudentT

__all__ = [
    "Absolute",
    "Autoregressive",
    "ByColumns",
    "Categorical",
    "Custom",
    "Direct",
    "Gaussian",
    "Huber",
    "Loss",
    "Observed",
    "Poisson",
    "Setting",
    "Squared",
    "StudentT",
    "SwitchingMean",
    "ZeroOne",
]
