"""How many independent draws some Markov chains are worth, given that they must also agree with each other."""

import numpy as np
from scipy import fft

from skmarkov._typing import Array

_TAIL = 0.025


def chain_worth(traces: Array) -> tuple[Array, Array]:
    """Return the effective size (Q,) and the split R-hat (Q,) of each quantity of traces (n, chains, Q).

    The variance between half chains counts as correlation, so chains that differ or drift are worth little. The far
    tails are clipped, so that the figures are those of the bulk, and exist for any distribution.
    """
    length = len(traces) // 2
    halves = np.hstack([traces[:length], traces[-length:]])
    low, high = np.quantile(halves[:: 1 + length // 32], [_TAIL, 1 - _TAIL], axis=(0, 1))
    varies = high - low > 1e-12 * abs(high)
    sizes = np.full(len(low), float(length * halves.shape[1]))
    r_hats = np.ones(len(low))
    halves = ((halves[..., varies] - low[varies]) / (high - low)[varies]).clip(0, 1).astype(np.float32)
    means = halves.mean(0)
    covariances = _autocovariances(halves - means)
    within = covariances[0] * length / (length - 1)
    pooled = covariances[0] + means.var(0, ddof=1)
    sizes[varies] /= _correlation_times(1 - (within - covariances) / pooled)
    r_hats[varies] = np.sqrt(pooled / np.maximum(within, 1e-12))
    return sizes, r_hats


def _autocovariances(centred: Array) -> Array:
    """Return the covariances (n, Q) at each lag, averaged over the chains."""
    padded = fft.next_fast_len(2 * len(centred), real=True)
    spectrum = fft.rfft(centred, padded, axis=0)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    return fft.irfft(power, padded, axis=0)[: len(centred)] / len(centred)


def _correlation_times(correlations: Array) -> Array:
    """Sum the correlations (n, Q) by Geyer's rule: in pairs, for as long as these are positive, and never rising."""
    correlations[0] = 1
    pairs = correlations[:-1:2] + correlations[1::2]
    return np.maximum(2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(0) - 1, 1)
