"""Bayesian inference for Markov and hidden dynamical models, with risk bounds."""

from skmarkov.gibbs import GibbsPosteriorSFT
from skmarkov.tempered import TemperedVBMarkov

__all__ = ["GibbsPosteriorSFT", "TemperedVBMarkov"]
