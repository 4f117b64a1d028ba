"""How many independent draws some Markov chains are worth, given that they must also agree with each other."""

import numpy as np
from scipy import fft

from skmarkov._typing import Array


def chain_worth(traces: Array) -> tuple[float, float]:
    """Return the least effective size and the greatest split R-hat over the quantities of traces (n, chains, Q).

    The variance between half chains counts as correlation, so chains that differ or drift are worth little.
    """
    length = len(traces) // 2
    halves = np.hstack([traces[:length], traces[-length:]])
    spread = halves.std((0, 1))
    varies = spread > 1e-12 * abs(halves[0, 0])
    n_draws = length * halves.shape[1]
    if not varies.any():
        return float(n_draws), 1.0
    halves = ((halves[..., varies] - halves[0, 0, varies]) / spread[varies]).astype(np.float32)
    means = halves.mean(0)
    covariances = _autocovariances(halves - means)
    within = covariances[0] * length / (length - 1)
    pooled = covariances[0] + means.var(0, ddof=1)
    times = _correlation_times(1 - (within - covariances) / pooled)
    return float(n_draws / times.max()), float(np.sqrt(pooled / np.maximum(within, 1e-12)).max())


def _autocovariances(centred: Array) -> Array:
    """Return the covariances (n, Q) at each lag, averaged over the chains."""
    padded = fft.next_fast_len(2 * len(centred), real=True)
    spectrum = fft.rfft(centred, padded, axis=0)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    return fft.irfft(power, padded, axis=0)[: len(centred)] / len(centred)


def _correlation_times(correlations: Array) -> Array:
    """Sum the correlations (n, Q) by Geyer's rule: in pairs, for as long as these are positive, and never rising."""
    correlations[0] = 1
    pairs = correlations[: len(correlations) // 2 * 2].reshape(-1, 2, correlations.shape[1]).sum(1)
    return np.maximum(2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(0) - 1, 1)
