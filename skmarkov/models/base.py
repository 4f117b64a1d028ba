"""What a model of an observed chain offers to the estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from skmarkov._checks import check_numbers
from skmarkov._draws import log_mean_exp, n_draws
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Forecast, LabelForecast, Splitter
from skmarkov.models.runs import NO_ROWS, Cuts, Runs, blocks, missing_rows
from skmarkov.parameters import ParameterSpace

_SCORE_ERROR = 0.01  # the Monte Carlo error allowed in the score of a typical row, in nats


class ChainOptions(NamedTuple):
    """What the estimator's parameters ask of a model."""

    order: int = 1
    stationary: bool = False
    prior: Mapping[str, Any] | None = None
    fixed: Mapping[str, Any] | None = None
    family: str = "beta"
    design: Any = None  # how the covariates are coded

    def given(self, name: str) -> tuple[Any, Any]:
        """Return the user's prior and fixed value of one parameter, each None if there is none."""
        return (self.prior or {}).get(name), (self.fixed or {}).get(name)


class Belief(Protocol):
    """What a model needs of a posterior in order to predict. `law` is its closed form, or None."""

    law: Any

    def __getitem__(self, name: str) -> Any: ...

    def sample(self, size: int, random_state: Any) -> Draws:
        """Return independent draws."""

    def spread(self, size: int) -> Draws:
        """Return `size` equally weighted draws, the same at every call."""


class Predictive(NamedTuple):
    """A function that gives the log posterior predictive (n,) of whole windows, and how many draws it averages."""

    score: Callable[[Array], Array]
    n_draws: int


class Outlook(NamedTuple):
    """Paths (m, horizon, n_columns), or probabilities (m, horizon, n_labels) of `labels`; and their `mean`."""

    draws: Array
    mean: Array
    labels: Array | None = None


class ScalarRisk(NamedTuple):
    """A model with one unknown number, described for the confidence-set bound.

    Attributes
    ----------
    name : str
    low, high : float
        The interval that holds the true value.
    totals : callable
        Maps fitted values (m, 1), increasing true values (g + 1,) and a Rényi order to upper bounds (2, m, g), for
        every truth between two neighbours, on the divergence between the laws of the paths, and on the sum of the
        divergences between the one-step forecasts.
    rival : float
        The greatest log-likelihood of a chain that the model admits but that no such number describes.
    assumptions : tuple of str
        What the interval presumes, if the model's description does not say it.
    """

    name: str
    low: float
    high: float
    totals: Callable[[Array, Array, float], Array]
    rival: float = -np.inf
    assumptions: tuple[str, ...] = ()


class ObservedModel(BaseEstimator, ABC):
    """A family of laws for an observed sequence.

    Attributes
    ----------
    settings_ : ChainOptions
    statistics_ : object
        The statistics of the training data.
    space_ : ParameterSpace
        The parameters and their priors.
    coords_ : dict
        The labels along the parameters' axes.
    """

    parameter_names: tuple[str, ...] = ()
    likelihood_kind: str | None = None  # "mass" or "density"; likelihoods of different kinds cannot be compared
    has_states = False
    takes_covariates = False
    takes_weights = False  # whether `summarise` heeds the runs' weights; otherwise the sequences are repeated
    has_exact_supremum = True
    is_smooth = True  # whether the likelihood is smooth enough in the parameters for Gaussian quadrature
    settings_: ChainOptions
    space_: Any = None
    statistics_: Any = None
    n_starts = 1  # how many guesses to climb from

    # Fitting

    def prepare(self, table: Sequences, settings: ChainOptions) -> Self:
        """Return a copy that is set up for data like `table`, after checking that it can take them."""
        model = clone(self)
        model.settings_, model.coords_ = settings, {}
        model._setup(table)
        return model

    @abstractmethod
    def _setup(self, table: Sequences) -> None: ...

    def runs(self, table: Sequences, cuts: Cuts, training: bool = False) -> Runs:
        """Encode a table."""
        numbers = table.numbers()
        return cuts.apply(numbers, missing_rows(numbers))

    def impossible(self, runs: Runs) -> Array:
        """Return the rows that no value of the parameters can reach from the rows before."""
        return NO_ROWS

    @abstractmethod
    def summarise(self, runs: Runs, depth: int, with_starts: bool) -> Any:
        """Return the statistics of the steps that have `depth` rows before them, and perhaps of the starts."""

    def unfinished(self, table: Sequences, cuts: Cuts) -> Array:
        """Return the first row of each sequence that later rows need, if that is further back than the order."""
        return table.offsets[1:]

    def adapt(self, statistics: Any) -> Self:
        """Set the parameters and their priors for these training statistics. Rebind attributes; never change them."""
        self.statistics_ = statistics
        self.space_ = self._space(statistics)
        return self

    @abstractmethod
    def _space(self, statistics: Any) -> ParameterSpace: ...

    @abstractmethod
    def log_likelihood(self, draws: Draws, statistics: Any) -> Array:
        """Return the log-likelihood (m,) of each draw."""

    @abstractmethod
    def step_densities(self, draws: Draws, runs: Runs, rows: Array) -> Iterator[Array]:
        """Yield, in blocks (T, m), the log density of each of some `judged_rows` given the rows before it."""

    def judged_rows(self, runs: Runs) -> Array:
        """Return the rows that have a one-step loss: those with a whole context."""
        return runs.steps(self.settings_.order)

    def guesses(self, alpha: float, size: int, rng: np.random.Generator) -> Array:
        """Return coordinates (size, d) spread roughly like the tempered posterior."""
        return self.space_.draw(size, rng)

    def conjugate(self, alpha: float) -> Any:
        """Return the tempered posterior in closed form, or None."""
        return None

    def approximation(self, alpha: float) -> Any:
        """Return a law of the conjugate kind that stands in for a posterior with no closed form, or None."""
        return None

    def estimate(self, statistics: Any) -> Draws | None:
        """Return the maximum-likelihood parameters as one draw, or None if they have no closed form."""
        return None

    def is_beta_exact(self) -> bool:
        """Tell whether the tempered posterior is known to be a product of natural factors."""
        return False

    def doubts(self) -> list[str]:
        """Return what the user should be warned of."""
        return []

    # Certifying

    def certifiable(self, statistics: Any) -> Any:
        """Return the part of some statistics that comes from steps with a whole context."""
        return statistics

    @abstractmethod
    def supremum(self, statistics: Any) -> float:
        """Return a number that no log-likelihood of the model exceeds. It may be called without `adapt`."""

    @abstractmethod
    def describe(self) -> str:
        """Return a noun phrase for the chains that `supremum` ranges over."""

    def price(self) -> float:
        """Return the nats that a bound must pay for what the model took from the data."""
        return self.space_.price

    def learned_price(self) -> float:
        """Return the part of the `price` that is owed for a prior that was fitted to the data."""
        return 0.0

    def plain_divergence(self, belief: Belief) -> float:
        """Return the divergence from the prior that owes no `learned_price`; infinite if it is not known."""
        return np.inf

    def unpaid(self) -> tuple[str, ...]:
        """Return, as assumptions, what the model took from the data without paying."""
        return ()

    def unseen_risk(self, statistics: Any) -> float:
        """Return the nats to allow for signs that the truth has states which the model lacks."""
        return 0.0

    def scalar_risk(self) -> ScalarRisk | None:
        """Describe the model for the confidence-set bound, if it has one unknown number."""
        return None

    def forecast_risk(self) -> Callable[..., float] | None:
        """Return the model's own bound on the one-step risk, if its settings allow one.

        It maps the posterior, statistics, Rényi order, log(1/ε) and a floor under the true log-likelihood to nats.
        """
        return None

    def widened(self) -> "ObservedModel":
        """Return the model that holds this one at higher orders."""
        return self

    # Predicting

    @abstractmethod
    def predict(self, belief: Belief, runs: Runs) -> Array:
        """Return the point forecast of the step after each row."""

    @abstractmethod
    def score_steps(self, belief: Belief, runs: Runs) -> Array:
        """Return the log posterior predictive (n_rows,) of each row; NaN where it is missing."""

    @abstractmethod
    def forecasts(
        self, belief: Belief, runs: Runs, horizon: Any, covariates: Array | None, rng: np.random.Generator
    ) -> list:
        """Return the forecast over a `Horizon` after each sequence, whose rows have these coded `covariates`."""

    @abstractmethod
    def sample_rows(self, belief: Belief, horizon: Any, rng: np.random.Generator) -> Array:
        """Return the rows (n, n_columns) of a `Horizon` under a random draw from the posterior."""

    def matrices(self, draws: Draws, covariates: Array | None, elapsed: float | None) -> Array:
        """Return each draw's square transition matrix, at some covariates (P,) and over some span."""
        raise TypeError(f"{type(self).__name__} has no transition matrix. Use `forecast`.")


class ChainModel(ObservedModel):
    """A family of transition laws, in which a row depends on the last `order` rows.

    The estimator calls `prepare` for a working copy, `summarise` for the statistics of the data, and `adapt` to
    settle whatever depends on them. Statistics are objects with ``n_steps`` that can be added with ``+``.
    """

    @abstractmethod
    def log_densities(self, draws: Draws, windows: Array) -> Array:
        """Return log p(last value | earlier values) for windows (n, order + 1, ...) and draws: (n, m)."""

    def step_densities(self, draws: Draws, runs: Runs, rows: Array) -> Iterator[Array]:
        for block in blocks(rows, n_draws(draws)):
            yield self.log_densities(draws, runs.windows(block, self.settings_.order + 1))

    def score_steps(self, belief: Belief, runs: Runs) -> Array:
        """Return the log posterior predictive (n_rows,) of each row; NaN where it is missing."""
        order, scores, predictive = self.settings_.order, np.full(len(runs.values), np.nan), self._predictive(belief)
        *short, (_, whole) = runs.by_depth(order)
        for depth, rows in short:
            if len(rows):
                scores[rows] = self._short_scores(belief, runs.windows(rows, depth + 1))
        for rows in blocks(whole, (predictive.n_draws + order) * runs.values[0].size):
            scores[rows] = predictive.score(runs.windows(rows, order + 1))
        return scores

    def _predictive(self, belief: Belief) -> Predictive:
        """Average over as few draws as keep the Monte Carlo error of a typical row near `_SCORE_ERROR`."""
        needed = self.space_.size / max(self.statistics_.n_steps, 1) / _SCORE_ERROR**2
        return self._averaged(belief.spread(2 ** int(np.clip(np.log2(needed) + 2, 4, 9)) if needed else 1))

    def _averaged(self, draws: Draws) -> Predictive:
        return Predictive(lambda windows: log_mean_exp(self.log_densities(draws, windows)), n_draws(draws))

    @abstractmethod
    def _short_scores(self, belief: Belief, windows: Array) -> Array:
        """Return the log predictive (n,) of the last value of windows that are shorter than order + 1."""

    def splitter(self, belief: Belief) -> Splitter:
        """Return the function from whole windows to each column's split (n, ...) of equally likely forecasts."""
        raise TypeError(f"{type(self).__name__} has no residuals until it defines `splitter`.")

    def history(self, runs: Runs, sequence: int) -> tuple[Array, int]:
        """Return the last rows of a sequence from which `futures` sets out, and how many missing rows follow them."""
        return runs.history(sequence, self.settings_.order)

    @abstractmethod
    def futures(self, belief: Belief, history: Array, horizon: int, rng: np.random.Generator) -> Outlook:
        """Describe the steps after `history`, which may be shorter than the order."""

    def forecasts(
        self, belief: Belief, runs: Runs, horizon: Any, covariates: Array | None, rng: np.random.Generator
    ) -> list:
        forecasts = []
        for sequence, (start, stop) in enumerate(pairwise(runs.offsets)):
            history, gap = self.history(runs, sequence)
            inputs = []
            if covariates is not None:  # the missing rows at the end are forecast too
                inputs = [np.vstack([covariates[stop - gap : stop], horizon.inputs(covariates[start:stop])])]
            draws, mean, labels = self.futures(belief, history, gap + horizon.n_steps, rng, *inputs)
            check_numbers(
                draws.size * (len(runs.offsets) - 1), "Lower `horizon`, or forecast fewer sequences at a time."
            )
            future = draws[:, gap:]
            forecasts.append(
                Forecast(future, mean[gap:]) if labels is None else LabelForecast(future, labels, mean[gap:])
            )
        return forecasts

    def sample_rows(self, belief: Belief, horizon: Any, rng: np.random.Generator) -> Array:
        inputs = [] if horizon.design is None else [horizon.alone().covariates]
        return self.sample_path(belief, horizon.n_steps, rng, *inputs)

    def sample_path(self, belief: Belief, n_steps: int, rng: np.random.Generator, *inputs: Array) -> Array:
        """Return one sequence (n_steps, n_columns) under a random draw from the posterior."""
        return self.simulate(belief, belief.sample(1, rng), n_steps, rng, *inputs)

    @abstractmethod
    def simulate(self, belief: Belief, draw: Draws, n_steps: int, rng: np.random.Generator) -> Array:
        """Return one sequence (n_steps, n_columns) under a single draw."""


class Likelihood(NamedTuple):
    """The log-likelihood of some steps, as a function of draws."""

    model: ObservedModel
    statistics: Any

    def __call__(self, draws: Draws) -> Array:
        return self.model.log_likelihood(draws, self.statistics)


def best_categorical(counts: Array, totals: Any) -> float:
    """Return the log-likelihood of `counts` under their own frequencies."""
    return float(counts @ np.log(counts / totals))


def check_one_column(table: Sequences, what: str) -> None:
    """Refuse several columns for a model of one variable."""
    if table.n_columns != 1:
        raise ValueError(
            f"{what} takes one column, but X has {table.n_columns}. If X is a wide panel, with a row for each subject "
            "and a column for each time, pass list(np.asarray(X)). If the columns are variables, pass one of them or "
            "join them into one label. If one tells sequences apart, set sequence_column. If some are inputs, "
            "list them in covariates."
        )
