"""`help()` is enough to call each public function."""

import inspect
import re

import ngramops
import ngramops.compat.paddle
import ngramops.compat.sglang
import ngramops.torch
import ngramops.transformers
import pytest

MODULES = ngramops, ngramops.torch, ngramops.transformers
MODULES += ngramops.compat.paddle, ngramops.compat.sglang


def public_callables():
    for module in MODULES:
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isfunction(member):
                yield member
            elif inspect.isclass(member) and not issubclass(member, tuple | int):
                yield member
                hooks = ("reset_parameters", "extra_repr", "get_extra_state", "set_extra_state")
                own = (getattr(member, k) for k in vars(member) if k[0] != "_" and k not in hooks)
                yield from filter(inspect.isroutine, own)


@pytest.mark.parametrize("function", list(public_callables()), ids=lambda each: each.__qualname__)
def test_the_docstring_names_every_argument(function):
    assert function.__doc__
    names = set(inspect.signature(function).parameters) - {"self"}
    assert {name for name in names if not re.search(rf"\b{name}\b", function.__doc__)} == set()
