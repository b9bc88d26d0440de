"""A field of a result that is computed when it is first read."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Deferred(NamedTuple):
    compute: Callable[[], Any]  #: from data of its own, which it leaves unchanged


class MayBeDeferred:
    """A dataclass field with the default None, which replaces a `Deferred` with its value."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = None if instance is None else vars(instance).get(self._name)
        if isinstance(value, Deferred):
            value = vars(instance)[self._name] = value.compute()
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value
