"""Losses made from the user's functions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from skmarkov._checks import check_count
from skmarkov._draws import n_draws
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Splitter
from skmarkov.losses.base import Evaluator, Loss, Setting
from skmarkov.losses.location import LocationLoss, Squared
from skmarkov.parameters import Entrywise, Parameter


def _declared(priors: Mapping[str, Any] | None, n_symbols: int) -> dict[str, Parameter]:
    """Make parameters of the user's priors. One whose first axis is as long as the alphabet may be per symbol."""
    parameters = {}
    for name, prior in (priors or {}).items():
        parameters[name] = parameter = clone(prior, safe=False) if isinstance(prior, Parameter) else Entrywise.of(prior)
        if not parameter.dims:
            parameter.dims = tuple(f"{name} axis {axis}" for axis in range(len(parameter.shape)))
            if parameter.shape[:1] == (n_symbols,):
                parameter.dims = ("symbol", *parameter.dims[1:])
    return parameters


class Custom(Loss):
    """The user's own loss. A bare function given as ``loss`` is short for ``Custom(function, prior)``.

    Parameters
    ----------
    function : callable
        ``function(params, symbols, y)`` returns an array that broadcasts to (n_draws, n_rows, n_symbols). `params`
        is a dict of arrays with draws first, `symbols` is (n_symbols,), and `y` is a block (n_rows, n_columns) of
        rows, none of which is wholly missing.
    priors : dict, optional
        For each parameter, a frozen ``scipy.stats`` distribution, whose arguments give its shape, or a
        :class:`~skmarkov.parameters.Parameter`.
    window : int, optional
        If given, `symbols` holds the allowed words of this length instead: (n_words, window), current symbol last.
    """

    def __init__(
        self,
        function: Callable[[Draws, Array, Array], Array],
        priors: Mapping[str, Any] | None = None,
        window: int | None = None,
    ) -> None:
        self.function = function
        self.priors = priors
        self.window = window

    @property
    def n_window(self) -> int:
        return 1 if self.window is None else check_count(self.window, "window")

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        words = setting.symbols[setting.windows[:, -self.n_window :]]
        self.words_ = words[:, 0] if self.window is None else words
        return _declared(self.priors, len(setting.symbols))

    def evaluator(self, params: Draws) -> Evaluator:
        def evaluate(rows: Array) -> Array:
            seen = np.flatnonzero(~np.isnan(rows[:, 0]).all(1))
            losses = np.zeros((len(rows), len(self.words_), n_draws(params)))
            if len(seen):
                losses[seen] = np.moveaxis(self._call(params, rows[seen, 0]), 0, -1)
            return losses

        return evaluate

    def _call(self, params: Draws, values: Array) -> Array:
        shape = n_draws(params), len(values), len(self.words_)
        losses = np.asarray(self.function(params, self.words_, values), dtype=float)
        if (
            losses.ndim < 2
            or any(got not in (1, want) for got, want in zip(losses.shape[::-1], shape[::-1], strict=False))
            or losses.ndim > 3
        ):
            raise ValueError(f"The loss must return shape (n_draws, n_rows, n_symbols) = {shape}; got {losses.shape}.")
        if not np.all(losses > -np.inf):
            if np.isnan(values).any() or not np.any(np.all(losses > -np.inf, axis=(-2, -1))):
                raise ValueError(
                    "The loss returned NaN or -inf. It must give a missing column (NaN in y) no loss, and be defined "
                    "wherever the priors have mass."
                )
            losses = np.where(losses > -np.inf, losses, np.inf)  # overflow at a far-flung draw
        return np.broadcast_to(losses, shape)


class Observed(Loss):
    """A loss on the distance between the data and the user's observation function of a window of symbols.

    Parameters
    ----------
    function : callable
        ``function(params, words)`` returns the value (n_draws, n_words), or (n_draws, n_words, n_columns), that each
        allowed word (n_words, window) should show. The current symbol is last; `params` has draws first.
    priors : dict, optional
        The function's parameters, as for :class:`Custom`.
    window : int, default=1
    loss : Squared, Absolute, Huber, Gaussian or StudentT, default=Squared()
        The function takes the place of its ``location``. Pass ``tied=True`` for one scale, not one for each word.
    """

    def __init__(
        self,
        function: Callable[[Draws, Array], Array],
        priors: Mapping[str, Any] | None = None,
        window: int = 1,
        loss: LocationLoss | None = None,
    ) -> None:
        self.function = function
        self.priors = priors
        self.window = window
        self.loss = loss

    @property
    def n_window(self) -> int:
        return check_count(self.window, "window")

    @property
    def likelihood_kind(self) -> str | None:  # type: ignore[override]
        return (self.loss or Squared()).likelihood_kind

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        if not isinstance(self.loss, LocationLoss | None):
            raise TypeError(f"`loss` must be a loss with a location, such as Gaussian(tied=True); got {self.loss!r}.")
        self.loss_ = Squared() if self.loss is None else clone(self.loss)
        self.words_, words = setting.symbols[setting.windows[:, -self.n_window :]], np.arange(len(setting.windows))
        noise = self.loss_.prepare(setting._replace(symbols=words, windows=words[:, None]))
        del noise["location"]
        for parameter in noise.values():
            parameter.dims = tuple("word" if dim == "symbol" else dim for dim in parameter.dims)
        self.coords_ = self.loss_.coords_
        return _declared(self.priors, len(setting.symbols)) | noise

    def _located(self, params: Draws) -> Draws:
        location = np.asarray(self.function(params, self.words_), dtype=float)
        shape = n_draws(params), len(self.words_), len(self.coords_["column"])
        try:
            return params | {"location": np.broadcast_to(location[..., None] if location.ndim < 3 else location, shape)}
        except ValueError:
            raise ValueError(
                f"The observation function must return shape (n_draws, n_words, n_columns) = {shape}, or the first "
                f"two of these; got {location.shape}."
            ) from None

    def evaluator(self, params: Draws) -> Evaluator:
        return self.loss_.evaluator(self._located(params))

    def splitter(self, params: Draws) -> Splitter:
        return self.loss_.splitter(self._located(params))

    def calibrate(self, params: Draws, rows: Array, windows: Callable[[], Array]) -> None:
        self.loss_.calibrate(self._located(params), rows, windows)

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        return self.loss_.simulate(self._located(params), windows, past, rng)
