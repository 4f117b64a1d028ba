"""How the loops over time are compiled."""

from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
reordering = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
without_nan = njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})  # with no NaN to carry, a maximum vectorises
