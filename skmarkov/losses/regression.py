"""A loss whose level moves with covariates."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np

from skmarkov._draws import n_draws, take
from skmarkov._sequences import Sequences
from skmarkov._sequences.design import Design
from skmarkov._sequences.roles import as_list
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Forecast, Split, Splitter
from skmarkov.losses.base import Evaluator, Future, Loss, Setting, along
from skmarkov.losses.registry import as_loss
from skmarkov.losses.scoring import Scoring
from skmarkov.parameters import Parameter, Real, Units
from skmarkov.parameters.links import LINKS, MAX_LOG, Link, Pivot

_SATURATED = {"identity": np.inf, "log": 0.8 * MAX_LOG, "logit": 25.0}  # a level beyond this is lost to rounding


class Regression(Loss):
    """A regression for each symbol: the level of another loss moves with covariates.

    ``effect`` (n_symbols, n_columns, n_covariates) is the change for one unit of each covariate: in ``location``, in
    the logarithm of ``rate`` or ``mean``, or in the log odds of ``probability``. That level is the one at covariates
    0. The other parameters are those of `loss`.

    Parameters
    ----------
    loss : str or Loss
        Gaussian with independent columns, Student-t, Poisson, negative binomial, gamma or Bernoulli.
    covariates : list of str or int
        Columns of `X`, by name or position, which are then not modelled. A row's values are explained by that row's
        covariates. Labels are coded against their first level.
    switching : bool, default=True
        Whether each symbol has its own ``effect``. If not, it lacks its first axis.
    """

    def __init__(self, loss: str | Loss, covariates: Any, switching: bool = True) -> None:
        self.loss = loss
        self.covariates = covariates
        self.switching = switching

    @property
    def likelihood_kind(self) -> str | None:  # type: ignore[override]
        return self.loss_.likelihood_kind

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return self.loss_.is_quadratic

    @property
    def inputs(self) -> list[Any]:
        if not (covariates := as_list(self.covariates)):
            raise ValueError("Regression needs the names or positions of some columns of X as its `covariates`.")
        return covariates

    @property
    def n_inputs(self) -> int:
        return len(self.design_.mean)

    @property
    def _level(self) -> str:
        return self.loss_.regressed[0]

    @property
    def _others(self) -> list[str]:
        return [name for name in self.names_ if name != self._level]

    @property
    def _link(self) -> Link:
        return LINKS[self.pivot_.link]

    def encoding(self, table: Sequences, columns: list[int]) -> list[Array | None]:
        if not table.inputs:
            raise ValueError(
                "Regression is a loss for GibbsPosteriorSFT; with n_components=1 it is a plain regression. For inputs "
                "to an observed autoregression, set TemperedVBMarkov's own `covariates`."
            )
        self.loss_: Any = as_loss(self.loss)
        if self.loss_.regressed is None:
            raise ValueError(
                "Regression takes a Gaussian loss with independent columns, or a Student-t, Poisson, negative "
                f"binomial, gamma or Bernoulli loss; got {self.loss!r}."
            )
        self.design_ = Design.of(table.inputs_named(self.inputs), table.is_seen(columns))
        return self.loss_.encoding(table, columns)

    def coded_inputs(self, table: Sequences, columns: list[int]) -> Array:
        return self.design_.encode(table.inputs_named(self.inputs), table.is_seen(columns))

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        values, inputs = self._apart(setting.values)
        parameters = self.loss_.prepare(setting._replace(values=values))
        self.names_ = list(parameters)
        self.coords_ |= self.loss_.coords_ | {"input": self.design_.names}
        units = Units.of(inputs)
        is_indicator = np.all(np.isnan(inputs) | (inputs == 0) | (inputs == 1), axis=0)
        self.spread_ = np.where(is_indicator, 1.0, units.spread)
        self.pivot_ = Pivot(self.loss_.regressed[1], np.where(is_indicator, 0.0, units.centre))
        self._check_distance()
        level = parameters[self._level]
        level.pivot = self.pivot_
        level.price += units.spread_price + units.centre_price
        self.unit_ = np.ones(values.shape[1])
        price = units.spread_price
        if self.pivot_.link == "identity":
            self.unit_ = self.loss_.units_.spread
            price += self.loss_.units_.spread_price
        width = self.unit_[:, None] / self.spread_
        first = 0 if self.switching else 1
        shape = len(setting.symbols), *width.shape
        return parameters | {"effect": Real(shape[first:], 0.0, width, ("symbol", "column", "input")[first:], price)}

    def _check_distance(self) -> None:
        """Refuse covariates so far from 0 that a usual effect would carry the level there past what a float holds."""
        distances = np.abs(self.pivot_.middle) / self.spread_
        if distances.sum() > _SATURATED[self.pivot_.link]:
            far = distances.argmax()
            raise ValueError(
                f"The covariate {self.design_.names[far]!r} lies {distances[far]:.0f} of its standard deviations from "
                f"0, where `{self._level}` would be lost to rounding. Subtract a typical value from it, such as "
                f"{self.pivot_.middle[far]:.6g}."
            )

    def _apart(self, rows: Array) -> tuple[Array, Array]:
        """Split the last axis into the values and the coded covariates."""
        return rows[..., : -self.n_inputs], rows[..., -self.n_inputs :]

    def check(self, values: Array) -> None:
        self.loss_.check(self._apart(values)[0])

    def _lines(self, params: Draws) -> tuple[Array, Array]:
        """Return the intercepts (m, W, D) and the slopes (m, W, D, P), on the scale of the link."""
        intercept = self._link.apply(self._per_window(params[self._level]))
        return intercept, self._per_window(params["effect"], bool(self.switching))

    def _by_column(self, params: Draws) -> Callable[[Array], Iterator[tuple[Array, Draws]]]:
        """Return the function from rows to each column's values (T, 1, 1) and parameters, of which the level varies."""
        intercept, slopes = self._lines(params)
        coefficients = np.concatenate([slopes, intercept[..., None]], axis=-1).transpose(2, 3, 1, 0).copy()
        others = {name: self._per_window(params[name], params[name].ndim == 3).T.copy() for name in self._others}

        def columns(rows: Array) -> Iterator[tuple[Array, Draws]]:
            values, inputs = self._apart(rows[:, 0])
            design = np.c_[np.nan_to_num(inputs), np.ones(len(rows))]
            for d, own in enumerate(coefficients):
                level = self._link.inverse(np.tensordot(design, own, 1))
                yield (
                    values[:, d, None, None],
                    {name: other[d] for name, other in others.items()} | {self._level: level},
                )

        return columns

    def evaluator(self, params: Draws) -> Evaluator:
        columns = self._by_column(params)

        def of_column(values: Array, own: Draws) -> Array:
            losses = self.loss_.loss_of(values, **own)
            losses[np.isnan(values[:, 0, 0])] = 0
            return losses

        return lambda rows: np.asarray(sum(of_column(*column) for column in columns(rows)))

    def splitter(self, params: Draws) -> Splitter:
        columns = self._by_column(params)

        def split(rows: Array) -> Iterator[Split]:
            return (self.loss_.split_of(values, **own) for values, own in columns(rows))

        return split

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        values, inputs = self._apart(rows[:, 0])
        design = np.nan_to_num((inputs - self.pivot_.middle) / self.spread_)
        start = current or self.loss_.estimate(values[:, None], weights, None)
        others = {name: start[name].reshape(len(weights.T), -1, values.shape[1]) for name in self._others}
        fits = []
        for d, column in enumerate(values.T):
            seen = ~np.isnan(column)
            scoring = Scoring(self.loss_, column[seen], design[seen], weights[seen].T, self.unit_[d], self.switching)
            fits.append(scoring.run({name: other[..., [d]] for name, other in others.items()}))
        lines = np.stack([own for own, _ in fits], axis=2)
        found = {name: np.dstack([own[name] for _, own in fits]).reshape(start[name].shape) for name in others}
        found["effect"] = (lines if self.switching else lines[:, 0])[..., :-1] / self.spread_
        found[self._level] = self._link.inverse(lines[..., -1])
        return found | {self._level: self.pivot_.moved(self._level, found, np.array(np.nan), -1)}

    def calibrate(self, params: Draws, rows: Array, windows: Callable[[], Array]) -> None:
        self.extreme_level_ = float(np.abs(self._lines(params)[0]).max())

    def advice(self) -> str | None:
        if self.extreme_level_ < _SATURATED[self.pivot_.link]:
            return None
        return (
            f"The covariates lie so far from 0 that `{self._level}` there is lost to rounding, and the effects may be "
            "too small. Subtract a typical value from each covariate."
        )

    def given(self, covariates: Any, n_steps: int, past: Array | None) -> Self:
        known = self.design_.mean[None] if past is None else self._apart(past)[1]
        placed = copy(self)
        placed._ahead = self.design_.future(covariates, n_steps, known[~np.isnan(known[:, 0])])
        return placed

    def _levels_ahead(self, params: Draws, windows: Array) -> Array:
        """Return the level (T, m, D) of each step that :meth:`given` set, along the windows (T, m)."""
        intercept, slopes = self._lines(params)
        pulls = (along(slopes[..., p], windows) * inputs[:, None, None] for p, inputs in enumerate(self._ahead.T))
        return self._link.inverse(along(intercept, windows) + sum(pulls))

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        levels = self._levels_ahead(params, windows)
        if rng is None:
            return levels
        # Each step of each draw becomes a draw of its own, in which all symbols have that step's level.
        lanes = np.tile(np.arange(n_draws(params)), len(windows))
        own = take({name: params[name] for name in self.names_}, lanes)
        own[self._level] = np.broadcast_to(levels.reshape(len(lanes), 1, -1), own[self._level].shape)
        return self.loss_.simulate(own, windows.reshape(1, -1), past, rng).reshape(levels.shape)

    def forecast(self, future: Future, past: Array, rng: np.random.Generator) -> Forecast:
        laws = future.laws * future.weights
        mean = sum(
            np.einsum("hm,hmd->hd", laws[:, w], self._levels_ahead(future.draws, np.full(laws[:, w].shape, w)))
            for w in range(laws.shape[1])
        )
        paths = self.simulate(take(future.draws, future.lanes), future.paths, past, rng)
        return Forecast(paths.swapaxes(0, 1), np.asarray(mean))
