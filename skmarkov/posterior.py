"""Posterior distributions and forecasts, apart from the estimators that produce them."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from html import escape
from typing import Any

import numpy as np

from skmarkov._checks import check_number
from skmarkov._draws import n_draws, take
from skmarkov._typing import Array, Draws, Seed
from skmarkov.parameters import Circular, ParameterSpace

_ROWS_SHOWN = 60
_MOST_PRINTED = 50_000  # entries, past which a table takes too long to compute for a glance at its top


class Marginal:
    """The distribution of an array, as weighted draws, with the methods of a frozen SciPy distribution.

    Parameters
    ----------
    values : ndarray of shape (n_draws, ...)
    weights : ndarray of shape (n_draws,), optional
        Positive, with sum 1. Equal by default.
    """

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        self.values = values
        self.weights = np.full(len(values), 1 / len(values)) if weights is None else weights

    def mean(self) -> Array:
        """Return the mean of each entry."""
        is_constant = (self.values == self.values[0]).all(0)  # a known value comes back without rounding
        return np.where(is_constant, self.values[0], np.tensordot(self.weights, self.values, 1))[()]

    def std(self) -> Array:
        """Return the standard deviation of each entry; NaN where the mean is infinite."""
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.tensordot(self.weights, (self.values - self.mean()) ** 2, 1))

    def interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of each entry's equal-tailed interval."""
        check_number(confidence, "confidence", 0, 1, closed="both")
        levels = [(1 - confidence) / 2, (1 + confidence) / 2]
        weights = self.weights if np.ptp(self.weights) else None  # weights cost several copies of the values
        low, high = np.quantile(self.values, levels, axis=0, weights=weights, method="inverted_cdf")
        return low, high

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mean={np.array2string(np.asarray(self.mean()), precision=4, threshold=20)})"


class CircularMarginal(Marginal):
    """The distribution of angles. Each draw counts at the turn that is nearest to the mean direction.

    The mean lies within half a turn of `centre`. An interval runs from below the mean to above it, so it may pass
    the end of that range.

    Parameters
    ----------
    values, weights
        See :class:`Marginal`.
    centre : ndarray
    period : ndarray
        The length of a turn.
    """

    def __init__(self, values: Array, weights: Array | None, centre: Array, period: Array) -> None:
        super().__init__(values, weights)
        pointers = np.exp(2j * np.pi * values / period)
        direction = np.angle(np.tensordot(self.weights, pointers, 1)) * period / (2 * np.pi)
        self.values = values - period * np.round((values - direction) / period)
        self.values -= period * np.round((self.mean() - centre) / period)


class Summary(dict[str, list]):
    """Columns of a table, which prints as text or HTML. ``pandas.DataFrame(summary)`` makes a frame of it."""

    def _cells(self) -> list[list[str]]:
        rows = list(zip(*self.values(), strict=True))
        cells = [[name, *_format_numbers(numbers)] for name, *numbers in rows[:_ROWS_SHOWN]]
        if len(rows) > _ROWS_SHOWN:
            cells.append([f"... {len(rows) - _ROWS_SHOWN:,} more", *[""] * (len(self) - 1)])
        return [list(self), *cells]

    def __repr__(self) -> str:
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells)

    def _repr_html_(self) -> str:
        head, *body = self._cells()
        rows = ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in body]
        header = "".join(f"<th>{escape(cell)}</th>" for cell in head)
        # The classes keep MathJax from reading a label between dollar signs as a formula.
        opening = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<thead><tr>{header}</tr></thead><tbody><tr>{'</tr><tr>'.join(rows)}</tr></tbody></table>"


def _format_numbers(numbers: list[float]) -> list[str]:
    """Format a mean, its standard deviation and its interval, to two digits of the standard deviation."""
    std = numbers[1]
    if not 1e-8 < std < 1e12:
        return [f"{number:.6g}" for number in numbers]
    return [f"{number:.{max(0, 1 - int(np.floor(np.log10(std))))}f}" for number in numbers]


class Posterior(Mapping[str, Any]):
    """A distribution over named parameters; ``posterior[name]`` has ``mean()``, ``std()`` and ``interval()``.

    Parameters
    ----------
    prior : ParameterSpace
        The parameters and their prior.
    coords : dict of str to sequence, optional
        The user's labels along each axis that the parameters name in their ``dims``.
    """

    def __init__(self, prior: ParameterSpace, coords: Mapping[str, Any] | None = None) -> None:
        self.prior = prior
        self.coords = dict(coords or {})

    @abstractmethod
    def sample(self, size: int = 1, random_state: Seed = None) -> Draws:
        """Draw from the posterior.

        Parameters
        ----------
        size : int, default=1
        random_state : int, Generator or RandomState, optional

        Returns
        -------
        dict of str to ndarray of shape (size, ...)
        """

    def _weighted_draws(self) -> tuple[Draws, Array | None]:
        return self.sample(4000, random_state=0), None

    def __getitem__(self, name: str) -> Any:
        if name not in self.prior:
            raise KeyError(f"There is no parameter {name!r}; the parameters are {list(self)}.")
        marginal = self.apply(lambda draws: draws[name])
        if isinstance(parameter := self.prior[name], Circular):
            return CircularMarginal(marginal.values, marginal.weights, parameter.centre, parameter.period)
        return marginal

    def __iter__(self) -> Iterator[str]:
        return iter(self.prior)

    def __len__(self) -> int:
        return len(self.prior)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def apply(self, func: Callable[[Draws], Array]) -> Marginal:
        """Return the posterior of a quantity derived from the parameters.

        Parameters
        ----------
        func : callable
            Maps a dict of arrays, draws first, to an array with draws first.

        Returns
        -------
        Marginal
        """
        draws, weights = self._weighted_draws()
        count = n_draws(draws)
        values = np.asarray(func({name: array.copy() for name, array in draws.items()}), dtype=float)
        if values.shape[:1] != (count,):
            raise ValueError(
                f"`func` got {count} draws on the first axis of each parameter, and must return them on its first "
                f"axis too; it returned shape {values.shape}. Index a parameter as p['transition'][:, 0, 1]."
            )
        return Marginal(values, weights)

    def entry_names(self, name: str) -> list[str]:
        """Return a name such as ``transition[dry, wet]`` for each entry of a parameter, in C order."""
        shape, dims = self.prior[name].shape, self.prior[name].dims
        axes = [self.coords.get(dim) for dim in dims] or [None] * len(shape)
        shown = [i for i, length in enumerate(shape) if length > 1]
        labels = (
            ", ".join(str(index[i] if axes[i] is None else axes[i][index[i]]) for i in shown)  # type: ignore[index]
            for index in np.ndindex(shape)
        )
        return [f"{name}[{label}]" if shown else name for label in labels]

    def summary(self, confidence: float = 0.95) -> Summary:
        """Tabulate the mean, standard deviation and interval of every entry of every parameter.

        Parameters
        ----------
        confidence : float, default=0.95

        Returns
        -------
        Summary
        """
        check_number(confidence, "confidence", 0, 1, closed="both")
        ends = [f"{50 * (1 + sign * confidence):.6g}%" for sign in (-1, 1)]
        table = Summary({column: [] for column in ("parameter", "mean", "std", *ends)})
        for name, marginal in self.items():
            statistics = marginal.mean(), marginal.std(), *marginal.interval(confidence)
            for column, entries in zip(table.values(), (self.entry_names(name), *statistics), strict=True):
                column.extend(np.ravel(entries).tolist())
        return table

    def to_arviz(self, size: int = 2000, random_state: Seed = 0) -> Any:
        """Return equally weighted draws as one chain for ArviZ. Needs the ``arviz`` extra.

        Parameters
        ----------
        size : int, default=2000
        random_state : int, Generator or RandomState, default=0

        Returns
        -------
        xarray.DataTree, or arviz.InferenceData before ArviZ 1
            With the group ``posterior``, labelled as the summary is. The draws are independent picks from this
            posterior, so ArviZ's convergence diagnostics say nothing about the fit: see ``converged_``.
        """
        try:
            import arviz
            import xarray
        except ImportError as error:
            raise ImportError("to_arviz needs ArviZ: install skmarkov with its `arviz` extra.") from error
        variables, coords = {}, {"chain": [0], "draw": range(size)}
        for name, values in self.sample(size, random_state).items():
            dims = self.prior[name].dims or [f"{name} axis {axis}" for axis in range(values.ndim - 1)]
            variables[name] = ("chain", "draw", *dims), values[None]
            coords |= {dim: list(self.coords[dim]) for dim in dims if dim in self.coords}
        groups: dict[str, Any] = {"posterior": xarray.Dataset(variables, coords)}
        return (
            arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(groups)
        )

    def _outline(self) -> str | None:
        if sum(math.prod(parameter.shape) for parameter in self.prior.values()) <= _MOST_PRINTED:
            return None
        shapes = ", ".join(f"{name} {parameter.shape}" for name, parameter in self.prior.items())
        return f"A posterior over {shapes}. Index it by name, or call summary() for the whole table."

    def __repr__(self) -> str:
        return self._outline() or repr(self.summary())

    def _repr_html_(self) -> str:
        return escape(self._outline() or "") or self.summary()._repr_html_()


class WeightedDraws(Posterior):
    """A posterior given by weighted draws.

    Parameters
    ----------
    prior : ParameterSpace
    draws : dict of str to ndarray of shape (n_draws, ...)
    weights : ndarray of shape (n_draws,)
        They are scaled to sum to 1. Draws of weight 0 are dropped.
    ess : float
        How many independent draws these are worth.
    coords : dict, optional
        See :class:`Posterior`.
    """

    def __init__(
        self, prior: ParameterSpace, draws: Draws, weights: Array, ess: float, coords: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(prior, coords)
        self.draws = take(draws, weights > 0)
        self.weights = weights[weights > 0] / weights.sum()
        self.ess = ess

    def sample(self, size: int = 1, random_state: Seed = None) -> Draws:
        self.prior.check_draws(size)
        chosen = np.random.default_rng(random_state).choice(len(self.weights), size, p=self.weights)
        return take(self.draws, chosen)

    def _weighted_draws(self) -> tuple[Draws, Array]:
        return self.draws, self.weights
