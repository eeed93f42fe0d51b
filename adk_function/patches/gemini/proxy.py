"""Override attributes of a shared object for one caller, without modifying the object."""

from typing import Any


class AttributeProxy:
    """Delegates attribute access to `target`, except for the attributes in `overrides`."""

    def __init__(self, target: object, **overrides: object) -> None:
        vars(self).update(overrides, _target=target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)
