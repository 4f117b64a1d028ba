"""Thermodynamic formalism on shifts of finite type: pressure, Gibbs measures and families of potentials."""

from skmarkov.thermo.families import Custom, Ising, Linear, LongRange, PotentialFamily
from skmarkov.thermo.measures import GibbsMeasure, MarkovMeasure
from skmarkov.thermo.potentials import Potential
from skmarkov.thermo.shifts import Shift, WordGraph
from skmarkov.thermo.transfer import MarkovChains, markov_chains, stationary_laws

__all__ = [
    "Custom",
    "GibbsMeasure",
    "Ising",
    "Linear",
    "LongRange",
    "MarkovChains",
    "MarkovMeasure",
    "Potential",
    "PotentialFamily",
    "Shift",
    "WordGraph",
    "markov_chains",
    "stationary_laws",
]
