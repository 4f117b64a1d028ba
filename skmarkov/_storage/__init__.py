"""An estimator pickles as a description and plain arrays, so that any class can move."""

from typing import Any

from skmarkov._storage.description import build, describe, underived
from skmarkov._storage.migration import upgrade

FORMAT_VERSION = 2


class Stored:
    """Makes an estimator's pickle name no class of ours but the estimator's own."""

    def __getstate__(self) -> dict[str, Any]:
        return describe(underived(vars(self), type(self))) | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        description = dict(state)
        version = description.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(f"This estimator was stored in format {version} by a later skmarkov; upgrade to open it.")
        vars(self).update(build(upgrade(description, version)))
