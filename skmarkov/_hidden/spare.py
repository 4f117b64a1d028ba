"""The parts of the posterior in which some symbols go unused.

An unused symbol's parameters roam as in the prior. Such a part can hold most of the mass and yet have no mode, so a
search for modes misses it. But it is the whole posterior of the model that bars those symbols, which has one.
"""

from dataclasses import replace

import numpy as np

from skmarkov._core.observations import Observations
from skmarkov._hidden.atoms import posterior_modes
from skmarkov._hidden.search import Search
from skmarkov._typing import Array
from skmarkov.inference.modes import Mode

_MAX_PARTS = 24
_NEGLIGIBLE = 8.0  # nats of mass
_HOPELESS = 40.0  # nats of height


def unused_parts(search: Search, data: Observations, main: Mode) -> list[Mode]:
    """Bar ever more symbols, starting from the `main` mode, for as long as the mass that is left matters."""
    symbols = set(range(search.model.n_symbols))
    parts: list[Mode] = []
    starts = {frozenset([k]): main.point for k in symbols}
    while starts and len(parts) < _MAX_PARTS and search.model.has_symbol_parameters:
        wider: dict[frozenset[int], Array] = {}
        for barred, start in starts.items():
            if (part := _part(search, data, barred, start, main)) and part.log_mass > main.log_mass - _NEGLIGIBLE:
                parts.append(part)
                wider |= {barred | {k}: part.point for k in symbols - barred}
        starts = wider
    return sorted(parts, key=lambda part: -part.log_mass)[:_MAX_PARTS]


def _part(search: Search, data: Observations, barred: frozenset[int], start: Array, main: Mode) -> Mode | None:
    model = replace(search.model, barred=tuple(barred))
    log_density = model.log_posterior(data)
    if log_density(start[None])[0] == -np.inf:
        return None
    points, values = Search(model, search.symmetry, search.rng, search.report).climb(start[None], data, main.value)
    return posterior_modes(model.space, log_density, points)[0] if values[0] > main.value - _HOPELESS else None
