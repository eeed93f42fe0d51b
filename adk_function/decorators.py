"""Decorators for an agent's tools, callbacks and plugins."""

import inspect
from collections.abc import Callable
from typing import Any

DECORATORS_ATTRIBUTE = "_adk_function_decorators"


def safe_to_repeat[T](target: T) -> T:
    """Declare that `target` is safe to run twice. Undecorated code is assumed to have side effects.

    `target` is a function, a tool or a toolset. On a Workflow or a custom agent, the decorator
    covers the code that runs outside of tools.
    """
    record_decorator(target, safe_to_repeat)
    return target


def observes_only[T](target: T) -> T:
    """Declare that a callback or plugin never modifies an answer, so that the agent can stream.

    `target` is a function, a plugin, a plugin class or a plugin method.
    """
    record_decorator(target, observes_only)
    return target


def record_decorator(target: Any, decorator: Callable[..., Any]) -> None:
    """Record `decorator` on `target`.

    For a bound method, it is stored on the instance so that other instances are unaffected.
    """
    owner, entry = get_owner_and_entry(target, decorator)
    entries = {*vars(owner).get(DECORATORS_ATTRIBUTE, ()), entry}
    if isinstance(owner, type):
        setattr(owner, DECORATORS_ATTRIBUTE, entries)
    else:
        vars(owner)[DECORATORS_ATTRIBUTE] = entries


def has_decorator(target: Any, decorator: Callable[..., Any]) -> bool:
    """Return whether `decorator` was applied to `target`. Subclasses do not inherit a decorator."""
    owner, entry = get_owner_and_entry(target, decorator)
    if entry in getattr(owner, "__dict__", {}).get(DECORATORS_ATTRIBUTE, ()):
        return True
    if inspect.ismethod(target):
        return has_decorator(target.__func__, decorator)
    return not isinstance(target, type) and has_decorator(type(target), decorator)


def get_owner_and_entry(
    target: Any, decorator: Callable[..., Any]
) -> tuple[Any, tuple[str, str | None]]:
    """Return the object that stores the decorators of `target`, and the entry for `decorator`."""
    if inspect.ismethod(target):
        return target.__self__, (decorator.__name__, target.__name__)
    return target, (decorator.__name__, None)
