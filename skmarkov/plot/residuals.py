"""The picture of a model's residuals."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import SubplotSpec
from scipy import stats

from skmarkov._checks import check_count
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Seed
from skmarkov.inspection._residuals import normal_scores
from skmarkov.plot._display import INK, Panels, legend_above, literal
from skmarkov.plot._track import clock, find_column, time_column

_BAND: dict[str, Any] = {"color": "0.88", "linewidth": 0, "zorder": 0}
_CONFIDENCE = 0.95
_REACH = stats.norm.interval(_CONFIDENCE)[1]
_MAX_POINTS = 2000  # past this, quantiles are thinned, and a vector format holds the series as an image
_MAX_LAGS = 1000


@dataclass(eq=False, repr=False)
class ResidualDisplay(Panels):
    """The :func:`~skmarkov.inspection.residuals` against time, their quantiles, and their autocorrelation.

    If the model is right, each point has a 95% chance of lying in its grey band. Neighbouring quantiles leave it
    together. Correlated squares mean that the spread of the data changes in a way that the model misses.

    Parameters
    ----------
    time, residuals : ndarray of shape (n_steps,)
    sequence : ndarray of shape (n_steps,), optional
        The number of each row's sequence. Lags do not reach from one to another.
    n_lags : int, default=20
    xlabel, name : str
        Of the time, and of the column.

    Attributes
    ----------
    axes_ : ndarray of matplotlib.axes.Axes, of shape (3,)

    Examples
    --------
    .. plot::

        >>> from skmarkov import TemperedVBMarkov, datasets, plot
        >>> sunspots = datasets.load_sunspots(as_frame=True).data
        >>> display = plot.ResidualDisplay.from_estimator(TemperedVBMarkov().fit(sunspots), sunspots)
    """

    _: KW_ONLY
    time: Array
    residuals: Array
    sequence: Array | None = None
    n_lags: int = 20
    xlabel: str = ""
    name: str = ""

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        column: int | str = 0,
        time: Any = None,
        n_lags: int = 20,
        random_state: Seed = None,
        ax: Any = None,
    ) -> Self:
        """Draw the residuals of one column.

        Parameters
        ----------
        estimator : fitted GibbsPosteriorSFT or TemperedVBMarkov
        X : array-like of shape (n_steps, n_columns), or a list of them
            Several sequences are laid end to end.
        column : int or str, default=0
        time : array-like of shape (n_steps,), optional
            For one sequence. By default the estimator's `time_column`, else a pandas index
            of numbers or dates, else the row numbers.
        n_lags : int, default=20
        random_state : int, Generator or RandomState, optional
            For labels and counts. By default, the estimator's.
        ax : matplotlib.axes.Axes or a sequence of three, optional

        Returns
        -------
        ResidualDisplay
        """
        check_count(n_lags, "n_lags", _MAX_LAGS)
        table, scores = normal_scores(estimator, X, random_state)
        position, name = find_column(table, column)
        if not np.isfinite(scores[:, position]).any():
            raise ValueError("X has no residual to draw: each value is missing, impossible or lacks the rows before.")
        lengths = np.diff(table.offsets)
        if len(lengths) > 1 and time is not None:
            raise ValueError(f"X holds {len(lengths)} sequences, which are laid end to end, so leave `time` unset.")
        time, xlabel = _times(estimator, X, time, table) if len(lengths) == 1 else clock(None, None, table.n_rows)
        sequence = np.arange(len(lengths)).repeat(lengths)
        return cls(
            time=time, residuals=scores[:, position], sequence=sequence, n_lags=n_lags, xlabel=xlabel, name=name
        ).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 9.0, 5.6

    def _n_panels(self) -> int:
        return 3

    def _cells(self, place: SubplotSpec) -> list[SubplotSpec]:
        cells = place.subgridspec(2, 2, width_ratios=[2, 3], height_ratios=[4, 5])
        return [cells[0, :], cells[1, 0], cells[1, 1]]

    def _fill(self) -> None:
        self._draw_series(self.axes_[0])
        self._draw_quantiles(self.axes_[1])
        self._draw_correlations(self.axes_[2])

    def _draw_series(self, ax: Axes) -> None:
        is_long = len(self.residuals) > _MAX_POINTS
        ax.plot(self.time, self.residuals, ".", markersize=1 if is_long else 4, rasterized=is_long)
        ax.axhspan(-_REACH, _REACH, **_BAND)
        ax.axhline(0, color=INK, linewidth=0.5)
        ax.set(xlabel=literal(self.xlabel), ylabel="residual")
        ax.set_title(literal(self.name, 80), loc="left")
        if len(impossible := np.asarray(self.time)[np.isinf(self.residuals)]):
            lines = ax.vlines(impossible, 0, 1, "C3", transform=ax.get_xaxis_transform(), label="impossible")
            legend_above(ax, [lines])

    def _draw_quantiles(self, ax: Axes) -> None:
        ordered = np.sort(self.residuals[np.isfinite(self.residuals)])
        expected = stats.norm.ppf((np.arange(len(ordered)) + 0.5) / len(ordered))
        shown = np.unique(np.round(expected * _MAX_POINTS / 4), return_index=True)[1]
        levels = stats.beta.interval(_CONFIDENCE, shown + 1, len(ordered) - shown)  # of each order statistic
        ax.plot(expected[shown], ordered[shown], ".", markersize=4)
        low, high = stats.norm.ppf(levels)
        ax.fill_between(expected[shown], low, high, **_BAND)
        ax.axline((0, 0), slope=1, color=INK, linewidth=0.5)
        ax.set(xlabel="normal quantile", ylabel="residual")

    def _draw_correlations(self, ax: Axes) -> None:
        values = np.where(np.isfinite(self.residuals), self.residuals, np.nan)
        sequence = np.zeros(len(values)) if self.sequence is None else self.sequence
        lags = np.arange(1, self.n_lags + 1)
        plain, n_pairs = _autocorrelation(values, sequence, lags)
        squared, _ = _autocorrelation(values**2, sequence, lags)
        lines = [
            *ax.plot(lags, plain, "o-", markersize=4, linewidth=1, label="residuals"),
            *ax.plot(lags, squared, "s:", markersize=4, linewidth=1, markerfacecolor="none", label="their squares"),
        ]
        reach = np.minimum(_REACH / np.sqrt(n_pairs), 1)
        ax.bar(lags, 2 * reach, width=1, bottom=-reach, **_BAND)
        ax.use_sticky_edges = False
        ax.axhline(0, color=INK, linewidth=0.5)
        ax.locator_params(axis="x", integer=True)
        ax.set(xlabel="lag", ylabel="autocorrelation")
        legend_above(ax, lines)


def _times(estimator: Any, X: Any, time: Any, table: Sequences) -> tuple[Array, str]:
    """Return a time for each row of one sequence, and their name. A skipped step has no residual, so any will do."""
    rows = np.ravel(table.restore(np.arange(table.n_rows)))
    times, name = clock(X, time_column(estimator, X) if time is None else time, len(rows))
    source = np.zeros(table.n_rows, np.intp)
    source[rows] = np.arange(len(rows))
    return times[source], name


def _autocorrelation(values: Array, sequence: Array, lags: Array) -> tuple[Array, Array]:
    """Return the correlation at each lag, and the pairs of values in one sequence that it rests on; NaN for none."""
    standard = (values - np.nanmean(values)) / (np.nanstd(values) or 1.0)
    totals = np.zeros(len(lags))
    n_pairs = np.zeros(len(lags))
    for i, lag in enumerate(lags):
        products = (standard[lag:] * standard[:-lag])[sequence[lag:] == sequence[:-lag]]
        totals[i] = np.nansum(products)
        n_pairs[i] = np.count_nonzero(~np.isnan(products)) or np.nan
    return totals / n_pairs, n_pairs
