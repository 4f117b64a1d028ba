"""Parameters whose entries are independent under the prior."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from skmarkov._typing import Array
from skmarkov.parameters.base import Parameter
from skmarkov.parameters.circular import Circular, is_circular

MAX_ATOMS = 100_000
_SMALLEST = 1e-300


class Entrywise(Parameter):
    """A parameter with one coordinate for each free entry.

    Attributes
    ----------
    domain : tuple of two floats
        The values that the model admits. A user's prior is cut to them.
    """

    domain = (-np.inf, np.inf)

    @property
    def size(self) -> int:
        return int(np.isnan(self.fixed).sum())

    def constrain(self, points: Array) -> Array:
        return np.where(np.isnan(self.fixed), self._value(self._spread_out(points)), self.fixed)

    def unconstrain(self, values: Array) -> Array:
        return self._free_entries(self._coordinate(values))

    def log_density(self, points: Array) -> Array:
        return self._free_entries(self._log_density(self._spread_out(points)))

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        return self._free_entries(self._draw((n_draws, *self.shape), rng))

    def with_prior(self, prior: Any) -> Parameter:
        return self.of(prior, self.shape, self.dims, self.domain)

    def with_fixed(self, fixed: Array) -> Parameter:
        low, high = self.domain
        if np.any(np.isinf(fixed) | (fixed < low) | (fixed > high) | ((fixed == low) & np.isinf(high))):
            raise ValueError(f"its values must be finite and lie between {low} and {high}; NaN leaves an entry free")
        return super().with_fixed(fixed)

    @staticmethod
    def of(
        prior: Any,
        shape: tuple[int, ...] | None = None,
        dims: tuple[str, ...] = (),
        domain: tuple[float, float] = (-np.inf, np.inf),
    ) -> Parameter:
        """Return the parameter that has a `scipy.stats` prior; by default, in the shape of its arguments."""
        prior = _frozen(prior)
        shape = np.shape(prior.support()[0]) if shape is None else shape
        if hasattr(prior, "pmf"):
            return Finite(shape, prior, domain, dims)
        if is_circular(prior) and np.isinf(domain).all():
            return Circular(shape, prior, dims)
        return Distributed(shape, prior, domain, dims)

    def _spread_out(self, points: Array) -> Array:
        if points.shape[1] == self.fixed.size:
            return points.reshape(len(points), *self.shape)
        full = np.zeros((len(points), self.fixed.size))
        full[:, np.isnan(self.fixed).ravel()] = points
        return full.reshape(len(points), *self.shape)

    def _free_entries(self, full: Array) -> Array:
        return full.reshape(len(full), self.fixed.size)[:, np.isnan(self.fixed).ravel()]

    @abstractmethod
    def _value(self, u: Array) -> Array: ...

    @abstractmethod
    def _coordinate(self, values: Array) -> Array: ...

    def _log_density(self, u: Array) -> Array:
        return -0.5 * (u**2 + np.log(2 * np.pi))

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_normal(shape)


def _frozen(prior: Any) -> Any:
    """Return a distribution with its arguments bound. One that needs none, such as a histogram, may come bare."""
    if isinstance(prior, stats.rv_continuous | stats.rv_discrete):
        if prior.numargs:
            raise TypeError(f"stats.{prior.name} needs its arguments, as in stats.{prior.name}({prior.shapes})")
        return prior()
    if not isinstance(getattr(prior, "dist", None), stats.rv_continuous | stats.rv_discrete):
        raise TypeError(
            f"a prior must be a frozen univariate scipy.stats distribution, such as norm(0, 1); got {prior!r}"
        )
    return prior


class Real(Entrywise):
    """Real numbers with Student-t priors of 4 degrees of freedom, which give way to data far from `centre`.

    Parameters
    ----------
    shape : tuple of int
    centre, width : array-like that broadcasts to `shape`
        The prior's location and scale.
    dims, price
        See :class:`Parameter`.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        centre: ArrayLike = 0.0,
        width: ArrayLike = 1.0,
        dims: tuple[str, ...] = (),
        price: float = 0.0,
    ) -> None:
        super().__init__(shape, dims, price)
        self.centre = np.asarray(centre)
        self.width = np.asarray(width)

    def _value(self, u: Array) -> Array:
        return self.centre + self.width * u

    def _coordinate(self, values: Array) -> Array:
        return (values - self.centre) / self.width

    def _log_density(self, u: Array) -> Array:
        return np.log(3 / 8) - 2.5 * np.log1p(u**2 / 4)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_t(4, shape)


class Positive(Entrywise):
    """Positive numbers: `floor` plus a log-normal amount.

    Parameters
    ----------
    shape : tuple of int
    median : array-like that broadcasts to `shape`
        The median of the log-normal amount, whose logarithm has standard deviation `log_width`.
    floor : array-like that broadcasts to `shape`, default=0
        The least value. It keeps a scale from collapsing on tied data.
    dims, price
        See :class:`Parameter`.
    """

    domain = (0.0, np.inf)
    log_width = 1.5

    def __init__(
        self,
        shape: tuple[int, ...],
        median: ArrayLike = 1.0,
        floor: ArrayLike = 0.0,
        dims: tuple[str, ...] = (),
        price: float = 0.0,
    ) -> None:
        super().__init__(shape, dims, price)
        self.median = np.asarray(median)
        self.floor = np.asarray(floor)

    def _value(self, u: Array) -> Array:
        return self.floor + self.median * np.exp(np.clip(self.log_width * u, -200, 200))

    def _coordinate(self, values: Array) -> Array:
        return (
            np.log(np.maximum(values - self.floor, 0.05 * self.floor + 1e-12 * self.median) / self.median)
            / self.log_width
        )


class Magnitude(Positive):
    """A :class:`Positive` whose prior gives way to data many powers of ten from `median`.

    The logarithm is normal within `knee` standard deviations, and has exponential tails beyond. So the prior never
    pulls harder than about one row of data, and still has a mean.
    """

    knee = 2.0
    _tail = np.exp(-(knee**2) / 2) / knee  # the unnormalised mass on each side
    _total = np.sqrt(2 * np.pi) * special.erf(knee / np.sqrt(2)) + 2 * _tail

    @classmethod
    def standard_log_density(cls, u: Array) -> Array:
        """Return the log density of the standardised logarithm."""
        return -special.huber(cls.knee, u) - np.log(cls._total)

    @classmethod
    def standard_draw(cls, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Draw the standardised logarithm."""
        mass = (1 - rng.random(shape)) * cls._total / 2
        in_tail = np.log(mass / cls._tail) / cls.knee - cls.knee
        in_core = special.ndtri(special.ndtr(-cls.knee) + np.maximum(mass - cls._tail, 0) / np.sqrt(2 * np.pi))
        return np.where(mass < cls._tail, in_tail, in_core) * rng.choice([-1, 1], shape)

    def _log_density(self, u: Array) -> Array:
        return self.standard_log_density(u)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return self.standard_draw(shape, rng)


class Distributed(Entrywise):
    """Entries with any continuous `scipy.stats` prior, charted by logit, logarithm or identity as its support asks.

    Parameters
    ----------
    shape : tuple of int
    distribution : frozen scipy.stats distribution
        Its arguments broadcast to `shape`.
    domain : tuple of two floats, default=(-inf, inf)
        The prior is cut to this interval and renormalised.
    dims
        See :class:`Parameter`.

    Attributes
    ----------
    low, high : ndarray of shape `shape`
        The ends of the support.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        distribution: Any,
        domain: tuple[float, float] = (-np.inf, np.inf),
        dims: tuple[str, ...] = (),
    ) -> None:
        super().__init__(shape, dims)
        self.distribution = distribution
        self.domain = domain
        low, high = distribution.support()
        self.low, self.high = self.shaped(np.maximum(low, domain[0])), self.shaped(np.minimum(high, domain[1]))
        self.below = self._call("cdf", self.low[None])[0]
        self.mass = self._call("cdf", self.high[None])[0] - self.below
        if not np.all(self.mass > 1e-12):
            raise ValueError(f"the prior must be valid and put mass between {domain[0]} and {domain[1]}")
        first, self.median, third = self._quantile(np.multiply.outer([0.25, 0.5, 0.75], np.ones(shape)))
        self.width = (third - first) / 1.349

    def _call(self, method: str, values: Array) -> Array:
        """Apply a method of the distribution, whose arguments may lack our axes of length 1."""
        own = np.broadcast_shapes(*map(np.shape, (*self.distribution.args, *self.distribution.kwds.values())))
        layout = own if np.prod(own) == self.fixed.size else self.shape
        return getattr(self.distribution, method)(values.reshape(len(values), *layout)).reshape(values.shape)

    def _quantile(self, levels: Array) -> Array:
        return self._call("ppf", self.below + self.mass * levels)

    def _chart(self, u: Array) -> tuple[Array, Array]:
        """Return the values at u and the log slope there."""
        if np.isfinite(self.low).all() and np.isfinite(self.high).all():
            span = self.high - self.low
            return self.low + span * special.expit(u), np.log(span) + special.log_expit(u) + special.log_expit(-u)
        for end in self.low, self.high:
            if np.isfinite(end).all():
                return end + (self.median - end) * np.exp(np.clip(u, -600, 300)), np.log(abs(self.median - end)) + u
        return self.median + self.width * u, np.log(self.width) + 0 * u

    def _inside(self, values: Array) -> Array:
        return np.clip(values, np.nextafter(self.low + _SMALLEST, np.inf), np.nextafter(self.high - _SMALLEST, -np.inf))

    def _value(self, u: Array) -> Array:
        return self._inside(self._chart(u)[0])

    def _coordinate(self, values: Array) -> Array:
        values = (
            np.where(values <= self.low, self.low + 1e-3 * (self.median - self.low), values)
            if np.isfinite(self.low).all()
            else values
        )
        values = (
            np.where(values >= self.high, self.high + 1e-3 * (self.median - self.high), values)
            if np.isfinite(self.high).all()
            else values
        )
        if np.isfinite(self.low).all() and np.isfinite(self.high).all():
            return np.log(values - self.low) - np.log(self.high - values)
        for end in self.low, self.high:
            if np.isfinite(end).all():
                return np.log((values - end) / (self.median - end))
        return (values - self.median) / self.width

    def _log_density(self, u: Array) -> Array:
        values, log_slope = self._chart(u)
        with np.errstate(over="ignore"):
            return self._call("logpdf", self._inside(values)) + log_slope - np.log(self.mass)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return self._coordinate(self._inside(self._quantile(rng.random(shape))))


class Finite(Entrywise):
    """Entries with a prior on finitely many values, which cut a standard normal coordinate into cells.

    Parameters
    ----------
    shape : tuple of int
    distribution : discrete scipy.stats distribution
        For example ``rv_discrete(values=([0.1, 0.5], [0.5, 0.5]))`` or ``randint(0, 3)``.
    domain, dims
        See :class:`Distributed`.

    Attributes
    ----------
    atoms, masses : ndarray of shape (n_atoms,)
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        distribution: Any,
        domain: tuple[float, float] = (-np.inf, np.inf),
        dims: tuple[str, ...] = (),
    ) -> None:
        super().__init__(shape, dims)
        self.domain = domain
        low, high = distribution.support()
        if np.ndim(low) or not high - low < MAX_ATOMS:
            raise ValueError(f"a discrete prior must have scalar arguments and at most {MAX_ATOMS:,} values")
        atoms, masses = _atoms(distribution)
        self.atoms = atoms[masses > 0].astype(float)
        self.masses = masses[masses > 0]
        if self.atoms[0] < domain[0] or self.atoms[-1] > domain[1]:
            raise ValueError(f"the prior's values must lie between {domain[0]} and {domain[1]}")

    def _levels(self, share: float) -> Array:
        """Return the coordinates (n_atoms,) that have this `share` of each cell's mass below them."""
        below = np.cumsum(self.masses) - (1 - share) * self.masses
        above = np.cumsum(self.masses[::-1])[::-1] - share * self.masses
        return special.ndtri(np.minimum(below, above)) * np.where(below < above, 1, -1)  # 1 - tiny would round

    def cell(self, u: Array) -> Array:
        """Return the index of the atom at each coordinate."""
        return np.searchsorted(self._levels(1)[:-1], u)

    def cell_moments(self, cell: Array | int) -> tuple[Array, Array]:
        """Return a middle and a spread for the coordinates that give the atom of this index."""
        low, middle, high = (self._levels(share)[cell] for share in (0.16, 0.5, 0.84))
        return middle, (high - low) / 2

    def _value(self, u: Array) -> Array:
        return self.atoms[self.cell(u)]

    def _coordinate(self, values: Array) -> Array:
        nearest = np.searchsorted((self.atoms[1:] + self.atoms[:-1]) / 2, values)
        return self._levels(0.5)[nearest]


def _atoms(distribution: Any) -> tuple[Array, Array]:
    """Return the values of a discrete distribution, and their masses."""
    family = getattr(distribution, "dist", distribution)
    low = distribution.support()[0]
    if hasattr(family, "xk"):
        return family.xk + (low - family.xk[0]), family.pk
    # Rounding takes a shifted value off the lattice, where it has no mass.
    keywords = {name: value for name, value in distribution.kwds.items() if name != "loc"}
    unshifted = family(*distribution.args[: family.numargs], **keywords)
    first, last = unshifted.support()
    steps = np.arange(last - first + 1)
    return low + steps, unshifted.pmf(first + steps)
