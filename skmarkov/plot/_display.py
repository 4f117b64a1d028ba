"""What the displays share: their axes, the user's labels as plain text, and a view of a parameter's entries."""

import textwrap
from abc import ABC, abstractmethod
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import SubplotSpec
from sklearn.utils.validation import check_is_fitted

from skmarkov._typing import Array
from skmarkov.parameters import Parameter, Simplex
from skmarkov.posterior import Posterior

INK = "0.15"
LABEL_WIDTH = 32  # characters
_LEGEND_WIDTH = 90
_MAX_LINES = 8


class Display(ABC):
    """A picture that keeps the numbers that it shows."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the picture, and keep its axes as ``ax_`` and its figure as ``figure_``.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        self
        """
        self.ax_ = plt.subplots(figsize=self._size(), layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        return self

    def _size(self) -> tuple[float, float]:
        return 6.4, 4.0

    @abstractmethod
    def _draw(self, ax: Axes) -> None: ...


class Panels(Display):
    """A picture in several panels."""

    def plot(self, ax: Any = None) -> Self:
        """Draw the picture, and keep its panels as ``axes_`` and its figure as ``figure_``.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or a sequence of them, optional
            Axes to divide into panels, or one for each panel. By default, those of a new figure.

        Returns
        -------
        self
        """
        if np.ndim(ax) == 0:
            return super().plot(ax)
        if np.size(ax) != self._n_panels():
            raise ValueError(f"ax must hold {self._n_panels()} axes, one for each panel; got {np.size(ax)}.")
        self.axes_ = np.ravel(ax)
        self.ax_ = self.axes_[0]
        self.figure_ = self.ax_.figure
        self._fill()
        return self

    def _draw(self, ax: Axes) -> None:
        if self._n_panels() == 1:
            self.axes_ = np.array([ax])
        elif (place := ax.get_subplotspec()) is None:
            raise ValueError("ax must be a subplot, so that it can be divided; or pass one axes for each panel.")
        else:
            ax.set_axis_off()
            self.axes_ = np.array([ax.figure.add_subplot(cell) for cell in self._cells(place)])
        self._fill()

    @abstractmethod
    def _n_panels(self) -> int: ...

    @abstractmethod
    def _cells(self, place: SubplotSpec) -> list[SubplotSpec]: ...

    @abstractmethod
    def _fill(self) -> None: ...


def literal(label: Any, width: int = LABEL_WIDTH) -> str:
    """Return a label as plain text on one line, with its middle left out if it is longer than `width`."""
    text = " ".join(str(label).splitlines())
    if len(text) > width:
        tail = width // 3
        text = f"{text[: width - tail - 1]}…{text[-tail:]}"
    return _escaped(text)


def literals(labels: Any) -> list[str]:
    """Return the `literal` of each label, numbered if some would look alike."""
    texts = [literal(label) for label in labels]
    return texts if len(set(texts)) == len(texts) else [f"{text} ({i})" for i, text in enumerate(texts)]


def wrapped(label: Any, width: int) -> str:
    """Return a label as plain text, on as many lines of this `width` as it needs."""
    return "\n".join(map(_escaped, textwrap.wrap(str(label), width, max_lines=_MAX_LINES, placeholder="…")))


def _escaped(text: str) -> str:
    """Keep matplotlib from reading $ as a formula, and from hiding what begins with _."""
    text = text.replace("$", r"\$") if plt.rcParams["text.parse_math"] else text
    return f" {text}" if text.startswith("_") else text


def legend_above(ax: Axes, handles: list[Any], title: str | None = None) -> None:
    """Put a legend where it hides neither the data nor a title on the left."""
    widest = 6 + max((len(handle.get_label()) for handle in handles), default=0)  # with its handle, in characters
    ax.legend(
        handles=handles,
        title=title,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=max(_LEGEND_WIDTH // widest, 1),
        frameon=False,
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=1.5,
    )


def posterior_of(estimator: Any) -> Posterior:
    """Return the posterior of a fitted estimator."""
    check_is_fitted(estimator)
    if not hasattr(estimator, "posterior_"):
        raise TypeError(
            f"Expected an estimator of skmarkov; got {type(estimator).__name__}. Of a Pipeline pass the last step, "
            "and of a search its best_estimator_."
        )
    return estimator.posterior_


def check_hidden(estimator: Any, display: type) -> None:
    """Refuse an estimator that is not a fitted hidden model."""
    posterior_of(estimator)
    if not hasattr(estimator, "shift_"):
        raise TypeError(f"{display.__name__} needs a GibbsPosteriorSFT; {type(estimator).__name__} hides no symbols.")


def entries(posterior: Posterior, names: Any) -> dict[str, tuple[str, int]]:
    """Return the parameter and flat position of each free entry that `names` lists, by itself or by its parameter."""
    free = {
        label: (name, position)
        for name in posterior
        for position, (label, is_free) in enumerate(
            zip(posterior.entry_names(name), _is_free(posterior.prior[name]).flat, strict=True)
        )
        if is_free
    }
    if names is None:
        return free
    chosen: dict[str, tuple[str, int]] = {}
    for wanted in [names] if isinstance(names, str) else names:
        found = {label: place for label, place in free.items() if wanted in (label, place[0])}
        if not found:
            raise ValueError(f"{wanted!r} is no free parameter or entry. The entries include {list(free)[:12]}.")
        chosen |= found
    return chosen


def _is_free(parameter: Parameter) -> Array:
    """Tell which entries can vary. A probability cannot if the rest of its row is known."""
    is_open = np.isnan(parameter.fixed)
    return is_open & (is_open.sum(-1, keepdims=True) > 1) if isinstance(parameter, Simplex) else np.asarray(is_open)


def window(posterior: Array, prior: Array, margin: float) -> tuple[float, float]:
    """Return the bulk of the posterior draws with a margin, relative to its width, as far as any draw reaches."""
    low, high = np.quantile(posterior, [0.002, 0.998])
    reach = margin * (high - low) or np.inf  # a finite prior can leave the posterior on one point
    return max(low - reach, min(prior.min(), posterior.min())), min(high + reach, max(prior.max(), posterior.max()))
