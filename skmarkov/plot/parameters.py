"""Pictures of the posterior of the parameters."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.gridspec import SubplotSpec

from skmarkov._checks import check_count, check_number
from skmarkov._typing import Array, Seed
from skmarkov.parameters import Simplex
from skmarkov.plot._display import (
    INK,
    LABEL_WIDTH,
    Display,
    Panels,
    entries,
    literal,
    literals,
    posterior_of,
    window,
    wrapped,
)
from skmarkov.posterior import Posterior

_MAX_PANELS = 36
_MAX_SIDE = 64
_MAX_ROWS_IN_FIGURES = 32
_MAX_COLUMNS_IN_FIGURES = 16
_LEAST_SHOWN = 0.01  # a large matrix leaves smaller probabilities to their colour
_DARK = 0.4  # of the greatest probability: a darker cell needs white ink
_CHARACTER = 0.085  # inches
_ROOMY_CELL = 1.1, 0.55
_TIGHT_CELL = 0.75, 0.4
_SMALL_CELL = 0.28, 0.22
_NUMBERS_HELD = 2**23


@dataclass(eq=False, repr=False)
class PosteriorDisplay(Panels):
    """The posterior density of each entry of some parameters, against its prior density, in a grid of panels.

    The view follows the posterior, so a prior that the data overwhelm lies flat along the axis. Interchangeable
    symbols are ordered in the posterior but not in the prior.

    Parameters
    ----------
    posterior, prior : dict of str to ndarray of shape (n_draws,)
        Equally weighted draws of each entry.
    n_cols : int, default=3

    Attributes
    ----------
    axes_ : ndarray of matplotlib.axes.Axes, of shape (n_entries,)

    Examples
    --------
    .. plot::

        >>> from skmarkov import GibbsPosteriorSFT, datasets, plot
        >>> counts = datasets.load_earthquakes().data
        >>> model = GibbsPosteriorSFT("poisson", random_state=0).fit(counts)
        >>> display = plot.PosteriorDisplay.from_estimator(model)
    """

    _: KW_ONLY
    posterior: dict[str, Array]
    prior: dict[str, Array]
    n_cols: int = 3

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        parameters: str | Sequence[str] | None = None,
        *,
        n_cols: int = 3,
        random_state: Seed = 0,
        ax: Any = None,
    ) -> Self:
        """Draw the marginals of the posterior and of the prior.

        Parameters
        ----------
        estimator : fitted GibbsPosteriorSFT or TemperedVBMarkov
        parameters : str or list of str, optional
            Parameters such as ``"rate"``, or entries as ``posterior_.summary()`` names them, such as ``"rate[0]"``.
            At most 36 entries. By default all that are free; if they are too many, a sample of each parameter's,
            with only the greatest of each row of probabilities.
        n_cols : int, default=3
        random_state : int, Generator or RandomState, default=0
        ax : matplotlib.axes.Axes or a sequence of them, optional
            Axes to divide into panels, or one for each entry.

        Returns
        -------
        PosteriorDisplay
        """
        posterior = posterior_of(estimator)
        chosen = entries(posterior, parameters)
        if parameters is None and len(chosen) > _MAX_PANELS:
            chosen = _selection(posterior, chosen)
        if not 0 < len(chosen) <= _MAX_PANELS:
            raise ValueError(
                f"There are {len(chosen):,} free entries to draw, and room for 1 to {_MAX_PANELS}. "
                f"Choose some with `parameters`, among {list(posterior)}."
            )
        size = int(np.clip(_NUMBERS_HELD // sum(known.fixed.size for known in posterior.prior.values()), 100, 50_000))
        after, before = (
            {label: draws[name].reshape(size, -1)[:, position].copy() for label, (name, position) in chosen.items()}
            for draws in (posterior.sample(size, random_state), posterior.prior.sample(size, random_state))
        )
        return cls(posterior=after, prior=before, n_cols=n_cols).plot(ax)

    def _n_panels(self) -> int:
        return len(self.posterior)

    def _grid(self) -> tuple[int, int]:
        n_cols = min(check_count(self.n_cols, "n_cols"), len(self.posterior))
        return -(-len(self.posterior) // n_cols), n_cols

    def _size(self) -> tuple[float, float]:
        n_rows, n_cols = self._grid()
        n_lines = max(len(wrapped(label, LABEL_WIDTH).splitlines()) for label in self.posterior)
        return 1 + 2.6 * n_cols, 0.8 + (1.6 + 0.2 * n_lines) * n_rows

    def _cells(self, place: SubplotSpec) -> list[SubplotSpec]:
        cells = place.subgridspec(*self._grid())
        return [cells[i] for i in range(len(self.posterior))]

    def _fill(self) -> None:
        for ax, (label, draws) in zip(self.axes_, self.posterior.items(), strict=True):
            edges = np.histogram_bin_edges(draws, 40, window(draws, self.prior[label], 0.4))
            ax.stairs(_density(draws, edges), edges, fill=True, alpha=0.7, label="posterior")
            ax.stairs(_density(self.prior[label], edges), edges, color=INK, baseline=None, label="prior")
            ax.set(xlabel=wrapped(label, LABEL_WIDTH), yticks=[], xlim=edges[[0, -1]], ylim=(0, None))
            ax.locator_params(axis="x", nbins=4)
            ax.spines[["left", "right", "top"]].set_visible(False)
        self.axes_[0].legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)


def _selection(posterior: Posterior, free: dict[str, tuple[str, int]]) -> dict[str, tuple[str, int]]:
    """Share the panels among the parameters, taking evenly spaced entries of each."""
    names = list(dict.fromkeys(name for name, _ in free.values()))[:_MAX_PANELS]
    chosen: dict[str, tuple[str, int]] = {}
    for name in names:
        labels = [label for label, (owner, _) in free.items() if owner == name]
        if isinstance(posterior.prior[name], Simplex):
            mean = np.where(np.isnan(posterior.prior[name].fixed), posterior[name].mean(), 0)
            is_greatest = np.arange(mean.shape[-1]) == mean.argmax(-1, keepdims=True)
            labels = [label for label in labels if is_greatest.flat[free[label][1]]]
        stride = -(-len(labels) // (_MAX_PANELS // len(names)))
        chosen |= {label: free[label] for label in labels[::stride]}
    return chosen


def _density(draws: Array, edges: Array) -> Array:
    """Return a histogram in which the draws outside the edges keep their share of the mass."""
    return np.histogram(draws, edges)[0] / len(draws) / np.diff(edges)


@dataclass(eq=False, repr=False)
class TransitionDisplay(Display):
    """A matrix of probabilities, coloured by posterior mean, with the interval of each.

    Up to 16 columns and 32 rows, both are in figures. A larger matrix has the means of 0.01 or more in figures, above a
    bar for the interval, for which the cell runs from 0 to 1. A move that cannot happen is left blank. Colours follow
    the square root, so that rare moves show.

    Parameters
    ----------
    mean, low, high : ndarray of shape (n_rows, n_columns)
    rows, columns : sequence
        Their labels.
    xlabel, ylabel : str

    Attributes
    ----------
    image_ : matplotlib.image.AxesImage

    Examples
    --------
    .. plot::

        >>> from skmarkov import GibbsPosteriorSFT, datasets, plot
        >>> counts = datasets.load_earthquakes().data
        >>> model = GibbsPosteriorSFT("poisson", n_components=3, forbidden=[(2, 0)], random_state=0).fit(counts)
        >>> display = plot.TransitionDisplay.from_estimator(model)
    """

    _: KW_ONLY
    mean: Array
    low: Array
    high: Array
    rows: Any
    columns: Any
    xlabel: str = "to"
    ylabel: str = "from"

    @classmethod
    def from_estimator(
        cls, estimator: Any, parameter: str = "transition", *, confidence: float = 0.95, ax: Axes | None = None
    ) -> Self:
        """Draw the transition matrix with its uncertainty.

        Parameters
        ----------
        estimator : fitted GibbsPosteriorSFT or TemperedVBMarkov
        parameter : str, default="transition"
            Any matrix of probabilities, such as ``"emission"``, of at most 64 rows and columns.
        confidence : float, default=0.95
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        TransitionDisplay
        """
        posterior = posterior_of(estimator)
        check_number(confidence, "confidence", 0, 1)
        matrix = posterior.prior.get(parameter)
        if not isinstance(matrix, Simplex) or len(matrix.shape) != 2:
            raise ValueError(
                f"This model has no matrix of probabilities named {parameter!r}. PosteriorDisplay draws its "
                f"parameters, {list(posterior)}."
            )
        if max(matrix.shape) > _MAX_SIDE:
            raise ValueError(f"{parameter!r} has shape {matrix.shape}, past the {_MAX_SIDE} labels that fit on a side.")
        marginal, dims = posterior[parameter], matrix.dims or ("", "")
        low, high = marginal.interval(confidence)
        rows, columns = (list(posterior.coords.get(dim, range(n))) for dim, n in zip(dims, matrix.shape, strict=True))
        names = {} if parameter == "transition" else {"ylabel": dims[0], "xlabel": dims[1].rpartition("__")[2]}
        return cls(mean=marginal.mean(), low=low, high=high, rows=rows, columns=columns, **names).plot(ax)

    @property
    def _has_figures(self) -> bool:
        return len(self.rows) <= _MAX_ROWS_IN_FIGURES and len(self.columns) <= _MAX_COLUMNS_IN_FIGURES

    def _cell(self) -> tuple[float, float]:
        """Return the width and height of a cell, in inches."""
        if not self._has_figures:
            return _SMALL_CELL
        return _ROOMY_CELL if len(self.columns) <= _MAX_COLUMNS_IN_FIGURES // 2 else _TIGHT_CELL

    @property
    def _turns_labels(self) -> bool:
        return _length(self.columns) > self._cell()[0]

    def _size(self) -> tuple[float, float]:
        width, height = self._cell()
        left = _length(self.rows)
        bottom = _length(self.columns) * self._turns_labels
        return 2.2 + left + width * len(self.columns), 1.6 + bottom + height * len(self.rows)

    def _draw(self, ax: Axes) -> None:
        shown = np.ma.masked_equal(self.mean, 0)
        self.image_ = ax.imshow(shown, cmap="Blues", norm=PowerNorm(0.5, 0, self.high.max()), aspect="auto")
        ax.figure.colorbar(self.image_, ax=ax, label="probability", aspect=max(20, len(self.rows)))
        ax.set_xticks(range(len(self.columns)), literals(self.columns), rotation=90 * self._turns_labels)
        ax.set_yticks(range(len(self.rows)), literals(self.rows))
        ax.set(xlabel=literal(self.xlabel), ylabel=literal(self.ylabel))
        self._draw_intervals(ax)

    def _draw_intervals(self, ax: Axes) -> None:
        rows, columns = cells = np.nonzero(self.mean if self._has_figures else self.mean >= _LEAST_SHOWN)
        colors = np.where(self.mean[cells] > _DARK * self.high.max(), "white", INK).tolist()
        is_roomy = self._cell() == _ROOMY_CELL
        size = "small" if is_roomy else "x-small"
        for i, j, color in zip(rows.tolist(), columns.tolist(), colors, strict=True):
            mean = self.mean[i, j]
            text = _figures(mean, self.low[i, j], self.high[i, j]) if self._has_figures else f"{mean:.2f}"
            text = text if is_roomy else text.replace("0.", ".")
            ax.text(j, i, text, color=color, ha="center", va="center", fontsize=size, in_layout=False)
        if not self._has_figures:
            ax.hlines(rows + 0.38, columns - 0.5 + self.low[cells], columns - 0.5 + self.high[cells], colors=colors)


def _length(labels: Any) -> float:
    """Return about how many inches the longest label takes."""
    return _CHARACTER * max(map(len, literals(labels)))


def _figures(mean: float, low: float, high: float) -> str:
    """Format a probability and its interval, with enough digits to tell the ends apart."""
    if low == high:
        return f"{mean:.3g}"
    digits = int(np.clip(np.ceil(-np.log10((high - low) / 3)), 2, 4))
    return f"{mean:.{digits}f}\n{low:.{digits}f}–{high:.{digits}f}"
