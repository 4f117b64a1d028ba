"""Small real data sets that ship with the package, with their credits and reference values.

Every loader returns a :class:`~sklearn.utils.Bunch` with these entries:

data : ndarray or pandas.DataFrame of shape (n_steps, n_variables)
    One sequence, oldest first. A frame is indexed by `time`.
time : ndarray of shape (n_steps,)
    Years, or positions in a genome. A quarter or a month is the year at which it starts, so 1954.5 is 1954 Q3.
feature_names : list of str
    The name of each column.
DESCR : str
    What the data are, whom to credit, and reference values.
"""

from skmarkov.datasets._loaders import (
    load_earthquakes,
    load_fedfunds,
    load_filardo,
    load_hamilton_gnp,
    load_lambda_phage,
    load_nile,
    load_sunspots,
    load_taylor_rule,
    load_us_macro,
)

__all__ = [
    "load_earthquakes",
    "load_fedfunds",
    "load_filardo",
    "load_hamilton_gnp",
    "load_lambda_phage",
    "load_nile",
    "load_sunspots",
    "load_taylor_rule",
    "load_us_macro",
]
