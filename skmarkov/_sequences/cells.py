"""Turn each kind of container into columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_into_dataframe, is_into_series
from scipy.sparse import issparse

from skmarkov._sequences.columns import EXACT, MISSING, Column, Labels, as_column, expand, is_gap
from skmarkov._typing import Array

_TEXT = (nw.String, nw.Categorical, nw.Enum)


@dataclass(eq=False)
class Cells:
    """The columns of a container, its rows in the caller's order."""

    columns: list[Column]
    names: list[str] | None = None
    block: Array | None = None  # all the columns as one numeric array, if that is how they came


def is_frame(X: Any) -> bool:
    return not isinstance(X, np.ndarray) and is_into_dataframe(X)


def has_schema(X: Any) -> bool:
    """Tell whether X knows more about its columns than an array would: their names, or that they are categorical."""
    return not isinstance(X, np.ndarray) and (is_into_dataframe(X) or is_into_series(X) or _is_categorical(X))


def _is_categorical(X: Any) -> bool:
    return type(X).__name__ == "Categorical"  # what pandas.cut returns for an array


def is_sequence(item: Any) -> bool:
    """Tell an array, Series or frame from a plain list or a single value."""
    return bool(getattr(item, "shape", ())) or _is_arrow(item)


def _is_arrow(X: Any) -> bool:
    pa = get_pyarrow()
    return pa is not None and isinstance(X, pa.Array | pa.ChunkedArray | pa.RecordBatch | pa.Table)


def chunked(X: Any) -> Any:
    """Return an Arrow array or batch as the chunked type that narwhals reads, and anything else as it is."""
    if not _is_arrow(X):
        return X
    return (
        get_pyarrow().table(X)
        if hasattr(X, "schema")
        else get_pyarrow().chunked_array(getattr(X, "chunks", [X]), X.type)
    )


def is_collection(X: Any) -> bool:
    """Tell whether X holds several sequences. Types decide, never lengths."""
    is_list = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1)
    return is_list and len(X) > 0 and is_sequence(X[0])


def holds_several(X: Any) -> bool:
    """Tell whether X is a list or a stack of sequences."""
    return is_collection(X) or getattr(X, "ndim", None) == 3


def as_array(X: Any, source: str) -> Array:
    """Return X as an array that keeps each value's type, with NaN or None for a masked entry."""
    if type(X) is np.ndarray:
        return X
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        return np.where(X.mask, np.nan if X.dtype.kind in "iuf" else np.array(None), X.data)
    if _is_arrow(X):  # its own conversion fills the gaps of a dictionary with a label
        return _as_objects(chunked(X))
    if issparse(X):
        raise TypeError(f"Sparse data is not supported: pass {source}.toarray().")
    if isinstance(X, str | bytes):
        raise ValueError(
            f"{source} is a single string. For one step per character, pass list({source}). "
            "If it names a file, read the file first, for example with pandas.read_csv."
        )
    if hasattr(X, "__array__"):
        return np.asarray(X)
    if isinstance(X, Sequence):
        return _from_lists(X, source)
    raise TypeError(
        f"{source} must be an array, a list, a Series or a data frame, not a {type(X).__name__}. "
        "Collect a lazy frame or an iterator first."
    )


def _as_objects(X: Any) -> Array:
    """Return a frame's or a Series' values exactly, as Python objects."""
    data = nw.from_native(X, allow_series=True)
    values = data.to_list() if isinstance(data, nw.Series) else [column.to_list() for column in data.iter_columns()]
    return np.array(values, object).T


def _from_lists(X: Sequence[Any], source: str) -> Array:
    try:
        return np.array(X, dtype=object)
    except ValueError as error:
        raise ValueError(f"{source} mixes lists and arrays. For several sequences, make each an array.") from error


def check_shape(shape: tuple[int, ...], source: str) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(
            f"{source} has shape {shape}. A sequence is (n_steps, n_variables), "
            "and several are a list of those or one (n_sequences, n_steps, n_variables) array."
        )
    if 0 in shape:
        lacking = "sample" if shape[0] == 0 else "feature"
        raise ValueError(f"{source} is empty: found 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required.")


def from_one(X: Any, source: str) -> Cells:
    """Read a container that is not a list of sequences."""
    X = chunked(X)
    if not has_schema(X):
        return from_array(as_array(X, source), source)
    data = nw.new_series("", X, backend="pandas") if _is_categorical(X) else nw.from_native(X, allow_series=True)
    check_shape(data.shape, source)
    if isinstance(data, nw.Series):
        names = [data.name] if isinstance(data.name, str) and data.name else None
        return Cells([from_series(_titles(names, 1, source)[0], data)], names)
    names = [str(name) for name in data.columns]
    return Cells(list(map(from_series, _titles(names, len(names), source), data.iter_columns())), names)


def from_array(values: Array, source: str, names: list[str] | None = None, declared: Sequence[int] = ()) -> Cells:
    check_shape(values.shape, source)
    block = values if values.ndim == 2 else values[:, None]
    titles = _titles(names, block.shape[1], source)
    columns = [as_column(title, block[:, j], j in declared) for j, title in enumerate(titles)]
    return Cells(columns, names, block if block.dtype.kind in "iuf" else None)


def from_series(title: str, series: nw.Series[Any]) -> Column:
    """Read one column. Text is hashed by the frame's own library, and only the distinct values come to Python."""
    dtype = series.dtype
    if dtype.is_nested() or _would_round(series):
        return as_column(title, np.fromiter(series.to_list(), object))
    if dtype not in _TEXT or _holds_objects(series):
        return as_column(title, series.to_numpy())
    present = series.drop_nulls()
    distinct = present.unique().to_list()
    if not distinct:
        return as_column(title, np.full(len(series), np.nan))
    index = np.full(len(series), MISSING)
    codes = present.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int64)
    index[~series.is_null().to_numpy()] = codes.to_numpy()
    labels = as_column(title, np.fromiter(distinct, object), dtype == nw.Enum).encoded
    own_dtype = series.to_native().dtype if series.implementation.is_pandas_like() else dtype
    labels.listed = tuple(getattr(own_dtype, "categories", ()))
    return expand(labels, index)


def _would_round(series: nw.Series[Any]) -> bool:
    """Tell whether a gap would turn integers into floats that cannot hold them."""
    has_gaps = series.dtype.is_integer() and 0 < series.null_count() < len(series)
    return has_gaps and max(int(series.max()), -int(series.min())) >= EXACT


def from_ids(title: str, series: nw.Series[Any]) -> Labels:
    """Read a column whose values need only be told apart, so that dates, UUIDs or tuples will do."""
    dtype = series.dtype
    if dtype.is_temporal():
        return from_series(title, series.rank("dense")).encoded
    if dtype.is_integer() or dtype.is_float() or (dtype in _TEXT and not _holds_objects(series)):
        return from_series(title, series).encoded
    values = series.to_list()
    positions = dict.fromkeys(values, MISSING)
    ids: dict[Any, int] = {}
    for value in positions:
        if not is_gap(cleaned := value.strip() if isinstance(value, str) else value):
            positions[value] = ids.setdefault(cleaned, len(ids))
    return Labels(title, np.fromiter(ids, object), np.fromiter(map(positions.__getitem__, values), np.int64))


def _holds_objects(series: nw.Series[Any]) -> bool:
    return getattr(series.to_native(), "dtype", None) is np.dtype(object)


def from_many(items: Sequence[Any], source: str) -> tuple[Cells, Array]:
    """Join a list of sequences end to end. Return the cells and each sequence's length."""
    for i, item in enumerate(items):
        if not is_sequence(item):
            raise ValueError(
                f"{source}[0] is a sequence but {source}[{i}] is a {type(item).__name__}. "
                "For several sequences, make each an array, a Series or a data frame."
            )
    items = [item if type(item) is np.ndarray else chunked(item) for item in items]
    _check_same_names(items, source)
    values, lengths = _concatenate([as_array(item, source) for item in items], source)
    if not has_schema(items[0]):
        return from_array(values, source), lengths
    if values.dtype.kind == "f" and (np.abs(values) >= EXACT).any():  # integers that a gap or a neighbour made floats
        values = _concatenate([_as_objects(item) if has_schema(item) else item for item in items], source)[0]
    # An array forgets which columns were categorical, so the first sequence speaks for all.
    first = from_one(items[0], source)
    labelled = {j: column for j, column in enumerate(first.columns) if isinstance(column, Labels)}
    cells = from_array(values, source, first.names, [j for j, column in labelled.items() if column.declared])
    for j, column in labelled.items():
        cells.columns[j] = replace(cells.columns[j].encoded, listed=column.listed)
    return cells, lengths


def _concatenate(arrays: list[Array], source: str) -> tuple[Array, Array]:
    shapes = [array.shape for array in arrays]
    for shape in dict.fromkeys(shapes):
        check_shape(shape, f"{source}[{shapes.index(shape)}]")
    widths = {shape[1:] for shape in shapes}
    if widths == {(), (1,)}:
        arrays = [array.ravel() for array in arrays]
    elif len(widths) > 1:
        other = next(i for i, shape in enumerate(shapes) if shape[1:] != shapes[0][1:])
        raise ValueError(
            f"Every sequence needs the same columns, but {source}[0] has shape {shapes[0]} and {source}[{other}] "
            f"has shape {shapes[other]}. Rows are time steps and columns are variables."
        )
    kinds = {array.dtype.kind for array in arrays}
    alike = len(kinds) == 1 or kinds <= set("iuf")  # otherwise NumPy would write the numbers as text
    return np.concatenate(arrays, dtype=None if alike else object), np.array([shape[0] for shape in shapes])


def _check_same_names(items: Sequence[Any], source: str) -> None:
    frames = (i for i, item in enumerate(items) if is_frame(item))
    headers = {tuple(nw.from_native(items[i]).columns): i for i in frames}
    if len(headers) > 1:
        (names, i), (others, j), *_ = headers.items()
        raise ValueError(
            f"Every sequence needs the same columns in the same order, but {source}[{i}] has {list(names)} "
            f"and {source}[{j}] has {list(others)}."
        )


def _titles(names: list[str] | None, n_columns: int, source: str) -> list[str]:
    """Return what messages call each column."""
    if names is None and n_columns == 1:
        return [source]
    return [f"Column {name!r} of {source}" for name in names or range(n_columns)]
