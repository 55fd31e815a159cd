"""Judges each write of a live model as the codemod would."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType

from torch import nn

from autograd_fix.analysis import libraries
from autograd_fix.analysis.autograd.writes import NO_NAME, may_be
from autograd_fix.analysis.driver import outcome
from autograd_fix.analysis.fixes import cures, out_of_place
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.python.interpreter import Interpreter
from autograd_fix.analysis.safety.precision import Mixing
from autograd_fix.analysis.safety.verdicts import Surroundings, Verdict, works_on_a_clone
from autograd_fix.analysis.state.budget import BudgetExhaustedError
from autograd_fix.analysis.state.machine import Context, Machine, Plan
from autograd_fix.analysis.state.tape import How, Write
from autograd_fix.analysis.state.tensors import Kind
from autograd_fix.findings import Edit
from autograd_fix.live import running
from autograd_fix.live.heap import Heap
from autograd_fix.live.sources import Sources
from autograd_fix.passes import render
from autograd_fix.source.document import Contents

NOT_FOLLOWED = "the model's code could not be followed to its end"
NOT_CALLED = "nothing in sight calls this layer"
ON_AN_OBJECT = "its function is held by an object, and cannot be replaced there"
EXACT_CLASS = "the model depends on the exact class of an object, and a rewritten layer has a subclass"
NOT_A_FLAG = "a setting that is no attribute of a layer makes it work in place"

libraries.load()


@dataclass(eq=False)
class Change:
    """One write made out of place: a layer's flag turned off, some edits, or both."""

    place: str
    obstacle: str | None
    flag: tuple[nn.Module, str] | None = None
    edits: list[Edit] = field(default_factory=list)
    functions: dict[Path, FunctionType] = field(default_factory=dict)
    """A function of each edited file."""
    can_be_checked: bool = False
    """Whether equal outputs and gradients show it to be right: not if the write outlives the call."""


class _LiveVerdict(Verdict):
    @property
    def mixing(self) -> Mixing:
        return Mixing.SHOWN  # the model may be cast, or run under autocast, at any time


def changes_for(model: nn.Module) -> tuple[list[Change], list[str]]:
    """With a remark for each layer whose source cannot be read."""
    sources, root = Sources(), Path("/<live model>")
    sources.program.project.replace(root, Contents(b"import torch\n", "utf-8"))
    plan = Plan(lambda module, node: True, assume_tensors=True, is_live=True)
    m = Interpreter(Context(sources.program, []), plan, sources.program.module(root))
    heap, is_finished = Heap(m, sources), True
    try:
        running.forward(m, heap, model)
        in_forward = list(m.tape.writes)
        elsewhere = running.other_methods(m, heap, model)
    except (BudgetExhaustedError, RecursionError):
        is_finished, in_forward, elsewhere = False, m.tape.writes, set()
    is_finished &= not m.stack.unfinished
    m.budget.grant(m.budget.spent)
    outcome.settle(m, is_finished)
    names = {id(layer): name or type(layer).__name__ for name, layer in model.named_modules()}
    by_site: dict[ast.AST, list[Write]] = {}
    for write in (*in_forward, *sorted(elsewhere, key=lambda each: each.time)):
        by_site.setdefault(write.site.node, []).append(write)
    surroundings = Surroundings(sources.program)
    verdicts = (_LiveVerdict(writes[0].site, surroundings, writes) for writes in by_site.values())
    changes = [_change(m, heap, each, names, is_finished, elsewhere) for each in verdicts if _is_ours(each)]
    for change in changes if any(map(_depends_on_a_class, heap.functions)) else ():
        if change.edits:
            change.obstacle = change.obstacle or EXACT_CLASS
    changes += _unreached_flags(
        model, heap, {heap.flags[node] for node in by_site.keys() & heap.flags.keys()}, names
    )
    unread = (names.get(id(each), type(each).__name__) for each in heap.without_source)
    remarks = [f"{name}: it has no source to read, so only its flags were turned off" for name in unread]
    return changes, remarks if is_finished else [f"{names[id(model)]}: {NOT_FOLLOWED}", *remarks]


def _depends_on_a_class(function: ast.AST) -> bool:
    """Whether it compares `type(x)`, looks it up or stores on it, which a rewritten layer would change."""
    for node in ast.walk(function):
        used: list[ast.expr] = []
        match node:
            case ast.Compare(left, _, others) if not any(map(_is_never_rewritten, (left, *others))):
                used = [left, *others]
            case ast.Subscript(_, key) | ast.Attribute(key, _, ast.Store()):
                used = [key]
            case ast.Call(ast.Attribute(_, "get"), arguments):
                used = arguments
        if any(map(_is_a_class_of, used)):
            return True
    return False


def _is_a_class_of(node: ast.expr) -> bool:
    is_call = isinstance(node, ast.Call) and syntax.dotted(node.func) == "type"
    return is_call or (isinstance(node, ast.Attribute) and node.attr == "__class__")


def _is_never_rewritten(classes: ast.expr) -> bool:
    if isinstance(classes, (ast.Tuple, ast.List, ast.Set)):
        return all(map(_is_never_rewritten, classes.elts))
    name = syntax.dotted(classes) or ""
    return hasattr(builtins, name) or name.partition(".")[0] in ("torch", "nn", "Tensor")


def _is_ours(verdict: Verdict) -> bool:
    """Every write that gradient may pass, since a backward hook can make any of them fail."""
    writes = [each for each in verdict.writes if each.kind in (Kind.TENSOR, Kind.UNKNOWN) and each.recording]
    if verdict.site.how is How.FLAG:
        return bool(writes)
    live = [each for each in writes if each.level and not (each.intended or each.deliberate or each.on_state)]
    on_tensors = (outcome.writes_a_tensor(each) and outcome.may_be_tensor(each) for each in live)
    return any(on_tensors) and not works_on_a_clone(writes[0])


def _change(
    m: Machine, heap: Heap, verdict: Verdict, names: dict[int, str], is_finished: bool, elsewhere: set[Write]
) -> Change:
    """`elsewhere` are the writes that ran for another method than `forward`, which no example calls."""
    site, writes, flag = verdict.site, verdict.writes, heap.flags.get(verdict.site.node)
    spot = next((each for each in writes[0].spot.chain() if each.module is not m.stack.root), None)
    line = f"{spot.module.path}:{spot.node.lineno}" if spot else ""
    place = (
        f"{names.get(id(flag[0]), type(flag[0]).__name__)}, called at {line}".removesuffix(", called at ")
        if flag
        else line
    )
    found = NOT_A_FLAG if site.how is How.OTHER else out_of_place.rewrite(verdict, True, is_error=True)
    frames = (each.frame.function for write in writes for each in write.spot.chain())
    if not flag and any(each and each.node in heap.held_by_objects for each in frames):
        found = ON_AN_OBJECT
    if isinstance(found, str) or any(write.obstacle == NO_NAME and not flag for write in writes):
        return Change(place, found if isinstance(found, str) else NO_NAME)
    verdict.site_obstacle = m.sites.flag_obstacles.get(site.node) if is_finished else NOT_FOLLOWED
    obstacle = verdict.obstacle_in_runs()
    edits = render(cure for cure in found if not (flag and isinstance(cure, cures.TurnOff)))
    paths = {edit.path for edit in edits}
    functions = {Path(each.__code__.co_filename): each for each in heap.functions.values()}
    return Change(
        place,
        obstacle and obstacle.reason + (f" ({obstacle.place})" if obstacle.place else ""),
        flag,
        edits,
        {path: functions[path] for path in paths},
        not any(
            _outlives_the_call(each) or (each in elsewhere and (each.obstacle or each.observer))
            for each in writes
        ),
    )


def _outlives_the_call(write: Write) -> bool:
    return write.on_state or any(each.escaped for each in may_be(write.target.storage))


def _unreached_flags(
    model: nn.Module, heap: Heap, reached: set[tuple[nn.Module, str]], names: dict[int, str]
) -> Iterator[Change]:
    for layer in model.modules():
        for name in (
            key for key, value in vars(layer).items() if value is True and syntax.is_switch_name(key)
        ):
            if (layer, name) not in reached:
                is_unread = any(layer is each for each in heap.without_source)
                is_idle = getattr(layer, "p", None) == 0 and isinstance(layer, nn.modules.dropout._DropoutNd)
                obstacle = None if is_unread or is_idle else NOT_CALLED
                yield Change(names[id(layer)], obstacle, (layer, name), can_be_checked=True)
