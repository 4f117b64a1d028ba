"""Opening the pickles of earlier formats."""

from typing import Any

from skmarkov._storage.description import describe


def upgrade(state: dict[str, Any], version: int, estimator: type) -> dict[str, Any]:
    """Return the description, in today's format, of the `state` that an estimator of this class stored."""
    if version == 1:
        state = describe(state)
        if "family" in state:
            state["risk"] = "path"
    return state
