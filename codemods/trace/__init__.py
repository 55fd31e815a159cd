"""Watch a running program, and name the writes that break its backward pass.

Importing this package imports nothing else: pytest loads its plugin in every run.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autograd_fix.trace.block import AutogradFault as AutogradFault
    from autograd_fix.trace.block import Trace


def trace(*, keep_going: bool = False) -> Trace:
    """Trace a `with` block. Its first faulty backward raises `AutogradFault`, a `RuntimeError`.

    With `keep_going`, the block runs to its end and raises there, with every fault. What a write would
    spoil is copied first, so the gradients are right unless a step or a carried graph is at fault.
    """
    from autograd_fix.trace.block import Trace

    return Trace(keep_going=keep_going)


def __getattr__(name: str) -> Any:
    if name != "AutogradFault":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from autograd_fix.trace.block import AutogradFault

    return AutogradFault


class _CallablePackage(ModuleType):
    """`autograd_fix.trace` is this package once it is imported, and users call it."""

    __call__ = staticmethod(trace)


sys.modules[__name__].__class__ = _CallablePackage
