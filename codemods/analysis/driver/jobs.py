"""What a run leaves open, and which callers could settle it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import partial

from autograd_fix.analysis import limits
from autograd_fix.analysis.autograd.writes import SHOWN_BY_CALLERS
from autograd_fix.analysis.driver import candidates, outcome
from autograd_fix.analysis.driver.callers import CallerIndex, Callers
from autograd_fix.analysis.driver.outcome import PROMISED
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.source_files import Definition, Module, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.analysis.state.tensors import Data, Kind, Origin


@dataclass
class Job:
    """A run that is still to be made."""

    module: Module
    """The file under study."""
    origins: set[Unit]
    """The functions on whose behalf it runs, and to whose budgets it is charged."""
    focus: set[Unit] = field(default_factory=set)
    sites: set[ast.AST] | None = None
    """The sites and faults whose fate is still open. None at first, when all of the origins' are."""
    needing: set[ast.AST] = field(default_factory=set)
    """Those that write an argument, and are unsafe unless this caller is followed."""
    level: int = 0
    callees: list[Run] = field(default_factory=list)

    def is_studied(self, module: Module, node: Located) -> bool:
        if module is not self.module:
            return False
        return module.unit_at(node.lineno) in self.origins if self.sites is None else node in self.sites


def overridable(run: Run, job: Job) -> dict[ast.AST, set[str]]:
    """The sites that a subclass can make unsafe or faulty, each with the names that it would define."""
    unit = run.root.unit
    if not unit.classes or unit.function is None:
        return {}
    called = {getattr(node, "name", "") for node in run.called if node is not unit.function}
    names = (called - {"__init__"}) & {
        name
        for node in run.called
        if isinstance(node, Definition) and unit.module.unit_at(node.lineno).classes == unit.classes
        for name in unit.module.own_attributes(node)
    }
    names |= unit.vocabulary.own & unit.vocabulary.called
    stubs = {getattr(node, "name", "") for node in run.stubs}
    found: dict[ast.AST, set[str]] = {}
    for write in run.writes:
        is_from_a_stub = write.target.storage.origin is Origin.LOST and not write.intended
        wanted = names if write.is_rewritable and not job.level else stubs if is_from_a_stub else set()
        wanted = wanted or names & {write.target.storage.project_method}
        if wanted and write.level and job.is_studied(write.site.module, write.site.node):
            found[write.site.node] = wanted
    return found


def optional_callers(index: CallerIndex, run: Run, job: Job, writes: list[Write], has_flags: bool) -> Callers:
    """Callers that may show a fault or a hazard, and without which the stated assumptions apply."""
    found, unit, exposure = Callers(), run.root.unit, run.exposure
    if job.level >= limits.OPTIONAL_CALLER_LEVELS or exposure is None:
        return found
    if exposure.returns_watched or any(map(is_shown_by_callers, writes)):
        found |= index.of_function(run.root, False)
    elif any(write.reaches_caller for write in writes):
        # These are asked only for a fault, and a dataset has no gradient to show one.
        found |= index.of_function(run.root, False).within(lambda each: not candidates.only_loads_data(each))
    if any(write.depends_on_caller for write in writes):
        found |= index.of_function(run.root, True).within(_may_pass_an_identity)
    if any(write.on_state and write.kind is Kind.TENSOR for write in writes):
        own = index.of_function(run.root, False).within(lambda each: each.classes == unit.classes)
        found |= own.within(partial(_may_save_before, unit))
    if exposure.watched_names and (has_flags or unit.function is None):
        found |= index.of_attributes(run.root, exposure.watched_names)
    if exposure.names_in_result and has_flags:
        found |= index.of_result(unit, exposure.names_in_result)
    found = found.within(lambda each: not _is_kwargs_factory(each))
    return found.nearest(limits.OPTIONAL_CALLERS)


def users_that_may_save(index: CallerIndex, run: Run, writes: list[Write]) -> tuple[Callers, set[ast.AST]]:
    """Users of a method's object that can only show a fault, with the sites that they are asked about."""
    found = Callers()
    if of_state := {write.site.node for write in writes if write.on_state}:
        recording = index.of_function(run.root, False).within(_may_record)
        found |= recording.within(partial(_may_save_before, run.root.unit))
    if of_layers := {write.site.node for write in writes if _is_from_a_given_layer(write)}:
        found |= index.of_function(run.root, True).within(_builds_layers)
    found = found.within(lambda each: not _is_kwargs_factory(each))
    return found.nearest(limits.OPTIONAL_CALLERS), of_state | of_layers


def is_open(write: Write, job: Job, unit: Unit) -> bool:
    """Whether a caller could change the verdict on it, or show it to be a fault."""
    if (
        write.deliberate
        or write.site.how is How.STEP
        or not job.is_studied(write.site.module, write.site.node)
    ):
        return False
    if write.kind not in (Kind.TENSOR, Kind.UNKNOWN):
        return False
    if write.on_state:
        return bool(unit.classes) and not job.level and not write.in_constructor and _may_be_saved(write)
    if write.reaches_caller:
        is_near = job.level < (limits.OPTIONAL_CALLER_LEVELS if outcome.may_be_tensor(write) else 1)
        return write.recording and (write.obstacle is None or (is_near and write.obstacle != PROMISED))
    if (_is_from_a_given_layer(write) or is_shown_by_callers(write)) and not job.level:
        return True
    return write.depends_on_caller and not (write.intended or write.obstacle or write.observer)


def is_shown_by_callers(write: Write) -> bool:
    """Whether its tensor came from a method of an argument, which the callers may show to be new."""
    return write.obstacle in SHOWN_BY_CALLERS and write.target.storage.is_from_an_argument


def _may_pass_an_identity(unit: Unit) -> bool:
    """A model that builds its parts hands on what it was given, unless it spells one out."""
    return (
        not unit.classes
        or "Identity" in unit.vocabulary.words
        or any(isinstance(node, ast.Lambda) for node in syntax.walk(*unit.body))
    )


def _is_from_a_given_layer(write: Write) -> bool:
    """Whether it writes the result of a layer that its object's constructor was handed."""
    layer = write.target.node.model if write.target.node else None
    is_given = isinstance(layer, Data) and layer.storage.origin is Origin.STATE and bool(layer.storage.name)
    return is_given and write.recording and not write.intended


def _may_be_saved(write: Write) -> bool:
    """Whether this state is a tensor, or what its object was handed or another method has computed."""
    storage = write.target.storage
    is_brought = write.recording and bool(storage.name or storage.is_reassigned)
    return write.kind is Kind.TENSOR or (is_brought and not write.target.base.used_as_number)


def _may_record(unit: Unit) -> bool:
    """Training code is left out, as it is run for the whole project."""
    is_plain = unit.function is not None and not unit.module.outline.has(unit.function, Mark.BACKWARD)
    return is_plain and not candidates.only_loads_data(unit)


def _may_save_before(callee: Unit, caller: Unit) -> bool:
    """Whether the caller keeps a result by the time of its last call, for a write of state to spoil."""
    method = callee.function
    if method is None or caller.function is None or not _is_called_by_name(method):
        return True
    keeps_a_graph = bool(callee.module.effects(method).graph_attributes)
    return caller.module.effects(caller.function).computes_before(method.name, keeps_a_graph)


def _is_called_by_name(method: Definition) -> bool:
    return not (method.name.startswith(("__", "forward")) or syntax.is_property(method))


def _builds_layers(unit: Unit) -> bool:
    return unit.function is None or unit.module.effects(unit.function).mentions_a_model


def _is_kwargs_factory(unit: Unit) -> bool:
    """A factory, which passes its arguments to a constructor and returns the object unused."""
    return not unit.classes and unit.function is not None and unit.function.args.kwarg is not None
