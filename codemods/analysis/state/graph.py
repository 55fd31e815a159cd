"""Records ops on the tape."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.guards import NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Node, Save, Tensors
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import Instance


def level_of(tensors: Iterable[tuple[Guard, Data]]) -> Grad:
    level = Grad.NO
    for _, data in tensors:
        if (own := data.level) > level:
            level = own
    return level


def record(m: Machine, inputs: Tensors, node: Located, at_least: Grad = Grad.NO) -> Node | None:
    """The graph's node for an op on these inputs, if autograd would make one."""
    if not m.mode.recording:
        return None
    level, has_outside_input = at_least, False
    parents: list[tuple[Guard, Node]] = []
    for guard, data in inputs:
        if own := data.level:
            level = own if own > level else level
            nodes = data.nodes
            for parent in nodes:
                parents.append((guard, parent))
            has_outside_input = has_outside_input or (not nodes and _is_from_outside(data))
    if not level:
        return None
    made = Node(m.tape.tick(), Spot(m.stack.frame, node), m.paths.running, level, parents)
    made.copies_saves = m.mode.copies_saves
    if has_outside_input and m.plan.trains:
        made.has_outside_input = True
    return made


def output(m: Machine, node: Node | None, kind: Kind = Kind.TENSOR) -> Data:
    data = m.fresh(kind, Grad.NO if node is None else node.level)
    data.node = node
    return data


def save(node: Node, guard: Guard, data: Data, op: str, level: Grad, expression: ast.expr | None) -> Save:
    data.base.fresh, data.base.last_write = False, None
    if data.base not in data.storage.saved_as:
        data.storage.saved_as |= {data.base}
    return _attached(Save(node, data, op, guard, level, expression))


def _attached(saved: Save) -> Save:
    saved.node.saves += (saved,)
    saved.intact = NEVER if saved.node.copies_saves else saved.intact
    base = saved.data.base
    if base.saves is None:
        base.saves = [saved]
    else:
        base.saves.append(saved)
    return saved


def presume_save(node: Node, guard: Guard, data: Data, level: Grad, expression: ast.expr | None) -> Save:
    """A callable out of sight may have saved it. That bears on faults alone, and not on what is ours."""
    saved = Save(node, data, "the model", guard, level, expression)
    saved.presumed = True
    return _attached(saved)


def make_leaf(m: Machine, data: Data, node: Located, level: Grad = Grad.YES) -> Data:
    """From now on it requires gradient."""
    data.grad, data.detached = level, False
    if data.base.leaf is None:
        data.base.leaf = Node(m.tape.tick(), m.spot(node), m.path, level, [])
        data.base.leaf.leaf = data.base
    data.node = data.base.leaf
    return data


def parameter(m: Machine, node: Located, level: Grad = Grad.YES) -> Data:
    data = make_leaf(m, m.fresh(Kind.TENSOR, origin=Origin.STATE), node, level)
    data.base.is_parameter = True
    return data


def set_requires_grad(m: Machine, data: Data, wanted: object, node: Located) -> None:
    """`wanted` is True, False, or anything else if it is unknown."""
    _set_requires_grad(m, data, wanted, node)
    data.base.is_frozen = not data.grad
    if data.base.unbuilt_model is not None:
        limit_gradient(m, data.base.unbuilt_model, data.grad)
    elif data.base.parameters_of is not None:
        may_be_thawed = data.base.parameters_of.is_root or m.mode.constructing  # by a caller
        limit_gradient(m, data.base.parameters_of, max(data.grad, Grad.MAYBE if may_be_thawed else Grad.NO))


def limit_gradient(m: Machine, model: Instance, level: Grad) -> None:
    """Freeze or thaw all the parameters under a module."""
    modules = [model]
    for module in modules:
        m.budget.spend(limits.VISIT_WORK * (1 + len(module.attributes)))
        module.gradient_limit = level
        for part in (module.weights, *module.held()):
            if isinstance(part, Instance) and part.is_module and part not in modules:
                modules.append(part)
            elif isinstance(part, Data) and part.base.is_parameter and part.base.leaf is not None:
                part.grad = min(level, part.base.leaf.level)


def _set_requires_grad(m: Machine, data: Data, wanted: object, node: Located) -> None:
    data.show(Kind.TENSOR)
    if data.node is not None and data.base.leaf is None and data.level > Grad.MAYBE:
        return
    if wanted is False:
        is_optional = m.mode.constructing and not m.guards.implies(m.frame.live, m.path)
        data.grad = min(data.grad, Grad.MAYBE) if is_optional else Grad.NO
        return
    if data.detached or (data.is_view and data.base.leaf is None):
        data.base = m.fresh(Kind.TENSOR).base
    # Nobody turns it on for what has a graph, unless that may be so in other calls, as for a layer's input.
    is_plain_input = wanted is True and data.level is Grad.MAYBE and not data.nodes
    if data.base.fresh or not data.level or data.base.leaf is not None or is_plain_input:
        make_leaf(m, data, node, Grad.YES if wanted is True else Grad.MAYBE)
    elif wanted is True:
        data.grad = Grad.YES


def presumed_weights(m: Machine, model: Data | Instance, at: Located) -> Data:
    """One tensor for all the parameters of a model that is out of sight or not followed.

    They may be frozen.
    """
    if model.weights is None:
        model.weights = parameter(m, at, Grad.MAYBE)
        model.weights.base.stands_for_model = isinstance(model, Instance)
    return model.weights


def _is_from_outside(data: Data) -> bool:
    if data.storage.is_reassigned:
        return True
    has_fields = any(isinstance(key, str) for key in data.base.items or ())  # as the settings have
    return (
        data.storage.origin is Origin.ARGUMENT
        and not data.is_item
        and not (has_fields and data.kind is not Kind.TENSOR)
    )
