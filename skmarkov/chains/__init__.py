"""Exact properties of Markov chains. Every function takes a batch of chains on the leading axes.

A transition matrix may be an array, a sparse matrix, or a labelled frame or dict, whose results are labelled too. One
of shape (n_states ** order, n_states) is a chain of that order, and one whose rows sum to 0 is the generator of a chain
in continuous time. See :doc:`/chains`.
"""

from skmarkov.chains._hitting import (
    absorption_probability,
    absorption_time,
    committor,
    expected_visits,
    hitting_probability,
    hitting_time,
    stay_duration,
    survival,
)
from skmarkov.chains._mixing import alpha_mixing, beta_mixing, mixing_time, rho_mixing
from skmarkov.chains._reading import square_matrix
from skmarkov.chains._spectrum import spectral_gap, timescales
from skmarkov.chains._stationary import stationary, time_share
from skmarkov.chains._structure import communicating_classes, period, recurrent_states
from skmarkov.chains.autoregressive import AR1Chain, SquareDrift
from skmarkov.chains.base import Chain, Drift
from skmarkov.chains.birth_death import RecurrentBirthDeathChain, birth_death_transition
from skmarkov.chains.finite import FiniteChain
from skmarkov.chains.higher_order import ARChain

__all__ = [
    "AR1Chain",
    "ARChain",
    "Chain",
    "Drift",
    "FiniteChain",
    "RecurrentBirthDeathChain",
    "SquareDrift",
    "absorption_probability",
    "absorption_time",
    "alpha_mixing",
    "beta_mixing",
    "birth_death_transition",
    "committor",
    "communicating_classes",
    "expected_visits",
    "hitting_probability",
    "hitting_time",
    "mixing_time",
    "period",
    "recurrent_states",
    "rho_mixing",
    "spectral_gap",
    "square_matrix",
    "stationary",
    "stay_duration",
    "survival",
    "time_share",
    "timescales",
]
