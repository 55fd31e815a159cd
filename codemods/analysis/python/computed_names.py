"""Attributes whose names are put together at run time, as in `setattr(self, f"block{i}", block)`.

Such a name is known by its pattern: the text, with `*` for each unknown part.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from autograd_fix.analysis import limits
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import Const, Instance, Scalar, Value, constant

ANY = Scalar.pattern
_FIELD = re.compile(r"%[-+#\d.]*[sdi]|\{[^{}]*\}")


def pattern_of(value: Value | None) -> str:
    if type(value) is Const and isinstance(value.value, str) and not value.is_setting:
        return value.value
    return value.pattern if isinstance(value, Scalar) else ANY


def joined(parts: Iterable[Value]) -> Scalar:
    text, pattern = Scalar(), "".join(map(pattern_of, parts))
    text.pattern = pattern if len(pattern) < limits.FOLDED_TEXT else ANY
    return text


def formatted(template: Value) -> Scalar:
    """The result of `%` or of `format`."""
    text = Scalar()
    text.pattern = _FIELD.sub(ANY, pattern_of(template))
    return text


def note_operation(result: Value, op: ast.operator, left: Value, right: Value) -> None:
    if type(result) is Scalar and (pattern_of(left), pattern_of(right)) != (ANY, ANY):
        if isinstance(op, ast.Mod):
            result.pattern = formatted(left).pattern
        elif isinstance(op, ast.Add):
            result.pattern = joined((left, right)).pattern


def key_for(m: Machine, name: Value | None) -> str:
    """What an attribute of this name is stored under."""
    text = constant(name)
    return text if isinstance(text, str) else f"#{pattern_of(name)}#{m.tape.tick()}"


def may_be(key: str, pattern: str) -> bool:
    stored = key[1:].rpartition("#")[0] if key.startswith("#") else key
    return fnmatchcase(stored, pattern) or fnmatchcase(pattern, stored)


def matching(instance: Instance, pattern: str) -> list[Value]:
    """The attributes that the name may stand for. None is known for a name with no fixed part."""
    keys = filter(_has_fixed_part, instance.attributes) if _has_fixed_part(pattern) else ()
    return [instance.attributes[key] for key in keys if may_be(key, pattern)]


def set_by_pattern(instance: Instance, name: str) -> list[Value]:
    """What a plain `self.block0` may read."""
    computed = (key for key in instance.attributes if key.startswith("#") and _has_fixed_part(key))
    return [instance.attributes[key] for key in computed if may_be(key, name)]


def _has_fixed_part(text: str) -> bool:
    return any(map(str.isalpha, text))
