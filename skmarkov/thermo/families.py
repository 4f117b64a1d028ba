"""Parametrised families of potentials, with default priors."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator, clone

from skmarkov._checks import check_count
from skmarkov._draws import n_draws
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Entrywise, ParameterSpace
from skmarkov.thermo.measures import GibbsMeasure
from skmarkov.thermo.potentials import Potential, depth_for
from skmarkov.thermo.shifts import Shift

_MAX_WIDENED_DEPTH = 10  # each further symbol about triples the time of a fit
_UNSEEN_CUT = 2.0  # n steps tell a coupling to about 1 / sqrt(n), so a cut of a few times that starts to show


class PotentialFamily(BaseEstimator, ABC):
    """Base class of the families of potentials. A subclass gives `depth`, `priors` and ``__call__``.

    The constructor only stores its arguments, as in scikit-learn. One that shares its name with a method or property
    is stored with a leading underscore.

    Attributes
    ----------
    depth : int
        The number of symbols that the potentials read.
    """

    depth: int

    @abstractmethod
    def priors(self, shift: Shift) -> dict[str, Any]:
        """Each parameter's default prior: a frozen SciPy distribution whose arguments have the parameter's shape."""

    @abstractmethod
    def __call__(self, params: Draws, words: Array) -> Array:
        """The values (n_draws, n_words) for parameters with draws first, on codes of shape (n_words, depth)."""

    def relabel(self, params: Draws, order: ArrayLike) -> Draws:
        """The parameters of the same measures once new symbol k is old symbol ``order[k]``; by default, `params`."""
        return params

    def truncation_error(self, params: Draws) -> Array:
        """For each draw, the most that the cut at `depth` moves the potential; 0 if nothing is cut."""
        return np.zeros(n_draws(params))

    def for_prior(self, shift: Shift, prior: Any = None, fixed: Any = None) -> Self:
        """A copy whose `depth` suits an estimator's `prior` and `fixed`; by default, a plain copy."""
        return clone(self)

    def cut_warning(self, params: Draws, weights: Array, n_steps: int) -> str | None:
        """What to tell the user if `n_steps` of data can feel the cut at a posterior's weighted draws, else None."""
        error = np.quantile(self.truncation_error(params), 0.5, weights=weights, method="inverted_cdf")
        if error <= (unseen := _UNSEEN_CUT / np.sqrt(n_steps)):
            return None
        return (
            f"The potential is cut at depth {self.depth}, which moves it by {error:.2g} at the posterior, and "
            f"{n_steps:,} steps can feel {unseen:.2g}. The posterior is that of the cut potential, and may miss the "
            "parameters of the whole one. Raise the potential's `depth`."
        )

    def potential(self, shift: Shift, /, **values: ArrayLike) -> Potential:
        """The `Potential` on `shift` at one value of each parameter."""
        shapes = {name: np.shape(prior.support()[0]) for name, prior in self.priors(shift).items()}
        if (given := {name: np.shape(value) for name, value in values.items()}) != shapes:
            raise ValueError(f"{type(self).__name__} needs parameters with the shapes {shapes}; got {given}.")
        params = {name: np.asarray(value, dtype=float)[None] for name, value in values.items()}
        error = self.truncation_error(params)[0]
        return Potential(shift, lambda words: self(params, words)[0], self.depth, error=error)

    def measure(self, shift: Shift, /, **values: ArrayLike) -> GibbsMeasure:
        """The `GibbsMeasure` on `shift` at one value of each parameter."""
        return GibbsMeasure(self.potential(shift, **values))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as given."""
        stored = vars(self)
        return {
            name: stored[name if name in stored else f"_{name}"] for name in inspect.signature(type(self)).parameters
        }

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        current = self.get_params()
        if unknown := sorted(params.keys() - current.keys()):
            raise ValueError(f"Invalid parameters {unknown} for {self}. Valid parameters are: {list(current)}.")
        type(self).__init__(self, **current | params)
        return self


class Linear(PotentialFamily):
    """The potentials ``features(words) @ weights``, with standard normal priors on `weights`.

    The Gibbs measure does not change when a constant, or a coboundary ``g(x[1:]) - g(x[:-1])``, is added to the
    potential. Data say nothing about a combination of features of that form.

    Parameters
    ----------
    features : callable
        Maps codes of shape (n_words, depth) to an array of shape (n_words, n_features).
    depth : int
        The number of symbols read.

    Examples
    --------
    >>> repeats = Linear(lambda words: words[:, 1:] == words[:, :1], depth=3)
    >>> repeats.measure(Shift(2), weights=[np.log(3), 0]).word_law(2)
    array([0.375, 0.125, 0.125, 0.375])
    """

    def __init__(self, features: Callable[[Array], ArrayLike], depth: int):
        self.features = features
        self.depth = depth

    def priors(self, shift: Shift) -> dict[str, Any]:
        n_features = self._features(shift.words(check_count(self.depth, "depth"))).shape[1]
        return {"weights": stats.norm(np.zeros(n_features), 1.0)}

    def __call__(self, params: Draws, words: Array) -> Array:
        return params["weights"] @ self._features(words).T

    def _features(self, words: Array) -> Array:
        features = np.asarray(self.features(words), dtype=float)
        if features.ndim != 2 or len(features) != len(words):
            raise ValueError(f"features must return shape ({len(words)}, n_features); got {features.shape}.")
        return features


class Ising(PotentialFamily):
    """The potentials ``coupling * s[0] * s[1] + field * s[0]``, with standard normal priors.

    The shift has two symbols: the first is the spin -1, the second +1.

    Examples
    --------
    >>> round(Ising().measure(Shift(2), coupling=1.0, field=0.0).pressure, 6)  # log(2 cosh 1)
    1.126928
    """

    depth = 2

    def priors(self, shift: Shift) -> dict[str, Any]:
        _check_spins(self, shift)
        return {"coupling": stats.norm(0.0, 1.0), "field": stats.norm(0.0, 1.0)}

    def __call__(self, params: Draws, words: Array) -> Array:
        return _spin_potential(params["coupling"][:, None], params["field"], words)

    def relabel(self, params: Draws, order: ArrayLike) -> Draws:
        return _flip_field(params, order)


class LongRange(PotentialFamily):
    """Spins coupled at every distance k >= 1, with the strength ``coupling * decay**(k - 1)``, in a `field`.

    The potential is ``s[0] * (field + sum(coupling * decay**(k - 1) * s[k]))``, with spins as in `Ising`. Its Gibbs
    measure is Markov of no order, so the sum is cut before k = `depth`.

    Parameters
    ----------
    depth : int, optional
        The number of symbols read. By default, the least that meets `tolerance`: 9, or 256 states, under the default
        priors. In a fit it follows the estimator's `prior` and `fixed`, which can raise it as far as 10. A fit warns
        if its data can feel the cut.
    tolerance : float, default=0.02
        The greatest `truncation_error` under the prior. Unused if `depth` is given.
    max_coupling : float, default=2.0
        The default prior of `coupling` is uniform between this and its negative. That of `field` is standard normal.
    max_decay : float, default=0.5
        The default prior of `decay` is uniform between 0 and this, which is below 1.

    Examples
    --------
    >>> LongRange(tolerance=1e-3).potential(Shift(2), coupling=0.5, decay=0.4, field=0.0)
    <Potential of depth 13 on Shift(2), error 1.4e-05>
    """

    def __init__(
        self, depth: int | None = None, *, tolerance: float = 0.02, max_coupling: float = 2.0, max_decay: float = 0.5
    ):
        self._depth = depth
        self.tolerance = tolerance
        self.max_coupling = max_coupling
        self.max_decay = max_decay

    @property
    def depth(self) -> int:  # type: ignore[override]
        """The number of symbols read, as given or as `tolerance` asks."""
        if self._depth is not None:
            return check_count(self._depth, "depth")
        self._check_support()
        return self._depth_at(self.max_coupling, self.max_decay)

    def for_prior(self, shift: Shift, prior: Any = None, fixed: Any = None) -> Self:
        """A copy with the least depth that meets `tolerance` wherever the prior has mass, unless `depth` is given."""
        if self._depth is not None:
            return clone(self)
        defaults = {name: Entrywise.of(law) for name, law in self.priors(shift).items()}
        space = ParameterSpace(defaults, _entries(prior, defaults), _entries(fixed, defaults))
        draws = space.sample(4000, random_state=0)
        coupling, decay = (np.abs(draws[name]).max() for name in ("coupling", "decay"))
        deepest = max(self.depth, _MAX_WIDENED_DEPTH)
        return clone(self).set_params(depth=min(self._depth_at(coupling, decay), deepest) if decay < 1 else deepest)

    def priors(self, shift: Shift) -> dict[str, Any]:
        _check_spins(self, shift)
        self._check_support()
        return {
            "coupling": stats.uniform(-self.max_coupling, 2 * self.max_coupling),
            "decay": stats.uniform(0.0, self.max_decay),
            "field": stats.norm(0.0, 1.0),
        }

    def __call__(self, params: Draws, words: Array) -> Array:
        couplings = params["coupling"][:, None] * params["decay"][:, None] ** np.arange(self.depth - 1)
        return _spin_potential(couplings, params["field"], words)

    def relabel(self, params: Draws, order: ArrayLike) -> Draws:
        return _flip_field(params, order)

    def truncation_error(self, params: Draws) -> Array:
        """The sum of the sizes of the couplings that are cut; infinite unless ``abs(decay) < 1``."""
        decay = np.abs(params["decay"])
        first_cut = np.abs(params["coupling"]) * decay ** (self.depth - 1)
        return np.divide(first_cut, 1 - decay, out=np.full(len(decay), np.inf), where=decay < 1)

    def _depth_at(self, coupling: float, decay: float) -> int:
        if coupling * decay == 0:
            return 2
        return max(2, depth_for(coupling / (decay * (1 - decay)), decay, self.tolerance))

    def _check_support(self) -> None:
        if not (0 < self.max_coupling < np.inf and 0 < self.max_decay < 1):
            raise ValueError(f"Need max_coupling > 0 and 0 < max_decay < 1; got {self}.")


class Custom(PotentialFamily):
    """The potentials that a vectorised function gives.

    Parameters
    ----------
    function : callable
        ``function(params, words)`` takes a dict of arrays, draws first, and codes of shape (n_words, depth). It
        returns finite values of shape (n_draws, n_words).
    priors : dict
        A frozen SciPy distribution for each parameter, whose arguments have the parameter's shape, or
        ``rv_discrete(values=...)``.
    depth : int
        The number of symbols read.

    Examples
    --------
    >>> def triples(params, words):
    ...     return np.outer(params["reward"], words.all(axis=1))
    >>> family = Custom(triples, {"reward": stats.norm()}, depth=3)
    >>> round(family.measure(Shift(2), reward=0.0).probability([1, 1, 1]), 6)
    0.125
    """

    def __init__(self, function: Callable[[Draws, Array], ArrayLike], priors: dict[str, Any], depth: int):
        self.function = function
        self._priors = priors
        self.depth = depth

    def priors(self, shift: Shift) -> dict[str, Any]:
        check_count(self.depth, "depth")
        given = self._priors.values() if isinstance(self._priors, dict) else ()
        if not given or not all(hasattr(prior, "dist") or hasattr(prior, "xk") for prior in given):
            raise ValueError(
                f"priors must map each parameter's name to a frozen SciPy distribution, such as "
                f"{{'weight': stats.norm(0, 1)}}; got {self._priors!r}."
            )
        return dict(self._priors)

    def __call__(self, params: Draws, words: Array) -> Array:
        values = np.asarray(self.function(params, words), dtype=float)
        if values.shape != (shape := (n_draws(params), len(words))):
            raise ValueError(f"function must return shape (n_draws, n_words) = {shape}; got {values.shape}.")
        return values


def _entries(given: Any, names: Mapping[str, Any]) -> Any:
    """The part of a user's dict that concerns `names`. Anything else is left for `ParameterSpace` to refuse."""
    return {name: given[name] for name in names if name in given} if isinstance(given, Mapping) else given


def _check_spins(family: PotentialFamily, shift: Shift) -> None:
    if shift.n_symbols != 2:
        raise ValueError(f"{type(family).__name__} needs 2 symbols; got {shift.n_symbols}. For more, use Linear.")


def _spin_potential(couplings: Array, field: Array, words: Array) -> Array:
    spins = 2.0 * words.T - 1
    return (couplings @ spins[1:] + field[:, None]) * spins[0]


def _flip_field(params: Draws, order: ArrayLike) -> Draws:
    return params | {"field": np.where(np.asarray(order)[..., 0] == 0, params["field"], -params["field"])}
