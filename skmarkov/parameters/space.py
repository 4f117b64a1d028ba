"""All the parameters of a model as one vector."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from skmarkov._checks import check_numbers
from skmarkov._sequences.labelled import by_label, is_labelled, labels_of
from skmarkov._typing import Array, Draws, Seed
from skmarkov.parameters.base import Parameter
from skmarkov.parameters.entrywise import MAX_ATOMS, Finite


class ParameterSpace(Mapping[str, Parameter]):
    """Named parameters under the user's priors and fixed values, charted by one vector of coordinates.

    Parameters
    ----------
    parameters : dict of str to Parameter
        The model's parameters with their default priors.
    prior, fixed : dict, optional
        The user's priors and known values, keyed by name.
    coords : dict of str to sequence, optional
        The labels along each axis that the parameters name in their ``dims``. A frame, a Series or a dict among the
        priors and known values is matched to them by name.

    Attributes
    ----------
    size : int
        The number of coordinates.
    slices : dict of str to slice
        Where each parameter's coordinates lie.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        prior: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        coords: Mapping[str, Any] | None = None,
    ) -> None:
        priors = _by_name("prior", prior, parameters, coords or {})
        values = _by_name("fixed", fixed, parameters, coords or {})
        self.parameters = {}
        self.slices = {}
        self.size = 0
        for name, default in parameters.items():
            try:
                self.parameters[name] = default.given(priors.get(name), values.get(name))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"The `prior` or `fixed` value of {name!r} is invalid: {error}.") from error
            self.slices[name] = slice(self.size, self.size + self[name].size)
            self.size = self.slices[name].stop

    def __getitem__(self, name: str) -> Parameter:
        return self.parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters)

    def __len__(self) -> int:
        return len(self.parameters)

    @property
    def price(self) -> float:
        """Nats that a bound must pay for the priors that were scaled from the data."""
        return float(sum(parameter.price for parameter in self.values()))

    def constrain(self, points: Array) -> Draws:
        """Map coordinates (m, size) to a dict of values, draws first."""
        draws = {name: self[name].constrain(points[:, where]) for name, where in self.slices.items()}
        return {name: self._sheared(name, draws, 1) for name in self}

    def _sheared(self, name: str, draws: Draws, sign: int) -> Array:
        """Add to a parameter what the others give it, or with `sign` -1 take that away."""
        parameter = self[name]
        if parameter.pivot is not None:
            return parameter.pivot.moved(name, draws, parameter.fixed, -sign)
        return draws[name] + sign * parameter.offset(draws)

    def unconstrain(self, draws: Draws) -> Array:
        """Map a dict of values, draws first, to coordinates (m, size)."""
        return np.hstack([self[name].unconstrain(self._sheared(name, draws, -1)) for name in self])

    def log_density_terms(self, points: Array) -> Array:
        """Return the independent terms (m, n_terms) of the log prior density of coordinates (m, size)."""
        return np.hstack([self[name].log_density(points[:, where]) for name, where in self.slices.items()])

    def log_density(self, points: Array) -> Array:
        """Return the log prior density (m,) of coordinates (m, size)."""
        return self.log_density_terms(points).sum(1)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw coordinates (n_draws, size) from the prior."""
        return np.hstack([parameter.draw(n_draws, rng) for parameter in self.values()])

    def check_draws(self, size: int) -> None:
        """Refuse more draws than memory is likely to hold."""
        check_numbers(size * sum(math.prod(parameter.shape) for parameter in self.values()), "Lower `size`.")

    def sample(self, size: int = 1, random_state: Seed = None) -> Draws:
        """Draw a dict of values, draws first, from the prior."""
        self.check_draws(size)
        return self.constrain(self.draw(size, np.random.default_rng(random_state)))

    def atoms(self) -> tuple[Array, Array] | None:
        """Return every point (m, size) and its log prior mass (m,) if the space is a small finite set, else None."""
        entries = [parameter for parameter in self.values() for _ in range(parameter.size)]
        finite = [entry for entry in entries if isinstance(entry, Finite)]
        if len(finite) < len(entries) or sum(np.log(len(entry.atoms)) for entry in finite) > np.log(MAX_ATOMS):
            return None
        points, log_mass = np.zeros((1, 0)), np.zeros(1)
        for entry in finite:
            points = np.c_[
                points.repeat(len(entry.atoms), axis=0), np.tile(entry._coordinate(entry.atoms), len(points))
            ]
            log_mass = np.add.outer(log_mass, np.log(entry.masses)).ravel()
        return points, log_mass


def _by_name(
    argument: str, given: Mapping[str, Any] | None, parameters: Mapping[str, Parameter], coords: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Check the keys of `prior` or `fixed`, and put labelled values in the order of `coords`."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"`{argument}` must be a dict keyed by {list(parameters)}; got {given!r}.")
    if unknown := [name for name in given if name not in parameters]:
        raise ValueError(f"`{argument}` names {unknown}, but this model's parameters are {list(parameters)}.")
    return {name: _matched(value, parameters[name], coords, f"{argument}[{name!r}]") for name, value in given.items()}


def _matched(value: Any, parameter: Parameter, coords: Mapping[str, Any], title: str) -> Any:
    """Match a labelled value, or the labelled arguments of a frozen distribution, to a parameter's axes."""
    if hasattr(value, "dist") and hasattr(value, "kwds") and any(map(is_labelled, [*value.args, *value.kwds.values()])):
        args = [_matched(argument, parameter, coords, title) for argument in value.args]
        kwds = {name: _matched(argument, parameter, coords, title) for name, argument in value.kwds.items()}
        return value.dist(*args, **kwds)
    if not is_labelled(value):
        return value
    dims = parameter.dims or [""] * len(parameter.shape)
    axes = [coords.get(dim) if length > 1 else None for dim, length in zip(dims, parameter.shape, strict=True)]
    long_axes = [axis for axis, length in zip(axes, parameter.shape, strict=True) if length > 1]
    leaves_out_short_axes = len(labels_of(value, title)) <= len(long_axes)
    return by_label(value, long_axes if leaves_out_short_axes else axes, title)
