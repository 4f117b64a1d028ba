"""
Is the model any good, and is another better?
=============================================

Sunspots wax and wane in a cycle of about eleven years. An autoregression of order 1 cannot know that, and its
residuals show what it misses: the cycle is still in their autocorrelation, and their quantiles bend.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmarkov import TemperedVBMarkov
from skmarkov.datasets import load_sunspots
from skmarkov.inspection import compare, maximum_likelihood
from skmarkov.plot import ResidualDisplay

sunspots = load_sunspots(as_frame=True).data
ResidualDisplay.from_estimator(TemperedVBMarkov(order=1).fit(sunspots), sunspots)
plt.show()

# %%
# The square root evens out the spread. On the first 150 years, BIC chooses the order; ``reference`` makes every order
# use the same rows. In the later years, far less of the cycle is left.

roots = np.sqrt(sunspots)
early, late = roots.iloc[:150], roots.iloc[150:]
bic = {order: maximum_likelihood(TemperedVBMarkov(order=order, reference=12), early).bic for order in range(1, 13)}
order = min(bic, key=bic.get)
print(f"BIC chooses order {order}.")

chosen = TemperedVBMarkov(order=order).fit(early)
ResidualDisplay.from_estimator(chosen, late)
plt.show()

# %%
# The later years played no part in either fit, so they can tell which forecasts better, even if both are wrong.

print(compare(chosen, TemperedVBMarkov(order=1).fit(early), late))
