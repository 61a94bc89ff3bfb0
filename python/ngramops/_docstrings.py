"""Describes each argument once, for all the ops that take it."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

PER_ROW = "A number, or an array of `[batch]`."
_OF_EVERY_OP = {
    "out": "Where to write the result, in the form in which it is returned. By default it is new, "
    "in the framework and on the device of the inputs.",
    "stream": "A CUDA stream or its handle; by default the framework's current one.",
}


def describes(**arguments: str) -> Callable[[Function], Function]:
    """A decorator that ends a docstring with the text for each of the function's parameters."""
    texts = _OF_EVERY_OP | arguments

    def decorate(function: Function) -> Function:
        names = [name for name in inspect.signature(function).parameters if name in texts]
        indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
        lines = [textwrap.fill(f"{name}: {texts[name]}", 96, **indents) for name in names]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *lines])
        return function

    return decorate
