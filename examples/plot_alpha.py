"""
Does the choice of alpha matter?
================================

``alpha`` is the power of the likelihood: at 1 the posterior is Bayes's, and below 1 it keeps more of the prior. It
matters when the parameters are many for the data. We forecast the growth of US output, consumption and investment
from one quarter back, with 18 parameters, and from eight, with 81. With 18, any ``alpha`` from 0.1 to 1 scores about
the same. With 81, ordinary Bayes overfits, and the default of 0.5 gains 0.2 nats a quarter on new data.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from skmarkov import TemperedVBMarkov
from skmarkov.datasets import load_us_macro
from skmarkov.plot import TemperatureDisplay

rates = 100 * np.diff(np.log(load_us_macro().data[:, :3]), axis=0)

# %%
# The certificate's Rényi order is ``risk_order``, not ``alpha``, so the bounds along a curve are of the same risk, and
# all hold at once. They are least near the default. The band is one standard error of each score's difference from the
# best, so it pinches there.

fig, axes = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
for ax, order in zip(axes, (1, 8), strict=True):
    TemperatureDisplay.from_estimator(TemperedVBMarkov(order=order), rates, cv=TimeSeriesSplit(), ax=ax)
    ax.set_title(f"order {order}", loc="left")
plt.show()
