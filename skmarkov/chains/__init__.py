"""Exact properties of Markov chains. Every function takes a batch of chains on the leading axes."""

from skmarkov.chains._hitting import (
    absorption_probability,
    absorption_time,
    hitting_probability,
    hitting_time,
    stay_duration,
    survival,
)
from skmarkov.chains._mixing import alpha_mixing, beta_mixing, spectral_gap
from skmarkov.chains._stationary import stationary, time_share
from skmarkov.chains._structure import communicating_classes, period, recurrent_states
from skmarkov.chains.autoregressive import AR1Chain
from skmarkov.chains.base import Chain, Drift
from skmarkov.chains.birth_death import RecurrentBirthDeathChain, birth_death_transition
from skmarkov.chains.finite import FiniteChain

__all__ = [
    "AR1Chain",
    "Chain",
    "Drift",
    "FiniteChain",
    "RecurrentBirthDeathChain",
    "absorption_probability",
    "absorption_time",
    "alpha_mixing",
    "beta_mixing",
    "birth_death_transition",
    "communicating_classes",
    "hitting_probability",
    "hitting_time",
    "period",
    "recurrent_states",
    "spectral_gap",
    "stationary",
    "stay_duration",
    "survival",
    "time_share",
]
