"""The ways in which a function can be called, from aten's schemas or from Python's signature."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

_KINDS = {
    "Tensor": "tensor",
    "List[Tensor]": "tensors",
    "List[Optional[Tensor]]": "tensors",
    "int": "int",
    "List[int]": "ints",
    "number": "number",
    "float": "float",
    "bool": "bool",
    "str": "str",
}
_TENSOR_NAMES = {"self", "input", "tensor", "other", "weight", "target", "A", "a", "b", "x1", "x2", "indices"}


@dataclass(frozen=True)
class Param:
    name: str
    kind: str
    required: bool = True
    keyword_only: bool = False
    starred: bool = False


Signature = tuple[Param, ...]


def schemas(aten_name: str) -> list[Any]:
    """The overloads that have kernels: TorchScript registers `add.int` and its like too."""
    return [
        schema
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{aten_name}")
        if torch._C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip("."))
        and not any(argument.is_out for argument in schema.arguments)
        and "Dimname" not in str(schema)
    ]


def has_out(aten_name: str) -> bool:
    overloads = torch._C._jit_get_schemas_for_operator(f"aten::{aten_name}")
    return any(argument.is_out for schema in overloads for argument in schema.arguments)


def from_schemas(aten_name: str, method: bool) -> list[Signature]:
    found = []
    for schema in schemas(aten_name):
        params = [_from_argument(argument) for argument in schema.arguments]
        if method:
            params.sort(key=lambda param: param.name != "self")
            if not params or params[0].kind != "tensor":
                continue
        else:
            params = [replace(p, name="input") if p.name == "self" else p for p in params]
            if has_out(aten_name) and not aten_name.endswith("_"):
                params.append(Param("out", "other", False, True))
        if {"dtype", "pin_memory"} <= {param.name for param in params}:
            params.append(Param("requires_grad", "other", False, True))
        found.append(tuple(params))
    return found


def _from_argument(argument: Any) -> Param:
    spelled = str(argument.type)
    optional = spelled.startswith("Optional[")
    kind = _KINDS.get(spelled[9:-1] if optional else spelled, "other")
    required = not argument.has_default_value() and not (optional and argument.kwarg_only)
    return Param(argument.name, kind, required, argument.kwarg_only)


def from_python(function: Callable[..., Any]) -> Signature:
    return tuple(
        Param(
            param.name,
            _python_kind(param),
            param.default is param.empty,
            param.kind is param.KEYWORD_ONLY,
            param.kind is param.VAR_POSITIONAL,
        )
        for param in inspect.signature(function).parameters.values()
        if param.kind is not param.VAR_KEYWORD
    )


def _python_kind(param: inspect.Parameter) -> str:
    spelled = "" if param.annotation is param.empty else str(param.annotation)
    if param.name == "out":
        return "other"
    if param.kind is param.VAR_POSITIONAL:
        return "tensors" if param.name in ("tensors", "matrices") else "ints"
    if "Tensor" in spelled or (not spelled and param.name in _TENSOR_NAMES):
        return "tensor"
    if isinstance(param.default, bool | int | float | str):
        return type(param.default).__name__
    return next((kind for kind in ("bool", "float", "int") if kind in spelled), "other")


def parse(text: str) -> Signature:
    """Read `self, other: number, *, out=None`. A bare name is a tensor unless it has a default."""
    function = ast.parse(f"def f({text}): ...").body[0]
    assert isinstance(function, ast.FunctionDef)
    spec = function.args

    def param(arg: ast.arg, required: bool, **flags: bool) -> Param:
        kind = ast.unparse(arg.annotation) if arg.annotation else "tensor" if required else "other"
        return Param(arg.arg, kind, required, **flags)

    first_optional = len(spec.args) - len(spec.defaults)
    return (
        *(param(arg, index < first_optional) for index, arg in enumerate(spec.args)),
        *([param(spec.vararg, True, starred=True)] if spec.vararg else []),
        *(param(arg, False, keyword_only=True) for arg in spec.kwonlyargs),
    )


def invoke(function: Callable[..., Any], signature: Signature, arguments: dict[str, Any]) -> Any:
    """Pass the leading arguments by position and the rest by keyword."""
    positional: list[Any] = []
    keywords = dict(arguments)
    for param in signature:
        if param.keyword_only or param.name not in keywords:
            break
        value = keywords.pop(param.name)
        positional += value if param.starred else [value]
    return function(*positional, **keywords)
