"""The limits on the size of a hidden model and of its results, checked before anything large is allocated."""

import numpy as np

from skmarkov._checks import check_numbers
from skmarkov._typing import Array
from skmarkov.parameters import ParameterSpace, Simplex
from skmarkov.thermo import Shift

MAX_SYMBOLS = 1000
MAX_LENGTH = 256  # of a word that the recursion tracks
MAX_LETTERS = 2**21  # in the table of those words
MAX_TEMPERED = 200
MAX_PROBABILITIES = 100_000
MAX_PARAMETERS = 4000
MAX_CURVATURE = 5 * 10**8  # parameters, times the square of those that one symbol's loss ties together
MAX_ESS = 1_000_000
MAX_STORED = 10**8  # min_ess, times the numbers in one draw
MAX_HORIZON = 10_000
MAX_PATHS = 1_000_000
MAX_VALUE = 1e100  # so that sums of squares stay finite


def check_words(shift: Shift, length: int) -> None:
    """Refuse a recursion whose states are the words of `length` symbols, if they are too many."""
    if length > MAX_LENGTH or shift.n_words(length + 1) * (length + 1) > MAX_LETTERS:
        raise ValueError(
            f"The model must track every word of {length:,} of its {shift.n_symbols:,} symbols, which is past the "
            "limit. Lower `n_components`, `order`, the potential's `depth` or the loss's `window` or `order`."
        )


def check_parameters(space: ParameterSpace, n_edges: int, min_ess: int) -> None:
    """Refuse parameters that are too many, or whose draws would be too large to store."""
    others = [own for own in space.values() if not isinstance(own, Simplex)]
    n_others = sum(own.size for own in others)
    if n_others > MAX_PARAMETERS or space.size > MAX_PROBABILITIES:
        raise ValueError(
            f"The model has {space.size:,} free parameters. The limit is {MAX_PROBABILITIES:,}, of which "
            f"{MAX_PARAMETERS:,} may be other than probabilities. Lower `n_components` or `order`, group rare labels, "
            "or use a `potential`. For a chain that is observed without noise, use TemperedVBMarkov."
        )
    tied = sum(own.size // own.shape[0] if own.dims[:1] == ("symbol",) else own.size for own in others)
    if tied > (most := int(np.sqrt(MAX_CURVATURE / max(n_others, 1)))):
        raise ValueError(
            f"Each symbol's loss has {tied:,} parameters; with {n_others:,} in all, the limit is {most:,}. Use "
            "fewer columns (as from PCA) or lags, or use a diagonal covariance."
        )
    if space.size and min_ess > (most := MAX_STORED // max(n_edges, sum(own.fixed.size for own in space.values()))):
        raise ValueError(f"For a model of this size, the limit on min_ess is {most:,}. Lower it, or shrink the model.")


def check_tempered(space: ParameterSpace) -> None:
    """Refuse too many parameters for the sampler that serves where no path can be sampled."""
    if space.size > MAX_TEMPERED:
        raise ValueError(
            f"The model has {space.size:,} free parameters. The limit is {MAX_TEMPERED} with a discrete prior or moves "
            "that change with time. Lower `n_components` or `order`, or fix some parameters."
        )


def check_values(values: Array, n_lags: int) -> None:
    """Refuse values (n, D) that overflow when squared, or are too many to lay beside their lags."""
    check_numbers(n_lags * values.size, "Lower the loss's `order`.")
    if (largest := max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None))) > MAX_VALUE:
        raise ValueError(
            f"X holds a value of size {largest:.3g}, past the limit of {MAX_VALUE:g}. If it stands for 'missing', "
            "set it to NaN; otherwise rescale X."
        )
