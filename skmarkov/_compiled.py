"""How the loops over time are compiled, and when their machine code is kept."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from numbers import Number
from typing import Any

from numba import config, njit


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    if config.DISABLE_JIT:
        return _interpreted(function)
    try:
        # numba watches only the function's own file, and names the cached code after `__qualname__`.
        function.__qualname__ += f"_{_fingerprint(function.__module__)}"
        return njit(function, cache=True, nogil=True, **options)
    except (OSError, RuntimeError):  # with no source to read or no folder to write, each process compiles for itself
        return njit(function, nogil=True, **options)


compiled = partial(_compile, error_model="numpy", fastmath={"contract"})
reordering = partial(_compile, error_model="numpy", fastmath={"contract", "reassoc"})
without_nan = partial(_compile, fastmath={"nnan", "nsz"})  # with no NaN to carry, a maximum vectorises
strict = partial(_compile, error_model="numpy")  # rounds every operation as it is written


@cache
def _fingerprint(module: str) -> str:
    """Return a digest of all that a module's machine code takes from other files: code, constants and options."""
    modules = sorted(_inlined_modules(module))
    sources = [inspect.getsource(sys.modules[name]) for name in [__name__, *modules]]
    constants = [value for name in modules for value in vars(sys.modules[name]).values() if isinstance(value, Number)]
    return hashlib.sha256(repr([sources, constants]).encode()).hexdigest()[:12]


def _inlined_modules(module: str) -> set[str]:
    """Return a module's name, with those of our modules whose compiled code it can reach."""
    found = set()
    waiting = {module}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= {home for home in map(_home, vars(sys.modules[name]).values()) if home.startswith("skmarkov.")}
        waiting -= found
    return found


def _home(value: Any) -> str:
    """Return the name of a module, or of the module that defines a compiled function; otherwise nothing."""
    if inspect.ismodule(value):
        return value.__name__
    return value.__module__ if type(value).__module__.startswith("numba.") else ""


def _interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run a kernel as Python, which has no vector instructions, and raises where machine arithmetic does not."""

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (ArithmeticError, NotImplementedError, TypeError, ValueError) as error:
            raise RuntimeError("This computation runs only as compiled code. Unset NUMBA_DISABLE_JIT.") from error

    return run
