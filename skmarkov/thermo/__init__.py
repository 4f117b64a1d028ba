"""Thermodynamic formalism on shifts of finite type: pressure, Gibbs measures and families of potentials."""

from skmarkov.thermo.shifts import Shift, WordGraph

__all__ = ["Shift", "WordGraph"]
