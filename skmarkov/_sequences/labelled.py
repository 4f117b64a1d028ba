"""Match the entries of a frame, a Series or a dict to labels by name, never by position."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series

from skmarkov._sequences.columns import is_gap
from skmarkov._typing import Array

Axis = Sequence[Any] | None  # the labels along an axis; None if it has none
_SHOWN = 8


def is_labelled(values: Any) -> bool:
    """Tell whether `values` is of a type that can name its entries."""
    return isinstance(values, Mapping) or is_into_dataframe(values) or is_into_series(values)


def by_label(values: Any, axes: Sequence[Any], name: str, fill: float | None = None) -> Any:
    """Return a frame, a Series or a dict as floats in the order of `axes`. Anything else comes back as it is.

    Parameters
    ----------
    values : object
        A frame's rows are named by its index or by a first column of labels; nested dicts are read rows first. The
        unnamed axis of a square table follows the named one. A word is a tuple, or its labels joined by spaces.
    axes : sequence of (sequence of labels, or None)
        The labels wanted along each axis. `values` with fewer axes is matched to the last ones.
    name : str
        What messages call `values`.
    fill : float, optional
        The value of an entry that `values` leaves out. By default that is an error.
    """
    if not is_labelled(values):
        return values
    array, found = _unpack(values, name, fill)
    if array.ndim > len(axes):
        return array  # the caller's check of shapes says what is wrong
    wanted = [None if axis is None else _keys(axis) for axis in axes[len(axes) - array.ndim :]]
    for position, (own, keys) in enumerate(zip(_naming(found, wanted, array.shape), wanted, strict=True)):
        if own is not None and keys is not None:
            array = _arranged(array, position, _keys(own), keys, name, fill)
    return array


def square(values: Any, name: str, fill: float | None = None) -> tuple[Any, list[Any] | None]:
    """Return a table from states to states with its columns in the order of its rows, and its states if it names them.

    With `fill`, a state that only the rows or only the columns name is added to the others.
    """
    if not is_labelled(values):
        return values, None
    named = [axis for axis in labels_of(values, name) if axis is not None]
    if not named:
        return _unpack(values, name, fill)[0], None
    states = _union(named) if fill is not None else named[0]
    return by_label(values, [states, states], name, fill), states


def labels_of(values: Any, name: str = "The table") -> list[list[Any] | None]:
    """Return the labels along each axis of a frame, a Series or a dict; None where they only count from 0."""
    return [None if axis is None or isinstance(axis, range) else list(axis) for axis in _unpack(values, name, 0)[1]]


def key(label: Any) -> str:
    """Return the text by which a label is matched, so that 1, 1.0 and the header "1" of a file are one label."""
    if isinstance(label, tuple):
        return " ".join(map(key, label))
    if isinstance(label, float | np.floating) and label.is_integer():
        return str(int(label))
    text = str.__str__(label) if isinstance(label, str) else str(label)
    return text.strip() or text


def _keys(labels: Iterable[Any]) -> list[str]:
    return [key(label) for label in labels]


def _union(axes: Sequence[Sequence[Any]]) -> list[Any]:
    first: dict[str, Any] = {}
    for axis in axes:
        for label in axis:
            first.setdefault(key(label), label)
    return list(first.values())


def _unpack(values: Any, name: str, fill: float | None) -> tuple[Array, list[Axis]]:
    """Return the numbers, and the labels of each axis. A `range` stands for pandas' default labels."""
    if isinstance(values, Mapping):
        return _unpack_dict(values, name, fill)
    if not is_labelled(values):
        array = _floats(values, name)
        return array, [None] * array.ndim
    data = nw.from_native(values, allow_series=True)
    if isinstance(data, nw.Series):
        return _floats(data.to_list(), name), [_index_labels(data)]
    columns = [column.to_list() for column in data.iter_columns()]
    return _floats(columns[_names_rows(data) :], name).T, frame_labels(data)


def frame_labels(frame: Any) -> list[Axis]:
    """Return the labels of a frame's rows, from its index or its first column, and those of its other columns."""
    data = nw.from_native(frame, eager_only=True)
    if _names_rows(data):
        return [data[:, 0].to_list(), _header_labels(data.columns[1:])]
    return [_index_labels(data), _header_labels(data.columns)]


def _unpack_dict(values: Mapping[Any, Any], name: str, fill: float | None) -> tuple[Array, list[Axis]]:
    inner = [_unpack(row, name, fill)[1] for row in values.values()]
    axes = [None if None in found else _union(found) for found in zip(*inner, strict=False)]
    rows = [by_label(row, axes, f"{name}[{label!r}]", fill) for label, row in values.items()]
    return _floats(rows, name), [list(values), *axes]


def _floats(values: Any, name: str) -> Array:
    try:
        cells = np.array(values, dtype=object)
        return np.where(np.vectorize(is_gap, otypes=[bool])(cells), np.nan, cells).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers, in rows of equal length: {error}.") from error


def _index_labels(data: Any) -> Axis:
    if (index := nw.maybe_get_index(data)) is None:
        return None
    labels = index.tolist()
    is_default = index.name is None and labels == list(range(len(labels)))
    return range(len(labels)) if is_default else labels


def _header_labels(names: list[Any]) -> Axis:
    if names == [f"column_{i}" for i in range(len(names))]:  # as polars names the columns of an array
        return None
    return range(len(names)) if names == list(range(len(names))) else names


def _names_rows(frame: nw.DataFrame[Any]) -> bool:
    """Tell whether the first column holds labels: text, or numbered states under a heading that is no state."""
    heading, *states = _keys(frame.columns)
    if not states or isinstance(_index_labels(frame), list):
        return False
    labels = frame[:, 0].to_list()
    if any(isinstance(label, str | bool) for label in labels):
        return True
    return not heading.lstrip("-").isdigit() and set(_keys(labels)) <= set(states)


def _naming(found: list[Axis], wanted: list[list[str] | None], shape: tuple[int, ...]) -> list[Axis]:
    """Return the labels that name each axis: default ones only if they are wanted, and a square's on both sides."""
    axes = [
        None if isinstance(own, range) and not set(_keys(own)) <= set(keys or ()) else own
        for own, keys in zip(found, wanted, strict=True)
    ]
    if len(axes) > 1 and shape[-1] == shape[-2] and wanted[-1] == wanted[-2]:
        axes[-2:] = axes[-2] or axes[-1], axes[-1] or axes[-2]
    return axes


def _arranged(array: Array, axis: int, own: list[str], wanted: list[str], name: str, fill: float | None) -> Array:
    """Put one axis, whose entries are `own`, in the order `wanted`."""
    side = ("rows", "columns")[axis] if array.ndim == 2 else "entries"
    positions = {label: i for i, label in enumerate(own)}
    if len(positions) < len(own):
        repeated = next(label for i, label in enumerate(own) if positions[label] != i)
        raise ValueError(f"The {side} of {name} are matched by name, but {repeated!r} names several of them.")
    known = set(wanted)
    if extra := [label for label in own if label not in known]:
        raise ValueError(
            f"The {side} of {name} are matched by name, but {_listed(extra)} are not among {_listed(wanted)}. "
            "Rename or drop them, or pass an array to match by position."
        )
    lacking = [label for label in wanted if label not in positions]
    if lacking and fill is None:
        raise ValueError(f"The {side} of {name} are matched by name, but there are none for {_listed(lacking)}.")
    if fill is not None:
        array = np.insert(array, len(own), fill, axis)
    return array.take([positions.get(label, len(own)) for label in wanted], axis)


def _listed(labels: list[str]) -> str:
    rest = f" and {len(labels) - _SHOWN:,} more" if len(labels) > _SHOWN else ""
    return f"{labels[:_SHOWN]}{rest}"
