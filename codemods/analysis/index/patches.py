"""Monkey patches: the functions and layers that code replaces from outside their module, class or object.

They go by name alone, and are read from the files' text, so that no file is parsed for them.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from autograd_fix import facts
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import word_endings
from autograd_fix.project import Project

_VALUE = r"(?P<value>(?!(?:True|False|None|not)\b)[A-Za-z_][\w.]*)(?![\w.=])(?P<rest>.*)"
_NAMED = rf"""\((?!self,)\s*(?:[\w.]+,\s*)?["'](?:\w+\.)*(?P<name>\w+)["'],\s*(?:new=)?{_VALUE}"""
_PATCHES = [
    re.compile(pattern)
    for pattern in (
        rf"\.(?<!self\.)(?=(?P<name>\w+))(?P=name)(?:\[[^]\n]*\]|\.forward)? ?= ?{_VALUE}",
        rf"""_modules(?<!self\._modules)\[["'](?P<name>\w+)["']\] ?= ?{_VALUE}""",
        rf"setattr{_NAMED}",
        rf"patch(?:\.object)?{_NAMED}",
        rf"_module(?<!self\.add_module){_NAMED}",
    )
]
_NAMED_IDENTITY = re.compile(r"[ \t]*(\w+) ?= ?[\w.]*Identity\(")
_BINDERS = ("partial", "MethodType", "staticmethod", "classmethod", "__get__")


@dataclass
class Patched:
    functions: set[str] = field(default_factory=set)
    """The names that are given what may be another function."""
    layers: set[str] = field(default_factory=set)
    """Those that are given a layer which may return its input, as by `model.fc = nn.Identity()`."""


class Patches:
    def __init__(self, project: Project, text: Callable[[Path], str]) -> None:
        self._project, self._text = project, text
        self._by_file: dict[Path, Patched] = {}
        self._all: Patched | None = None

    @property
    def names(self) -> Patched:
        if self._all is None:
            self._all = Patched()
            for path in self._project.files():
                if path not in self._by_file:
                    self._by_file[path] = _patched(self._text(path))
                self._all.functions |= self._by_file[path].functions
                self._all.layers |= self._by_file[path].layers
        return self._all

    def forget(self, path: Path) -> None:
        self._by_file.pop(path, None)
        self._all = None


def _patched(text: str) -> Patched:
    found = Patched()
    identities = ("lambda", *_names_of_identities(text))
    for match in (match for pattern in _PATCHES for match in pattern.finditer(text)):
        name, value, rest = match["name"], match["value"].rpartition(".")[2], match["rest"]
        if name in syntax.CALLED_ON_THE_OBJECT:
            continue
        wraps_the_old = f".{name}" in rest
        if value in _BINDERS or (wraps_the_old if rest.startswith("(") else value != name):
            found.functions.add(name)
        if match["value"] in identities or _may_return_its_input(value, rest):
            found.layers.add(name)
    return found


def _names_of_identities(text: str) -> list[str]:
    lines = (text.rfind("\n", 0, offset) + 1 for offset in word_endings(text, "Identity"))
    return [match[1] for start in lines if (match := _NAMED_IDENTITY.match(text, start))]


def _may_return_its_input(class_name: str, arguments: str) -> bool:
    if class_name == "Sequential":
        return arguments.startswith("()")
    layer = facts.layer(class_name)
    return layer is not None and layer.call is not None and layer.call.aliasing != "fresh"
