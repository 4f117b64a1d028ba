"""Several sequences side by side, each against the time since its first row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skmarkov._sequences import Sequences
from skmarkov._sequences.labelled import key
from skmarkov._typing import Array
from skmarkov.plot._track import find_column

_MAX_LANES = 20


def ages(table: Sequences, rows: Array) -> tuple[Array, Array]:
    """Return the sequence of each of some rising `rows`, and the time since the first of them in that sequence."""
    sequence = np.searchsorted(table.offsets, rows, side="right") - 1
    clock = rows if table.elapsed is None or table.times is None else table.times[rows]
    return sequence, clock - clock[np.searchsorted(sequence, sequence)]


def lanes(table: Sequences, proba: Any, column: int | str, sequences: Sequence[Any] | None) -> dict[str, Any]:
    """Return the fields of a `StateDisplay` of some sequences, from probabilities in the caller's layout."""
    names = list(range(len(table.offsets) - 1)) if table.ids is None else table.ids.tolist()
    chosen = range(min(len(names), _MAX_LANES)) if sequences is None else _find(sequences, names)
    given = _joined(table.restore(np.arange(table.n_rows))).ravel()  # NaN where a row was left out
    order = np.argsort(given)[: np.isfinite(given).sum()]
    rows = given[order].astype(np.intp)
    sequence, time = ages(table, rows)
    parts = [np.arange(*np.searchsorted(sequence, [lane, lane + 1])) for lane in chosen]
    kept = np.concatenate(parts)
    position, name = find_column(table, column)
    labels = [table.labels(j) if kind == "label" else None for j, kind in enumerate(table.kinds)]
    return {
        "time": time[kept].astype(float),
        "values": table.numbers(labels)[rows[kept], position],
        "proba": _joined(proba).reshape(len(given), -1)[order[kept]],
        "labels": labels[position],
        "offsets": np.cumsum([0, *map(len, parts)]),
        "names": [names[lane] for lane in chosen],
        "xlabel": f"{'steps' if table.elapsed is None else 'time'} since the first row",
        "ylabel": f"{name}, by sequence" if name else "sequence",
    }


def _joined(result: Any) -> Array:
    """Return a result for each row as one array, however the caller laid the sequences out."""
    if isinstance(result, list):
        return np.concatenate([np.asarray(part) for part in result])
    return np.asarray(result)


def _find(sequences: Sequence[Any], names: list[Any]) -> list[int]:
    places = {key(name): place for place, name in enumerate(names)}
    if np.ndim(sequences) != 1 or not len(sequences) or not set(map(key, sequences)) <= set(places):
        raise ValueError(f"sequences must be a list of ids or positions, such as {names[:3]}; got {sequences!r}.")
    return [places[key(name)] for name in sequences]
