"""From the user's settings and labels to the objects of a hidden model, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from skmarkov._checks import check_seams
from skmarkov._hidden.capacity import MAX_SYMBOLS
from skmarkov._hidden.dynamics import Dynamics
from skmarkov._hidden.model import HiddenModel
from skmarkov._hidden.observations import Observations
from skmarkov._sequences import Table
from skmarkov._typing import Array, Draws
from skmarkov.losses import ByColumns, Custom, Loss
from skmarkov.losses.registry import as_loss
from skmarkov.parameters import Covariance, Finite, Parameter, ParameterSpace, Real, Simplex
from skmarkov.thermo import Shift

_SAMPLED_BY_DEFAULT = 60


def choose_loss(loss: Any, table: Table) -> Loss:
    """Return a fresh loss object for the user's `loss`."""
    if not isinstance(loss, str | Loss) and callable(loss):
        return Custom(loss)
    if loss not in ("auto", "categorical"):
        return as_loss(loss)
    labelled = [i for i, kind in enumerate(table.kinds) if kind == "label" or loss == "categorical"]
    if not labelled or table.n_columns == 1:
        return as_loss("categorical" if labelled else "gaussian")
    groups: list[tuple] = [(table.names[i] if table.names else f"x{i}", "categorical", [i]) for i in labelled]
    if numbers := [i for i in range(table.n_columns) if i not in labelled]:
        groups.append(("numeric columns" if "numbers" in (table.names or ()) else "numbers", "gaussian", numbers))
    return ByColumns(groups)


def declare(loss: Loss, given: Any, dynamics: Dynamics, prior: Any, fixed: Any) -> None:
    """If the user gave a bare function, make its parameters the keys of `prior` and `fixed` that are left over."""
    if isinstance(loss, Custom) and not isinstance(given, Loss):
        taken, fixed = dynamics.parameters(), fixed or {}
        priors = {name: Real(np.shape(value)) for name, value in fixed.items()} | dict(prior or {})
        loss.priors = {name: value for name, value in priors.items() if name not in taken}


def copied(estimator: Any) -> Any:
    """Return a copy that later changes to the user's object do not reach."""
    return None if estimator is None else clone(estimator)


def observed_symbols(table: Table, n_components: int | None) -> Any:
    """Return the symbols 0, 1, ... by their number, unless the first column of a table calls them something else."""
    labels, size = table.labels(0), n_components or 2
    if not len(labels) or (table.kinds[0] == "integer" and labels[0] >= 0 and labels[-1] < size):
        return size
    if len(labels) > MAX_SYMBOLS:
        raise ValueError(f"{len(labels):,} symbols are observed, past the limit of {MAX_SYMBOLS:,}. Group them.")
    if n_components not in (None, len(labels)):
        raise ValueError(
            f"n_components is {n_components}, but {len(labels)} symbols are observed: {labels[:10].tolist()}. "
            "Leave n_components unset, or number the symbols from 0 if some are never observed."
        )
    return labels


def named_symbols(known: Table | None, n_components: int | None) -> Any:
    """Return the symbols that the user's `symbols` name, followed by unnamed ones up to `n_components`."""
    size = n_components or 2
    if known is None or not len(labels := known.labels(0).tolist()):
        return size
    if known.kinds[0] == "real":
        raise ValueError("`symbols` holds fractions. Give whole numbers or labels, and NaN or None where unknown.")
    if -1 in labels and len(labels) != n_components and known.codes(0, labels).min() >= 0:
        raise ValueError(
            "`symbols` holds -1. Mark unknown rows by NaN or None; if -1 is a symbol, set n_components to match."
        )
    if len(labels) >= size:
        return observed_symbols(known, n_components)
    if known.kinds[0] == "integer":
        return sorted(labels + [code for code in range(size) if code not in labels][: size - len(labels)])
    spare = [name for name in ["other", *(f"other {i}" for i in range(2, size + 1))] if name not in labels]
    return labels + spare[: size - len(labels)]


def make_shift(symbols: Any, forbidden: Any, learns_start: bool) -> Shift:
    """Return the shift, which must mix unless the start is learned."""
    shift = Shift(symbols, () if forbidden is None else forbidden, one_sided=learns_start)
    if not learns_start and not (shift.is_mixing and len(shift.words(1)) == shift.n_symbols):
        raise ValueError(
            "With these `forbidden` words the shift does not mix (it is periodic, or some symbol cannot be returned "
            "to), so it has no stationary start to use. Pass initial='learn'."
        )
    return shift


def known_codes(known: Table, shift: Shift) -> Array:
    """Return the code (n,) of each known symbol, and -1 where there is none."""
    if unseen := known.unseen(0, shift.symbols):
        raise ValueError(f"`symbols` holds {unseen[0]!r}, but the symbols are {shift.symbols.tolist()}.")
    return known.codes(0, shift.symbols)


def joined(of_dynamics: dict[str, Parameter], of_loss: dict[str, Parameter]) -> dict[str, Parameter]:
    """Return all parameters, the loss's first."""
    if shared := sorted(of_dynamics.keys() & of_loss.keys()):
        raise ValueError(f"The loss and the hidden dynamics both have a parameter named {shared[0]!r}; rename one.")
    return of_loss | of_dynamics


def check_start(model: HiddenModel) -> None:
    """Refuse a model whose fixed transitions leave its start undefined."""
    if "transition" in model.space:
        try:
            model.dynamics.laws(model.centre)
        except ValueError as error:
            raise ValueError("The `fixed` transitions have several stationary laws. Pass initial='learn'.") from error


def treats_labels_alike(model: HiddenModel) -> bool:
    """Tell whether renaming the labels of the data would leave the prior as it is."""
    if model.loss.observes_symbols and (model.dynamics.shift.forbidden or "transition" not in model.space):
        return False
    by_label = (own for name, own in model.space.items() if model.loss.observes_symbols or name.endswith("emission"))
    return all(isinstance(own, Simplex) and own.free.all() and not np.ptp(own.concentration) for own in by_label)


def choose_method(space: ParameterSpace, method: str) -> str:
    """Return the name of the method to use."""
    if space.atoms() is not None:
        return "exact"
    is_discrete = any(isinstance(parameter, Finite) and parameter.size for parameter in space.values())
    if is_discrete and method == "vb":
        raise ValueError("A normal approximation cannot follow a discrete `prior`. Use method='sample'.")
    if method == "auto":
        return "sample" if is_discrete or space.size <= _SAMPLED_BY_DEFAULT else "vb"
    return method


def cut_at_seams(model: HiddenModel, data: Observations) -> Observations:
    """Start a new sequence at each observed move that is impossible, as cross-validation leaves, if they are rare."""
    if not (seams := model.impossible_moves(data)).size:
        return data
    begins = np.flatnonzero(data.restart[: seams[0]])
    word = data.rows[seams[0] - model.dynamics.order : seams[0] + 1, 0, 0].astype(np.intp)
    n_moves = int(np.count_nonzero(~data.restart))
    found = (
        f"{len(seams):,} of {n_moves:,} moves are impossible under `forbidden` and `fixed`. The first spells "
        f"{model.dynamics.shift.symbols[word].tolist()}, at row {seams[0] - begins[-1]} of sequence {len(begins) - 1}."
    )
    check_seams(len(seams), n_moves, found, "Allow them, use a loss that admits noise ('zero_one')", stacklevel=4)
    return data._replace(restart=data.restart | np.isin(np.arange(len(data.rows)), seams))


def as_draws(params: Mapping[str, Any], space: ParameterSpace) -> Draws:
    """Check the user's parameters, draws first, and fill in the fixed ones."""
    if not isinstance(params, Mapping) or not params or any(name not in space for name in params):
        raise ValueError(f"`params` must be a dict like posterior_.sample(m), with keys among {list(space)}.")
    if lacking := [name for name in space if name not in params and space[name].size]:
        raise ValueError(f"`params` lacks {lacking}, which are not fixed.")
    count, known = len(np.atleast_1d(next(iter(params.values())))), space.constrain(np.zeros((1, space.size)))
    draws = {}
    for name, parameter in space.items():
        values = np.asarray(params[name], dtype=float) if name in params else known[name].repeat(count, axis=0)
        if values.shape[:1] != (count,) or np.squeeze(values[0]).shape != np.squeeze(known[name][0]).shape:
            raise ValueError(f"params[{name!r}] must have shape {(count, *parameter.shape)}; got {values.shape}.")
        low, high = (0, 1) if isinstance(parameter, Simplex) else getattr(parameter, "domain", (-np.inf, np.inf))
        is_law = not isinstance(parameter, Simplex) or np.allclose(values.sum(-1), 1, atol=1e-3)
        if not (is_law and np.all(np.isfinite(values) & (values >= low) & (values <= high))):
            raise ValueError(f"params[{name!r}] must be finite and lie from {low} to {high}; probabilities sum to 1.")
        draws[name] = values.reshape(count, *parameter.shape)
        if isinstance(parameter, Covariance) and not parameter.admits(draws[name]):
            raise ValueError(f"params[{name!r}] must hold symmetric, positive definite matrices.")
    return draws


def decoded(values: Array, labels: list[Array | None]) -> Array:
    """Return simulated values (n, D) with the codes of labelled columns turned into the labels."""
    columns = [
        column if known is None else known[column.astype(np.intp)]
        for column, known in zip(values.T, labels, strict=True)
    ]
    is_uniform = len({column.dtype.kind for column in columns}) == 1
    return np.stack(columns, axis=1, dtype=None if is_uniform else object)
