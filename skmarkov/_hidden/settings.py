"""From the user's settings and labels to the objects of a hidden model, and back; with the limits on their size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from skmarkov._hidden import methods
from skmarkov._hidden.dynamics import Dynamics
from skmarkov._hidden.model import HiddenModel
from skmarkov._sequences import Table
from skmarkov._typing import Array, Draws
from skmarkov.losses import ByColumns, Custom, Loss
from skmarkov.losses.registry import as_loss
from skmarkov.parameters import Parameter, ParameterSpace, Real, Simplex
from skmarkov.thermo import Shift

MAX_SYMBOLS = 1000
MAX_ESS = 1_000_000
MAX_HORIZON = 10_000
MAX_SAMPLED = 200
MAX_PARAMETERS = 10_000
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


def make_shift(named: Table | None, n_components: int | None, forbidden: Any, learns_start: bool) -> Shift:
    """Return the shift on 0, 1, ..., unless a table of `named` symbols calls them something else."""
    symbols: Any = n_components or 2
    if named is not None and len(labels := named.labels(0)):
        are_codes = named.kinds[0] == "integer" and labels[0] >= 0 and labels[-1] < symbols
        if not are_codes and n_components not in (None, len(labels)):
            raise ValueError(
                f"n_components is {n_components}, but {len(labels)} symbols are observed: {labels[:10].tolist()}. "
                "Leave n_components unset, or number the symbols from 0 if some are never observed."
            )
        symbols = symbols if are_codes else labels
        if len(labels) > MAX_SYMBOLS:
            raise ValueError(f"{len(labels):,} symbols are observed, past the limit of {MAX_SYMBOLS:,}. Group them.")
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


def check_model(model: HiddenModel, method: str) -> None:
    """Refuse a model that is too large for the method, or whose fixed transitions leave its start undefined."""
    size = model.space.size
    if size > MAX_PARAMETERS or (method == "sample" and size > MAX_SAMPLED):
        raise ValueError(
            f"The model has {size:,} free parameters. The limit is {MAX_SAMPLED} for method='sample' and "
            f"{MAX_PARAMETERS:,} for method='vb'. Lower `n_components` or `order`, or use a `potential`."
        )
    if "transition" in model.space:
        try:
            model.dynamics.laws(model.space.constrain(np.zeros((1, size))))
        except ValueError as error:
            raise ValueError("The `fixed` transitions have several stationary laws. Pass initial='learn'.") from error


def run(job: methods.Job, method: str) -> tuple[str, methods.Fit]:
    """Choose a method if the user did not, and return its name and its result."""
    if (atoms := job.model.space.atoms()) is not None:
        return "exact", methods.enumerate_atoms(job, *atoms)
    if method == "sample" or (method == "auto" and job.model.space.size <= _SAMPLED_BY_DEFAULT):
        return "sample", methods.sample(job)
    return "vb", methods.approximate(job)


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
    return draws


def decoded(values: Array, labels: list[Array | None]) -> Array:
    """Return simulated values (n, D) with the codes of labelled columns turned into the labels."""
    columns = [
        column if known is None else known[column.astype(np.intp)]
        for column, known in zip(values.T, labels, strict=True)
    ]
    is_uniform = len({column.dtype.kind for column in columns}) == 1
    return np.stack(columns, axis=1, dtype=None if is_uniform else object)
