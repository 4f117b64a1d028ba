"""Losses that judge data by a hidden symbol, for :class:`~skmarkov.GibbsPosteriorSFT`."""

from skmarkov.losses.amounts import Beta, Gamma, LogNormal
from skmarkov.losses.angles import VonMises
from skmarkov.losses.autoregressive import Autoregressive, SwitchingMean
from skmarkov.losses.base import Loss, Setting
from skmarkov.losses.columns import ByColumns
from skmarkov.losses.counts import Bernoulli, Multinomial, NegativeBinomial, Poisson
from skmarkov.losses.custom import Custom, Observed
from skmarkov.losses.distribution import Distribution
from skmarkov.losses.gaussian import Gaussian
from skmarkov.losses.labels import Categorical, Direct, ZeroOne
from skmarkov.losses.location import Absolute, Huber, Squared, StudentT
from skmarkov.losses.mixture import Mixture
from skmarkov.losses.regression import Regression
from skmarkov.losses.zeros import ZeroInflated

__all__ = [
    "Absolute",
    "Autoregressive",
    "Bernoulli",
    "Beta",
    "ByColumns",
    "Categorical",
    "Custom",
    "Direct",
    "Distribution",
    "Gamma",
    "Gaussian",
    "Huber",
    "LogNormal",
    "Loss",
    "Mixture",
    "Multinomial",
    "NegativeBinomial",
    "Observed",
    "Poisson",
    "Regression",
    "Setting",
    "Squared",
    "StudentT",
    "SwitchingMean",
    "VonMises",
    "ZeroInflated",
    "ZeroOne",
]
