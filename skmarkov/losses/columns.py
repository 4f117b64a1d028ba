"""A different loss for each group of columns."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Splitter
from skmarkov.losses.base import Evaluator, Future, Loss, Setting
from skmarkov.losses.registry import as_loss
from skmarkov.parameters import Parameter


class ByColumns(Loss):
    """The sum of several losses, each on its own columns, so that one table can mix labels, counts and numbers.

    The parameter ``location`` of the group ``"size"`` is named ``size__location``. A forecast is a dict by group.

    Parameters
    ----------
    groups : list of (name, loss, columns)
        As in :class:`~sklearn.compose.ColumnTransformer`: a loss is a string or an object, and its columns are
        names or positions. Every column must be in exactly one group.
    """

    def __init__(self, groups: Sequence[tuple[str, str | Loss, Any]]) -> None:
        self.groups = groups

    @property
    def n_window(self) -> int:
        return max(loss.n_window for loss in self.losses_.values())

    @property
    def n_lags(self) -> int:
        return max(loss.n_lags for loss in self.losses_.values())

    @property
    def inputs(self) -> list[Any]:
        losses = (group[1] for group in self.groups if isinstance(group, tuple | list) and len(group) == 3)
        return [key for loss in losses if isinstance(loss, Loss) for key in loss.inputs]

    @property
    def n_inputs(self) -> int:
        return sum(loss.n_inputs for loss in self.losses_.values())

    def _parts(self, params: Draws | None = None) -> Iterator[tuple[str, Loss, list[int], Draws]]:
        """Yield each group's name, loss and columns, its inputs last, with its parameters under their short names."""
        start = sum(map(len, self.columns_.values()))
        for name, loss in self.losses_.items():
            prefix = f"{name}__"
            own = {key.removeprefix(prefix): values for key, values in (params or {}).items() if key.startswith(prefix)}
            yield name, loss, [*self.columns_[name], *range(start, start + loss.n_inputs)], own
            start += loss.n_inputs

    def coded_inputs(self, table: Sequences, columns: list[int]) -> Array:
        return np.hstack([loss.coded_inputs(table, self.columns_[name]) for name, loss in self.losses_.items()])

    def given(self, covariates: Any, n_steps: int, past: Array | None) -> Self:
        placed = copy(self)
        placed.losses_ = {
            name: loss.given(covariates, n_steps, None if past is None else past[:, columns])
            for name, loss, columns, _ in self._parts()
        }
        return placed

    def encoding(self, table: Sequences, columns: list[int]) -> list[Array | None]:
        if not all(isinstance(group, tuple | list) and len(group) == 3 for group in self.groups):
            raise TypeError(f"`groups` must be a list of (name, loss, columns); got {self.groups!r}.")
        self.losses_ = {name: as_loss(loss) for name, loss, _ in self.groups}
        self.columns_ = {name: _positions(keys, table) for name, _, keys in self.groups}
        if len(self.losses_) < len(self.groups):
            raise ValueError("The groups of ByColumns must have distinct names.")
        if any(loss.observes_symbols for loss in self.losses_.values()):
            raise ValueError("A column that shows the symbols cannot be a group; pass it as fit(X, symbols=...).")
        uses = np.bincount(np.concatenate(list(self.columns_.values())), minlength=len(columns))
        if np.any(uses != 1):
            wrong = [table.names[i] if table.names else int(i) for i in np.flatnonzero(uses != 1)]
            raise ValueError(f"Every column must be in exactly one group of ByColumns, but {wrong} are not.")
        found: dict[int, Array | None] = {}
        for name, own in self.columns_.items():
            found.update(zip(own, self.losses_[name].encoding(table, own), strict=True))
        return [found[column] for column in columns]

    def closed_columns(self) -> list[int]:
        return [columns[i] for _, loss, columns, _ in self._parts() for i in loss.closed_columns()]

    def label_laws(self) -> dict[str, int]:
        return {
            f"{name}__{key}": columns[i]
            for name, loss, columns, _ in self._parts()
            for key, i in loss.label_laws().items()
        }

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        parameters = {}
        for name, loss, columns, _ in self._parts():
            labels, names = ([entries[i] for i in self.columns_[name]] for entries in (setting.labels, setting.names))
            own = setting._replace(values=setting.values[:, columns], labels=labels, names=names)  # type: ignore[arg-type]
            for key, parameter in loss.prepare(own).items():
                parameter.dims = tuple(dim if dim == "symbol" else f"{name}__{dim}" for dim in parameter.dims)
                parameters[f"{name}__{key}"] = parameter
            self.coords_ |= {f"{name}__{dim}": labels for dim, labels in loss.coords_.items()}
        return parameters

    def check(self, values: Array) -> None:
        for _, loss, columns, _ in self._parts():
            loss.check(values[:, columns])

    def usable(self, rows: Array) -> Array:
        if not self.n_lags:
            return rows
        rows = rows.copy()
        for _, loss, columns, _ in self._parts():
            rows[..., columns] = loss.usable(rows[..., columns])
        return rows

    def evaluator(self, params: Draws) -> Evaluator:
        parts = [(loss.evaluator(own), columns) for _, loss, columns, own in self._parts(params)]
        return lambda rows: np.asarray(sum(evaluate(rows[..., columns]) for evaluate, columns in parts))

    def by_column(self) -> dict[int, Loss]:
        """Return the loss of each column, group by group: the order in which :meth:`splitter` takes them."""
        return {column: loss for name, loss in self.losses_.items() for column in self.columns_[name]}

    def splitter(self, params: Draws) -> Splitter:
        parts = [(loss.splitter(own), columns) for _, loss, columns, own in self._parts(params)]
        return lambda rows: (split for of_group, columns in parts for split in of_group(rows[..., columns]))

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        return {
            f"{name}__{key}": values
            for name, loss, columns, own in self._parts(current)
            for key, values in loss.estimate(rows[..., columns], weights, own or None).items()
        }

    def calibrate(self, params: Draws, rows: Array, windows: Callable[[], Array]) -> None:
        for _, loss, columns, own in self._parts(params):
            loss.calibrate(own, rows[..., columns], windows)

    def advice(self) -> str | None:
        return next(filter(None, (loss.advice() for loss in self.losses_.values())), None)

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        values = np.empty((*windows.shape, past.shape[1]))
        for name, loss, _, own in self._parts(params):
            values[..., self.columns_[name]] = loss.simulate(own, windows, past[:, self.columns_[name]], rng)
        return values

    def forecast(self, future: Future, past: Array, rng: np.random.Generator) -> dict[str, Any]:
        return {
            name: loss.forecast(future._replace(draws=own), past[:, self.columns_[name]], rng)
            for name, loss, _, own in self._parts(future.draws)
        }


def _positions(keys: Any, table: Sequences) -> list[int]:
    known = {key: i for i, name in enumerate(table.names or range(table.n_columns)) for key in (i, name)}
    keys = [keys] if np.ndim(keys) == 0 else list(keys)
    if not keys or any(key not in known for key in keys):
        raise ValueError(f"A group of ByColumns asks for columns {keys}, but X has {table.names or table.n_columns}.")
    return [known[key] for key in keys]
