"""Which calls into the project a run follows. The others are deferred."""

from __future__ import annotations

import ast
from enum import Enum

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import decorators, lineage, traits
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import tensors_inside
from autograd_fix.analysis.state.tensors import Data
from autograd_fix.analysis.state.values import Arguments, Function, Instance, Items, Value, options


class Urgency(Enum):
    NONE = "deferred until a write or a suspicion depends on it"
    WANTED = "followed while the budget lasts, and deferred after that"
    WATCHED = "it may reach what is under study, so if it is not followed, that is lost"
    TRAINS = "it is the training that the run is about"


def urgency(m: Machine, function: Function | None, arguments: Arguments, key: int) -> Urgency:
    """With no function, it is the call of an object whose `forward` is torch's."""
    if m.plan.is_live:
        return Urgency.WATCHED
    if function is not None and m.plan.trains and _leads_to_training(m, function):
        return Urgency.TRAINS
    if (function is not None and function.watched) or _is_given_watched(m, function, arguments):
        return Urgency.WATCHED
    if key in m.plan.demanded or m.frame.allowance > 0:
        return Urgency.WANTED
    if function is not None and _fills_a_container(m, arguments):
        return Urgency.WANTED
    if function is not None and _freezes_a_part(m, function, arguments):
        return Urgency.WANTED
    if function is not None and _uses_written_state(m, function, arguments):
        return Urgency.WANTED
    if m.plan.trains and (_runs_a_model(m, arguments) or _bears_on_training(m, function, arguments)):
        return Urgency.WANTED
    return Urgency.NONE


def is_bookkeeping(m: Machine, arguments: Arguments, at: Located) -> bool:
    """A call that gets no tensor of this run, and whose result is dropped."""
    statement = m.frame.statement
    is_dropped = isinstance(statement, ast.Expr) and statement.value is at
    return is_dropped and not any(each.holds_data for each in arguments.everything())


def allowance(m: Machine, arguments: Arguments, key: int) -> int:
    """How many more levels of calls are followed unasked, inside a call that is."""
    is_demanded = key in m.plan.demanded
    if _runs_a_model(m, arguments) or (
        is_demanded and m.plan.follows_models and _is_given_a_module(arguments)
    ):
        return limits.CALL_DEPTH
    return max(m.frame.allowance - 1, int(is_demanded))


def _fills_a_container(m: Machine, arguments: Arguments) -> bool:
    """In a constructor, a call that stands as a statement and is given a list of layers."""
    return (
        m.mode.constructing
        and isinstance(m.frame.statement, ast.Expr)
        and any(
            (isinstance(each, Items) and each.type_name == "list")
            or (isinstance(each, Instance) and each.children is not None and not each.cls)
            for each in arguments.everything()
        )
    )


def _freezes_a_part(m: Machine, function: Function, arguments: Arguments) -> bool:
    """In a constructor, a call that is made for its effect on which weights need gradient."""
    is_for_effect = m.mode.constructing and isinstance(m.frame.statement, ast.Expr)
    return is_for_effect and function.effects.sets_requires_grad and _is_given_a_module(arguments)


def _uses_written_state(m: Machine, function: Function, arguments: Arguments) -> bool:
    """A helper that may save, or set, an attribute which the module's running method writes."""
    caller, receiver = m.frame.function, arguments.get(0)
    if caller is None or receiver is not m.frame.first_argument or not isinstance(receiver, Instance):
        return False
    if not (receiver.is_module and m.frame.is_own and m.mode.recording) or m.mode.constructing:
        return False
    written = {
        name
        for each in lineage.with_helpers(m, receiver.cls, caller)
        for name in each.effects.written_attributes
    }
    helpers = lineage.with_helpers(m, receiver.cls, function) if written else ()
    return any(written & each.module.own_attributes(each.node) for each in helpers)


def _leads_to_training(m: Machine, function: Function) -> bool:
    program = m.context.program
    leads = [program.training, program.hooking] if m.plan.follows_hooks else [program.training]
    return any(each.includes(function.module, function.node) for each in leads)


def _runs_a_model(m: Machine, arguments: Arguments) -> bool:
    """With a hook any model may matter.

    Else only a call that is made for its effect on one.
    """
    if not m.plan.follows_models or m.mode.constructing:
        return False
    is_wanted = (m.plan.follows_hooks and m.tape.hooks) or isinstance(m.frame.statement, ast.Expr)
    return bool(is_wanted) and _is_given_a_module(arguments)


def _is_given_a_module(arguments: Arguments) -> bool:
    given = (each for value in arguments.everything() for each in options(value))
    return any(isinstance(each, Instance) and each.is_module for each in given)


def _is_given_watched(m: Machine, function: Function | None, arguments: Arguments) -> bool:
    watched = [value for value in arguments.everything() if value.watched]
    if function is not None and function.cls is not None and watched == arguments.values[:1] and watched:
        return not isinstance(watched[0], Instance) or _may_reach_watched(m, watched[0], function)
    return bool(watched)


def _may_reach_watched(m: Machine, instance: Instance, start: Function) -> bool:
    """Whether a method, or one that it calls, mentions a part of the object that is under study."""
    for function in lineage.with_helpers(m, instance.cls, start):
        names = function.module.own_attributes(function.node)
        if function.watched or ("" in names and (not m.mode.constructing or "super" in names)):
            return True
        if any(name in instance.attributes and instance.attributes[name].watched for name in names):
            return True
    return False


def parts_used(m: Machine, method: Function, receiver: Value | None) -> list[Value] | None:
    """The attributes that a method or its helpers mention. None if they may use the object whole."""
    if method.cls is None or not isinstance(receiver, Instance) or receiver.pending:
        return None
    helpers = list(lineage.with_helpers(m, receiver.cls, method))
    used = {name for each in helpers for name in each.module.own_attributes(each.node)}
    is_wrapped = any(not decorators.PLAIN.issuperset(syntax.decorators(each.node)) for each in helpers)
    if is_wrapped or used & {"", "__dict__"}:
        return None
    return [value for name, value in receiver.attributes.items() if name in used]


def _bears_on_training(m: Machine, function: Function | None, arguments: Arguments) -> bool:
    """Whether the call may run a model, change one, or keep a graph.

    A model's forward is a stand-in's job.
    """
    if m.mode.constructing:
        return m.plan.follows_models and function is not None and traits.builds_layers(m, function)
    first = arguments.get(0)
    if function is not None and _is_a_factory(m, function):
        return True
    if not (isinstance(first, Instance) and first.is_root) and _is_training_over(m):
        return False
    receiver = first if function and function.cls and isinstance(first, Instance) else None
    parts = list(lineage.with_helpers(m, receiver.cls if receiver else None, function)) if function else []
    is_forward = receiver is not None and receiver.is_module and not isinstance(m.frame.statement, ast.Expr)
    changes_state = not is_forward and any(each.effects.changes_own_state for each in parts)
    if (changes_state and m.tape.backwards) or (function is not None and _writes_nearby(m, function, parts)):
        return True
    objects = _objects_in(m, arguments)
    if m.mode.recording and any(
        each.is_module and traits.has_trait(m, each.cls, traits.keeps_a_graph) for each in objects
    ):
        return True
    if function is None:
        return False
    has_model = any(
        each.is_module or traits.has_trait(m, each.cls, traits.builds_a_model) for each in objects
    )
    given = tensors_inside(m, [value for value in arguments.everything() if not isinstance(value, Instance)])
    has_graph = any(data.nodes for _, data in given)
    has_model |= any(data.weights is not None or data.base.is_parameter for _, data in given)
    if has_model and any(each.module.outline.has(each.node, Mark.UPDATE) for each in parts):
        return True
    if is_forward:
        return m.mode.recording and any(each.effects.keeps_a_graph for each in parts)
    if (changes_state and (has_model or has_graph)) or (has_graph and function.effects.fills_a_global):
        return True
    # What trains is handed its models, so an argument that it calls may be one.
    called = function.effects.called_variables
    if receiver is not None and receiver.is_root and m.mode.recording and _is_in_training(m):
        is_used = has_model or not isinstance(m.frame.statement, ast.Expr)
        return (bool(called) and is_used) or function.effects.only_raises
    if not (m.mode.recording and called):
        return False
    return has_model or function.effects.fills_a_global or (called != {"self"} and _is_in_training(m))


def _writes_nearby(m: Machine, function: Function, helpers: list[Function]) -> bool:
    """A function of the training's own file, or one that this file calls directly."""
    marks = (Mark.WRITE, Mark.FLAG, Mark.UPDATE) if m.mode.recording else (Mark.UPDATE,)
    is_near = function.module is m.stack.root or (m.frame.module is m.stack.root and function.cls is None)
    return is_near and any(each.module.outline.has(each.node, *marks) for each in helpers)


def _is_a_factory(m: Machine, function: Function) -> bool:
    """A script's own call that builds a model before the training, which a later round would ask for."""
    frame = m.frame
    if m.tape.backwards or m.stack.loops or function.cls or (frame.function and frame.function.cls):
        return False
    return frame.is_own and isinstance(frame.statement, ast.Assign) and traits.builds_layers(m, function)


def _is_training_over(m: Machine) -> bool:
    """Whether no backward can follow, so that a call can spoil none."""
    if not m.tape.backwards or m.plan.follows_hooks:
        return False
    training, frame = m.context.program.training, m.frame
    while True:
        if frame.statement is not None and training.may_follow(frame.module, frame.statement):
            return False
        if frame.called_at is None:
            return True
        frame = frame.called_at.frame


def _is_in_training(m: Machine) -> bool:
    """Whether a running loop, or the running function, has a backward of its own."""
    around = [(loop.spot.module, loop.spot.node) for loop in m.stack.loops]
    around += [(m.frame.module, m.frame.function.node)] if m.frame.function else []
    return any(module.outline.has(node, Mark.BACKWARD, Mark.STEP) for module, node in around)


def _objects_in(m: Machine, arguments: Arguments) -> list[Instance]:
    found = [
        each for value in arguments.everything() for each in options(value) if isinstance(each, Instance)
    ]
    seen = set(found)
    for each in found:
        m.budget.spend(limits.VISIT_WORK * (1 + len(each.attributes)))
        inner = [part for part in each.held() if isinstance(part, Instance) and part not in seen]
        seen.update(inner)
        found += inner
    return found


def needs_building(m: Machine, instance: Instance, attribute: str = "") -> bool:
    """Whether to run its constructor now that something reads an attribute that is no method."""
    if instance.cls is None or instance.watched or instance.key in m.plan.demanded:
        return True
    if instance.is_module:
        is_shallow = m.plan.trains and not m.plan.follows_models and instance.native == "nn.Module"
        return (
            not is_shallow
            or _is_asked_for_parameters(m, attribute)
            or any(
                attribute in each.effects.built_attributes for each in traits.constructors(m, instance.cls)
            )
        )
    if instance.holds_data and not m.plan.trains:
        return True
    if m.frame.allowance > 0 or not lineage.method(m, instance.cls, "__init__"):
        return True
    holds_objects = any(
        isinstance(each, Instance) or (isinstance(each, Data) and each.nodes) for each in instance.held()
    )
    return holds_objects or (m.plan.trains and traits.has_trait(m, instance.cls, traits.builds_a_model))


def _is_asked_for_parameters(m: Machine, attribute: str) -> bool:
    """As in `model.head.parameters()`, where an optimizer will own that part alone."""
    calls = syntax.calls_in(m.frame.statement) if m.frame.statement else []
    return any(
        syntax.last_name(call).endswith("parameters") and syntax.mentions(call.func, attribute)
        for call in calls
    )


def is_base_constructor(m: Machine, function: Function, arguments: Arguments, key: int) -> bool:
    """A framework's `__init__` can wait until an attribute that it may set turns out to matter."""
    instance, caller = arguments.get(0), m.frame.function
    if not isinstance(instance, Instance) or caller is None or m.frame.first_argument is not instance:
        return False
    is_wanted = (
        key in m.plan.demanded
        or (m.plan.follows_models and traits.builds_layers(m, function))
        or any(each.watched or isinstance(each, Instance) for each in arguments.tail().everything())
    )
    is_plain = instance.native in ("nn.Module", None)
    return (
        is_plain
        and not is_wanted
        and function.module is not caller.module
        and not function.module.outline.has(function.node, Mark.FLAG, Mark.HOOK)
    )
