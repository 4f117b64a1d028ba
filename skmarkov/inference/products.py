"""Variational families as products of factors, and the member of each that matches a mode and its curvature."""

from dataclasses import dataclass, replace
from functools import singledispatch
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from skmarkov._typing import Array
from skmarkov.inference.factors import Dirichlet, Factor, Gamma, Gaussian
from skmarkov.parameters import Distributed, Parameter, ParameterSpace, Positive, Simplex
from skmarkov.parameters.bounded import Interval, StationaryCoefficients
from skmarkov.parameters.generator import Generator

_MAX_SHEARED = 256


@dataclass(frozen=True, eq=False)
class Product:
    """Independent factors that together cover all the coordinates, and perhaps a shear that correlates them.

    A draw v of the factors becomes ``v + shear @ (v - centre)``, which keeps volume.
    """

    factors: tuple[Factor, ...]
    shear: Array | None = None
    centre: Any = 0.0

    @property
    def n_normals(self) -> int:
        return sum(factor.n_normals for factor in self.factors)

    def transport(self, normals: Array) -> Array:
        """Turn standard normal numbers (m, n_normals) into points (m, d)."""
        points = np.empty((len(normals), sum(len(factor.where) for factor in self.factors)))
        edges = pairwise(accumulate((factor.n_normals for factor in self.factors), initial=0))
        for factor, (start, stop) in zip(self.factors, edges, strict=True):
            points[:, factor.where] = factor.transport(normals[:, start:stop])
        return points if self.shear is None else points + (points - self.centre) @ self.shear.T

    def measure(self, points: Array) -> tuple[Array, list[Array]]:
        """Return the log density (m,) at points (m, d), and each factor's statistics."""
        if self.shear is not None:
            points = self.centre + (points - self.centre) @ np.linalg.inv(np.eye(len(self.shear)) + self.shear).T
        logs, statistics = zip(*(factor.measure(points[:, factor.where]) for factor in self.factors), strict=True)
        return np.sum(logs, axis=0), list(statistics)

    def moved(self, steps: list[Array], fraction: float) -> "Product | None":
        """Take a fraction of each factor's step; return None if that leaves no distribution."""
        moved = [factor.moved(fraction * step) for factor, step in zip(self.factors, steps, strict=True)]
        return None if None in moved else replace(self, factors=tuple(filter(None, moved)))


@singledispatch
def natural_factor(parameter: Parameter, where: Array, mode: Array, precision: Array) -> Factor | None:
    """Return the factor that suits a parameter's support, near a mode; None leaves it to a shared Gaussian."""
    return None


@natural_factor.register
def _(parameter: Interval, where: Array, mode: Array, precision: Array) -> Factor | None:
    return Dirichlet.near(where, mode, precision)


@natural_factor.register
def _(parameter: StationaryCoefficients, where: Array, mode: Array, precision: Array) -> Factor | None:
    return natural_factor(parameter.partials, where, mode, precision)


@natural_factor.register
def _(parameter: Generator, where: Array, mode: Array, precision: Array) -> Factor | None:
    return natural_factor(parameter.rates, where, mode, precision)


@natural_factor.register
def _(parameter: Simplex, where: Array, mode: Array, precision: Array) -> Factor | None:
    sizes = parameter.charted.sum(1)
    return Dirichlet.near(where, mode, precision, sizes[sizes > 0])


@natural_factor.register
def _(parameter: Positive, where: Array, mode: Array, precision: Array) -> Factor | None:
    return Gamma.near(where, mode, precision, -2 * parameter.log_width)  # conjugate for the square of a scale


@natural_factor.register
def _(parameter: Distributed, where: Array, mode: Array, precision: Array) -> Factor | None:
    n_ends = sum(np.isfinite(end).all() for end in (parameter.low, parameter.high))
    return (Gamma, Dirichlet)[n_ends - 1].near(where, mode, precision) if n_ends else None


def _natural_factors(space: ParameterSpace, mode: Array, precision: Array) -> tuple[Factor, ...]:
    each = np.arange(space.size)
    places = {name: each[where] for name, where in space.slices.items() if len(each[where])}
    factors = tuple(filter(None, (natural_factor(space[name], at, mode, precision) for name, at in places.items())))
    rest = np.setdiff1d(each, np.concatenate([each[:0], *(factor.where for factor in factors)]))
    return (*factors, Gaussian.near(rest, mode, precision)) if len(rest) else factors


def natural_product(space: ParameterSpace, mode: Array, precision: Array) -> Product:
    """Give each parameter its natural factor; the unbounded coordinates share one Gaussian.

    Independent factors would be too narrow for correlated parameters. Then each factor describes what is left of
    its coordinates after a regression on those before them.
    """
    factors, size = _natural_factors(space, mode, precision), space.size
    if size > _MAX_SHEARED:
        return Product(factors)
    order = np.concatenate([factor.where for factor in factors])[::-1]
    blocks = np.concatenate([i * size + factor.blocks for i, factor in enumerate(factors)])[::-1]
    ordered, is_within = precision[np.ix_(order, order)], blocks == blocks[:, None]
    root = np.linalg.cholesky(ordered + 1e-13 * np.diag(np.diag(ordered)))
    lost_nats = np.linalg.slogdet(ordered * is_within)[1] / 2 - np.log(np.diag(root)).sum()
    if lost_nats < 0.02 + 0.01 * size:  # no more than the noise in a curvature taken from guesses
        return Product(factors)
    own, back = root * is_within, np.ix_(np.argsort(order), np.argsort(order))
    shear = np.linalg.solve(root.T, own.T) - np.eye(size)
    return Product(_natural_factors(space, mode, (own @ own.T)[back]), shear[back], mode)


def joint_gaussian(space: ParameterSpace, mode: Array, precision: Array) -> Product:
    """Give all the coordinates one Gaussian with a full covariance."""
    return Product((Gaussian.near(np.arange(space.size), mode, precision),))


def independent_gaussians(space: ParameterSpace, mode: Array, precision: Array) -> Product:
    """Give each coordinate its own Gaussian."""
    return Product((Gaussian.near(np.arange(space.size), mode, precision, independent=True),))
