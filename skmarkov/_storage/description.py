"""From objects to plain data and back.

A part of a fit becomes a dict of its fields, with its kind under `KIND`. A part that several others hold is one dict.
Arrays, numbers, text and the user's own objects stay as they are.
"""

from functools import cached_property
from typing import Any

from skmarkov._storage import distributions
from skmarkov._storage.kinds import CLASSES, NAMES

KIND = "@kind"

Done = dict[int, tuple[Any, Any]]  # by id: an object, which must stay alive, and what it became


def describe(value: Any, done: Done | None = None) -> Any:
    """Return `value` with every part of a fit, and every SciPy distribution, as a dict."""
    done = {} if done is None else done
    if id(value) in done:
        return done[id(value)][1]
    if type(value) in (list, tuple):
        return type(value)(describe(item, done) for item in value)
    if (fields := _fields(value)) is None:
        return value
    described: dict[Any, Any] = {}
    done[id(value)] = value, described
    described.update({name: describe(field, done) for name, field in fields.items()})
    return described


def _fields(value: Any) -> dict[Any, Any] | None:
    """Return what describes `value`, or None if it is plain or not ours to describe."""
    kind = type(value)
    if kind is dict:
        return value
    if recipe := distributions.recipe(value):
        return {KIND: "distribution", **recipe}
    if not any(base in NAMES for base in kind.__mro__):
        return None
    state = value._asdict() if issubclass(kind, tuple) else value.__getstate__() or {}
    return {KIND: NAMES.get(kind, kind), **underived(state, kind)}  # a user's subclass stands for itself


def underived(state: dict[str, Any], kind: type) -> dict[str, Any]:
    """Leave out what an object of this class can compute again."""
    return {name: field for name, field in state.items() if not isinstance(getattr(kind, name, None), cached_property)}


def build(value: Any, done: Done | None = None) -> Any:
    """Undo `describe`."""
    done = {} if done is None else done
    if id(value) in done:
        return done[id(value)][1]
    if type(value) in (list, tuple):
        return type(value)(build(item, done) for item in value)
    if type(value) is not dict:
        return value
    fields = {name: build(field, done) for name, field in value.items()}
    built = _assemble(fields.pop(KIND), fields) if KIND in fields else fields
    done[id(value)] = value, built
    return built


def _assemble(name: str | type, fields: dict[str, Any]) -> Any:
    if name == "distribution":
        return distributions.follow(**fields)
    if isinstance(name, str) and name not in CLASSES:
        raise ValueError(f"This estimator holds a {name} from a later skmarkov; upgrade to open it.")
    kind: Any = CLASSES[name] if isinstance(name, str) else name
    if issubclass(kind, tuple):
        return kind(**fields)
    part = kind.__new__(kind)
    getattr(part, "__setstate__", vars(part).update)(fields)
    return part
