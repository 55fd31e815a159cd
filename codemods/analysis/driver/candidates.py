"""The units of a file that are run on their own, for their writes and flags."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix import facts
from autograd_fix.analysis.driver.callers import CallerIndex
from autograd_fix.analysis.driver.roots import Root
from autograd_fix.analysis.index import hints, intent, syntax, vocabulary
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Definition, Module, Unit

IN_A_DATASET = "it is in a dataset, and nothing shows a gradient"
NEVER_RECORDED = "only optimizers and code under `no_grad` call it"

_OF_TENSORS = ("norm", "sigmoid", "softmax", "tanh", "relu", "backward", "detach", "unsqueeze", "keepdim")


def units(program: Program, module: Module, assume_tensors: bool) -> list[Unit]:
    if assume_tensors or module.uses_torch or (module.is_excerpt and _shows_tensors(module)):
        flagged = set(module.outline.units(Mark.FLAG))
        found = [
            unit
            for unit in module.outline.units(Mark.WRITE, Mark.FLAG)
            if unit in flagged
            or not (
                _is_never_recorded(program, unit) or (_serves_a_dataset(program, unit) and not assume_tensors)
            )
        ]
        found += (*_users_of_flag_factories(program, module), *_users_of_switched_layers(module))
        found += (module.unit_at(use.statement.lineno) for use in (module.calls("vmap") if found else ()))
        return list(dict.fromkeys([*found, *_users_of_renormalising_layers(module)]))
    if not any(module.methods_named("forward")) and not (
        program.training.exist and program.imports.importers(module.path)
    ):
        return []
    found = module.outline.units(Mark.WRITE)
    return [unit for unit in found if _is_in_a_model(program, unit) or _is_used_in_training(program, unit)]


def unrecorded_functions(
    program: Program, module: Module, chosen: list[Unit]
) -> list[tuple[Definition, str]]:
    """The functions that `units` has left out because no gradient reaches them, each with what shows it."""
    taken = set(chosen)
    left = (unit for unit in module.outline.units(Mark.WRITE) if unit not in taken and module.uses_torch)
    return [
        (unit.function, IN_A_DATASET if _serves_a_dataset(program, unit) else NEVER_RECORDED)
        for unit in left
        if unit.function and not _turns_recording_off(unit)
    ]


def _shows_tensors(module: Module) -> bool:
    used = vocabulary.of_nodes([module.tree])
    return not used.words.isdisjoint(_OF_TENSORS) or any(
        facts.op(f"Tensor.{name}") for name in used.called if name.endswith("_")
    )


def _is_in_a_model(program: Program, unit: Unit) -> bool:
    """Its class has a `forward`, and may inherit from a module of the project."""
    module = unit.module
    if not (
        unit.classes and unit.classes[-1].bases and "forward" in module.members(unit.classes[-1]).definitions
    ):
        return False
    return any(program.fact(path, _uses_torch) for path in program.imports.imported(module.path))


def _is_used_in_training(program: Program, unit: Unit) -> bool:
    """In a file that does not use torch, this shows that a function may get a tensor."""
    if unit.function is None:
        return False
    imported = unit.name.partition(".")[0]
    called = imported if unit.function.name.startswith("__") else unit.function.name
    users = filter(program.training.may_be_in, program.imports.importers(unit.module.path, imported))
    return any(program.fact(user, _uses_and_calls, imported, called) for user in users)


def _uses_torch(module: Module) -> bool:
    return module.uses_torch


def _uses_and_calls(module: Module, used: str, called: str) -> bool:
    return bool(module.uses(used) and module.calls(called))


def _is_never_recorded(program: Program, unit: Unit, seen: frozenset[Unit] = frozenset()) -> bool:
    """Without gradient a write is not ours, but it can spoil what its object's other methods saved."""
    module, function = unit.module, unit.function
    if function is None or _is_optimizer(unit):
        return function is not None

    def never_record(callers: set[Unit]) -> bool:
        return all(_is_never_recorded(program, each, seen | {unit}) for each in callers - seen - {unit})

    name = function.name
    if syntax.turns_grad_off(function):
        return not unit.classes or never_record(_recording_callers(module, name))
    if hints.is_private(name) and any(syntax.turns_grad_off(use.statement) for use in module.uses("no_grad")):
        callers = _recording_callers(module, name) - {unit}
        if not callers or not never_record(callers):
            return False
        paths = (each for each in program.imports.importers(module.path) if program.has_word(each, name))
        return all(
            never_record(_recording_callers(user, name)) for user in map(program.context, paths) if user
        )
    if unit.classes or not _is_near_an_optimizer(program, module):
        return False
    callers = {each.unit for each in CallerIndex(program).of_function(Root(unit), False).roots}
    return bool(callers - seen) and never_record(callers)


def _recording_callers(module: Module, name: str) -> set[Unit]:
    recorded = (
        use for use in module.uses(name) if not any(_is_no_grad(each.statement) for each in use.around)
    )
    return {module.unit_at(use.statement.lineno) for use in recorded}


def _is_near_an_optimizer(program: Program, module: Module) -> bool:
    near = (
        each
        for each in (module.path, *program.imports.importers(module.path))
        if program.has_word(each, "Optimizer")
    )
    return any(program.fact(path, _defines_an_optimizer) for path in near)


def _defines_an_optimizer(module: Module) -> bool:
    return any(isinstance(use.statement, ast.ClassDef) for use in module.uses("Optimizer"))


def _turns_recording_off(unit: Unit) -> bool:
    return _is_optimizer(unit) or (unit.function is not None and syntax.turns_grad_off(unit.function))


def _is_no_grad(statement: ast.stmt) -> bool:
    managers = statement.items if isinstance(statement, ast.With) else ()
    return any(syntax.last_name(each.context_expr) in ("no_grad", "inference_mode") for each in managers)


def only_loads_data(unit: Unit) -> bool:
    is_in_a_dataset = unit.function is not None and intent.loads_data(unit.module, unit.function)
    return is_in_a_dataset and unit.vocabulary.words.isdisjoint(("requires_grad", "requires_grad_"))


def _serves_a_dataset(program: Program, unit: Unit, seen: frozenset[Unit] = frozenset()) -> bool:
    """A method of a dataset, or a function on arrays beside one that nothing else calls."""
    if unit.classes or unit.function is None:
        return only_loads_data(unit)
    module, name = unit.module, unit.function.name
    if not (module.has_a_dataset and module.uses_numpy) or "torch" in module.names_in(unit.function):
        return False
    if any(program.users(module.path, name, name)):
        return False
    found = (module.unit_at(use.statement.lineno) for use in module.uses(name))
    callers = set(found) - seen - {unit}
    return bool(callers) and all(_serves_a_dataset(program, each, seen | {unit}) for each in callers)


def _is_optimizer(unit: Unit) -> bool:
    return bool(unit.classes) and any(
        _is_torchs_optimizer(unit.module, base) for base in unit.classes[-1].bases
    )


def _is_torchs_optimizer(module: Module, base: ast.expr) -> bool:
    sources = module.sources_of(syntax.root_name(base) or "", module.unit_at(base.lineno))
    return syntax.last_name(base) == "Optimizer" and any("torch" in name for _, name in sources)


def _users_of_flag_factories(program: Program, module: Module) -> Iterator[Unit]:
    """Methods that may call an in-place layer that a function of another file built."""
    for path in sorted(program.imports.imported(module.path), key=str):
        for name in program.flag_factories(path):
            for use in module.calls(name) if name in module.bindings else ():
                yield _user(module.unit_at(use.statement.lineno))


def _users_of_switched_layers(module: Module) -> Iterator[Unit]:
    for name in sorted(module.switched_layers):
        for use in module.calls(name):
            yield _user(module.unit_at(use.statement.lineno))


def _users_of_renormalising_layers(module: Module) -> Iterator[Unit]:
    """An embedding with `max_norm` writes its weight at each call."""
    for around in module.statements_with("max_norm"):
        calls = syntax.calls_in(around[-1].statement)
        if any(syntax.last_name(each).startswith("Embedding") for each in calls):
            yield _user(module.unit_at(around[-1].statement.lineno))


def _user(builder: Unit) -> Unit:
    """What calls a layer that is built there."""
    module = builder.module
    forward = module.members(builder.classes[-1]).definitions.get("forward") if builder.classes else None
    return builder if forward is None else module.unit_at(forward.lineno)
