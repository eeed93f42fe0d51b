"""The identity of an authenticated end user."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from adk_function.models.request import UserId

USER_ID_ADAPTER: TypeAdapter[str] = TypeAdapter(
    UserId, config={"defer_build": True, "strict": True}
)


@dataclass(frozen=True)
class Principal:
    """An end user. Raises `ValueError` unless `user_id` has 1 to 128 characters and no controls."""

    user_id: str
    state: Mapping[str, Any] = field(default=frozendict(), repr=False)
    """Values for keys of `RequestState`. They override those from every other source."""

    def __post_init__(self) -> None:
        USER_ID_ADAPTER.validate_python(self.user_id)
