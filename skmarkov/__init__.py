"""Bayesian inference for Markov and hidden dynamical models, with risk bounds."""

from skmarkov.gibbs import GibbsPosteriorSFT

__all__ = ["GibbsPosteriorSFT"]
