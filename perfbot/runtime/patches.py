"""Puts a wrapper around a function of the standard library or of a framework, unnoticed by the code that uses it."""

import contextlib
import functools
import os
import pkgutil
import types
from collections.abc import Callable
from typing import Any


class Patch(contextlib.AbstractContextManager["Patch"]):
    """Stands in for `owner.name` from now until it is left as a context manager, if it ever is.

    `wrapper` gets the original, and then a call's arguments.
    """

    def __init__(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self.original = getattr(owner, name)
        functools.update_wrapper(self, self.original, updated=())
        self.owner = owner
        self.name = name
        self.wrapper: Callable[..., Any] | None = wrapper
        self.is_inherited = name not in vars(owner)
        # shutil asks these sets what a function can do.
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if self.original in functions:
                functions.add(self)
        setattr(owner, name, self)

    def __exit__(self, *_: object) -> None:
        # `from os import listdir` keeps this object for good.
        self.wrapper = None
        if self.is_inherited:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self.original)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if self.wrapper:
            return self.wrapper(self.original, *arguments, **options)
        return self.original(*arguments, **options)

    def __get__(self, instance: object, _: type) -> Any:
        """A built-in function does not become a method when a class keeps it, so neither may its stand-in."""
        is_method = isinstance(self.owner, type) and instance is not None
        return types.MethodType(self, instance) if is_method else self

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.original.__module__}:{self.original.__qualname__}",)
