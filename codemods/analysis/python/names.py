"""Looks names up: locals, closures, a module's globals, imports and built-ins."""

from __future__ import annotations

import ast
import builtins
from pathlib import Path

from autograd_fix import facts
from autograd_fix.analysis import limits
from autograd_fix.analysis.index.imports import package_folder
from autograd_fix.analysis.index.source_files import Definition, Module
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import make_state
from autograd_fix.analysis.state.tensors import Origin
from autograd_fix.analysis.state.values import (
    Choice,
    Class,
    Const,
    External,
    Flag,
    Function,
    Index,
    Items,
    Namespace,
    Scalar,
    Table,
    Value,
)

_WITHOUT_IMPORT = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "np": "numpy"}


def load(m: Machine, node: ast.Name) -> Value:
    name, frame = node.id, m.stack.frame
    value = frame.variables.get(name)
    while value is None and frame.closure is not None:
        frame = frame.closure
        value = frame.variables.get(name)
    if value is None:
        value = global_value(m, m.stack.frame.module, name) or _undefined(m, name)
    return m.narrow(value) if isinstance(value, Choice) else value


def owner_of(m: Machine, name: str) -> Frame:
    """The frame that an assignment to this name stores into."""
    frame = m.frame
    if name in frame.global_names:
        return m.stack.module_frame(frame.module)
    if name in frame.outer_names:
        while frame.closure is not None and (frame is m.frame or name not in frame.variables):
            frame = frame.closure
    return frame


def store(m: Machine, name: str, value: Value) -> None:
    frame = m.stack.frame
    if frame.outer_names:
        frame = owner_of(m, name)
    old = frame.variables.get(name)
    frame.variables[name] = value if old is None else m.overlay(old, value, frame.live)


def can_rebind(m: Machine, name: str) -> bool:
    """Whether assigning to the name here would reach the variable that reading it does."""
    return name in m.frame.variables or name in m.frame.outer_names or m.frame.function is None


def _undefined(m: Machine, name: str) -> Value:
    module = m.frame.module
    if name in _WITHOUT_IMPORT or hasattr(builtins, name):
        value = m.context.names[module, name] = External(_WITHOUT_IMPORT.get(name, name))
        return value
    if name.startswith("__"):
        return Scalar()
    is_excerpt = module.is_excerpt and m.frame.function is None
    data = m.fresh(origin=Origin.ARGUMENT if is_excerpt else Origin.STATE)
    m.stack.module_frame(module).variables[name] = data
    return data


def global_value(m: Machine, module: Module, name: str) -> Value | None:
    """A top-level name. Unless the module is what is being run, only its own statement is evaluated."""
    frame = m.stack.module_frames.get(module)
    if frame is not None and name in frame.variables:
        return frame.variables[name]
    known = m.context.names.get((module, name))
    if known is not None:
        return known
    frame = m.stack.module_frame(module)
    frame.variables[name] = m.fresh(origin=Origin.STATE)  # what a cycle of imports comes back to
    value = _evaluate_global(m, frame, name)
    del frame.variables[name]
    if isinstance(value, (External, Namespace, Class, Function)):
        m.context.names[module, name] = value
    elif value is not None:
        frame.variables[name] = value
    return value


def _evaluate_global(m: Machine, frame: Frame, name: str) -> Value | None:
    module = frame.module
    statements = module.bindings.get(name)
    if not statements or all(isinstance(statement, ast.AugAssign) for statement in statements):
        return _from_star_imports(m, module, name)
    imports = [s for s in statements if isinstance(s, (ast.Import, ast.ImportFrom))]
    last = statements[-1]
    if isinstance(last, (Definition, ast.ClassDef)) and not (imports and last not in module.outermost):
        return definition(m, module, last)
    is_fallback = last not in module.outermost and not any(
        name in module.names_in(each) for each in statements if isinstance(each, ast.Assign)
    )
    if imports and (last in imports or is_fallback):
        statement = imports[-1] if last in module.outermost else imports[0]
        return dict(imported(m, module, statement, name))[name]
    first = statements[0]
    if not isinstance(first, (ast.Assign, ast.AnnAssign)) or first.value is None:
        return m.fresh(origin=Origin.STATE)
    value = _evaluate_in(m, frame, first, first.value)
    if len(statements) > 1 or name in module.rebound_globals:
        is_number = isinstance(value, Scalar) or (isinstance(value, Const) and value.value is not None)
        unknown = m.fresh(origin=Origin.STATE)
        unknown.storage.is_reassigned = name in module.rebound_globals
        return Scalar() if is_number else unknown
    make_state(m, [value])
    if isinstance(value, (Items, Table)) and not value.entries:
        value.rest = rest = m.fresh(origin=Origin.STATE)
        rest.storage.is_registry = True
    return as_setting(value)


def _evaluate_in(m: Machine, frame: Frame, statement: ast.Assign | ast.AnnAssign, node: ast.expr) -> Value:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    if not all(isinstance(target, ast.Name) for target in targets):
        is_plain = isinstance(node, ast.Tuple) and all(isinstance(e, ast.Constant) for e in node.elts)
        return Scalar() if is_plain else m.fresh()
    return m.evaluate_in(frame, node)


def as_setting(value: Value) -> Value:
    """A setting, which users may change from outside."""
    if not isinstance(value, Const) or isinstance(value, (Flag, Index)):
        return value
    setting = Const(value.value)
    setting.is_setting = True
    return setting


def definition(
    m: Machine, module: Module, node: Definition | ast.ClassDef, cls: Class | None = None
) -> Value:
    """The one value of a function or class that has no closure."""
    known = m.context.definitions.get(node)
    if known is None:
        known = (
            Class(node, module, None) if isinstance(node, ast.ClassDef) else Function(node, module, None, cls)
        )
        m.context.definitions[node] = known
    return known


def imported(
    m: Machine, module: Module, statement: ast.Import | ast.ImportFrom, only: str = ""
) -> list[tuple[str, Value]]:
    """The names that an import binds."""
    bound: list[tuple[str, Value]] = []
    for alias in statement.names:
        name = alias.asname or alias.name.partition(".")[0]
        if name == "*" or (only and name != only):
            continue
        if isinstance(statement, ast.Import):
            bound.append((name, _module_value(m, module, 0, alias.name if alias.asname else name)))
        else:
            source = _module_value(m, module, statement.level, statement.module or "")
            bound.append((name, member(m, source, alias.name, module)))
    return bound


def _module_value(m: Machine, importer: Module, level: int, name: str) -> External | Namespace:
    path = m.context.program.imports.locate(importer.path, level, name)
    if path is None or (path == importer.path and path.name != "__init__.py"):
        return External("." * level + name)
    return Namespace(path)


def member(m: Machine, source: External | Namespace, name: str, importer: Module | None = None) -> Value:
    if isinstance(source, External):
        return External(f"{source.name}.{name}")
    program = m.context.program
    submodule = program.imports.child(package_folder(source.path), name)
    is_own_package = importer is not None and importer.path == source.path
    if submodule is None or (not is_own_package and _imports_the_name(m, source.path, name)):
        module = program.context(source.path)
        if module is not None and (value := global_value(m, module, name)):
            return value
    return External(f".{name}") if submodule is None else Namespace(submodule)


def _imports_the_name(m: Machine, package: Path, name: str) -> bool:
    """A package's `from .resnet import resnet` hides the submodule of that name."""
    imports = m.context.program.imports.imports(package) if package.suffix == ".py" else []
    return any(name in names for _, _, names in imports)


def _from_star_imports(m: Machine, module: Module, name: str) -> Value | None:
    program = m.context.program
    if hasattr(builtins, name):
        return None
    pending = [(module.path, each.level, each.module or "") for each in module.star_imports]
    seen = {module.path}
    while pending and len(seen) < limits.STAR_IMPORTS:
        importer, level, source = pending.pop()
        path = program.imports.locate(importer, level, source)
        if path is None:
            if facts.op(f"{source}.{name}") or (source == "torch.nn" and name[0].isupper()):
                return External(f"{source}.{name}")
        elif path not in seen and path.suffix == ".py":
            seen.add(path)
            other = program.context(path) if program.has_word(path, name) else None
            if other is not None and name in other.bindings:
                return global_value(m, other, name)
            pending += [
                (path, dots, each) for dots, each, names in program.imports.imports(path) if names == ("*",)
            ]
    return None
