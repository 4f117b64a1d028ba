"""Pictures of the transition matrix over a span of time, and against a covariate."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from skmarkov._checks import check_number
from skmarkov._sequences import Sequences
from skmarkov._sequences.labelled import key
from skmarkov._typing import Array
from skmarkov.plot._display import INK, Display, legend_above, literal, literals, posterior_of
from skmarkov.plot._lanes import ages
from skmarkov.plot.series import colors
from skmarkov.posterior import Marginal

_N_POINTS = 25
_MAX_CURVES = 8
_FOLLOWED = 0.1  # the share of sequences that the default times leave under observation
_SURE = 1 - 1e-12
_BAND: dict[str, Any] = {"alpha": 0.25, "linewidth": 0}


@dataclass(eq=False, repr=False)
class PrevalenceDisplay(Display):
    """The share of sequences in each state since their first row: as the model predicts it, and as observed.

    The observed shares carry each sequence's last state forward, and allow for those that drop out, as the estimator
    of Aalen and Johansen does. So they lag where visits are far apart, and overstate an absorbing state that is
    recorded after the visits have stopped. The band is the uncertainty of the prediction, not the sample's noise.

    Parameters
    ----------
    time : ndarray of shape (n_times,)
    observed, predicted : ndarray of shape (n_times, n_states)
    interval : tuple of two ndarrays of shape (n_times, n_states)
    states : sequence of length n_states
    xlabel, observed_label : str

    Attributes
    ----------
    lines_, points_ : list of matplotlib.lines.Line2D
        The predicted and the observed shares of each state.
    bands_ : list of matplotlib collections

    Examples
    --------
    .. plot::

        >>> import numpy as np
        >>> from skmarkov import TemperedVBMarkov, plot
        >>> steps = np.random.default_rng(0).random((300, 20)) < 0.12
        >>> stages = np.take(["well", "ill", "dead"], np.minimum(steps.cumsum(axis=1), 2))
        >>> model = TemperedVBMarkov().fit(list(stages))
        >>> display = plot.PrevalenceDisplay.from_estimator(model, list(stages))
    """

    _: KW_ONLY
    time: Array
    observed: Array
    predicted: Array
    interval: tuple[Array, Array]
    states: Any
    xlabel: str = ""
    observed_label: str = "observed"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        times: ArrayLike | None = None,
        states: Sequence[Any] | None = None,
        covariates: Any = None,
        confidence: float = 0.95,
        ax: Axes | None = None,
    ) -> Self:
        """Predict from the sequences' first states, and draw that beside what they did.

        Parameters
        ----------
        estimator : fitted TemperedVBMarkov or GibbsPosteriorSFT
            Of order 1. For a hidden model, its decoded symbols stand for the observed ones.
        X : array-like of shape (n_steps, n_columns), or a list of them
            Several sequences.
        times : array-like of shape (n_times,), optional
            Rising steps or spans since the first row. By default, until a tenth of the sequences are left.
        states : sequence of labels, optional
            Those to draw; by default the 8 commonest.
        covariates : dict, optional
            The values to predict at; by default the training means. Pass an `X` of sequences like them.
        confidence : float, default=0.95
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        PrevalenceDisplay
        """
        check_number(confidence, "confidence", 0, 1)
        labels = _rows_of(estimator)
        if labels.shape[1] != 1:
            raise ValueError(f"{cls.__name__} needs a chain of order 1, whose rows are its states.")
        table = estimator._table(X)
        is_hidden = hasattr(estimator, "shift_")
        codes = (table.align(estimator.predict(X)) if is_hidden else table).codes(0, labels[:, 0])
        paths = _Paths(table, np.where(codes < len(labels), codes, -1))
        is_continuous = table.elapsed is not None
        time = paths.default_times(is_continuous) if times is None else _check_times(times)
        start = paths.start(estimator.cluster_proba(X), len(labels))
        laws = [_pushed(start, estimator.transition_at(covariates, span)) for span in time.tolist()]
        stays = _by_cluster(estimator.transition_at(covariates, time.max().item())).diagonal(axis1=-2, axis2=-1)
        observed = paths.shares(time, is_absorbing=stays.min(axis=(0, 1)) > _SURE)
        commonest = np.sort(np.argsort(-observed.sum(axis=0), kind="stable")[:_MAX_CURVES])
        shown = commonest if states is None else [_find(state, labels) for state in states]
        low, high = np.stack([law.interval(confidence) for law in laws], axis=1)[..., shown]
        return cls(
            time=time,
            observed=observed[:, shown],
            predicted=np.array([law.mean() for law in laws])[:, shown],
            interval=(low, high),
            states=labels[shown, 0],
            xlabel=f"{'time' if is_continuous else 'steps'} since the first row",
            observed_label="decoded" if is_hidden else "observed",
        ).plot(ax)

    def _draw(self, ax: Axes) -> None:
        self.lines_, self.bands_ = _curves(ax, self.time, self.predicted, self.interval, literals(self.states))
        style: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linestyle": ""}
        self.points_ = [
            ax.plot(self.time, shares, color=line.get_color(), **style)[0]
            for line, shares in zip(self.lines_, self.observed.T, strict=True)
        ]
        ax.set(xlabel=literal(self.xlabel), ylabel="share of sequences", ylim=(0, None))
        keys = [
            Line2D([], [], color=INK, label="predicted"),
            Line2D([], [], color=INK, label=self.observed_label, **style),
        ]
        legend_above(ax, self.lines_ + keys)


@dataclass(eq=False, repr=False)
class CovariateDisplay(Display):
    """The probabilities of some moves against a covariate, each with its interval.

    Parameters
    ----------
    values : ndarray of shape (n_values,)
        Of the covariate.
    mean : ndarray of shape (n_values, n_moves)
    interval : tuple of two ndarrays of shape (n_values, n_moves)
    moves : sequence of (label, label)
    is_label : bool, default=False
        Whether `values` are labels, which no line joins.
    xlabel, ylabel : str

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
    bands_ : list of matplotlib collections

    Examples
    --------
    .. plot::

        >>> import numpy as np
        >>> import pandas as pd
        >>> from skmarkov import TemperedVBMarkov, plot
        >>> rng = np.random.default_rng(0)
        >>> load = rng.uniform(0, 4, 600)
        >>> fails = rng.random(600) < 1 / (1 + np.exp(3 - load))
        >>> log = pd.DataFrame({"state": np.where(np.roll(fails, 1), "down", "up"), "load": load})
        >>> model = TemperedVBMarkov(covariates=["load"], random_state=0).fit(log)
        >>> display = plot.CovariateDisplay.from_estimator(model, log, "load")
    """

    _: KW_ONLY
    values: Array
    mean: Array
    interval: tuple[Array, Array]
    moves: Any
    is_label: bool = False
    xlabel: str = ""
    ylabel: str = "probability"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        covariate: str | None = None,
        *,
        moves: Sequence[tuple[Any, Any]] | None = None,
        others: dict[str, Any] | None = None,
        elapsed: float | None = None,
        cluster: int = 0,
        confidence: float = 0.95,
        ax: Axes | None = None,
    ) -> Self:
        """Draw entries of ``transition_at`` over the values that one covariate takes in `X`.

        Parameters
        ----------
        estimator : fitted TemperedVBMarkov or GibbsPosteriorSFT, with `covariates`
        X : array-like of shape (n_steps, n_columns), or a list of them
        covariate : str, optional
            Its name; by default the first.
        moves : list of (from, to), optional
            Above order 1, each end is a tuple. By default, the 8 moves between different states that change most.
        others : dict, optional
            The values of the other covariates; by default their training means.
        elapsed : float, default=1
            The steps or the span over which the move is made.
        cluster : int, default=0
        confidence : float, default=0.95
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        CovariateDisplay
        """
        check_number(confidence, "confidence", 0, 1)
        labels = _rows_of(estimator)
        name, values, is_label = _range_of(estimator, X, covariate)
        if cluster not in range(estimator.n_clusters):
            raise ValueError(f"cluster must be from 0 to {estimator.n_clusters - 1}; got {cluster!r}.")
        summaries = []
        for value in values.tolist():  # one at a time, since each holds a matrix for every draw
            matrices = estimator.transition_at({**(others or {}), name: value}, elapsed)
            own = Marginal(_by_cluster(matrices)[:, cluster], matrices.weights)
            summaries.append([own.mean(), *own.interval(confidence)])
        mean, low, high = np.stack(summaries, axis=1)
        rows, columns = _most_changed(mean) if moves is None else _find_moves(moves, labels)
        names = [key(tuple(word)) for word in labels.tolist()]
        return cls(
            values=values,
            mean=mean[:, rows, columns],
            interval=(low[:, rows, columns], high[:, rows, columns]),
            moves=[(names[row], names[column]) for row, column in zip(rows, columns, strict=True)],
            is_label=is_label,
            xlabel=name,
            ylabel="probability" if elapsed is None else f"probability after {elapsed:g}",
        ).plot(ax)

    def _draw(self, ax: Axes) -> None:
        names = [f"{literal(source)} → {literal(target)}" for source, target in self.moves]
        if self.is_label:
            self._draw_points(ax, names)
        else:
            self.lines_, self.bands_ = _curves(ax, self.values, self.mean, self.interval, names)
        ax.set(xlabel=literal(self.xlabel), ylabel=literal(self.ylabel), ylim=(0, None))
        legend_above(ax, self.lines_)

    def _draw_points(self, ax: Axes, names: list[str]) -> None:
        self.lines_, self.bands_ = [], []
        places = np.arange(len(self.values))
        for move, (name, color) in enumerate(zip(names, colors(len(names)), strict=True)):
            beside = places + 0.5 * ((move + 0.5) / len(names) - 0.5)
            self.lines_ += ax.plot(beside, self.mean[:, move], "o", color=color, label=name)
            self.bands_.append(ax.vlines(beside, self.interval[0][:, move], self.interval[1][:, move], color=color))
        ax.set_xticks(places, literals(self.values))
        ax.set_xlim(-0.5, len(places) - 0.5)


class _Paths:
    """The rows that show a state: their `codes`, their `sequence`, and their `age` since its first such row."""

    def __init__(self, table: Sequences, codes: Array) -> None:
        rows = np.flatnonzero(codes >= 0)
        self.codes = codes[rows]
        self.sequence, self.age = ages(table, rows)
        self.first = np.flatnonzero(np.diff(self.sequence, prepend=-1))
        self.last = np.r_[self.first[1:], len(rows)] - 1
        if len(self.first) < 2 or not self.age.any():
            raise ValueError("A prevalence needs several sequences that are followed in time. Pass a list of them.")

    def default_times(self, is_continuous: bool) -> Array:
        lengths = self.age[self.last]
        times = np.linspace(0, np.quantile(lengths[lengths > 0], 1 - _FOLLOWED), _N_POINTS + 1)
        return times if is_continuous else np.unique(times.round().astype(int))

    def start(self, cluster_proba: Array, n_states: int) -> Array:
        """Return the joint law (n_clusters, n_states) of a sequence's type and its first state."""
        types = cluster_proba[self.sequence[self.first]]
        return np.array([np.bincount(self.codes[self.first], weights, n_states) for weights in types.T]) / len(types)

    def shares(self, times: Array, is_absorbing: Array) -> Array:
        """Return the observed shares (n_times, n_states). Each stretch moves them as it moved those still followed."""
        n_states = len(is_absorbing)
        ends = np.where(is_absorbing[self.codes[self.last]], np.inf, self.age[self.last])
        grid = np.union1d(times, np.linspace(0, times.max(), 4 * _N_POINTS))  # few drop out within a short stretch
        before = self.codes[self.first]
        shares = [np.bincount(before, minlength=n_states) / len(before)]
        for time in grid[1:]:
            now = self.codes[self.first + np.add.reduceat(self.age <= time, self.first) - 1]
            is_followed = (ends >= time) | (now != before)
            counts = np.bincount((before * n_states + now)[is_followed], minlength=n_states**2).reshape(n_states, -1)
            counts += np.diag(counts.sum(axis=1) == 0)
            shares.append((shares[-1] / counts.sum(axis=1)) @ counts)
            before = now
        return np.array(shares)[np.searchsorted(grid, times)]


def _curves(ax: Axes, x: Array, mean: Array, interval: tuple[Array, Array], names: list[str]) -> tuple[list, list]:
    lines, bands = [], []
    for column, (name, color) in enumerate(zip(names, colors(len(names)), strict=True)):
        bands.append(ax.fill_between(x, interval[0][:, column], interval[1][:, column], color=color, **_BAND))
        lines += ax.plot(x, mean[:, column], color=color, label=name)
    return lines, bands


def _rows_of(estimator: Any) -> Array:
    """Return the labels (n_rows, order) of the rows of the estimator's square matrix."""
    posterior_of(estimator)
    if hasattr(estimator, "contexts_"):
        return estimator.contexts_
    if hasattr(estimator, "states_"):
        return estimator.states_[:, None]
    raise TypeError(f"{type(estimator.model_).__name__} has no states, and so no transition matrix to draw.")


def _by_cluster(matrices: Marginal) -> Array:
    """Return the draws (m, n_clusters, K, K)."""
    return matrices.values.reshape(len(matrices.values), -1, *matrices.values.shape[-2:])


def _pushed(start: Array, matrices: Marginal) -> Marginal:
    return Marginal(np.tensordot(_by_cluster(matrices), start, axes=([1, 2], [0, 1])), matrices.weights)


def _check_times(times: ArrayLike) -> Array:
    values = np.asarray(times)
    is_list = values.ndim == 1 and values.size and values.dtype.kind in "iuf"
    if not (is_list and values[0] >= 0 and np.all(np.diff(values) > 0) and 0 < values[-1] < np.inf):
        raise ValueError(f"times must be rising numbers of steps or spans, from 0 up; got {times!r}.")
    return values


def _range_of(estimator: Any, X: Any, covariate: str | None) -> tuple[str, Array, bool]:
    """Return a covariate's name, the values at which to draw it, and whether they are labels."""
    if (design := estimator.design_) is None:
        raise ValueError("This model's transitions were fitted without `covariates`.")
    name = design.covariates[0] if covariate is None else covariate
    if name not in design.covariates:
        raise ValueError(f"covariate must be one of {design.covariates}; got {covariate!r}.")
    position = design.covariates.index(name)
    if design.levels[position] is not None:
        return name, design.levels[position], True
    seen = estimator._table(X).covariates.labels(position)
    return (name, seen, True) if len(seen) <= 2 else (name, np.linspace(seen[0], seen[-1], _N_POINTS), False)


def _most_changed(mean: Array) -> tuple[Array, Array]:
    """Return the rows and columns of the possible moves between different states that change most."""
    rows, columns = np.nonzero(mean.any(axis=0) & ~np.eye(mean.shape[1], dtype=bool))
    kept = np.sort(np.argsort(-np.ptp(mean[:, rows, columns], axis=0), kind="stable")[:_MAX_CURVES])
    return rows[kept], columns[kept]


def _find_moves(moves: Sequence[Any], labels: Array) -> Array:
    if not len(moves) or not all(isinstance(move, tuple | list) and len(move) == 2 for move in moves):
        raise ValueError(f"moves must be a list of pairs, such as [('well', 'ill')]; got {moves!r}.")
    return np.array([[_find(end, labels) for end in move] for move in moves]).T


def _find(state: Any, labels: Array) -> int:
    names = [key(tuple(word)) for word in labels.tolist()]
    if key(state) not in names:
        raise ValueError(f"There is no state {state!r}; the states are {names[:20]}.")
    return names.index(key(state))
