"""Bayesian inference for Markov and hidden dynamical models, with risk bounds."""
