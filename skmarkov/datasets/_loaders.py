"""Read the bundled files."""

from importlib.resources import files

import narwhals as nw
import numpy as np
from sklearn.utils import Bunch

from skmarkov._typing import Array


def load_earthquakes(*, as_frame: bool = False) -> Bunch:
    """Load the yearly counts of major earthquakes, 1900 to 2006.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (integers of shape (107, 1)), `time` (years), `feature_names` and `DESCR`.

    Examples
    --------
    >>> from skmarkov.datasets import load_earthquakes
    >>> quakes = load_earthquakes()
    >>> quakes.time[:3], quakes.data[:3, 0]
    (array([1900, 1901, 1902]), array([13, 14,  8]))
    """
    return _load_csv("earthquakes", np.int64, as_frame)


def load_fedfunds(*, as_frame: bool = False) -> Bunch:
    """Load the quarterly US federal funds rate, 1954 to 2010.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (floats of shape (226, 1)), `time` (years, in steps of 0.25), `feature_names` and `DESCR`.
    """
    return _load_csv("fedfunds", np.float64, as_frame)


def load_taylor_rule(*, as_frame: bool = False) -> Bunch:
    """Load the quarterly US federal funds rate with its last value, the output gap and inflation, 1955 to 2010.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (floats of shape (222, 4)), `time` (years, in steps of 0.25), `feature_names` and `DESCR`.
    """
    return _load_csv("taylor_rule", np.float64, as_frame)


def load_filardo(*, as_frame: bool = False) -> Bunch:
    """Load the monthly growth of US industrial production and of a leading indicator, 1948 to 1991.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (floats of shape (519, 2)), `time` (years, in steps of 1/12), `feature_names` and `DESCR`.
    """
    return _load_csv("filardo", np.float64, as_frame)


def load_hamilton_gnp(*, as_frame: bool = False) -> Bunch:
    """Load the quarterly growth of US real GNP, 1951 to 1984.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (floats of shape (135, 1)), `time` (years, in steps of 0.25), `feature_names` and `DESCR`.
    """
    return _load_csv("hamilton_gnp", np.float64, as_frame)


def load_nile(*, as_frame: bool = False) -> Bunch:
    """Load the yearly flow of the Nile at Aswan, 1871 to 1970.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (integers of shape (100, 1)), `time` (years), `feature_names` and `DESCR`.
    """
    return _load_csv("nile", np.int64, as_frame)


def load_sunspots(*, as_frame: bool = False) -> Bunch:
    """Load the yearly sunspot numbers, 1700 to 2008.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (floats of shape (309, 1)), `time` (years), `feature_names` and `DESCR`.
    """
    return _load_csv("sunspots", np.float64, as_frame)


def load_us_macro(*, as_frame: bool = False) -> Bunch:
    """Load six quarterly US macroeconomic series, 1959 to 2009.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (floats of shape (203, 6)), `time` (years, in steps of 0.25), `feature_names` and `DESCR`.
    """
    return _load_csv("us_macro", np.float64, as_frame)


def load_lambda_phage(*, as_frame: bool = False) -> Bunch:
    """Load the genome of phage lambda.

    Parameters
    ----------
    as_frame : bool, default=False
        Return `data` as a pandas frame indexed by `time`. This needs pandas.

    Returns
    -------
    Bunch
        `data` (letters of shape (48502, 1)), `time` (positions, from 1), `feature_names` and `DESCR`.
    """
    bases = np.array(list(_read("lambda_phage.txt").strip()))
    return _bunch("lambda_phage", ["position", "base"], np.arange(1, len(bases) + 1), bases[:, None], as_frame)


def _read(filename: str) -> str:
    return (files("skmarkov.datasets") / "data" / filename).read_text(encoding="utf-8")


def _load_csv(name: str, dtype: type, as_frame: bool) -> Bunch:
    cells = np.loadtxt(_read(f"{name}.csv").splitlines(), dtype=str, delimiter=",")
    years = np.array([_year(text) for text in cells[1:, 0]])
    return _bunch(name, ["year", *cells[0, 1:].tolist()], years, cells[1:, 1:].astype(dtype), as_frame)


def _year(text: str) -> float:
    for separator, parts in ("Q", 4), ("-", 12):
        year, _, part = text.partition(separator)
        if part:
            return int(year) + (int(part) - 1) / parts
    return int(text)


def _bunch(name: str, header: list[str], time: Array, values: Array, as_frame: bool) -> Bunch:
    bunch = Bunch(data=values, time=time, feature_names=header[1:], DESCR=_read(f"{name}.rst"))
    if as_frame:
        columns = dict(zip(header, [time, *values.T], strict=True))
        bunch.data = nw.from_dict(columns, backend="pandas").to_native().set_index(header[0])
    return bunch
