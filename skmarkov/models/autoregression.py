"""The Gaussian autoregression, of one column or several."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Splitter
from skmarkov.models.base import Belief, ChainModel, Outlook, Predictive, ScalarRisk
from skmarkov.models.inputs import FIXED_IN_ADVANCE, check_start, inputs_of, with_inputs
from skmarkov.models.linear import LOG_TWO_PI, ConjugateAutoregression, Scaling, measure, tempered
from skmarkov.models.linear_forecasts import Forecaster
from skmarkov.models.linear_gaps import MAX_WINDOW, BridgedMoments, LinearBridges, Stretches, bridged, open_from
from skmarkov.models.linear_priors import ConjugateSpace, conjugate_prior, linear_space
from skmarkov.models.linear_risk import Regression, confined, narrowed, worst_risk
from skmarkov.models.moments import Moments, triangle
from skmarkov.models.runs import Cuts, Runs
from skmarkov.models.suprema import greater_end
from skmarkov.parameters import ParameterSpace, Units, integer_price
from skmarkov.parameters.bounded import companion

MAX_REGRESSORS = 2000
MAX_STATIONARY_REGRESSORS = 128
MAX_BRIDGED_PARAMETERS = 64  # of several columns, whose posterior has no closed form once gaps are summed over
_RESIDUAL_DRAWS = 128
_COLLINEAR = 1e-7  # the least relative length of a direction that a Gram matrix resolves
_TIED = 1e-11  # a combination of standardised covariates this small is 0 but for rounding
_RESOLVED = 1000  # residuals this many times above rounding are known well enough to bound the likelihood


class Autoregression(ChainModel):
    """``x[t] = intercept + coef[0] x[t - 1] + … + coef[order - 1] x[t - order] +`` Gaussian noise.

    For one column, ``coef`` has shape (order,) and the noise has standard deviation ``scale``. The prior is flat on
    the partial autocorrelations, so every draw is stationary. A prior for ``coef`` that stays within [-1, 1] applies
    to each partial autocorrelation. Any other prior, or a fixed entry, applies to the coefficients themselves and lifts
    stationarity.

    For several columns, ``coef[lag - 1, i, j]`` is the effect of column j on column i, the noise has a
    ``covariance``, and the prior is conjugate. A row with any missing entry counts as missing.

    Missing rows are summed over, in the fit and in every forecast. See :doc:`/autoregression` for the limits.

    With ``covariates``, each step gains ``effect @ covariates[t]``, and ``intercept`` is the level at covariates of 0.
    ``effect`` has shape (n_covariates,), or (n_columns, n_covariates) for several columns.
    """

    parameter_names = ("coef", "intercept", "scale", "covariance", "effect")
    likelihood_kind = "density"
    takes_covariates = True

    def _setup(self, table: Sequences) -> None:
        order = self.settings_.order
        if max(order, 1) * table.n_columns > MAX_REGRESSORS:
            raise ValueError(
                f"Order {order} on {table.n_columns:,} columns is past the limit of {MAX_REGRESSORS:,} lagged values. "
                "Lower the order or the number of columns. If rows are sequences, pass list(np.asarray(X))."
            )
        if self.settings_.stationary and order * table.n_columns > MAX_STATIONARY_REGRESSORS:
            raise ValueError(
                f"initial='stationary' takes at most {MAX_STATIONARY_REGRESSORS} lagged values, but there are "
                f"{order * table.n_columns:,}. Use initial='given', which differs only in the first steps."
            )
        check_start(self.settings_)
        numbers = table.numbers()
        self.anchor_ = _first_seen(numbers[:, 0])  # it precedes every step, so a bound may use it for nothing
        self.units_ = Units.of(numbers)
        self.scaling_ = Scaling(self.units_.centre, self.units_.spread, order)
        columns = table.names or np.arange(table.n_columns).tolist()
        axes = ("column", "lagged_column", "other_column") if table.n_columns > 1 else ()
        self.coords_ = {"lag": list(range(1, order + 1)), **dict.fromkeys(axes, columns)}
        if (design := self.settings_.design) is not None:
            self._set_up_inputs(design.names, design.encode(table.covariates))

    def _set_up_inputs(self, names: list[str], inputs: Array) -> None:
        if len(names) > MAX_REGRESSORS:
            raise ValueError(
                f"{len(names):,} coded covariates are past the limit of {MAX_REGRESSORS:,}. Merge rare labels."
            )
        spread = inputs.std(0)  # also of an indicator, so that a rare event may have a large effect
        self.scaling_ = self.scaling_._replace(input_centre=inputs.mean(0), input_spread=spread + (spread == 0))
        self.coords_["covariate"] = names
        self.ties_ = np.eye(1 + len(names))  # the combinations of (1, inputs) that were 0 at every step so far

    def runs(self, table: Sequences, cuts: Cuts, training: bool = False) -> Runs:
        runs = with_inputs(super().runs(table, cuts, training), table, self.settings_.design)
        if training and self.scaling_.n_inputs and self.ties_.size:
            self.ties_ = _still_tied(self.ties_, self.scaling_.rows(inputs_of(runs)[runs.steps(self.settings_.order)]))
        return runs

    @property
    def _side(self) -> int:
        return len(self.scaling_.centre)

    @property
    def _is_confined(self) -> bool:
        """Tell whether the prior keeps every draw stationary."""
        coef = self.space_["coef"]
        return getattr(coef, "partials", coef).domain == (-1, 1)

    def filters(self, runs: Runs) -> bool:
        """Tell whether the runs have gaps that a filter can sum over."""
        has_gaps = 0 < (runs.stops - runs.starts).sum() < len(runs.values)
        return bool(has_gaps and self._side < (self.settings_.order + 1) * self._side <= MAX_WINDOW)

    def summarise(self, runs: Runs, depth: int, with_starts: bool) -> Moments:
        with np.errstate(over="ignore", invalid="ignore"):
            moments = measure(runs, self.scaling_, depth, with_starts)
        if not np.all(abs(moments.steps) < 1e200):
            raise ValueError(
                "X holds values 1e100 times its usual spread. Replace such markers with NaN, or take logs."
            )
        side = self._side
        n_parameters = side * (len(moments.steps) - side) + side * (side + 1) // 2
        if (
            depth > self.settings_.order
            or not self.filters(runs)
            or (side > 1 and n_parameters > MAX_BRIDGED_PARAMETERS)
        ):
            return moments
        bridges = LinearBridges.of(runs, self.scaling_)
        return bridged(moments, bridges) if bridges.patterns else moments

    def certifiable(self, statistics: Moments) -> Moments:
        if not isinstance(statistics, BridgedMoments):
            return statistics
        return Moments(statistics.steps, statistics.starts, statistics.origins)

    def unfinished(self, table: Sequences, cuts: Cuts) -> Array:
        runs = self.runs(table, cuts)
        return open_from(runs, self.settings_.order) if self.filters(runs) else table.offsets[1:]

    def _space(self, statistics: Moments) -> ParameterSpace:
        self.noise_ = 2 ** (np.round(4 * np.log2(self._noise(statistics))) / 4)
        return linear_space(self.settings_, self.scaling_, statistics, self.noise_, self.coords_)

    def _noise(self, moments: Moments) -> Array:
        """Return the standard deviation of each column's residuals given the others', or 1 if the steps are too few."""
        spare = moments.n_steps - len(moments.steps)
        if spare < 3:
            return np.ones(self._side)
        scatter = self._least_scatter(moments) + 100 * moments.rounding * np.eye(self._side)
        return (spare * np.diag(np.linalg.inv(scatter))) ** -0.5

    def _least_scatter(self, moments: Moments, known: ParameterSpace | None = None) -> Array:
        """Return the least residual scatter (D, D), holding each regressor that is `known` in every equation."""
        side, k = self._side, len(moments.steps) - self._side
        weights, directions = np.zeros((k, side)), np.eye(k)
        is_free = np.ones(k, bool)
        if known is not None:
            scaling, fixed = self.scaling_, {name: parameter.fixed[None] for name, parameter in known.items()}
            weights = scaling.weights({name: np.nan_to_num(values) for name, values in fixed.items()})[0]
            has_free_level = np.isnan(fixed["intercept"]).any()
            if has_free_level:
                weights[0] = 0
            else:  # a known intercept ties the standardised constant to the slopes
                origin = scaling.rows(np.zeros((1, scaling.n_inputs)), np.zeros((1, scaling.order, side)))
                directions[0, 1:] = -origin[0, 1:]
            is_free = np.r_[has_free_level, np.isnan(scaling.weights(fixed)[0, 1:]).any(1)]
        inputs = moments.root[:, :k]
        free = inputs @ directions[:, is_free]
        if self.scaling_.n_inputs:  # a covariate that the others determine would fit the rounding errors
            n_fixed = np.count_nonzero(is_free[: 1 + self.scaling_.n_inputs])
            free = np.c_[linalg.orth(free[:, :n_fixed], _COLLINEAR), free[:, n_fixed:]]
        joint = triangle(np.c_[free, moments.root[:, k:] - inputs @ weights])
        residuals = joint[free.shape[1] :, free.shape[1] :]
        return residuals.T @ residuals

    def log_likelihood(self, draws: Draws, statistics: Moments) -> Array:
        system, order = self.scaling_.system(draws), self.settings_.order
        total = system.log_likelihood(statistics)
        n_rows = statistics.n_steps + statistics.n_starts * order
        if isinstance(statistics, BridgedMoments):
            total += statistics.bridges.bundles.log_likelihood(system, order)
            n_rows += statistics.bridges.n_steps
        return total + n_rows * self.scaling_.log_slope

    def log_densities(self, draws: Draws, windows: Array) -> Array:
        return self.scaling_.system(draws).log_densities(self.scaling_.regressors(windows)) + self.scaling_.log_slope

    def guesses(self, alpha: float, size: int, rng: np.random.Generator) -> Array:
        moments = self.certifiable(self.statistics_)
        prior = conjugate_prior(self.noise_, self.settings_.order, self.scaling_.n_inputs)
        drawn = self.scaling_.draws(*tempered(prior, moments, alpha).sample(size, rng))
        held = self.space_.constrain(points := self.space_.unconstrain(drawn))
        is_kept = all(np.allclose(held[name], drawn[name]) for name in drawn.keys() & {"coef", "effect"})
        if self._side > 1 or (is_kept and not moments.n_starts):
            return points
        # Slopes that were moved into their support, or a far start, may call for much more noise.
        n_rows = moments.n_steps + moments.n_starts * self.settings_.order
        narrow, wide = (self.log_likelihood(held | {"scale": k * held["scale"]}, moments) for k in (1, 2))
        variance = 8 / 3 * (wide - narrow + n_rows * np.log(2)) / (n_rows + 1)
        return self.space_.unconstrain(held | {"scale": held["scale"] * np.sqrt(np.where(variance > 2, variance, 1))})

    @property
    def n_starts(self) -> int:  # type: ignore[override]
        """How many guesses to climb from. They see only the whole steps, and gaps can hide the sign of a lag."""
        moments = self.statistics_
        return 4 if isinstance(moments, BridgedMoments) and moments.bridges.n_steps > moments.n_steps else 1

    def conjugate(self, alpha: float) -> ConjugateAutoregression | None:
        if not isinstance(self.space_, ConjugateSpace) or not _is_regression(self.statistics_):
            return None
        return ConjugateAutoregression(self.space_.law, self.scaling_, self.statistics_, alpha)

    def estimate(self, statistics: Moments) -> Draws | None:
        if not isinstance(statistics, BridgedMoments) and self.supremum(statistics) == np.inf:
            raise ValueError(
                "The likelihood has no maximum: the lags predict a column of X, or a combination of columns, exactly. "
                "Lower the order, or drop a column that the others determine."
            )
        if not _is_regression(statistics) or self.settings_.fixed:
            return None
        inputs, outputs = np.hsplit(statistics.root, [-self._side])
        weights = np.linalg.lstsq(inputs, outputs, rcond=_COLLINEAR)[0]
        return self.scaling_.draws(weights[None], self._least_scatter(statistics)[None] / statistics.n_steps)

    def doubts(self) -> list[str]:
        moments, k = self.statistics_, len(self.statistics_.steps) - self._side
        if not self._is_confined or moments.n_steps < 10 * k:
            return []
        weights = np.linalg.lstsq(moments.root[:, :k], moments.root[:, k:], rcond=_COLLINEAR)[0]
        if abs(np.linalg.eigvals(companion(weights[None, 1 + self.scaling_.n_inputs :].mT))).max() < 1 - 1e-9:
            return []
        return [
            "The posterior sits at the boundary of stationarity: the data look trending or explosive. "
            "Difference them, or lift stationarity with prior={'coef': scipy.stats.norm(0, 1)}."
        ]

    def supremum(self, statistics: Moments) -> float:
        if n_inputs := self.scaling_.n_inputs:
            sizes = np.linalg.svdvals(statistics.root[:, : 1 + n_inputs])
            if np.count_nonzero(sizes <= 10 * _COLLINEAR * sizes[0]) > self.ties_.shape[1]:
                return np.inf  # the truth may use a difference of covariates that the moments do not resolve
        scatter = self._least_scatter(statistics, self.space_)
        n_steps, n_starts = statistics.n_steps, statistics.n_starts
        n_rows = n_steps + n_starts * self.settings_.order
        # A stationary start is no likelier than noise at its peak, and no likelier than under the best normal law.
        best = self._best_noise(scatter, n_rows, statistics.rounding)
        if n_starts > 1:
            residuals = triangle(statistics.start_root)[1:, 1:]
            starts = _best_normal(residuals.T @ residuals, n_starts, statistics.rounding)
            best = min(best, self._best_noise(scatter, n_steps, statistics.rounding) + starts)
        return best + n_rows * self.scaling_.log_slope

    def _best_noise(self, scatter: Array, n_rows: int, rounding: float) -> float:
        known = {name: parameter.fixed[None] for name, parameter in (self.space_ or {}).items()}
        if not known or np.isnan(known["scale" if self._side == 1 else "covariance"]).any():
            return _best_normal(scatter, n_rows, rounding)
        root = self.scaling_.system(known).noise_root[0]
        misfit = np.trace(np.linalg.solve(root @ root.T, scatter))
        return float(-n_rows * (np.log(np.diag(root)).sum() + self._side / 2 * LOG_TWO_PI) - misfit / 2)

    def describe(self) -> str:
        kind = "vector autoregression" if self._side > 1 else "autoregression"
        return f"a Gaussian {kind} of order at most {self.settings_.order}" + " with these covariates" * (
            self.scaling_.n_inputs > 0
        )

    def unpaid(self) -> tuple[str, ...]:
        return (FIXED_IN_ADVANCE,) * (self.scaling_.n_inputs > 0)

    def price(self) -> float:
        is_scaled = {name: self.space_[name].size and self.settings_.given(name)[0] is None for name in self.space_}
        needs_noise = any(is_scaled[name] for name in is_scaled.keys() - {"coef"})
        needs_spread = needs_noise or (is_scaled["coef"] and self._side > 1) or self._has_wide_starts()
        needs_centre = is_scaled["intercept"] or self._has_wide_starts()
        prices = self.units_.spread_price, self.units_.centre_price, integer_price(4 * np.log2(self.noise_))
        return float(np.dot([bool(needs_spread), bool(needs_centre), bool(needs_noise)], prices))

    def _has_wide_starts(self) -> bool:
        """Tell whether a draw may lack a stationary law, and so score a start by a wide one at the data's centre."""
        return self.settings_.stationary and not self._is_confined and self.space_["coef"].size > 0

    def scalar_risk(self) -> ScalarRisk | None:
        is_scalar = self.space_.size == self.space_["coef"].size == self.settings_.order == self._side == 1
        if not is_scalar or self.scaling_.n_inputs or self.space_["intercept"].fixed != 0 or not self._is_confined:
            return None
        return ScalarRisk("coef", -1.0, 1.0, self._totals, assumptions=("the true coef lies in [-1, 1]",))

    def _totals(self, coef: Array, edges: Array, order: float) -> Array:
        """Bound the recursion for the divergence between paths by its fixed point; see the page on certificates."""
        moments = self.statistics_
        raw = np.r_[self.scaling_.centre, self.scaling_.spread] / self.space_["scale"].fixed
        gap = order * (1 - order) * greater_end((coef - edges) ** 2)
        middle = (gap + greater_end((order * coef + (1 - order) * edges) ** 2) - 1) / 2
        weight = np.minimum(middle + np.sqrt(middle**2 + gap), gap * moments.n_steps)
        paths = moments.n_steps * np.log1p(weight) + weight * (raw @ moments.origins @ raw)
        if moments.n_starts:
            ours = 1 - coef**2
            squares = np.array([[greater_end(edges**2)], [np.clip(0, edges[:-1], edges[1:]) ** 2]])
            theirs = np.maximum(1 - squares, 1e-16)  # no float below 1 comes nearer
            ratios = (order * ours + (1 - order) * theirs + weight) / (ours**order * theirs ** (1 - order))
            paths += moments.n_starts * np.log(ratios.max(0))
        return np.stack([paths, gap * (raw @ moments.steps[:2, :2] @ raw)]) / (2 - 2 * order)

    def forecast_risk(self) -> Callable[..., float] | None:
        return self._forecast_risk if self._side == 1 and np.isfinite(self.anchor_) else None

    def _forecast_risk(self, posterior: Any, moments: Moments, order: float, surprise: float, floor: float) -> float:
        regression = Regression.of(moments, self.scaling_.n_inputs)
        n_rows = moments.n_steps + moments.n_starts * self.settings_.order
        best = _best_normal(np.array([[regression.rss]]), n_rows, moments.rounding) + n_rows * self.scaling_.log_slope
        if best == np.inf:
            return np.inf
        anchor = self.scaling_.standardise(np.array(self.anchor_))[0]
        draws, weights = posterior.quadrature()
        with np.errstate(all="ignore"):  # a set that is too wide for floats gives NaN, which is no bound
            pieces = narrowed(confined(n_rows, best - floor), regression, anchor, surprise)
            return worst_risk(pieces, regression, self.scaling_.system(draws), weights, order)

    def _predictive(self, belief: Belief) -> Predictive:
        return super()._predictive(belief) if belief.law is None else Predictive(belief.law.log_predictive, 1)

    def splitter(self, belief: Belief) -> Splitter:
        law = belief.law or self.scaling_.system(belief.spread(_RESIDUAL_DRAWS))
        return lambda windows: law.splits(self.scaling_.regressors(windows))

    def score_steps(self, belief: Belief, runs: Runs) -> Array:
        scores = super().score_steps(belief, runs)
        if self.filters(runs):
            rows, through_gaps = Forecaster(self, belief).gap_scores(runs)
            scores[rows] = through_gaps
        return scores

    def _short_scores(self, belief: Belief, windows: Array) -> Array:
        return Forecaster(self, belief).short_scores(windows)

    def predict(self, belief: Belief, runs: Runs) -> Array:
        means = Forecaster(self, belief).predict(runs)
        return means[:, 0] if self._side == 1 else means

    def history(self, runs: Runs, sequence: int) -> tuple[Array, int]:
        order = self.settings_.order
        recent, gap = runs.history(sequence, order)
        if 0 < len(recent) < order and self.filters(runs):
            stop = runs.offsets[sequence + 1] - gap
            stretches = Stretches.of(runs, order)
            for start in stretches.starts[stretches.stops == stop]:
                return runs.windows(np.array([stop - 1]), stop - start + order)[0], gap
        return recent, gap

    def futures(
        self, belief: Belief, history: Array, horizon: int, rng: np.random.Generator, inputs: Array | None = None
    ) -> Outlook:
        return Forecaster(self, belief).futures(history, np.empty((horizon, 0)) if inputs is None else inputs, rng)

    def simulate(
        self, belief: Belief, draw: Draws, n_steps: int, rng: np.random.Generator, inputs: Array | None = None
    ) -> Array:
        return Forecaster(self, belief).simulate(draw, np.empty((n_steps, 0)) if inputs is None else inputs, rng)


def _is_regression(moments: Moments) -> bool:
    """Tell whether every row that is scored has a whole context."""
    return not moments.n_starts and not isinstance(moments, BridgedMoments)


def _still_tied(ties: Array, rows: Array) -> Array:
    """Return the combinations of the columns of `ties` that vanish on these rows too."""
    _, sizes, axes = np.linalg.svd(triangle(np.r_[rows @ ties, np.zeros((ties.shape[1],) * 2)]))
    return ties @ axes[sizes <= _TIED * np.linalg.norm(rows)].T


def _first_seen(column: Array) -> float:
    return float(next((value for value in column if not np.isnan(value)), np.nan))


def _best_normal(scatter: Array, n_rows: int, rounding: float) -> float:
    """Return the greatest log-likelihood of centred normal rows with this scatter; infinite if it is singular."""
    sizes = np.linalg.eigvalsh(scatter)
    if not n_rows or sizes[0] < _RESOLVED * rounding:
        return np.inf
    return float(-n_rows / 2 * (np.log(sizes / n_rows) + LOG_TWO_PI + 1).sum())
