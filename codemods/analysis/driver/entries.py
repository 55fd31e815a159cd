"""The project's training code, which shows faults in files that it only passes through."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from autograd_fix.analysis.driver import candidates
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Unit
from autograd_fix.analysis.state.machine import Context


@dataclass(frozen=True)
class Script:
    """What a trial of one file's training showed. It holds no tree, so it can be kept."""

    touched: frozenset[Path]
    """The files with a write or a fault that the training runs into."""
    used: frozenset[Path]
    searched_names: frozenset[str]
    """A change to a file that was `used`, or that has one of these names, makes this out of date."""


def scripts_reaching(program: Program, path: Path) -> list[Path]:
    """The files that train or hook, and whose program may run code of this file."""
    return [each for each in program.training_files if each != path and path in program.within_reach(each)]


def training_units(module: Module) -> list[Unit]:
    lines = (around[-1].statement.lineno for _, around in module.matches(candidates.TRAINS))
    return list(dict.fromkeys(map(module.unit_at, lines)))


def try_script(program: Program, path: Path) -> Script:
    program.used = {path}
    module, survey = program.context(path), Survey(Context(program), None, assume_tensors=False)
    touched: set[Path] = set()
    for run in [] if module is None else survey.explore(training_units(module)):
        if run.ran_backward or run.has_hooks:
            writes = (write for write in run.writes if run.ran_backward or not write.intended)
            touched.update(place.module.path for write in writes for place in (write.site, write.spot))
            touched.update(fault.spot.module.path for fault in run.faults)
    return Script(frozenset(touched), frozenset(program.used), frozenset(survey.searched_names))
