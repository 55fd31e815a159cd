"""Finds the rules: every subclass of a rule's base that a file of this package defines."""

from __future__ import annotations

import importlib
import pkgutil

from autograd_fix.analysis import rules
from autograd_fix.analysis.rules.base import FaultRule, WarningRule

for _found in pkgutil.iter_modules(rules.__path__):
    if _found.name != "catalogue":
        importlib.import_module(f"{rules.__name__}.{_found.name}")

FAULTS = {kind.rule: kind for kind in FaultRule.__subclasses__()}
WARNINGS = {kind.how: kind for kind in WarningRule.__subclasses__()}
