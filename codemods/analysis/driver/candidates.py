"""Finds, from a file's text, the units that are worth running."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autograd_fix import facts
from autograd_fix.analysis.autograd import grad_modes
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import WRITE_HINT, Module, Unit

TRAINS = re.compile(r"[._]backward\(|autograd\.grad\(|\bgrad\(|register_forward_(?:pre_)?hook\(")
_TENSOR_HINT = re.compile(
    r"\.(?:norm|sigmoid|softmax|tanh|relu|backward|detach|unsqueeze)\(|keepdim=|[a-z]_\("
)
_CONTAINERS = (ast.List, ast.Tuple, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.JoinedStr)
INITIALISER = re.compile(r"init(?!__|ial)|reset|load|fuse|convert|tie_|resize_.*embed|prune|checkpoint")
_TORCH_IN_SIGHT = re.compile(
    r"torch|\bnn\.|\bF\.|Tensor|dim=|[a-z]_\(|inplace|def forward|backward|loss"
    r"|\.(?:to|norm|exp|sigmoid|tanh|softmax|view|pow)\("
)
_TORCH_CALL = re.compile(r"(?:torch|nn|F)\.[\w.]+\(|backward\(")
_NO_GRAD = frozenset({"no_grad", "inference_mode"})
_OPTIMIZER = re.compile(r"\nclass \w+\([\w.]*Optimizer\)")
_NOT_A_WORD = re.compile(r"\W")


def is_relevant(module: Module, assume_tensors: bool) -> bool:
    """Other files are judged only where the program's own training runs through them."""
    return (
        assume_tensors
        or module.uses_torch
        or (module.is_excerpt and _TENSOR_HINT.search(module.code) is not None)
    )


def units(module: Module) -> list[Unit]:
    if _OPTIMIZER.search(module.code) and "nn.Module" not in module.code and ".backward(" not in module.code:
        return []  # an optimizer's internals
    found: dict[Unit, None] = {}
    examined: set[tuple[ast.stmt, str]] = set()
    for match, around in module.matches(WRITE_HINT):
        statement = around[-1].statement
        if match[0][0] in "]To":  # these are judged by the whole statement, which may be a huge table
            if (statement, match[0][0]) in examined:
                continue
            examined.add((statement, match[0][0]))
        unit = module.unit_at(statement.lineno)
        if (
            unit in found
            or not _is_candidate(module, match, statement)
            or _writes_no_tensor(unit, match, statement)
        ):
            continue
        is_flag = match[0].startswith(("inplace", "True"))
        is_set_up = (
            unit.function is not None and INITIALISER.search(unit.function.name) and not module.is_small
        )
        if any(grad_modes.is_kernel(position.statement) for position in around) or (
            is_set_up and not is_flag
        ):
            continue
        if not (module.is_small or _TORCH_IN_SIGHT.search(unit.text) or _may_get_tensors(unit, statement)):
            continue
        if unit.function is None and not (module.is_small or is_flag or _TORCH_CALL.search(unit.text)):
            continue
        # Without gradient a write is not ours, but it can spoil what its object's other methods saved.
        is_unrecorded = not _NO_GRAD.isdisjoint(syntax.decorators(unit.function or statement))
        if not is_unrecorded or is_flag or _is_called_on_self(unit):
            found[unit] = None
    return list(found)


def _may_get_tensors(unit: Unit, statement: ast.stmt) -> bool:
    """With no sign of torch in it, it can still be handed a tensor, or get one from its object's layers."""
    if unit.function is None or unit.module.uses_numpy:
        return False
    if unit.classes and "forward" in unit.module.members(unit.classes[-1]).definitions:
        return True
    target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    names = {parameter.arg for parameter, _ in syntax.parameters(unit.function.args)} - {"self"}
    return target is None or syntax.root_name(target) in names


def _is_called_on_self(unit: Unit) -> bool:
    return (
        bool(unit.classes and unit.function)
        and f"self.{getattr(unit.function, 'name', '')}(" in unit.module.code
    )


def _is_candidate(module: Module, match: re.Match[str], statement: ast.stmt) -> bool:
    text = match[0]
    if text == "=":
        return isinstance(statement, ast.AugAssign) and not _is_plain(statement.value)
    if text[0] == "]":
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        items = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Subscript))
        return any(
            isinstance(item.ctx, ast.Store) and not _is_plain(item.slice, ast.Tuple, ast.List)
            for item in items
        )
    if text == "_(":
        backwards = module.code[max(0, match.start() - 40) : match.start() + 1][::-1]
        name = _NOT_A_WORD.split(backwards, maxsplit=1)[0][::-1]
        op = facts.op(f"Tensor.{name}") or facts.op(f"torch.nn.functional.{name}")
        return (
            op is not None
            and bool(op.writes)
            and not module.code.startswith("init.", match.start() - len(name) - 4)
        )
    if text.startswith("True"):
        return any(
            _may_take_flag(module, node) for node in _own_nodes(statement) if isinstance(node, ast.Call)
        )
    if text.startswith("out"):
        return any(isinstance(node, ast.keyword) and node.arg == "out" for node in _own_nodes(statement))
    if text in ("backward(", "_hook("):
        return TRAINS.search(module.code, max(0, match.start() - 30), match.end()) is not None
    return not text.startswith((".load_state", ".step", ".grad")) or text == ".step(" or text == ".grad("


def _writes_no_tensor(unit: Unit, match: re.Match[str], statement: ast.stmt) -> bool:
    """A counter, or a container that the same function makes. Running it would only show the same."""
    if (
        unit.function is None
        or match[0][0] not in "=]"
        or not isinstance(statement, ast.Assign | ast.AugAssign)
    ):
        return False
    target = statement.target if isinstance(statement, ast.AugAssign) else statement.targets[0]
    if unit.function.name == "__init__" and not re.search(
        r"Parameter|weight|bias|requires_grad", unit.module.text_of(statement)
    ):
        return syntax.root_name(target) != "self" or "Parameter" not in unit.text
    if isinstance(statement, ast.AugAssign):
        is_whole_number = isinstance(statement.value, ast.Constant) and isinstance(statement.value.value, int)
        name = (
            syntax.dotted(target) if is_whole_number or syntax.last_name(statement.value) == "len" else None
        )
        start = r"-?\d+$"
    else:
        name = syntax.dotted(target.value) if isinstance(target, ast.Subscript) else None
        start = r"(?:[\[{]|(?:dict|list|OrderedDict|defaultdict)\()"
    if name is None:
        return False
    values = re.findall(rf"(?<![\w.]){re.escape(name)}(?:: [^=\n]+)? [-+*/]?= (.*)", unit.text)
    is_argument = any(parameter.arg == name for parameter, _ in syntax.parameters(unit.function.args))
    is_plain = [re.match(start, value) or value.startswith("len(") for value in values]
    return not is_argument and len(values) > isinstance(statement, ast.AugAssign) and all(is_plain)


def _is_plain(node: ast.expr, *except_for: type[ast.expr]) -> bool:
    """A string or a container, which is no tensor's operand or index."""
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    return is_text or (isinstance(node, _CONTAINERS) and not isinstance(node, except_for))


def _own_nodes(statement: ast.stmt) -> list[ast.AST]:
    return [inner for head in syntax.heads(statement) for inner in ast.walk(head)]


def _may_take_flag(module: Module, call: ast.Call) -> bool:
    if not any(syntax.is_true(argument) for argument in call.args):
        return False
    name = syntax.last_name(call)
    for statement in module.bindings.get(name, ()) if isinstance(call.func, ast.Name) else ():
        if isinstance(statement, ast.ImportFrom):
            name = next(alias.name for alias in statement.names if (alias.asname or alias.name) == name)
            break
        return "inplace" in module.text_of(statement) or isinstance(statement, ast.Assign)
    layer = facts.layer(name)
    op = facts.op(f"torch.nn.functional.{name}") if layer is None else layer.call
    return op is not None and op.inplace_flag is not None


def users_of_flag_factories(program: Program, module: Module) -> Iterator[Unit]:
    """Methods that may call an in-place layer that a function of another file built."""
    for path in sorted(program.imported(module.path), key=str):
        for name in program.flag_factories(path):
            for _, around in module.matches(re.compile(rf"{name}\(")) if name in module.bindings else ():
                unit = module.unit_at(around[-1].statement.lineno)
                forward = (
                    module.members(unit.classes[-1]).definitions.get("forward") if unit.classes else None
                )
                yield unit if forward is None else module.unit_at(forward.lineno)
