"""From the user's settings and labels to the objects of a hidden model, and back."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from skmarkov._checks import check_seams
from skmarkov._core.capacity import MAX_SYMBOLS
from skmarkov._core.dynamics import Dynamics, GibbsMeasures
from skmarkov._core.model import JointModel
from skmarkov._core.observations import Observations
from skmarkov._sequences import Sequences
from skmarkov._sequences.labelled import is_labelled, labels_of
from skmarkov._typing import Array, Draws
from skmarkov.losses import ByColumns, Categorical, Custom, Loss
from skmarkov.losses.registry import as_loss
from skmarkov.parameters import Covariance, ParameterSpace, Real, Simplex
from skmarkov.thermo import Shift

_LEAST_ROWS_OF_A_FLAG = 4  # any two measurements have two values


def given_names(prior: Any, fixed: Any) -> set[str]:
    """Return the parameters that the user's `prior` and `fixed` speak of."""
    return {name for given in (prior, fixed) if isinstance(given, Mapping) for name in given}


def choose_loss(loss: Any, table: Sequences, given: set[str]) -> Loss:
    """Return a fresh loss object for the user's `loss`, who has `given` priors or values to some parameters."""
    if not isinstance(loss, str | Loss) and callable(loss):
        return Custom(loss)
    if loss not in ("auto", "categorical"):
        return as_loss(loss)
    asks_for_numbers = bool(given & {"location", "scale"})
    labelled = [
        i
        for i, kind in enumerate(table.kinds)
        if kind == "label" or loss == "categorical" or (not asks_for_numbers and _looks_coded(table, i))
    ]
    if not labelled or table.n_columns == 1:
        return as_loss("categorical" if labelled else "gaussian")
    groups: list[tuple] = [(table.names[i] if table.names else f"x{i}", "categorical", [i]) for i in labelled]
    if numbers := [i for i in range(table.n_columns) if i not in labelled]:
        groups.append(("numeric columns" if "numbers" in (table.names or ()) else "numbers", "gaussian", numbers))
    return ByColumns(groups)


def _looks_coded(table: Sequences, column: int) -> bool:
    return (table.n_rows >= _LEAST_ROWS_OF_A_FLAG and table.is_two_valued(column)) or table.holds_codes(column)


def widen_labels(loss: Loss, table: Sequences, prior: Any, fixed: Any) -> None:
    """Where the user's emissions have more columns than the data show codes, take the codes for column numbers."""
    if not isinstance(loss, Categorical) or loss.labels is not None or table.n_columns > 1:
        return
    values = [given["emission"] for given in (fixed, prior) if isinstance(given, Mapping) and "emission" in given]
    widths = [np.shape(value)[-1] for value in values if not is_labelled(value) and np.ndim(value)]
    if not widths or widths[0] <= len(labels := table.labels(0)):
        return
    if table.kinds[0] != "integer" or labels[0] < 0 or labels[-1] >= widths[0]:
        raise ValueError(
            f"The emissions given have {widths[0]} columns, but X shows {len(labels)} labels: {labels[:10].tolist()}. "
            "Say which label each column stands for, with loss=losses.Categorical(labels=[...])."
        )
    loss.labels = np.arange(widths[0])


def declare(loss: Loss, given: Any, dynamics: Dynamics, prior: Any, fixed: Any) -> None:
    """If the user gave a bare function, make its parameters the keys of `prior` and `fixed` that are left over."""
    if isinstance(loss, Custom) and not isinstance(given, Loss):
        taken, fixed = dynamics.parameters(), fixed or {}
        priors = {name: Real(np.shape(value)) for name, value in fixed.items()} | dict(prior or {})
        loss.priors = {name: value for name, value in priors.items() if name not in taken}


def observed_symbols(table: Sequences, n_components: int | None) -> Any:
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


def named_symbols(known: Sequences | None, n_components: int | None) -> Any:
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


def symbols_in(prior: Any, fixed: Any, columns: list[str] | None, n_components: int | None) -> Any:
    """Return the symbols that a labelled `fixed` or `prior` value names, or else their number."""
    for name, value in (item for given in (fixed, prior) if isinstance(given, Mapping) for item in given.items()):
        if not is_labelled(value) or name == "initial":
            continue
        labels = labels_of(value)[-1 if name == "transition" else 0]
        if labels and not set(labels) <= set(columns or ()):
            if n_components not in (None, len(labels)):
                raise ValueError(f"n_components is {n_components}, but {name!r} names the symbols {labels[:10]}.")
            return labels
    return n_components or 2


def make_shift(symbols: Any, forbidden: Any, initial: str) -> Shift:
    """Return the shift, which is one-sided if the start is to be learned: on request, or as it does not mix."""
    forbidden = () if forbidden is None else list(forbidden) if isinstance(forbidden, Iterator) else forbidden
    if initial != "learn":
        shift = Shift(symbols, forbidden)
        if shift.is_mixing and len(shift.words(1)) == shift.n_symbols:
            return shift
    if initial == "stationary":
        raise ValueError(
            "With these `forbidden` words the shift does not mix (it is periodic, or some symbol cannot be returned "
            "to), so it has no stationary start to use. Pass initial='learn'."
        )
    return Shift(symbols, forbidden, one_sided=True)


def needs_own_start(dynamics: Dynamics, n_sequences: int, prior: Any, fixed: Any) -> bool:
    """Tell whether a stationary start would be unsafe: for a cohort, or as `fixed` keeps the chain from mixing."""
    if "initial" in given_names(prior, fixed):
        return True
    if isinstance(dynamics, GibbsMeasures):  # stationary by definition
        return False
    known = {name: fixed[name] for name in given_names(None, fixed) & dynamics.parameters().keys()}
    space = dynamics.space({}, None, known, dynamics.coords())
    if space.size and n_sequences > 1:
        return True
    is_possible = dynamics.edge_probability(space.constrain(np.zeros((1, space.size))))[0] > 0
    moves = dynamics.graph.source[is_possible], dynamics.graph.target[is_possible]
    graph = csr_array((np.ones(len(moves[0])), moves), (len(dynamics.graph.words),) * 2)
    return bool(connected_components(graph, connection="strong")[0] > 1)


def known_codes(known: Sequences, shift: Shift) -> Array:
    """Return the code (n,) of each known symbol, and -1 where there is none."""
    if unseen := known.unseen(0, shift.symbols):
        raise ValueError(f"`symbols` holds {unseen[0]!r}, but the symbols are {shift.symbols.tolist()}.")
    return known.codes(0, shift.symbols)


def check_start(model: JointModel) -> None:
    """Refuse a model whose fixed transitions leave its start undefined."""
    if not isinstance(model.dynamics, GibbsMeasures):
        try:
            model.dynamics.laws(model.centre)
        except ValueError as error:
            raise ValueError("The `fixed` transitions have several stationary laws. Pass initial='learn'.") from error


def treats_labels_alike(model: JointModel) -> bool:
    """Tell whether renaming the labels of the data would leave the prior as it is."""
    if model.loss.observes_symbols and (model.dynamics.shift.forbidden or "transition" not in model.space):
        return False
    by_label = (model.space[name] for name in (model.space if model.loss.observes_symbols else model.loss.label_laws()))
    return all(isinstance(own, Simplex) and own.free.all() and not np.ptp(own.concentration) for own in by_label)


def cut_at_seams(model: JointModel, data: Observations) -> Observations:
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
