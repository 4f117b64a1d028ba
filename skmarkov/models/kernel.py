"""The user's own chain, from its log transition density."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import differential_evolution, minimize

from skmarkov._checks import check_numbers
from skmarkov._draws import log_mean_exp, n_draws, take
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.models.base import Belief, ChainModel, Outlook
from skmarkov.models.inputs import FIXED_IN_ADVANCE, check_start, next_inputs, with_inputs
from skmarkov.models.runs import Cuts, Runs, blocks
from skmarkov.parameters import Entrywise, Parameter, ParameterSpace

_PATHS = 2048
_RIVALS = 1023  # simulated values among which a residual ranks the one seen
_STAND_INS = 512  # training contexts that stand in for the part of a context that is not known


@dataclass(frozen=True, eq=False)
class Windows:
    """The data themselves: `steps` (n, order + 1, D + P) with their inputs, and the scored `starts`."""

    steps: Array
    starts: Array

    @property
    def n_steps(self) -> int:
        return len(self.steps)

    def __add__(self, other: "Windows") -> "Windows":
        return Windows(np.r_[self.steps, other.steps], np.r_[self.starts, other.starts])


class Kernel(ChainModel):
    """A chain given by a vectorised log transition density. No gradient is needed.

    Write the functions as if for one step and one value of the parameters, with NumPy operations that broadcast.
    Each parameter comes as a keyword. Above order 1, ``x[0]`` is the latest value, ``x[1]`` the one before, and so on.
    With several columns, values have a last axis for the columns; so has a parameter whose prior has array arguments.
    If the estimator has ``covariates``, `log_density` and `sample` also get the keyword ``covariates``: those of the
    next value's row, in the user's units, with a last axis if they are coded as several columns.

    Parameters
    ----------
    log_density : callable
        ``log_density(x_next, x, **parameters)`` is log p(x_next | x), normalised over `x_next`. It gets n steps on
        the first axis of the values, and parameters of shape (m, 1, ...); it returns shape (m, n).
    parameters : dict of str to frozen scipy.stats distribution
        The prior of each parameter, whose support says where the parameter lives.
    sample : callable, optional
        ``sample(x, rng, **parameters)`` draws one next value for each value of x. Values and parameters share their
        first axis. It is needed to predict, forecast and simulate.
    log_stationary : callable, optional
        ``log_stationary(x, **parameters)`` is the log density of the invariant law, for ``initial="stationary"``.

    Examples
    --------
    >>> from scipy import stats
    >>> counts = Kernel(
    ...     lambda x_next, x, base, echo: stats.poisson.logpmf(x_next, base + echo * x),
    ...     {"base": stats.expon(scale=10), "echo": stats.uniform(0, 1)},
    ...     sample=lambda x, rng, base, echo: rng.poisson(base + echo * x),
    ... )
    """

    has_exact_supremum = False
    is_smooth = False
    takes_covariates = True
    n_starts = 4

    def __init__(
        self,
        log_density: Callable[..., Array],
        parameters: Mapping[str, Any],
        sample: Callable[..., Array] | None = None,
        log_stationary: Callable[..., Array] | None = None,
    ) -> None:
        self.log_density = log_density
        self.parameters = parameters
        self.sample = sample
        self.log_stationary = log_stationary

    def _setup(self, table: Sequences) -> None:
        if not callable(self.log_density) or not isinstance(self.parameters, Mapping) or not self.parameters:
            raise TypeError(
                "A Kernel takes a function log_density(x_next, x, **parameters) and a dict of their priors."
            )
        if self.settings_.stationary and self.log_stationary is None:
            raise ValueError("initial='stationary' needs the invariant law: give the Kernel `log_stationary`.")
        if not self.settings_.order:
            raise ValueError("A Kernel needs order 1 or more; its log_density may ignore x.")
        check_start(self.settings_)
        self.n_columns_ = table.n_columns

    def runs(self, table: Sequences, cuts: Cuts, training: bool = False) -> Runs:
        return with_inputs(super().runs(table, cuts, training), table, self.settings_.design)

    def summarise(self, runs: Runs, depth: int, with_starts: bool) -> Windows:
        order = self.settings_.order
        return Windows(runs.windows(runs.steps(depth), order + 1), runs.openings(order)[: None if with_starts else 0])

    def _space(self, statistics: Windows) -> ParameterSpace:
        priors = {name: p if isinstance(p, Parameter) else Entrywise.of(p) for name, p in self.parameters.items()}
        return ParameterSpace(priors, self.settings_.prior, self.settings_.fixed)

    def _values(self, rows: Array) -> Array:
        return rows[..., 0] if self.n_columns_ == 1 else rows[..., : self.n_columns_]

    def _given(self, function: Any, inputs: Array) -> Any:
        """Bind the inputs (n, P) of the next rows to a user's function, if there are any."""
        if not inputs.shape[1]:
            return function
        return partial(function, covariates=inputs[:, 0] if inputs.shape[1] == 1 else inputs)

    def _past(self, contexts: Array) -> Array:
        """Arrange contexts (n, order, D), oldest first, as the user's functions take them."""
        past = self._values(contexts[:, ::-1].swapaxes(0, 1))
        return past[0] if self.settings_.order == 1 else past

    def _call(self, function: Any, draws: Draws, n_rows: int, *values: Array) -> Array:
        """Return a user's log density as (n, m), with -inf where it is undefined."""
        with np.errstate(all="ignore"):
            logs = np.asarray(function(*values, **{name: array[:, None] for name, array in draws.items()}), dtype=float)
        if logs.shape not in ((n_draws(draws), n_rows), (n_rows,)):
            raise ValueError(
                f"The Kernel's log density must return one number for each of {n_draws(draws)} draws and {n_rows} "
                f"steps, but returned shape {logs.shape}. With several columns, sum over the last axis."
            )
        return np.broadcast_to(np.where(np.isnan(logs), -np.inf, logs), (n_draws(draws), n_rows)).T

    def log_densities(self, draws: Draws, windows: Array) -> Array:
        function = self._given(self.log_density, windows[:, -1, self.n_columns_ :])
        return self._call(function, draws, len(windows), self._values(windows[:, -1]), self._past(windows[:, :-1]))

    def log_likelihood(self, draws: Draws, statistics: Windows) -> Array:
        total, starts = np.zeros(n_draws(draws)), statistics.starts
        with np.errstate(invalid="ignore", over="ignore"):
            for rows in blocks(np.arange(statistics.n_steps), len(total)):
                total += self.log_densities(draws, statistics.steps[rows]).sum(0)
            if len(starts):
                total += self._call(self.log_stationary, draws, len(starts), self._past(starts)).sum(0)
        return np.where(np.isnan(total), -np.inf, total)

    def supremum(self, statistics: Windows) -> float:
        space = self.space_ or self._space(statistics)

        def loss(points: Array) -> Array:
            return np.clip(-self.log_likelihood(space.constrain(points), statistics), -1e100, 1e100)

        if (atoms := space.atoms()) is not None:
            return float(-loss(atoms[0]).min())
        return -_least(loss, space.draw(1024, np.random.default_rng(0)))

    def describe(self) -> str:
        return "a chain with the given kernel"

    def unpaid(self) -> tuple[str, ...]:
        return (FIXED_IN_ADVANCE,) * (self.settings_.design is not None)

    def widened(self) -> ChainModel:
        raise ValueError("A Kernel has no form of higher order. Give `reference` a wider Kernel, not an order.")

    def _stand_ins(self, known: Array) -> Array:
        """Complete short contexts (n, depth, D) by the earlier values of training contexts: (n, s, order, D + P)."""
        steps, order = self.statistics_.steps, self.settings_.order
        if not len(steps):
            raise ValueError(
                f"The Kernel was fitted to no run of {order + 1} rows, so it knows no context to start from."
            )
        chosen = steps[np.linspace(0, len(steps) - 1, min(len(steps), _STAND_INS)).astype(np.intp), :-1]
        contexts = np.tile(chosen, (len(known), 1, 1, 1))
        contexts[:, :, order - known.shape[1] :, : known.shape[2]] = known[:, None]
        return contexts

    def _short_scores(self, belief: Belief, windows: Array) -> Array:
        draws, scores = belief.spread(8), np.empty(len(windows))
        if self.settings_.stationary and self.settings_.order == 1:
            return log_mean_exp(self._call(self.log_stationary, belief.spread(256), len(windows), self._past(windows)))
        for rows in blocks(np.arange(len(windows)), 8 * _STAND_INS):
            contexts = self._stand_ins(windows[rows, :-1])
            last = np.broadcast_to(windows[rows, None, -1:], (*contexts.shape[:2], 1, windows.shape[2]))
            whole = np.concatenate([contexts, last], axis=2).reshape(-1, self.settings_.order + 1, windows.shape[2])
            scores[rows] = log_mean_exp(self.log_densities(draws, whole).reshape(len(rows), -1))
        return scores

    def _step(self, draws: Draws, contexts: Array, inputs: Array, rng: np.random.Generator) -> Array:
        """Draw the value (m, D) after each context (m, order, D), each with its own draw and inputs (m, P)."""
        if self.sample is None:
            raise ValueError("To predict, simulate or find residuals, give the Kernel sample(x, rng, **parameters).")
        values = np.asarray(self._given(self.sample, inputs)(self._past(contexts), rng, **draws), dtype=float)
        if values.shape != self._values(contexts[:, 0]).shape:
            raise ValueError(
                f"The Kernel's sample must return one value for each of x; it returned shape {values.shape}."
            )
        return values.reshape(len(contexts), self.n_columns_)

    def _paths(self, draws: Draws, history: Array, inputs: Array, rng: np.random.Generator) -> Array:
        order, contexts = self.settings_.order, self._stand_ins(history[None])[0]
        paths = np.empty((n_draws(draws), order + len(inputs), self.n_columns_))
        paths[:, :order] = contexts[rng.integers(len(contexts), size=len(paths)), :, : self.n_columns_]
        for t, own in enumerate(inputs):  # the user's function cannot be compiled
            paths[:, order + t] = self._step(draws, paths[:, t : order + t], np.tile(own, (len(paths), 1)), rng)
        return paths[:, order:]

    def predict(self, belief: Belief, runs: Runs) -> Array:
        means, draws = np.full(runs.values.shape, np.nan), belief.spread(_PATHS)
        following = next_inputs(runs)
        is_known = np.isfinite(following.sum(1))
        for depth, rows in runs.by_history(self.settings_.order):
            rng = np.random.default_rng(0)
            for block in blocks(rows[is_known[rows]], _PATHS):
                contexts = self._stand_ins(runs.windows(block, depth))
                contexts = contexts[:, np.arange(_PATHS) % contexts.shape[1]].reshape(-1, *contexts.shape[2:])
                tiled = {name: np.concatenate([values] * len(block)) for name, values in draws.items()}
                values = self._step(tiled, contexts, following[block].repeat(_PATHS, axis=0), rng)
                means[block] = values.reshape(len(block), _PATHS, -1).mean(1)
        return self._values(means)

    def splitter(self, belief: Belief) -> Splitter:
        """Rank each value among simulated ones, one column at a time: a Kernel has no distribution function."""
        draws = belief.spread(_RIVALS)
        rng = np.random.default_rng(0)

        def split(windows: Array) -> Iterator[Split]:
            tiled = take(draws, np.tile(np.arange(_RIVALS), len(windows)))
            repeated = windows.repeat(_RIVALS, axis=0)
            rivals = self._step(tiled, repeated[:, :-1], repeated[:, -1, self.n_columns_ :], rng)
            values = np.hstack([windows[:, -1:, : self.n_columns_], rivals.reshape(len(windows), _RIVALS, -1)])
            for column in values.T:
                excess = column - column[0]
                yield Split.of_masses((excess < 0).mean(0), (excess > 0).mean(0), (excess == 0).mean(0))

        return split

    def futures(
        self, belief: Belief, history: Array, horizon: int, rng: np.random.Generator, inputs: Array | None = None
    ) -> Outlook:
        check_numbers(_PATHS * horizon * self.n_columns_, "Lower `horizon`.")
        paths = self._paths(belief.spread(_PATHS), history, np.empty((horizon, 0)) if inputs is None else inputs, rng)
        return Outlook(paths, paths.mean(0))

    def simulate(
        self, belief: Belief, draw: Draws, n_steps: int, rng: np.random.Generator, inputs: Array | None = None
    ) -> Array:
        history = np.empty((0, self.n_columns_))
        return self._paths(draw, history, np.empty((n_steps, 0)) if inputs is None else inputs, rng)[0]


def _least(loss: Callable[[Array], Array], points: Array) -> float:
    """Minimise a batched function that may jump, from the best of `points` (m, d); -inf if it seems unbounded."""
    low, high = np.quantile(points, [0.001, 0.999], axis=0)
    best = points[np.argsort(loss(points))[: 10 * len(low) + 10]]
    search = {
        "init": best,
        "tol": 0,
        "atol": 0.05,
        "rng": 0,
        "maxiter": 300,
        "vectorized": True,
        "updating": "deferred",
    }
    found = differential_evolution(lambda u: loss(u.T), np.c_[2 * low - high, 2 * high - low], polish=False, **search)
    polish = {"xatol": np.inf, "fatol": 1e-4, "adaptive": True, "maxfev": 500 * len(low)}
    climbed = minimize(lambda u: loss(u[None])[0], found.x, method="Nelder-Mead", options=polish)
    # A climb that gained much, and stopped on a plateau, has run to the end of the floating-point numbers.
    has_run_off = found.fun - climbed.fun > 1 and loss(2 * climbed.x[None] - found.x)[0] < climbed.fun + 0.01
    return float(climbed.fun) if climbed.success and not has_run_off else -np.inf
