"""Type aliases that the whole package shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Draws = dict[str, Array]  # parameter name -> values, draws first
Seed = int | np.random.Generator | np.random.RandomState | None
