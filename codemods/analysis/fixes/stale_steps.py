"""The cures of a step that comes before a backward which needs the old weights, plainest first.

All but the last keep the gradients of the program as written, wherever they apply.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.analysis.fixes import cures, moved_steps, schedule
from autograd_fix.analysis.fixes.cures import Cure, Repair
from autograd_fix.analysis.fixes.schedule import Meeting, StaleUse
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module


def repairs(use: StaleUse, program: Program) -> Iterator[Repair]:
    module, call = use.backward.module, use.backward.node
    optimizers = schedule.optimizers_after(module, schedule.statement_of(use.backward))
    restricted: Repair | None = None
    is_narrowable = isinstance(call, ast.Call) and _takes_inputs(call) and _drops_the_rest(use, optimizers)
    if optimizers and isinstance(call, ast.Call) and is_narrowable:
        parameters, is_named = _parameters(program, module, optimizers)
        owners = cures.listed([module.spelling(each) for each in optimizers])
        restricted = Repair(
            [cures.SetKeyword(module, call, "inputs", parameters)],
            f"send the later backward only to the parameters of {owners}",
        )
        # Where nothing will check it, the stepped weights may lie on the way to those parameters.
        is_checked = use.is_checked_by_a_run or (use.knows_optimizers and is_named)
        yield from [restricted] if is_checked else []
        place = schedule.meeting(use.cause, use.backward)
        if place is not None and place.second is schedule.statement_of(use.backward):
            if moved := moved_steps.after_the_backward(place, optimizers, use.is_checked_by_a_run, is_named):
                description = f"{restricted.description}, and move `{syntax.brief(place.first)}` after it"
                yield Repair([*restricted.cures, moved], description)
            if early := _gradient_first(place, call, optimizers, parameters):
                yield Repair([early], f"take the later gradient before `{syntax.brief(place.first)}`")
    if copying := _copying_forwards(use):
        yield Repair(copying, "have the forward copy what it saves for backward, which takes more memory")
    if restricted is not None and not is_checked:
        yield restricted


def _takes_inputs(call: ast.Call) -> bool:
    is_open = all(keyword.arg not in ("inputs", None) for keyword in call.keywords)
    return syntax.last_name(call) in schedule.BACKWARDS and is_open


def _drops_the_rest(use: StaleUse, optimizers: list[ast.expr]) -> bool:
    """Whether what the backward gives to other parameters is never read, and is cleared in every iteration.

    A run shows this only for its first iterations, so the code must show it for the others.
    """
    module, backward = use.backward.module, schedule.statement_of(use.backward)
    anchors = [backward, *([schedule.statement_of(use.cause)] if use.cause.module is module else [])]
    own = {f"{model}.parameters()" for each in optimizers if (model := _model_of(module, each))}
    for statement in schedule.statements_beside(module, backward):
        around = [each.statement for each in module.around(statement)[:-1]]
        is_regular = all(
            any(syntax.contains(each, anchor) for anchor in anchors)
            for each in around
            if isinstance(each, ast.If)
        )
        for node in (node for head in syntax.heads(statement) for node in syntax.walk(head)):
            name = syntax.last_name(node) if isinstance(node, (ast.Call, ast.Attribute)) else ""
            if isinstance(node, ast.Call) and name == "zero_grad" and not is_regular:
                if not any(syntax.uses_value_of(node, each) for each in optimizers):
                    return False
            elif syntax.start(statement) >= syntax.end(backward) and _reads_gradients(node, name, own):
                return False
    return True


def _reads_gradients(node: ast.AST, name: str, own: set[str]) -> bool:
    if isinstance(node, ast.Call) and name.startswith("clip_grad"):
        return not node.args or ast.unparse(node.args[0]) not in own
    return isinstance(node, ast.Attribute) and name == "grad"


def _parameters(program: Program, module: Module, optimizers: list[ast.expr]) -> tuple[str, bool]:
    """Code for the list of their parameters, and whether it names the models."""
    models = [_model_of(module, each) for each in optimizers]

    def is_used(*words: str) -> bool:
        return any(
            program.reach.may_run(module.path, each) for word in words for each in program.files_with(word)
        )

    may_freeze = is_used("requires_grad", "requires_grad_")
    condition = " if p.requires_grad" if may_freeze else ""  # torch refuses a frozen one as an input
    if all(models) and not is_used("add_param_group"):
        listings = [f"{model}.parameters()" for model in models]
        joined = listings[0] if len(models) == 1 else f"[{', '.join(f'*{each}' for each in listings)}]"
        plain = f"list({joined})" if len(models) == 1 else joined
        return f"[p for p in {joined}{condition}]" if may_freeze else plain, True
    groups = " + ".join(f"{module.spelling(each)}.param_groups" for each in optimizers)
    return f'[p for group in {groups} for p in group["params"]{condition}]', False


def _model_of(module: Module, optimizer: ast.expr) -> str | None:
    """`model` of `optimizer = SGD(model.parameters())`, if that name means the same at the step."""
    name, function = syntax.dotted(optimizer) or "", schedule.function_of(module, optimizer)
    classes = module.unit_at(optimizer.lineno).classes
    made = [
        use.statement
        for use in module.uses(syntax.last_name(optimizer) or "step")
        if isinstance(getattr(use.node, "ctx", None), ast.Store) and syntax.dotted(use.node) == name
        if module.unit_at(use.statement.lineno).classes == classes
    ]
    call = made[0].value if len(made) == 1 and isinstance(made[0], ast.Assign) else None
    if not isinstance(call, ast.Call):
        return None
    first = next(iter([*call.args, *(each.value for each in call.keywords if each.arg == "params")]), None)
    if not (isinstance(first, ast.Call) and isinstance(first.func, ast.Attribute)):
        return None
    model = syntax.dotted(first.func.value) if first.func.attr == "parameters" else None
    is_shared = name.startswith("self.") and (model or "").startswith("self.")
    return model if is_shared or schedule.function_of(module, made[0]) is function else None


def _gradient_first(place: Meeting, call: ast.Call, later: list[ast.expr], parameters: str) -> Cure | None:
    module, step, backward = place
    is_plain = isinstance(backward, ast.Expr) and backward.value is call and not call.args
    is_plain &= all(keyword.arg == "retain_graph" for keyword in call.keywords)
    if not (
        is_plain and isinstance(call.func, ast.Attribute) and schedule.in_block_of(module, step, backward)
    ):
        return None
    loss, passed = call.func.value, schedule.between(module, step, backward)
    assigned = {name for each in passed for name in module.assigned_in(each)}
    read = {syntax.dotted(each) for each in syntax.walk(loss) if isinstance(each, ast.expr)}
    # The gradient is put in the place of what is there, so that must have been cleared.
    is_cleared = any(syntax.last_name(each) == "zero_grad" for one in passed for each in syntax.calls_in(one))
    if not is_cleared or not read.isdisjoint(assigned):
        return None
    stem = syntax.last_name(loss).lower().replace("loss", "").strip("_") if syntax.dotted(loss) else ""
    return cures.GradientFirst(module, step, backward, loss, parameters, stem or "later")


def _copying_forwards(use: StaleUse) -> list[Cure]:
    """Each in the function where its way parts from that of the step."""
    found: dict[ast.stmt, Cure] = {}
    for forward in use.forwards:
        place = schedule.meeting(forward, use.cause) or schedule.meeting(forward, use.backward)
        module, statement = (
            (place.module, place.first) if place else (forward.module, schedule.statement_of(forward))
        )
        if syntax.blocks(statement) or schedule.runs_backward(statement):
            return []
        found[statement] = cures.CopyingSaves(module, (statement,))
    return cures.joined(list(found.values()))
