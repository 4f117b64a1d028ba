"""
When did the Nile's flow drop?
==============================

The yearly flow at Aswan fell around 1900 and stayed low. A break is a hidden chain that starts in symbol 0 and can
never return to it, so forbidding one word turns a regime model into a change-point model.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmarkov import GibbsPosteriorSFT
from skmarkov.datasets import load_nile
from skmarkov.inspection import change_time
from skmarkov.plot import StateDisplay

nile = load_nile()
model = GibbsPosteriorSFT(forbidden=[(1, 0)], initial="learn", fixed={"initial": [1, 0]}, random_state=0)
model.fit(nile.data)
print(model.posterior_)

# %%
# :func:`~skmarkov.inspection.change_time` draws hidden paths, each under its own parameters, and returns the first row
# of the new regime. A path that never changes gives the length of the series.

first_row = change_time(model, nile.data, n_paths=10_000)
chance = np.bincount(first_row.values, minlength=len(nile.time))[: len(nile.time)] / len(first_row.values)
print(f"The low flow began in {nile.time[chance.argmax()]}, with probability {chance.max():.2f}.")

fig, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), width_ratios=[2.2, 1], layout="constrained")
StateDisplay.from_estimator(model, nile.data, time=nile.time, ax=left)
level = model.posterior_["location"].mean().ravel()
left.step(nile.time, level[model.predict(nile.data)], where="mid", color="C3")
left.set(xlabel="year", ylabel="flow")
left.set_title(f"The mean fell from {level[0]:.0f} to {level[1]:.0f}", loc="left")
right.bar(nile.time, chance)
right.set(xlim=(1893.5, 1904.5), xlabel="first year of low flow", ylabel="posterior probability")
right.set_title("The date of the break", loc="left")
plt.show()
