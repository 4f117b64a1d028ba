"""How estimators are pickled."""

from typing import Any

FORMAT_VERSION = 1


class Stored:
    """Records the format in an estimator's pickle."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}  # type: ignore[dict-item]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("_format_version")) > FORMAT_VERSION:
            raise ValueError(f"This estimator was stored in format {version} by a later skmarkov; upgrade to open it.")
        super().__setstate__(state)  # type: ignore[misc]
