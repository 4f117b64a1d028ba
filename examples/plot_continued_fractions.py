"""
The dimension of a set of continued fractions
=============================================

How large is the set of numbers whose continued fraction has only the digits 1 and 2? It is a Cantor set on which the
Gauss map acts as a shift, and by Bowen's formula its Hausdorff dimension is the zero of the pressure of
:math:`2s \\log x`. Forbidding words of digits gives smaller sets, with no more work.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq

from skmarkov.thermo import Potential, Shift

PUBLISHED = 0.531280506277205  # Jenkinson and Pollicott; OEIS A279903


def log_contraction(words):
    x = 0.5  # stands for the later digits
    for digit in words.T[::-1] + 1:
        x = 1 / (digit + x)
    return 2 * np.log(x)


def cut(shift, tolerance):
    return Potential.from_holder(shift, log_contraction, constant=2 * np.log(2), rate=1 - 3**-0.5, tolerance=tolerance)


def dimension(potential):
    return brentq(lambda s: (s * potential).pressure(), 0, 1)


# %%
# Each pressure curve starts at the entropy of its shift and crosses zero at the dimension. The potential depends on
# every digit, so it is cut at a finite depth. Adding and subtracting the cut's ``error`` brackets the dimension.

fig, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")

exponents = np.linspace(0, 0.7, 15)
for name, forbidden in {"digits 1 and 2": [], "no 2, 2": [(2, 2)], "no 1, 1": [(1, 1)]}.items():
    potential = cut(Shift([1, 2], forbidden), tolerance=1e-4)
    zero = dimension(potential)
    (line,) = left.plot(exponents, [(s * potential).pressure() for s in exponents], label=f"{name}: {zero:.3f}")
    left.plot(zero, 0, "o", color=line.get_color())
left.axhline(0, color="0.6", linewidth=0.8, zorder=0)
left.set(xlabel="$s$", ylabel=r"pressure of $2s\,\log x$", title="The dimension is the zero of the pressure")
left.legend()

cuts = [cut(Shift([1, 2]), tolerance) for tolerance in np.geomspace(0.3, 2e-6, 8)]
depths = [potential.depth for potential in cuts]
right.semilogy(depths, [dimension(g + g.error) - dimension(g - g.error) for g in cuts], "s--", label="width of bracket")
right.semilogy(depths, [abs(dimension(g) - PUBLISHED) for g in cuts], "o-", label="distance to the published value")
right.set(xlabel="digits read", ylabel="error in the dimension", title="Digits 1 and 2: the error of the cut")
right.legend()
plt.show()
