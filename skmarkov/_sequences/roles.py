"""Find the columns that the estimator's settings name, and cut them out of any container."""

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from skmarkov._sequences.cells import as_array, chunked, is_collection, is_frame


def column_keys(X: Any) -> list[Any]:
    """Return the names of a frame's columns, or the positions of an array's."""
    first = chunked(X[0]) if is_collection(X) else X
    if is_frame(first):
        return nw.from_native(first, eager_only=True).columns
    shape: tuple[int, ...] = getattr(first, "shape", ())
    return list(range(shape[-1] if len(shape) > 1 else 1))


def as_list(wanted: Any) -> list[Any]:
    """Return a setting that names no column, one or several as a list."""
    if wanted is None:
        return []
    return [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else list(wanted)


def find_columns(wanted: Any, keys: Sequence[Any], setting: str) -> list[int]:
    """Return the positions of one column or several, each given by its name or its position."""
    known = {position: position for position in range(len(keys))} | {
        name: position for position, name in enumerate(keys)
    }
    names = as_list(wanted)
    for name in names:
        if not isinstance(name, Hashable):
            raise TypeError(f"{setting} takes the names or positions of columns of X, not their values.")
        if name not in known:
            raise ValueError(
                f"{setting}={name!r} is not among the columns of X, {keys}. If a file was misread, check its "
                "separator and header row. If the column is in the index, call X.reset_index(). In a pipeline, keep "
                "frames with set_output(transform='pandas')."
            )
    return list(dict.fromkeys(known[name] for name in names))


def select(X: Any, positions: list[int], keys: list[Any]) -> Any:
    """Return a container like X that holds some of its columns."""
    if len(positions) == len(keys):
        return X
    if is_collection(X):
        return [_select_alike(item, i, positions, keys) for i, item in enumerate(X)]
    if is_frame(X):
        return nw.from_native(X, eager_only=True)[:, positions].to_native()
    return as_array(X, "X")[..., positions]


def _select_alike(item: Any, i: int, positions: list[int], keys: list[Any]) -> Any:
    item = chunked(item)
    if (own := column_keys(item)) != keys:
        raise ValueError(
            f"Every sequence needs the same columns in the same order, but X[0] has {keys} and X[{i}] has {own}."
        )
    return select(item, positions, keys)
