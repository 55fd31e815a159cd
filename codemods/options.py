"""The choices that change what is reported and fixed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    minimal: bool = False
    """Leave out the warnings, so that only faults are reported and fixed."""
    unsafe_fixes: bool = False
    """Also apply the fixes that may change what is trained."""
    assume_tensors: bool = False
    """Take every value of unknown kind for a tensor that carries gradient."""
    keep_dtype: bool = True
    """Write a form that keeps the dtype wherever `a = a + b` might not. False asks for that plain form."""
