"""
How well can the next two sunspot cycles be forecast?
=====================================================

We fit an autoregression to the yearly sunspot numbers up to 1986, and forecast the 22 years that were held back. The
fan includes the uncertainty of the parameters as well as the noise.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmarkov import TemperedVBMarkov
from skmarkov.datasets import load_sunspots
from skmarkov.plot import ForecastDisplay

# %%
# Large cycles vary more than small ones, and no count is negative. On square roots, constant noise is a fair model.

roots = np.sqrt(load_sunspots(as_frame=True).data)
past, future = roots.loc[:1986], roots.loc[1987:]
model = TemperedVBMarkov(order=9, random_state=0).fit(past)

display = ForecastDisplay.from_estimator(model, past, horizon=len(future), history=55)
low, high = display.intervals[0.95]
print(f"The 95% intervals hold {future.iloc[:, 0].between(low, high).sum()} of {len(future)} years.")

display.ax_.plot(future.index, future, "o", color="C3", markersize=4)
ticks = np.array([0, 10, 50, 100, 200])
display.ax_.set_yticks(np.sqrt(ticks), ticks)
display.ax_.set(ylabel="sunspot number", ylim=(0, None))
display.ax_.set_title("Forecast from 1986, and what happened (red)", loc="left")
plt.show()
