"""Normal scores of steps: numbers that are independent and standard normal if one given chain is the truth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import uint64
from scipy.special import ndtr, ndtri, softmax

from skmarkov._compiled import reordering
from skmarkov._typing import Array
from skmarkov.bounds.guard.schedule import Spans
from skmarkov.models.inputs import inputs_of
from skmarkov.models.linear import Scaling, System
from skmarkov.models.runs import Runs

N_LEVELS = 8
_UPPER_EDGES = np.r_[np.arange(0.5, 4.5, 0.5), 5, 6, 8, 12, 20, np.inf]
EDGES = np.r_[-_UPPER_EDGES[::-1], 0, _UPPER_EDGES]  # of the bins of a histogram of scores
_N_HALVES = 41  # on each side of 0, to reach past the last finite edge
_BIN_OF_HALVES = np.searchsorted(EDGES, np.arange(-_N_HALVES, _N_HALVES) / 2, side="right") - 1
N_RECENT = 1024
_ORBIT = 48
_FIRST_BLOCK = 8


class Scores(NamedTuple):
    """The scores of some rows, for each column.

    Attributes
    ----------
    means : ndarray of shape (n_rows, n_columns)
        A score that the row's value does not settle is a random number, of which this is the mean.
    variances : ndarray of shape (n_rows, n_columns), or (0, n_columns) if all are 0
    levels : ndarray of shape (n_rows, n_columns)
        How high the row before was, or the effect of the covariates, from 0 to ``N_LEVELS - 1``.
    histogram : ndarray of shape (n_columns, n_bins)
        The expected counts of the new rows' scores between `EDGES`.
    """

    means: Array
    variances: Array
    levels: Array
    histogram: Array

    @classmethod
    def blank(cls, n_rows: int, side: int) -> "Scores":
        """Return the scores of rows that tell nothing."""
        shape = n_rows, side
        return cls(np.zeros(shape), np.ones(shape), np.zeros(shape, np.uint8), np.zeros((side, len(EDGES) - 1)))

    def fill(self, rows: slice, column: int, is_new: Array, below: Array, above: Array, mass: Array) -> None:
        """Score some rows by the chances of a lower value, of a higher one and of the value seen."""
        self.means[rows, column], self.variances[rows, column], shares = _normal_moments(below, above, mass)
        self.histogram[column] += is_new @ shares


def gaussian_scores(scaling: Scaling, system: System, runs: Runs, spans: Spans, firsts: Array) -> Scores:
    """Return the whitened residuals of an autoregression in `spans`, whose new rows begin at `firsts`."""
    side = len(scaling.centre)
    constants, effects, slopes = np.split(system.whitened()[0][0], [1, 1 + scaling.n_inputs])
    slopes = np.ascontiguousarray(slopes.T / np.tile(scaling.spread, scaling.order + 1))
    # With covariates, the level is that of their effect, which is where a wrong link shows.
    shifts = scaling.rows(inputs_of(runs))[:, 1:] @ effects if scaling.n_inputs else np.empty((0, side))
    scales = 1 / (np.nanstd(shifts, axis=0) + 1e-100 if scaling.n_inputs else scaling.spread)
    means = np.empty((spans.n_rows, side))
    scores = Scores(means, means[:0], np.empty(means.shape, np.uint8), np.zeros((side, len(EDGES) - 1)))
    terms = np.tile(scaling.centre, scaling.order + 1), constants[0].copy(), slopes, shifts, scales
    _whiten(runs.values.ravel(), spans.starts, spans.stops, firsts, *terms, means, scores.levels, scores.histogram)
    return scores


@reordering
def _whiten(
    values: Array,
    starts: Array,
    stops: Array,
    firsts: Array,
    centres: Array,
    constants: Array,
    slopes: Array,
    shifts: Array,
    scales: Array,
    means: Array,
    levels: Array,
    histogram: Array,
) -> None:
    side, size = slopes.shape
    for j in range(side):
        row = 0
        for span in range(len(starts)):
            for t in range(starts[span], stops[span]):
                first = (t + 1) * side - size
                score = constants[j]
                height = values[uint64((t - 1) * side + j)] - centres[j] if size > side else 0.0
                if len(shifts):
                    height = shifts[t, j]
                    score += height
                for k in range(size):
                    score += slopes[j, k] * (values[uint64(first + k)] - centres[k])
                means[uint64(row), j] = score
                levels[uint64(row), j] = int(min(max(1.5 * height * scales[j] + N_LEVELS / 2, 0.0), N_LEVELS - 1.0))
                half = uint64(min(max(2 * score + _N_HALVES, 0.0), 2 * _N_HALVES - 1.0))
                histogram[j, uint64(_BIN_OF_HALVES[half])] += t >= firsts[span]
                row += 1


def general_scores(
    log_density: Callable[[Array], Array], order: int, runs: Runs, rows: Array, is_new: Array, recent: Array
) -> tuple[Scores, Array]:
    """Score `rows` by the log density of their windows alone, each column given all the others.

    `recent` (n, 2, n_columns) holds the latest pairs of a value and the next; it is returned with these rows added.
    """
    side, length = recent.shape[2], order + 1
    scores = Scores.blank(len(rows), side)
    start = 0
    while start < len(rows):
        block = slice(start, start + max(len(recent), _FIRST_BLOCK))
        windows = runs.windows(rows[block], length)
        flat = windows.reshape(len(windows), length, -1)[..., :side].astype(float)
        pairs = flat[:, -2:] if length > 1 else np.hstack([np.zeros_like(flat), flat])
        for j in range(side if len(recent) else 0):
            below, above, mass = _place(_varying(log_density, windows, j), recent[..., j], pairs[..., j])
            scores.fill(block, j, is_new[block], below, above, mass)
            heights = np.quantile(recent[:, 0, j], np.arange(1, N_LEVELS) / N_LEVELS)
            scores.levels[block, j] = np.searchsorted(heights, pairs[:, 0, j])
        recent = np.r_[recent, pairs[is_new[block]]][-N_RECENT:]
        start = block.stop
    return scores, recent


def _varying(log_density: Callable[[Array], Array], windows: Array, column: int) -> Callable[[Array], Array]:
    """Return the log density of the windows as a function of values (n, m) for one column of their last row."""

    def of_values(values: Array) -> Array:
        varied = windows.repeat(values.shape[1], axis=0)
        varied.reshape(len(varied), windows.shape[1], -1)[:, -1, column] = values.ravel()
        with np.errstate(all="ignore"):
            return log_density(varied).reshape(values.shape)

    return of_values


def _place(log_density: Callable[[Array], Array], recent: Array, pairs: Array) -> tuple[Array, Array, Array]:
    """Return the chance of a lower value, of a higher one and of the value seen, given the orbit that it lies in.

    The past splits the values into orbits of a few points each, so these chances are exact and need no integral.
    A value in no orbit tells nothing, and has all the mass.
    """
    orbits, is_member, place = _orbits(recent, pairs)
    logs = np.where(is_member, log_density(orbits), -np.inf)
    is_seen = np.arange(_ORBIT) == place[:, None]
    tells = (is_seen & np.isfinite(logs)).any(1) & (logs < np.inf).all(1)
    chances = softmax(np.where(tells[:, None], logs, np.where(is_seen, 0, -np.inf)), axis=1)
    sides = np.arange(_ORBIT) < place[:, None], np.arange(_ORBIT) > place[:, None], is_seen
    below, above, mass = (chances.sum(1, where=side) for side in sides)
    return below, above, mass


def _orbits(recent: Array, pairs: Array) -> tuple[Array, Array, Array]:
    """Return orbits (n, _ORBIT), which of their entries are members, and the place of the value seen.

    Only values like the `recent` ones are tried, since a user's function may be wrong outside its support.
    """
    atoms, counts = np.unique(recent[:, 1], return_counts=True)
    if np.all(atoms % 1 == 0) or counts[counts > 1].sum() > 0.9 * len(recent):
        places = np.searchsorted(atoms, pairs).clip(max=len(atoms) - 1)
        orbits, is_member, place = _lattices(np.searchsorted(atoms, recent), places, is_whole=True)
        return atoms[orbits.astype(np.intp)], is_member & (atoms[places[:, 1:]] == pairs[:, 1:]), place
    orbits, is_member, place = _lattices(recent, pairs, is_whole=False)
    # A density ignores any one value, so those at which a law might have an atom can be left out.
    may_be_atom = (pairs[:, 1] % 1 == 0) | (pairs[:, 1] == pairs[:, 0]) | np.isin(pairs[:, 1], atoms[[0, -1]])
    return orbits, is_member & ~may_be_atom[:, None], place


def _lattices(recent: Array, pairs: Array, is_whole: bool) -> tuple[Array, Array, Array]:
    """Lay an even lattice through each next value, over the recent range and as far as a recent move has gone."""
    before, after = pairs.T
    reach = abs(np.diff(recent)).max()
    least, most = recent[:, 1].min(), recent[:, 1].max()
    low = np.clip(before - reach, least, most)[:, None]
    high = np.clip(before + reach, least, most)[:, None]
    spacing = np.maximum((high - low) / (_ORBIT - 1), 1e-300)
    spacing = np.ceil(spacing) if is_whole else spacing
    is_inside = (low <= after[:, None]) & (after[:, None] <= high)
    place = np.where(is_inside, after[:, None] - low, 0) // spacing
    orbits = after[:, None] + spacing * (np.arange(_ORBIT) - place)
    return np.clip(orbits, low, high), is_inside & (orbits <= high), place[:, 0].astype(np.intp)


def _normal_moments(below: Array, above: Array, mass: Array) -> tuple[Array, Array, Array]:
    """Return the mean, variance and shares of the bins of a standard normal that is confined to a band of quantiles."""
    is_flipped = above < below  # only the lower tail is resolved in floating point
    start = np.minimum(below, above)
    mass = np.maximum(mass, 1e-300)
    ends = np.clip(ndtri(np.minimum([start, start + mass], 1)), -38, 38)
    heights = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi)
    mean = np.clip((heights[0] - heights[1]) / mass, *ends)
    square = 1 + (ends[0] * heights[0] - ends[1] * heights[1]) / mass
    variance = np.clip(square - mean**2, 0, (ends[1] - ends[0]) ** 2 / 4)
    shares = np.diff(np.clip(ndtr(EDGES) - start[:, None], 0, mass[:, None]), axis=1) / mass[:, None]
    return np.where(is_flipped, -mean, mean), variance, np.where(is_flipped[:, None], shares[:, ::-1], shares)
