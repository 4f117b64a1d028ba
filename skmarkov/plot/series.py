"""Pictures of a sequence against time: its hidden symbols, and its future."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from skmarkov._checks import check_count, check_number
from skmarkov._typing import Array
from skmarkov.forecast import LabelForecast
from skmarkov.plot._display import INK, Display, check_hidden, legend_above, literal, literals, posterior_of
from skmarkov.plot._lanes import lanes
from skmarkov.plot._track import Track, only

_MAX_BANDS = 2000  # more than a figure has pixels across
_MAX_LINES = 6
_MAX_DOTS = 40  # rows in a lane, up to which each is marked
_LANE_INCHES = 0.3
_LANE_HEIGHT = 0.86  # of the space between two lanes
_SERIES_HEIGHT = 0.66


@dataclass(eq=False, repr=False)
class StateDisplay(Display):
    """A series, on a background in which each hidden symbol has the height of its probability.

    Several sequences get a lane each, against the time since their first rows, with their values on one scale.

    Parameters
    ----------
    time, values : ndarray of shape (n_steps,)
    proba : ndarray of shape (n_steps, n_symbols)
    symbols : sequence of length n_symbols
    labels : sequence, optional
        If given, `values` are positions in it.
    offsets : ndarray of shape (n_sequences + 1,), optional
        Where each of several sequences begins.
    names : sequence of length n_sequences, optional
    xlabel, ylabel : str

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D
    bands_ : list of matplotlib collections
        One for each symbol.

    Examples
    --------
    .. plot::

        >>> from skmarkov import GibbsPosteriorSFT, datasets, plot
        >>> rates = datasets.load_fedfunds(as_frame=True).data
        >>> model = GibbsPosteriorSFT(n_components=3, random_state=0).fit(rates)
        >>> display = plot.StateDisplay.from_estimator(model, rates)
    """

    _: KW_ONLY
    time: Array
    values: Array
    proba: Array
    symbols: Any
    labels: Any = None
    offsets: Array | None = None
    names: Any = None
    xlabel: str = ""
    ylabel: str = ""

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        column: int | str = 0,
        time: Any = None,
        sequences: Sequence[Any] | None = None,
        filtered: bool = False,
        ax: Axes | None = None,
    ) -> Self:
        """Draw one column of a sequence over the probabilities of the symbols.

        Parameters
        ----------
        estimator : fitted GibbsPosteriorSFT
        X : array-like of shape (n_steps, n_columns), or a list of them
        column : int or str, default=0
        time : array-like of shape (n_steps,), optional
            For one sequence. By default the estimator's time column, else a pandas index of numbers or dates, else
            the row numbers.
        sequences : list, optional
            Which of several to draw, by id or by position in a list; by default the first 20.
        filtered : bool, default=False
            Whether to show what was known at each step (``transform``), not in hindsight (``predict_proba``).
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        StateDisplay
        """
        check_hidden(estimator, cls)
        proba = estimator.transform if filtered else estimator.predict_proba
        table = estimator._table(X)
        if len(table.offsets) > 2 or sequences is not None:
            if time is not None:
                raise ValueError("time is for one sequence. For several, set the estimator's time_column.")
            return cls(symbols=estimator.shift_.symbols, **lanes(table, proba(X), column, sequences)).plot(ax)
        track = Track.of(estimator, X, column, time)
        return cls(
            time=track.time,
            values=track.values,
            proba=np.reshape(proba(X), (len(track.time), -1)),
            symbols=estimator.shift_.symbols,
            labels=track.labels,
            xlabel=track.time_name,
            ylabel=track.name,
        ).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 9.0, 3.6 if self.offsets is None else max(3.6, 1 + _LANE_INCHES * len(self.offsets))

    def _draw(self, ax: Axes) -> None:
        if self.offsets is None:
            self._draw_one(ax)
        else:
            self._draw_lanes(ax, self.offsets)
        ax.set_xlabel(literal(self.xlabel))
        ax.set_ylabel(literal(self.ylabel))
        legend_above(ax, self.bands_, "symbol")

    def _draw_one(self, ax: Axes) -> None:
        if self.labels is None:
            (self.line_,) = ax.plot(self.time, self.values, color=INK, linewidth=1)
        else:
            (self.line_,) = ax.plot(self.time, self.values, "|", color=INK)
            ax.set_yticks(range(len(self.labels)), [literal(label) for label in self.labels])
            ax.set_ylim(-0.5, len(self.labels) - 0.5)
        edges, tops = _bands(np.asarray(ax.convert_xunits(self.time), dtype=float), self.proba)
        self._fill(ax, edges, tops, transform=ax.get_xaxis_transform())
        ax.set_xlim(edges[0], edges[-1])

    def _draw_lanes(self, ax: Axes, offsets: Array) -> None:
        """Lane i is centred on the height i, which runs downwards. A NaN keeps it apart from the next."""
        n_lanes = len(offsets) - 1
        edges, tops = [], []
        for lane, (start, stop) in enumerate(pairwise(offsets)):
            own_edges, own_tops = _bands(self.time[start:stop], self.proba[start:stop])
            edges.append(np.r_[own_edges, np.nan])
            tops.append(np.pad(lane + _LANE_HEIGHT * (0.5 - own_tops), [(0, 0), (0, 1)], constant_values=np.nan))
        self._fill(ax, np.concatenate(edges), np.hstack(tops))
        low, high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        scaled = (self.values - (low + high) / 2) / (high - low or 1)
        heights = np.arange(n_lanes).repeat(np.diff(offsets)) - _SERIES_HEIGHT * scaled
        points = (np.insert(values, offsets[1:-1], np.nan) for values in (self.time, heights))
        is_dotted = self.labels is not None or len(self.time) < _MAX_DOTS * n_lanes
        style: dict[str, Any] = {"marker": "." * is_dotted, "markersize": 3, "linewidth": 0.8 * (self.labels is None)}
        (self.line_,) = ax.plot(*points, color=INK, **style)
        ax.set_yticks(range(n_lanes), literals(range(n_lanes) if self.names is None else self.names))
        ax.set_ylim(n_lanes - 0.5, -0.5)
        ax.margins(x=0)

    def _fill(self, ax: Axes, edges: Array, tops: Array, **style: Any) -> None:
        style |= {"alpha": 0.35, "linewidth": 0, "zorder": 0}
        self.bands_ = [
            ax.fill_between(edges, bottom, top, step="post", color=color, label=literal(symbol), **style)
            for symbol, color, bottom, top in zip(self.symbols, colors(len(tops) - 1), tops, tops[1:], strict=False)
        ]


def _bands(time: Array, proba: Array) -> tuple[Array, Array]:
    """Return the edges (b + 1,) of stretches of rows, and the stacked mean probabilities (K + 1, b + 1) in them."""
    half = np.diff(time) / 2 if len(time) > 1 else np.array([0.5])
    edges = np.r_[time[0] - half[0], time + np.r_[half, half[-1]][: len(time)]]
    cuts = np.linspace(0, len(time), min(len(time), _MAX_BANDS) + 1).round().astype(int)
    means = np.add.reduceat(proba, cuts[:-1]) / np.diff(cuts)[:, None]
    return edges[cuts], np.pad(np.vstack([means, means[-1]]).cumsum(1), [(0, 0), (1, 0)]).T


@dataclass(eq=False, repr=False)
class ForecastDisplay(Display):
    """The end of a series and a fan of predictive intervals; for labels, the probability of each with its interval.

    Parameters
    ----------
    time, values : ndarray of shape (n_steps,)
        The past. It is not drawn for labels.
    future : ndarray of shape (horizon,)
        The times of the forecast.
    mean : ndarray of shape (horizon,) or (horizon, n_labels)
    intervals : dict of float to (ndarray, ndarray)
        For each confidence, the lower and upper ends, shaped like `mean`.
    labels : sequence of length n_labels, optional
    xlabel, ylabel : str

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
        The mean, or the probability of each label.
    bands_ : list of matplotlib collections

    Examples
    --------
    .. plot::

        >>> from skmarkov import GibbsPosteriorSFT, datasets, plot
        >>> counts = datasets.load_earthquakes(as_frame=True).data
        >>> model = GibbsPosteriorSFT("poisson", random_state=0).fit(counts)
        >>> display = plot.ForecastDisplay.from_estimator(model, counts, horizon=15)
    """

    _: KW_ONLY
    time: Array
    values: Array
    future: Array
    mean: Array
    intervals: dict[float, tuple[Array, Array]]
    labels: Any = None
    xlabel: str = ""
    ylabel: str = ""

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        horizon: Any = 10,
        *,
        column: int | str = 0,
        time: Any = None,
        confidence: float | Sequence[float] = (0.5, 0.8, 0.95),
        history: int | None = None,
        covariates: Any = None,
        ax: Axes | None = None,
    ) -> Self:
        """Forecast the steps that follow a sequence, and draw one column.

        Parameters
        ----------
        estimator : fitted GibbsPosteriorSFT or TemperedVBMarkov
        X : array-like of shape (n_steps, n_columns)
            One sequence.
        horizon : int, default=10
            In continuous time, an array of rising spans of time after the last row.
        column : int or str, default=0
        time : array-like of shape (n_steps,), optional
            By default the estimator's time column, else a pandas index of numbers or dates, else the row numbers.
            It goes on at its mean spacing.
        confidence : float or sequence of float, default=(0.5, 0.8, 0.95)
        history : int, optional
            How many past steps to draw; by default four times `horizon`. The forecast reads them all.
        covariates : dict, data frame or array, optional
            Their values in the rows to come, as for ``forecast``.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        ForecastDisplay
        """
        posterior_of(estimator)
        track, levels = Track.of(estimator, X, column, time), np.atleast_1d(confidence).tolist()
        for level in levels:
            check_number(level, "confidence", 0, 1)
        forecast = only(estimator.forecast(X, horizon, covariates=covariates))
        fan = _fan(*_of_column(estimator, forecast, track.position), levels)
        is_continuous = estimator.time_column is not None and estimator.step is None
        future = track.after(horizon) if is_continuous else track.future(horizon)
        past = slice(-check_count(4 * len(future) if history is None else history, "history"), None)
        fan |= {"future": future, "xlabel": track.time_name, "ylabel": track.name}
        return cls(time=track.time[past], values=track.values[past], **fan).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 9.0, 3.6

    def _draw(self, ax: Axes) -> None:
        self.lines_: list[Any] = []
        self.bands_: list[Any] = []
        ax.set(xlabel=literal(self.xlabel), ylabel=literal(self.ylabel))
        if self.labels is None:
            ax.plot(self.time, self.values, color=INK, linewidth=1)
            self._draw_fan(ax, ..., "C0", "mean")
            legend_above(ax, self.lines_ + self.bands_[::-1])
        else:
            for k, (label, color) in enumerate(zip(self.labels, colors(len(self.labels)), strict=True)):
                self._draw_fan(ax, k, color, literal(label))
            ax.set(ylabel="probability", ylim=(0, None))
            legend_above(ax, self.lines_, literal(self.ylabel))

    def _draw_fan(self, ax: Axes, which: Any, color: Any, label: str) -> None:
        is_lone = len(self.future) == 1  # its bands have no width, so their edges stand in
        for rank, (level, (low, high)) in enumerate(sorted(self.intervals.items(), reverse=True)):
            style = {"color": color, "alpha": 0.15 + 0.3 * rank / len(self.intervals), "linewidth": 8 * is_lone}
            ends = low[:, which], high[:, which]
            self.bands_.append(ax.fill_between(self.future, *ends, label=f"{100 * level:.6g}%", **style))
        self.lines_ += ax.plot(self.future, self.mean[:, which], color=color, marker="o" * is_lone, label=label)


def _of_column(estimator: Any, forecast: Any, position: int) -> tuple[Any, int]:
    """Return the forecast that holds a column, and the column's position in it."""
    if not isinstance(forecast, dict):
        return forecast, position
    group, columns = next(item for item in estimator.loss_.columns_.items() if position in item[1])
    return forecast[group], columns.index(position)


def _fan(forecast: Any, position: int, levels: list[float]) -> dict[str, Any]:
    """Return the `mean`, `intervals` and `labels` to draw. Many whole-number labels are drawn as numbers."""
    if not isinstance(forecast, LabelForecast):
        intervals = {level: tuple(end[:, position] for end in forecast.interval(level)) for level in levels}
        return {"mean": forecast.mean[:, position], "intervals": intervals}
    labels, proba = np.asarray(forecast.labels), forecast.proba
    if len(labels) <= _MAX_LINES or labels.dtype.kind not in "iuf":
        return {"mean": proba, "intervals": {level: forecast.interval(level) for level in levels}, "labels": labels}
    numbers, below = np.sort(labels), proba[:, labels.argsort()].cumsum(1)[:, :-1]
    ends = {level: tuple(numbers[(below < (1 + sign * level) / 2).sum(1)] for sign in (-1, 1)) for level in levels}
    return {"mean": proba @ labels, "intervals": ends}


def colors(count: int) -> list[Any]:
    """Return distinct colours: the current style's, if it has enough."""
    cycle = plt.rcParams["axes.prop_cycle"].by_key().get("color", [])
    return cycle[:count] if count <= len(cycle) else list(plt.colormaps["turbo"](np.linspace(0, 1, count)))
