import os

os.environ["SCIPY_ARRAY_API"] = "1"  # read when SciPy is imported; without it, one of scikit-learn's checks skips
